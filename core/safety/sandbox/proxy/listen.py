"""Script that runs in a sandbox's network namespace, binds the proxy's port there and passes the socket out."""

import socket
import sys

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])), backlog=socket.SOMAXCONN)
    socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b""], [listener.fileno()])
