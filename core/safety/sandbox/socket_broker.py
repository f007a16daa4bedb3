"""Restricts commands to their own Unix sockets before Linux 7.1, where Landlock cannot.

A seccomp filter cannot read an address, so the kernel delegates each `connect` to this broker. It connects a duplicate
of the socket to a copy of the address, since the command could change either after validation.
"""

import asyncio
import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import struct
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

_IOCTL_NOTIF_RECV, _IOCTL_NOTIF_SEND, _IOCTL_NOTIF_ID_VALID = 0xC0502100, 0xC0182101, 0x40082102
_NOTIFICATION_STRUCT = struct.Struct("QI20xi4xQi28x")  # its id, the thread, and connect's three arguments
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_MAX_ADDRESS_BYTES = 128


class SocketConnectBroker:
    def __init__(self, temp_directory: Path, private_tmp: Path, has_network: bool) -> None:
        self._temp_directory, self._private_tmp, self._has_network = temp_directory, private_tmp, has_network
        self._libc, self._loop = ctypes.CDLL(None, use_errno=True), asyncio.get_running_loop()
        # Each command sends its seccomp listener over this pair.
        self._broker_socket, self.client_socket = socket.socketpair(type=socket.SOCK_DGRAM)
        self._listeners: set[int] = set()
        self._loop.add_reader(self._broker_socket, self._accept_listener)

    def close(self) -> None:
        for listener in list(self._listeners):
            self._remove_listener(listener)
        self._loop.remove_reader(self._broker_socket)
        self._broker_socket.close()
        self.client_socket.close()

    def _accept_listener(self) -> None:
        for listener in socket.recv_fds(self._broker_socket, 1, 1)[1]:
            os.set_inheritable(listener, False)
            self._listeners.add(listener)
            self._loop.add_reader(listener, self._receive_notification, listener)

    def _remove_listener(self, listener: int) -> None:
        self._listeners.remove(listener)
        self._loop.remove_reader(listener)
        os.close(listener)

    def _receive_notification(self, listener: int) -> None:
        poll, request = select.poll(), bytearray(_NOTIFICATION_STRUCT.size)
        poll.register(listener, select.POLLIN)
        for _, events in poll.poll(0):
            if not events & select.POLLIN:
                return self._remove_listener(listener)  # its last process has ended
            with suppress(FileNotFoundError):  # the caller was killed meanwhile
                fcntl.ioctl(listener, _IOCTL_NOTIF_RECV, request)
                threading.Thread(
                    target=self._handle_notification, args=(os.dup(listener), request), daemon=True
                ).start()
        return None

    def _handle_notification(self, listener: int, request: bytes) -> None:
        """Perform one `connect` and send its result. Runs in a thread, since connecting can block."""
        notification_id, *call = _NOTIFICATION_STRUCT.unpack(request)
        with ExitStack() as stack, suppress(FileNotFoundError):
            stack.callback(os.close, listener)
            try:
                self._connect_for_process(stack, listener, notification_id, *call)
                error_number = 0
            except OSError as error:
                error_number = error.errno or errno.EACCES
            fcntl.ioctl(listener, _IOCTL_NOTIF_SEND, struct.pack("QqiI", notification_id, 0, -error_number, 0))

    def _connect_for_process(
        self,
        stack: ExitStack,
        listener: int,
        notification_id: int,
        thread_id: int,
        fd: int,
        address_pointer: int,
        size_bytes: int,
    ) -> None:
        def close_on_exit(descriptor: int) -> int:
            stack.callback(os.close, _check_syscall_result(descriptor))
            return descriptor

        if not 0 <= size_bytes <= _MAX_ADDRESS_BYTES:
            raise OSError(errno.EINVAL, "")
        process = int(re.findall(rb"\nTgid:\s(\d+)", Path(f"/proc/{thread_id}/status").read_bytes())[0])
        socket_fd = close_on_exit(
            self._libc.syscall(_PIDFD_GETFD, close_on_exit(self._libc.syscall(_PIDFD_OPEN, process, 0)), fd, 0)
        )
        address, family = (
            self._read_process_memory(thread_id, address_pointer, size_bytes),
            self._get_socket_family(socket_fd),
        )
        # Fails if the process ID was reused meanwhile.
        fcntl.ioctl(listener, _IOCTL_NOTIF_ID_VALID, struct.pack("Q", notification_id))
        if family == socket.AF_UNIX and (name := address[2:].partition(b"\0")[0]):
            host_path = self._resolve_host_path(thread_id, os.fsdecode(name))
            target = f"/proc/self/fd/{close_on_exit(os.open(host_path, os.O_PATH))}"
            if not any(map(Path(target).readlink().is_relative_to, (self._temp_directory, self._private_tmp))):
                raise PermissionError
            address = address[:2] + os.fsencode(target)
        elif family not in (socket.AF_INET, socket.AF_INET6) and (self._has_network or family != socket.AF_UNIX):
            raise PermissionError  # a socket with no path belongs to its network namespace
        _check_syscall_result(self._libc.connect(socket_fd, address, len(address)))

    def _resolve_host_path(self, thread_id: int, name: str) -> Path:
        path = Path(name) if name.startswith("/") else Path(f"/proc/{thread_id}/cwd").readlink() / name
        if path.is_relative_to(self._temp_directory):
            return path
        if path.is_relative_to("/tmp") and os.path.lexists(
            private_path := self._private_tmp / path.relative_to("/tmp")
        ):
            return private_path
        raise PermissionError if os.path.lexists(f"/proc/{thread_id}/root{path}") else OSError(errno.ENOENT, "")

    def _read_process_memory(self, thread_id: int, address_pointer: int, size_bytes: int) -> bytes:
        buffer, one = ctypes.create_string_buffer(size_bytes), ctypes.c_ulong(1)
        local_iovec, remote_iovec = (
            struct.pack("PN", start, size_bytes) for start in (ctypes.addressof(buffer), address_pointer)
        )
        _check_syscall_result(
            self._libc.process_vm_readv(thread_id, local_iovec, one, remote_iovec, one, ctypes.c_ulong(0))
        )
        return buffer.raw

    def _get_socket_family(self, fd: int) -> int:
        family, size_bytes = ctypes.c_int(), ctypes.c_int(4)
        _check_syscall_result(
            self._libc.getsockopt(fd, socket.SOL_SOCKET, socket.SO_DOMAIN, *map(ctypes.byref, (family, size_bytes)))
        )
        return family.value


def _check_syscall_result(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result
