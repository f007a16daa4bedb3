"""The part of a deployment that runs on each machine: starts and stops a detached scheduler or worker."""

import hashlib
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec
import psutil
from msgspec import Struct

from harness_tui.core.host.cluster.transport import membership
from harness_tui.core.host.cluster.transport.interface import ClusterError
from harness_tui.core.settings.files import write_private_file

INSTALLATIONS_DIRECTORY = ".local/share/harness-tui/installations"  # in the home directory
_START_TIMEOUT_SECONDS = 90
_STOP_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.05
_MIN_UNUSED_INSTALLATION_AGE_SECONDS = 3600  # a newer one may belong to a deployment in progress


class Daemon(Struct, frozen=True):
    role: Literal["scheduler", "worker"]
    name: str
    address: str  # the scheduler's


class InspectRequest(Struct, frozen=True, tag="inspect"):
    host: str


class StartRequest(Struct, frozen=True, tag="start"):
    daemon: Daemon
    arguments: tuple[str, ...]
    credentials: str


class StopRequest(Struct, frozen=True, tag="stop"):
    daemon: Daemon


Request = InspectRequest | StartRequest | StopRequest


class Response(Struct, frozen=True):
    """Its fields describe the `host` of an `InspectRequest`."""

    is_local: bool = False
    is_resolvable: bool = False
    free_port: int = 0


class _ProcessRecord(Struct, frozen=True):
    pid: int
    start_seconds: float  # since boot, so that a reused process id is not mistaken for it
    signature: str
    installation: str


class DaemonManager:
    """Each daemon has a directory under `state_directory`, with its credentials, log and process record."""

    def __init__(self, state_directory: Path, environment: Mapping[str, str]) -> None:
        self._root = state_directory / "cluster"
        self._environment = environment

    def handle_request(self, request: Request) -> Response:
        """Raises `ClusterError` with the daemon's last output if it fails to start."""
        match request:
            case InspectRequest(host):
                return Response(membership.is_local_host(host), bool(resolve_host(host)), _find_free_port())
            case StartRequest():
                self._start_daemon(request)
            case StopRequest(daemon):
                self._stop_daemon(daemon)
                shutil.rmtree(self._get_directory(daemon), ignore_errors=True)
        return Response()

    def _get_directory(self, daemon: Daemon) -> Path:
        return self._root / quote(f"{daemon.role}-{daemon.name}@{daemon.address}", safe="@:")

    def _start_daemon(self, request: StartRequest) -> None:
        """A daemon that already runs with the same version, credentials and arguments keeps its leases."""
        daemon, directory = request.daemon, self._get_directory(request.daemon)
        signature = hashlib.sha256(msgspec.json.encode((membership.compute_version(), request))).hexdigest()
        if (record := _read_record(directory)) and record.signature == signature and _find_process(record):
            return
        self._stop_daemon(daemon)
        write_private_file(directory / "cluster.pem", request.credentials)
        argv = [sys.executable, "-m", "harness_tui", "cluster", daemon.role, f"--address={daemon.address}"]
        argv += [f"--credentials={directory / 'cluster.pem'}", *request.arguments]
        with (directory / "log").open("w") as log:
            process = subprocess.Popen(
                argv,
                cwd="/",
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        record = _ProcessRecord(process.pid, _get_start_seconds(psutil.Process(process.pid)), signature, sys.prefix)
        (directory / "process.json").write_bytes(msgspec.json.encode(record))
        if problem := _wait_until_ready(process, directory / "log"):
            self.handle_request(StopRequest(daemon))
            raise ClusterError(problem)
        self._remove_unused_installations()

    def _stop_daemon(self, daemon: Daemon) -> None:
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        if (record := _read_record(self._get_directory(daemon))) and (process := _find_process(record)):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                while _find_process(record):
                    if time.monotonic() > deadline:
                        process.kill()
                    time.sleep(_POLL_INTERVAL_SECONDS)

    def _remove_unused_installations(self) -> None:
        used_paths = {record.installation for each in self._root.iterdir() if (record := _read_record(each))}
        for path in (Path.home() / INSTALLATIONS_DIRECTORY).glob("*"):
            with suppress(OSError):
                is_old = time.time() - path.stat().st_mtime > _MIN_UNUSED_INSTALLATION_AGE_SECONDS
                if is_old and path.resolve() not in {Path(each).resolve() for each in used_paths}:
                    shutil.rmtree(path)


def resolve_host(host: str) -> str:
    """Return the IPv4 address of `host`, or an empty string."""
    try:
        return socket.gethostbyname(host)
    except OSError:
        return ""


def _find_free_port() -> int:
    try:
        listener = socket.create_server(("", membership.DEFAULT_PORT))
    except OSError:
        listener = socket.create_server(("", 0))
    with listener:
        return int(listener.getsockname()[1])


def _read_record(directory: Path) -> _ProcessRecord | None:
    try:
        return msgspec.json.decode((directory / "process.json").read_bytes(), type=_ProcessRecord)
    except (OSError, msgspec.DecodeError):
        return None


def _get_start_seconds(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _find_process(record: _ProcessRecord) -> psutil.Process | None:
    with suppress(psutil.Error):
        process = psutil.Process(record.pid)
        is_same = abs(_get_start_seconds(process) - record.start_seconds) < 2 and "harness_tui" in process.cmdline()
        return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def _wait_until_ready(process: subprocess.Popen[bytes], log_file: Path) -> str:
    """Return an empty string once the daemon serves, or else the last line of its log."""
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        has_exited = process.poll() is not None
        log = log_file.read_text(errors="replace").strip()
        if not has_exited and (" is listening at " in log or " joined " in log):
            return ""
        if has_exited or log.endswith("Retrying.") or time.monotonic() > deadline:
            last_line = log.rpartition("\n")[2].lstrip("0123456789-: ").removeprefix("harness-tui: ")
            return last_line.partition(" Start it with")[0] or "It printed nothing, and did not become ready."
        time.sleep(_POLL_INTERVAL_SECONDS)
