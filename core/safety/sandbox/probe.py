"""Tests the sandbox with its real options, and suggests a remedy if it fails."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from itertools import product
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.events import SandboxStatus
from harness_tui.core.safety.sandbox import seatbelt, seccomp
from harness_tui.core.safety.sandbox.backend import SandboxBackend, SandboxSetupError
from harness_tui.core.safety.sandbox.bubblewrap import BubblewrapBackend, SandboxCapabilities
from harness_tui.core.safety.sandbox.caches import find_user_caches
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.settings.config import Config

_REMEDIES = (
    ("Seatbelt", "See docs/macos.md."),
    ("bwrap is not installed", "Install the package bubblewrap, as with `sudo apt install bubblewrap`."),
    ("nsenter is not installed", "Install the package util-linux."),
    ("RTM_NEWADDR", "On Ubuntu, install apparmor-profiles and enable its bwrap-userns-restrict profile."),
    ("uid map", "On Ubuntu, install apparmor-profiles and enable its bwrap-userns-restrict profile."),
    ("mount proc", "In a container, start it with --security-opt systempaths=unconfined."),
    ("namespace", "Allow unprivileged user namespaces. A container needs a seccomp profile that does; WSL 1 cannot."),
)
_MIN_KERNEL_BY_SOCKET_MODE: dict[seccomp.UnixSocketMode, list[int]] = {"landlock": [7, 1], "broker": [5, 8]}
_SOCKET_TEST_SCRIPT = """socket $_, 1, 1, 0 for *A, *B; $_ = pack("S", 1) . "$ENV{TMPDIR}/works";
bind A, $_; listen A, 1; connect B, $_ or die"""


async def probe_sandbox(executor: Executor, config: Config) -> SandboxStatus:
    return (await select_backend(executor, config))[0]


async def select_backend(
    executor: Executor, config: Config
) -> tuple[SandboxStatus, Callable[[bool], SandboxBackend] | None]:
    """Return the status and a factory for the best working backend, if any. The factory takes `has_network`."""
    name = "Seatbelt" if sys.platform == "darwin" else "bubblewrap"
    if not config.settings.sandbox.enabled:
        return SandboxStatus(name, "it is turned off.", "Set sandbox.enabled to true."), None
    error_message = "this system has none that harness-tui can use."
    for create_backend in _list_backend_factories(executor, config):
        try:
            await _verify_backend(create_backend, executor, config)
        except (HarnessError, OSError) as error:
            error_message = f"{str(error).strip().partition(chr(10))[0].rstrip('.')}."
        else:
            return SandboxStatus(name), create_backend
    remedy = next((remedy for substring, remedy in _REMEDIES if substring in error_message), "See docs/sandbox.md.")
    return SandboxStatus(name, error_message, remedy), None


def _list_backend_factories(executor: Executor, config: Config) -> Iterator[Callable[[bool], SandboxBackend]]:
    if sys.platform == "darwin":
        yield lambda has_network: seatbelt.SeatbeltBackend(
            config.paths.workspace, executor.find_program("mktemp") or "/usr/bin/mktemp"
        )
    elif sys.platform == "linux" and seccomp.is_architecture_supported():
        programs = _find_programs(executor)
        release = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]]
        socket_modes = [
            name
            for name, min_release in _MIN_KERNEL_BY_SOCKET_MODE.items()
            if release >= min_release and "perl" in programs
        ]
        without_perl = {name: path for name, path in programs.items() if name != "perl"}
        for socket_mode, overlays in product([*socket_modes, None], (True, False)):
            capabilities = SandboxCapabilities(
                programs if socket_mode else without_perl, overlays, socket_mode or "none"
            )
            yield partial(BubblewrapBackend, executor, config.paths.workspace, capabilities)


def _find_programs(executor: Executor) -> dict[str, str]:
    """Locate helper programs, preferring system paths, since version manager shims may fail in the sandbox."""
    helpers = ("nsenter", "perl", "bash", "sleep", "rm")
    found = {name: shutil.which(name, path="/usr/bin:/bin") or executor.find_program(name) for name in helpers}
    return {name: path for name, path in (found | {"bwrap": executor.find_program("bwrap")}).items() if path}


async def _verify_backend(create_backend: Callable[[bool], SandboxBackend], executor: Executor, config: Config) -> None:
    backend, filesystem_policy = create_backend(config.settings.sandbox.network), FilesystemPolicy()

    class ProbeConfinement:
        def wrap_launch(self, launch: LaunchSpec) -> AbstractAsyncContextManager[LaunchSpec]:
            return backend.wrap_launch(launch, filesystem_policy, config.settings.sandbox, ())

        async def review_result(self, status: int | None, output: str, is_job: bool) -> str:
            return ""

    try:
        backend.create_temp_directories()
        filesystem_policy.grant_access([str(backend.temp_directory)], "write")
        if isinstance(backend, seatbelt.SeatbeltBackend):
            from harness_tui.core.safety.sandbox.seatbelt_probe import verify_profile

            await verify_profile(executor, backend, filesystem_policy, config.settings.sandbox, ProbeConfinement())
            return
        caches = [*find_user_caches(config.paths.home, config.env).values(), str(backend.private_tmp)]
        filesystem_policy.grant_access(caches if backend.supports_overlays else (), "ephemeral_write")
        argv, env = ("/bin/sh", "-c", ": > $TMPDIR/works"), {"TMPDIR": str(backend.temp_directory)}
        if isinstance(backend, BubblewrapBackend) and (perl := backend.capabilities.program_paths.get("perl")):
            argv, env["PERL5OPT"] = (perl, "-e", _SOCKET_TEST_SCRIPT), ""
        result = await executor.run(argv, Path("/"), env=env, timeout=30, confinement=ProbeConfinement())
        if result.exit_code or not (backend.temp_directory / "works").exists():
            raise SandboxSetupError(
                result.stderr.decode(errors="replace") or f"the probe exited with {result.exit_code}"
            )
    finally:
        await backend.close()
