# mypy: allow-untyped-calls
"""Dask's configuration, thread and TLS set-up, and the status request, for every kind of member."""

import asyncio
import logging
import ssl
import threading
import warnings
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import dask.config
import msgspec
from distributed import Security
from distributed.comm.core import connect
from distributed.core import send_recv
from tornado.iostream import SSLIOStream

from harness_tui.core.host.cluster.transport.interface import ClusterError, ClusterStatus, SchedulerUnreachableError
from harness_tui.core.host.cluster.transport.membership import compute_version, format_address, parse_address

T = TypeVar("T")

STATUS_OPERATION = "harness_status"
LEASE_TOPIC = "harness-leases"
MAX_CONNECTIONS = 8192  # each lease and each running call keeps one open
CONNECT_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 15

_CONFIG = {
    "distributed.comm.require-encryption": True,
    "distributed.comm.timeouts.tcp": "15s",
    "distributed.comm.retry.count": 0,
    "distributed.scheduler.worker-saturation": 1.0,  # a lease waits on the scheduler until a slot is free
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.reuse-broadcast-comm": True,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.no-workers-timeout": None,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Monitoring for the dashboard, which would use CPU time while idle
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
_LOGGER_PACKAGES = ("distributed", "tornado", "bokeh")


class SchedulerReport(msgspec.Struct, frozen=True):
    version: str
    worker_timeout_seconds: float
    cluster: ClusterStatus


class WithoutHttpServer:
    """A mixin for Dask's servers, which open an unauthenticated HTTP port even with no dashboard."""

    def start_http_server(self, *args: object, **kwargs: object) -> None:
        pass


class DaskThread:
    """An event loop for Dask alone, so that Dask and the code that uses it never delay each other."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: logging.getLogger("distributed").error("%s", context))
        threading.Thread(target=self._run_loop, name="dask", daemon=True).start()

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Start `coroutine` in the thread. Cancelling the result cancels it."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # on exit, it cancels the remaining tasks
            runner.get_loop().run_forever()


def configure_dask(is_verbose: bool = False) -> None:
    """Apply our options. Unless `is_verbose`, discard Dask's log and warnings, which it writes to the terminal."""
    dask.config.set(_CONFIG)
    SSLIOStream.close = _close_tls_stream  # type: ignore[assignment]
    if is_verbose:
        return
    warnings.filterwarnings("ignore", module=r"(dask|distributed|tornado)\b")
    for name in [*logging.root.manager.loggerDict, *_LOGGER_PACKAGES]:
        if name.partition(".")[0] in _LOGGER_PACKAGES:
            logger = logging.getLogger(name)
            logger.handlers = [logging.NullHandler()]
            logger.propagate = False


def _close_tls_stream(stream: SSLIOStream, exc_info: Any = False) -> None:
    """Also empty the thread's OpenSSL error queue, as a failing `set_ciphers` does.

    On Python 3.15 a failed write leaves its error there, and a healthy connection then fails with it (cpython 148594).
    """
    super(SSLIOStream, stream).close(exc_info)
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none-such")


def load_security(credentials_file: Path) -> Security:
    """Return the options for mutual TLS. Raises `ClusterError` if the file is missing, invalid or not private."""
    remedy = "Copy it from another member of the cluster, or run `harness-tui cluster init HOST:PORT` for a new one."
    path = str(credentials_file)
    files = {f"tls_{role}_{part}": path for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    security = Security(require_encryption=True, tls_ca_file=path, tls_min_version=ssl.TLSVersion.TLSv1_3, **files)
    try:
        if credentials_file.stat().st_mode & 0o077:
            credentials_file.chmod(0o600)  # a copy may have got the default mode
        security.get_connection_args("client")
    except ssl.SSLError:
        raise ClusterError(f"{path} does not contain a key and its certificate. {remedy}") from None
    except OSError as error:
        raise ClusterError(f"The cluster's credentials in {path} cannot be used: {error.strerror}. {remedy}") from None
    return security


def format_url(address: str) -> str:
    return f"tls://{format_address(*parse_address(address))}"


async def request_report(address: str, security: Security) -> SchedulerReport:
    """Ask the scheduler at `address` for its status, over a new connection.

    Raises `SchedulerUnreachableError`, `ClusterError` if its credentials differ, or `SettingsError` for `address`.
    """
    url, options = format_url(address), security.get_connection_args("client")
    try:
        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
            comm = await connect(url, timeout=CONNECT_TIMEOUT_SECONDS, **options)
            try:
                response = await send_recv(comm, op=STATUS_OPERATION)
            finally:
                comm.abort()
    except Exception as error:  # Tornado raises `ValueError`, too, if the peer closes before the handshake
        cause = _find_root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise ClusterError(
                f"The scheduler at {address} does not have this machine's credentials ({cause.verify_message}). "
                "Copy cluster.pem from its configuration directory, or run `harness-tui cluster up` again."
            ) from None
        is_socket_error = isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError)
        reason = (getattr(cause, "strerror", "") or "no response").lower() if is_socket_error else "no TLS handshake"
        raise SchedulerUnreachableError(
            f"The scheduler at {address} is unreachable ({reason}). "
            "Start it with `harness-tui cluster up HOST...` or `harness-tui cluster scheduler`."
        ) from None
    try:
        return msgspec.json.decode(response, type=SchedulerReport)
    except (msgspec.DecodeError, TypeError):
        raise ClusterError(f"The scheduler at {address} was not started by this version of harness-tui.") from None


def check_version(address: str, report: SchedulerReport) -> None:
    """Raise `ClusterError` unless the scheduler, and so each worker that it accepted, runs this version."""
    if report.version != compute_version():
        raise ClusterError(
            f"The cluster at {address} runs harness-tui {report.version}, and this machine runs {compute_version()}. "
            "Run `harness-tui cluster up HOST...` again, or install the same version on every member."
        )


def _find_root_cause(error: Exception) -> Exception:
    """Return the error of the socket, which Tornado and Dask wrap in their own."""
    cause = getattr(error, "real_error", None) or error.__cause__
    return _find_root_cause(cause) if isinstance(cause, OSError) else error
