"""Local servers for the proxy's tests. They listen on 127.0.0.2, which the sandbox reaches only through its proxy."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.2"


@contextmanager
def run_server(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class FileServer(ThreadingHTTPServer):
    """Serves the bytes in `files` by path, answers a POST with its body, and records each request."""

    request_queue_size = 128

    def __init__(self, ssl_context=None):
        super().__init__((HOST, 0), _FileHandler)
        self.files, self.requests = {"/": b"hello"}, []
        self.port = self.server_address[1]
        self.authority = f"{HOST}:{self.port}"
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # `HTTPServer` would look up its own name

    def handle_error(self, request, client_address):
        pass  # a client has closed its connection


class _FileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = self.path.partition("?")[0]
        self._send_body(self.server.files.get(path), "text/html" if path.endswith("/") else "application/json")

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self._send_body(self.rfile.read(int(self.headers["Content-Length"])), "text/plain")
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return self._send_body(body, "text/plain")

    def _send_body(self, body, content_type):
        self.server.requests.append((self.path, self.headers))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *args):
        pass


class UserProxy(socketserver.ThreadingTCPServer):
    """An HTTP and SOCKS5 proxy that sends every connection to `target_port`, and records the head of each."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__((HOST, 0), _ProxyHandler)
        self.target_port, self.heads = target_port, []
        self.authority = f"{HOST}:{self.server_address[1]}"

    def handle_error(self, request, client_address):
        pass


class _ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        head = client.recv(65536)
        with socket.create_connection((HOST, self.server.target_port)) as server:
            if head.startswith(b"\x05"):
                client.sendall(b"\x05\x02")
                credentials = client.recv(1024)
                client.sendall(b"\x01\x00")
                self.server.heads.append((credentials + client.recv(1024)).decode("latin-1"))
                client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            elif head.startswith(b"CONNECT"):
                self.server.heads.append(head.decode())
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                self.server.heads.append(head.decode())
                server.sendall(head.replace(head.split()[1], b"/" + head.split()[1].split(b"/", 3)[3], 1))
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**18):
                (server if source is client else client).sendall(data)
