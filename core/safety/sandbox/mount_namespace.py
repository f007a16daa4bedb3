"""A cached mount namespace. Mounting dominates the sandbox's cost, so one is reused while it is valid."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.safety.sandbox.mounts import MountOptions
from harness_tui.core.safety.sandbox.seccomp import UnixSocketMode, build_seccomp_filter, get_syscall_numbers

_SYSCALL_NUMBERS = {"fsconfig": 431, "fspick": 433, "landlock_create_ruleset": 444, "landlock_add_rule": 445}
_SYSCALL_NUMBERS |= {"landlock_restrict_self": 446}
_TMPFS_OPTIONS = ("--tmp-overlay", "--dev")


class MountNamespace:
    """Holds the namespaces open through file descriptors, so that no process has to stay in them."""

    def __init__(self, proc_directory: str, mounts: Sequence[MountOptions]) -> None:
        """`proc_directory` is the /proc entry of a process inside the namespace."""
        self._mounts = mounts
        with ExitStack() as stack:
            self._descriptors = {}
            for name in ("ns/mnt", "ns/user", "root", "mountinfo"):
                self._descriptors[name] = os.open(f"{proc_directory}/{name}", os.O_RDONLY)
                stack.callback(os.close, self._descriptors[name])
            self._initial_state = self._read_state()
            self.close = stack.pop_all().close
        mount_points = {_unescape_mount_path(line.split(b" ")[4]) for line in self._initial_state[0].splitlines()}
        self._has_all_mounts = all(os.fsencode(mount[-1]) in mount_points for mount in mounts)

    def is_reusable(self, mounts: Sequence[MountOptions]) -> bool:
        """Whether the namespace still has exactly `mounts`, and nothing was written to its tmpfs or overlays.

        The kernel drops or moves a mount when its file is replaced or renamed outside, which the mount table shows.
        """
        try:
            return self._has_all_mounts and mounts == self._mounts and self._read_state() == self._initial_state
        except OSError:
            return False

    def wrap_launch(
        self, launch: LaunchSpec, perl_path: str, socket_mode: UnixSocketMode, parameters: dict[str, object]
    ) -> LaunchSpec:
        """Wrap `launch` in enter.pl. Perl starts unconfined, so the command's variables pass under prefixed names."""
        mounts, user = self._descriptors["ns/mnt"], self._descriptors["ns/user"]
        parameters |= {
            **get_syscall_numbers(),
            **_SYSCALL_NUMBERS,
            "mounts": mounts,
            "user": user,
            "directory": launch.cwd,
        }
        parameters |= {
            f"overlay{index}": mount[-1] for index, mount in enumerate(self._mounts) if "--tmp-overlay" in mount
        }
        parameters |= {"sockets": socket_mode, "filter": build_seccomp_filter(socket_mode).hex()}
        argv = (
            perl_path,
            "-e",
            _read_enter_script(),
            str(len(parameters)),
            *(f"{name}={value}" for name, value in parameters.items()),
            *launch.argv,
        )
        env = {f".{name}": value for name, value in launch.env.items()}
        return LaunchSpec(argv, launch.cwd, env, (*launch.pass_fds, mounts, user))

    def _read_state(self) -> tuple[bytes, list[tuple[int, int]]]:
        table, root = self._descriptors["mountinfo"], f"/proc/self/fd/{self._descriptors['root']}"
        os.lseek(table, 0, os.SEEK_SET)
        memory = (os.statvfs(root + mount[-1]) for mount in self._mounts if mount[-2] in _TMPFS_OPTIONS)
        return b"".join(iter(lambda: os.read(table, 2**16), b"")), [(each.f_ffree, each.f_bfree) for each in memory]


@cache
def _read_enter_script() -> str:
    """Read before any command runs, since this package may lie where commands write."""
    return Path(__file__).with_name("enter.pl").read_text()


def _unescape_mount_path(path: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path)
