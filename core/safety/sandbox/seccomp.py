"""Builds the seccomp filter that restricts a command's system calls.

Neither a read-only mount nor a network namespace blocks access to the host's Unix sockets.
"""

import errno
import platform
import struct
from functools import cache
from typing import Literal

UnixSocketMode = Literal["any", "landlock", "broker", "none"]
"""Which Unix sockets a command may connect to: any, its own by one of two means, or none."""

_SYSCALL_NAMES = (
    "socket socketpair connect sendmsg add_key request_key keyctl umount2 pivot_root setns prctl capset seccomp "
    "exit_group"
)
_GENERIC_SYSCALL_NUMBERS = (198, 199, 203, 211, 217, 218, 219, 39, 41, 268, 167, 91, 277, 94)
_ARCHITECTURES = {
    "x86_64": (0xC000003E, (41, 53, 42, 46, 248, 249, 250, 166, 155, 308, 157, 126, 317, 231)),
    "aarch64": (0xC00000B7, _GENERIC_SYSCALL_NUMBERS),
    "riscv64": (0xC00000F3, _GENERIC_SYSCALL_NUMBERS),
}
_COMMON_SYSCALL_NUMBERS = {"io_uring_setup": 425, "open_tree": 428, "fsmount": 432, "open_tree_attr": 467}
_DENIED_SYSCALLS = ("add_key", "request_key", "keyctl", "umount2", "pivot_root", *_COMMON_SYSCALL_NUMBERS)
"""Kernel keyrings, calls that remove or bypass a mount, and io_uring, which bypasses the socket filter."""

_X32, _NEW_LISTENER = 0x40000000, 8
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET = 1, 5
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _RETURN_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_BpfInstructions = list[tuple[int, int, int, int]]


def is_architecture_supported() -> bool:
    return platform.machine() in _ARCHITECTURES


def get_syscall_numbers() -> dict[str, int]:
    return (
        dict(zip(_SYSCALL_NAMES.split(), _ARCHITECTURES[platform.machine()][1], strict=True)) | _COMMON_SYSCALL_NUMBERS
    )


@cache
def build_seccomp_filter(socket_mode: UnixSocketMode) -> bytes:
    syscalls, enosys_result = get_syscall_numbers(), _RETURN_ERRNO | errno.ENOSYS
    # A datagram socket can send to any address without `connect`.
    streams = _emit_argument_allowlist(1, 0xF, _STREAM, _SEQPACKET)
    unix = {"none": [], "broker": _emit_conditional(_UNIX, streams)}.get(
        socket_mode, _emit_conditional(_UNIX, _emit_return(_ALLOW))
    )
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()][0]),
        *_emit_return(enosys_result),
        (_LOAD, 0, 0, 0),
    ]
    program += _emit_conditional(_X32, _emit_return(enosys_result), _IF_AT_LEAST)
    program += [
        instruction
        for name in _DENIED_SYSCALLS
        for instruction in _emit_conditional(syscalls[name], _emit_return(enosys_result))
    ]
    program += _emit_conditional(
        syscalls["socket"],
        [(_LOAD, 0, 0, 16), *unix, *_emit_argument_allowlist(0, 0xFFFFFFFF, _INET, _INET6, _NETLINK)],
    )
    if socket_mode in ("none", "broker"):
        program += _emit_conditional(syscalls["socketpair"], streams)
    if socket_mode == "broker":
        program += _emit_conditional(syscalls["connect"], _emit_return(_NOTIFY)) + _emit_conditional(
            syscalls["seccomp"], _emit_argument_allowlist(1, _NEW_LISTENER, 0)
        )
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program + _emit_return(_ALLOW))


def _emit_return(result: int) -> _BpfInstructions:
    return [(_RETURN, 0, 0, result)]


def _emit_conditional(value: int, instructions: _BpfInstructions, jump_opcode: int = _IF_EQUAL) -> _BpfInstructions:
    return [(jump_opcode, 0, len(instructions), value), *instructions]


def _emit_argument_allowlist(argument_index: int, mask: int, *values: int) -> _BpfInstructions:
    allowed = [instruction for value in values for instruction in _emit_conditional(value, _emit_return(_ALLOW))]
    return [
        (_LOAD, 0, 0, 16 + 8 * argument_index),
        (_AND, 0, 0, mask),
        *allowed,
        *_emit_return(_RETURN_ERRNO | errno.EPERM),
    ]
