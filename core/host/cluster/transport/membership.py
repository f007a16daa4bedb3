"""What every member of a cluster needs: the scheduler's address, the TLS credentials, and the same version."""

import hashlib
import re
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from harness_tui import __version__
from harness_tui.core.errors import SettingsError
from harness_tui.core.extras import format_install_command
from harness_tui.core.host.cluster.transport.interface import ClusterError, SchedulerUnreachableError
from harness_tui.core.lazy_imports import pause_gc_for_imports

DEFAULT_PORT = 8786
_ADDRESS_PATTERN = r"(?:tls://)?(?:\[([0-9a-fA-F:.]+)\]|(\w[\w.-]*))(?::([0-9]{1,5}))?/?"


def parse_address(address: str) -> tuple[str, int]:
    """Return the host and port of `HOST[:PORT]`. Raises `SettingsError` for any other form."""
    match = re.fullmatch(_ADDRESS_PATTERN, address.strip(), re.ASCII)
    if not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 2**16:
        raise SettingsError(
            f"The cluster address must be HOST:PORT, such as build1:{DEFAULT_PORT} or [fd00::1]:{DEFAULT_PORT}, "
            f"with a port from 1 to 65535; got {address!r}."
        )
    return match[1] or match[2], port


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_local_host(host: str) -> bool:
    """Return whether the name or IP address `host` refers to this machine."""
    with suppress(OSError):
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
        return True
    return False


def find_source_ip(address: str) -> str:
    """Return the IP address of this machine from which it reaches `address`. Raises `SchedulerUnreachableError`."""
    try:
        # IPv4 first, since a scheduler that is given a name listens on that.
        family, *_, target = min(socket.getaddrinfo(*parse_address(address), type=socket.SOCK_DGRAM))
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # selects a route, and sends nothing
            return str(probe.getsockname()[0])
    except OSError as error:
        raise SchedulerUnreachableError(f"There is no route to {address}: {error.strerror}.") from None


def generate_credentials() -> str:
    """Return a new private key and its self-signed certificate, as PEM. Every member presents and trusts only it.

    Those of Dask's `Security.temporary` expire after a year, and fail on a machine whose clock is behind.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=harness-tui cluster")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=2), now + timedelta(days=3650)
    )
    certificate = builder.sign(key, hashes.SHA256())
    key_text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (key_text + certificate.public_bytes(Encoding.PEM)).decode()


@cache
def compute_version() -> str:
    """Return the release number and a digest of the engine's source. Members exchange pickles, so both must match."""
    root = Path(__file__).resolve().parents[3]
    digest = hashlib.sha256()
    for path in sorted(map(str, root.rglob("*.py"))):
        digest.update(Path(path).read_bytes())
    return f"{__version__}+{digest.hexdigest()[:8]}"


def require_dask() -> None:
    """Raise `ClusterError` unless the extra `cluster` is installed."""
    if not find_spec("distributed"):
        raise ClusterError(f"A cluster needs the `cluster` extra. Install it with: {format_install_command('cluster')}")


def import_dask_module(name: str) -> ModuleType:
    """Import the module `name` of this package, and Dask with it, which takes a second. Raises `ClusterError`."""
    require_dask()
    with pause_gc_for_imports():
        return import_module(f"{__package__}.{name}")
