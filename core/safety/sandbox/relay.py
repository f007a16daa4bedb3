"""Script that runs in an agent's network namespace and relays connections from the host to a port there."""

import socket
import sys
import threading
from contextlib import suppress


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _relay_connection(client: socket.socket, port: int) -> None:
    with client:
        for address in ("127.0.0.1", "::1"):
            with suppress(OSError), socket.create_connection((address, port)) as server:
                upload_thread = threading.Thread(target=_copy_stream, args=(client, server), daemon=True)
                upload_thread.start()
                _copy_stream(server, client)
                upload_thread.join()
                return


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    while True:
        threading.Thread(target=_relay_connection, args=(listener.accept()[0], int(sys.argv[2])), daemon=True).start()
