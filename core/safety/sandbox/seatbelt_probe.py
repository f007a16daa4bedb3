"""Checks at start that Seatbelt enforces what the profile is meant to say."""

import os
import socket
import sys
from pathlib import Path

from harness_tui.core.host.confinement import Confinement
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.sandbox.backend import SandboxSetupError
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.seatbelt import SeatbeltBackend
from harness_tui.core.settings.safety import SandboxSettings

_TIMEOUT_SECONDS = 30
_PROBE_FILES = (
    "workspace/nested/read_only",
    "workspace/nested/hidden",
    "state/file",
    "state/output/file",
    "state/cache/file",
)


async def verify_profile(
    executor: Executor,
    backend: SeatbeltBackend,
    filesystem_policy: FilesystemPolicy,
    settings: SandboxSettings,
    confinement: Confinement,
) -> None:
    """Add a test project to `filesystem_policy`, which `confinement` applies, and run `seatbelt_claims.py` in it.

    Raises `SandboxSetupError` with every claim that does not hold.
    """
    root = backend.directory / "probe"
    for name in _PROBE_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    protected_paths = [f"{root}/workspace/nested/{name}" for name in ("read_only", "hidden")]
    filesystem_policy.grant_access([f"{root}/workspace", f"{root}/state/cache"], "write")
    filesystem_policy.grant_access([protected_paths[0], f"{root}/state/output"], "read")
    filesystem_policy.grant_access([protected_paths[1], f"{root}/state"], "hide")
    filesystem_policy.pin_ancestors(protected_paths)
    script = Path(__file__).with_name("seatbelt_claims.py")
    argv = (sys.executable, "-IBS", str(script), str(root), str(os.getpid()), "any" if settings.unix_sockets else "own")
    env = {"TMPDIR": str(backend.temp_directory)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        backend.denied_ports = frozenset(() if settings.network else [server.getsockname()[1]])
        result = await executor.run(
            (*argv, *map(str, backend.denied_ports)),
            Path("/"),
            env=env,
            timeout=_TIMEOUT_SECONDS,
            confinement=confinement,
        )
    if result.exit_code:
        error_lines = result.stderr.decode(errors="replace").strip().splitlines()
        raise SandboxSetupError(
            f"the Seatbelt probe exited with status {result.exit_code}: {''.join(error_lines[-1:])}"
        )
    if (report := result.stdout.decode(errors="replace").strip()) != "ok":
        raise SandboxSetupError(f"under the Seatbelt profile, {report or 'the probe did not run'}")
