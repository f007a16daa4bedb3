"""The Linux sandbox backend.

A sleeping init process holds each agent's PID and network namespaces. Every command joins those, and a mount
namespace that bubblewrap has built.
"""

import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.processes.process import Process
from harness_tui.core.locks import run_shielded
from harness_tui.core.safety.permissions.path_classifier import get_top_level_entry
from harness_tui.core.safety.sandbox.backend import DescriptorPassthrough, SandboxBackend, SandboxSetupError
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.index_copy import GitIndexCopy
from harness_tui.core.safety.sandbox.masks import create_mask_files, get_mask_path
from harness_tui.core.safety.sandbox.mount_namespace import MountNamespace
from harness_tui.core.safety.sandbox.mounts import MountOptions, build_mounts
from harness_tui.core.safety.sandbox.proxy.listener_channel import PROXY_PORT, ListenerChannel
from harness_tui.core.safety.sandbox.seccomp import UnixSocketMode, build_seccomp_filter
from harness_tui.core.safety.sandbox.socket_broker import SocketConnectBroker
from harness_tui.core.settings.safety import SandboxSettings

MAX_MOUNTS = 1500  # bubblewrap takes 9,000 arguments
_START_TIMEOUT_SECONDS = 30

_INIT_SCRIPT = """[ $$ = 1 ] || exit; echo ready >&2; read -u "$1"
kill -TERM -1; for _ in {1..100}; do kill -0 -1 || break; "$3" 0.01; done
"$4" -rf -- "$2"
"""
"""As PID 1 it ignores signals from inside and reaps orphans. It exits when this process closes the pipe or dies."""

_EXEC_FROM_ENV_SCRIPT = 'set -- "$@" "$HARNESS_COMMAND"; unset HARNESS_COMMAND; exec "$@"'
"""The last argument, a shell's script, stays out of bubblewrap's own arguments, where `pkill -f` would find it."""


class SandboxCapabilities(Struct, frozen=True):
    """The helper programs found, and the optional features of this bubblewrap and kernel."""

    program_paths: dict[str, str]
    has_overlays: bool
    socket_mode: UnixSocketMode


class BubblewrapBackend(SandboxBackend):
    def __init__(
        self, executor: Executor, workspace: Path, capabilities: SandboxCapabilities, has_network: bool
    ) -> None:
        super().__init__(workspace)
        self.capabilities, self.has_network, self.supports_overlays = (
            capabilities,
            has_network,
            capabilities.has_overlays,
        )
        self.init_pid = 0  # of the process that holds the namespaces
        self.index_copy = GitIndexCopy(executor, self.directory / "index")
        self._executor, self._keepalive_fd = executor, -1
        self._init_process: Process | None = None
        self._namespaces = ("pid", "ipc") if has_network else ("pid", "ipc", "net")
        self._mount_namespace: MountNamespace | None = None
        self._socket_broker: SocketConnectBroker | None = None
        self.has_private_loopback = not has_network
        self._on_proxy_listener: Callable[[socket.socket], None] | None = None
        self._listener_channel: ListenerChannel | None = None  # of the current network namespace
        self._enter_lock = asyncio.Lock()
        self.translate_mounts: Callable[[Iterable[MountOptions]], Iterator[MountOptions]] = iter

    def create_temp_directories(self) -> None:
        super().create_temp_directories()
        self.private_tmp.mkdir(exist_ok=True)
        create_mask_files(self.directory)

    def open_proxy_port(self, on_listener: Callable[[socket.socket], None]) -> int:
        self._on_proxy_listener = on_listener
        return PROXY_PORT

    def build_nsenter_argv(self, *namespaces: str) -> tuple[str, ...]:
        return (
            self._get_program_path("nsenter"),
            "-t",
            str(self.init_pid),
            "--preserve-credentials",
            "-U",
            *namespaces,
        )

    @asynccontextmanager
    async def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AsyncIterator[LaunchSpec]:
        mounts = list(
            self.translate_mounts(build_mounts(filesystem_policy, required_paths, self.private_tmp, self.directory))
        )
        if len(mounts) > MAX_MOUNTS:
            raise SandboxSetupError(
                f"Over {MAX_MOUNTS:,} files are to be hidden or protected; write rules for their directories."
            )
        socket_mode: UnixSocketMode = "any" if settings.unix_sockets else self.capabilities.socket_mode
        async with self._enter_lock:  # held until launch, since the next command may close the namespace
            if not self._init_process or self._init_process.exit_code is not None:
                # Shielded, since an abandoned init process removes `directory`.
                await run_shielded(self._start_init_process(filesystem_policy.external_secrets))
            if self._on_proxy_listener and not self._listener_channel:
                self._listener_channel = ListenerChannel(self._on_proxy_listener)
            channel = self._listener_channel
            if "perl" not in self.capabilities.program_paths:
                if channel and channel.is_open:
                    await self._bind_proxy_port(channel.sender.fileno())
                with ExitStack() as stack:
                    yield self._wrap_in_new_namespace(launch, mounts, socket_mode, stack)
                return
            parameters: dict[str, object] = {
                "init_pid": self.init_pid,
                "namespaces": " ".join(("user", *self._namespaces)),
            }
            parameters["temporary"] = self.temp_directory
            if socket_mode == "broker":
                self._socket_broker = self._socket_broker or SocketConnectBroker(
                    self.temp_directory, self.private_tmp, self.has_network
                )
                parameters["broker"] = broker_fd = self._socket_broker.client_socket.fileno()
                launch = replace(launch, pass_fds=(*launch.pass_fds, broker_fd))
            mount_namespace = await self._ensure_mount_namespace(mounts)
            if channel and channel.is_open:  # enter.pl binds the port, which saves a process
                parameters |= {"proxy_channel": channel.sender.fileno(), "proxy_port": PROXY_PORT}
                launch = replace(launch, pass_fds=(*launch.pass_fds, channel.sender.fileno()))
            yield mount_namespace.wrap_launch(launch, self._get_program_path("perl"), socket_mode, parameters)

    def is_missing_from_private_tmp(self, path: str) -> bool:
        return path.startswith("/tmp/") and not os.path.lexists(f"{self.directory}{get_top_level_entry(path)}")

    def has_processes(self) -> bool:
        return bool(self._list_process_ids())

    def get_written_bytes(self) -> dict[str, int] | None:
        with suppress(OSError, ValueError, IndexError):  # the init process's count includes the orphans that it reaps
            counts = {
                each: Path(f"/proc/{self.init_pid}/root/proc/{each}/io") for each in ("1", *self._list_process_ids())
            }
            return {each: int(path.read_text().split()[3]) for each, path in counts.items()}
        return None

    async def close(self) -> None:
        self._release_namespaces()
        if self._init_process:
            await self._init_process.wait(3)
        if self._socket_broker:
            self._socket_broker.close()
        await super().close()

    def _list_process_ids(self) -> list[str]:
        with suppress(OSError):
            return [name for name in os.listdir(f"/proc/{self.init_pid}/root/proc") if name.isdigit() and name != "1"]  # noqa: PTH208
        return []

    async def _bind_proxy_port(self, channel_fd: int) -> None:
        script = str(Path(__file__).with_name("proxy") / "listen.py")
        argv = (*self.build_nsenter_argv("-n"), sys.executable, "-I", "-S", script, str(channel_fd), str(PROXY_PORT))
        confinement = DescriptorPassthrough(channel_fd)
        await self._executor.run(argv, Path("/"), timeout=_START_TIMEOUT_SECONDS, confinement=confinement)

    def _release_namespaces(self) -> None:
        if self._listener_channel:
            self._listener_channel.close()
        self._listener_channel = None
        self._close_mount_namespace()
        if self._keepalive_fd >= 0:
            os.close(self._keepalive_fd)
            self._keepalive_fd = -1

    def _get_program_path(self, name: str) -> str:
        if name not in self.capabilities.program_paths:
            raise SandboxSetupError(f"{name} is not installed.")
        return self.capabilities.program_paths[name]

    def _build_bwrap_argv(self, mounts: Sequence[MountOptions], stack: ExitStack) -> tuple[tuple[str, ...], int]:
        """Return the command prefix that creates `mounts`, and the file descriptor that it reads them from."""
        options = [*chain(*mounts), "--unshare-user", "--cap-drop", "ALL"]
        arguments = stack.enter_context(
            _open_data_descriptor(b"".join(os.fsencode(option) + b"\0" for option in options))
        )
        nsenter_argv = self.build_nsenter_argv(*(f"-{space[0]}" for space in ("mnt", *self._namespaces)))
        return (*nsenter_argv, self._get_program_path("bwrap"), "--args", str(arguments)), arguments

    def _wrap_in_new_namespace(
        self, launch: LaunchSpec, mounts: Sequence[MountOptions], socket_mode: UnixSocketMode, stack: ExitStack
    ) -> LaunchSpec:
        """Wrap `launch` in its own mount namespace, since entering a cached one needs Perl."""
        bwrap, arguments = self._build_bwrap_argv(mounts, stack)
        seccomp = stack.enter_context(_open_data_descriptor(build_seccomp_filter(socket_mode)))
        launch = pass_script_in_environment(launch, (*bwrap, "--seccomp", str(seccomp), "--chdir", str(launch.cwd)))
        return replace(launch, pass_fds=(*launch.pass_fds, arguments, seccomp))

    async def _ensure_mount_namespace(self, mounts: Sequence[MountOptions]) -> MountNamespace:
        if self._mount_namespace and self._mount_namespace.is_reusable(mounts):
            return self._mount_namespace
        self._close_mount_namespace()
        with ExitStack() as stack:
            bwrap, arguments = self._build_bwrap_argv(mounts, stack)
            process, pid = await self._launch_bwrap(
                bwrap, ("/bin/sh", "-c", "echo ready >&2; read _; exit 0"), arguments
            )
        try:
            namespace = MountNamespace(f"/proc/{self.init_pid}/root/proc/{pid}", mounts)
        except OSError as error:
            raise SandboxSetupError(f"The sandbox could not be entered: {error.strerror}.") from None
        finally:
            process.close_input()
        with ExitStack() as stack:
            stack.callback(namespace.close)
            if await process.wait():  # its process ID may have been reused
                raise SandboxSetupError("The sandbox was stopped as it started.")
            stack.pop_all()
        self._mount_namespace = namespace
        return namespace

    def _close_mount_namespace(self) -> None:
        if self._mount_namespace:
            self._mount_namespace.close()
        self._mount_namespace = None

    async def _start_init_process(self, external_secrets: Sequence[str]) -> None:
        self._release_namespaces()
        read_fd, self._keepalive_fd = os.pipe()
        unshare_options = (f"--unshare-{space}" for space in ("user", *self._namespaces))
        mask_mounts = (
            ("--ro-bind", get_mask_path(self.directory, path), path)
            for path in external_secrets
            if Path(path).is_file()
        )
        bwrap = (
            self._get_program_path("bwrap"),
            "--dev-bind",
            "/",
            "/",
            "--proc",
            "/proc",
            *unshare_options,
            *chain(*mask_mounts),
        )
        arguments = (
            "harness-tui-sandbox",
            str(read_fd),
            str(self.directory),
            *map(self._get_program_path, ("sleep", "rm")),
        )
        try:
            init_arguments = (
                "--cap-drop",
                "ALL",
                "--as-pid-1",
                self._get_program_path("bash"),
                "-c",
                _INIT_SCRIPT,
                *arguments,
            )
            self._init_process, self.init_pid = await self._launch_bwrap(bwrap, init_arguments, read_fd)
            self._init_process.close_input()
        finally:
            os.close(read_fd)

    async def _launch_bwrap(self, bwrap: Sequence[str], arguments: Sequence[str], fd: int) -> tuple[Process, int]:
        """Start bubblewrap and wait until its child is ready. Return the process and the child's PID."""
        info_output, errors, ready = bytearray(), bytearray(), asyncio.Event()

        def collect_output(buffer: bytearray, data: bytes) -> None:
            buffer.extend(data)
            if info_output.rstrip().endswith(b"}") and errors.endswith(b"ready\n"):
                ready.set()

        argv, sinks = (
            (*bwrap, "--info-fd", "1", *arguments),
            (partial(collect_output, info_output), partial(collect_output, errors)),
        )
        process = await self._executor.start(argv, Path("/"), *sinks, stdin=None, confinement=DescriptorPassthrough(fd))
        waits = [asyncio.ensure_future(event.wait()) for event in (ready, process.exited)]
        try:
            await asyncio.wait(waits, timeout=_START_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if not ready.is_set():
                raise SandboxSetupError(errors.decode(errors="replace").strip() or "bubblewrap did not start.")
        except BaseException:
            process.stop()
            raise
        finally:
            for wait in waits:
                wait.cancel()
        return process, json.loads(info_output)["child-pid"]


def pass_script_in_environment(launch: LaunchSpec, wrapper: Sequence[str]) -> LaunchSpec:
    """Return `launch` behind the command line `wrapper`, with its last argument moved out of that command line."""
    argv = (*wrapper, "/bin/sh", "-c", _EXEC_FROM_ENV_SCRIPT, "sh", *launch.argv[:-1])
    return replace(launch, argv=argv, env={**launch.env, "HARNESS_COMMAND": launch.argv[-1]})


@contextmanager
def _open_data_descriptor(data: bytes) -> Iterator[int]:
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()
