"""Receives the proxy's listening socket from a process in the sandbox's network namespace."""

import asyncio
import socket
from collections.abc import Callable

PROXY_PORT = 61080  # in each network namespace; above Linux's ephemeral ports


class ListenerChannel:
    def __init__(self, on_listener: Callable[[socket.socket], None]) -> None:
        self._on_listener = on_listener
        self._loop = asyncio.get_running_loop()
        self._receiver, self.sender = socket.socketpair(type=socket.SOCK_DGRAM)
        self._loop.add_reader(self._receiver, self._receive_listener)

    @property
    def is_open(self) -> bool:
        """Whether the listener is still expected."""
        return self._receiver.fileno() >= 0

    def close(self) -> None:
        if self.is_open:
            self._loop.remove_reader(self._receiver)
            self._receiver.close()
            self.sender.close()

    def _receive_listener(self) -> None:
        for descriptor in socket.recv_fds(self._receiver, 1, 1)[1]:
            listener = socket.socket(fileno=descriptor)
            listener.set_inheritable(False)
            self.close()
            self._on_listener(listener)
