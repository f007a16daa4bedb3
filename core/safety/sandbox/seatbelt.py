"""The sandbox on macOS: a Seatbelt profile for each command."""

import os
import shlex
import socket
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.host.confinement import LaunchSpec
from harness_tui.core.safety.sandbox.backend import SandboxBackend
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.settings.safety import SandboxSettings

SANDBOX_EXEC_PATH = "/usr/bin/sandbox-exec"

_BASE_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty user-preference-read file-read*)
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-regex #"procargs"))
(deny file-read-data (regex #"^/Users/[^/]+/Library/Keychains/"))
(allow ipc-posix-sem ipc-posix-shm)
(allow signal (target same-sandbox))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow file-write* file-ioctl (regex #"^/dev/(null|zero|ptmx|dtracehelper|stdout|stderr|fd/[0-9]+)$"))
(allow file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-write-data (literal "/private/var/tmp"))
(allow file-write* (regex #"^/private/var/tmp/sh-thd[^/]*$"))
(allow mach-lookup (global-name "com.apple.SecurityServer")
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.logd") (global-name "com.apple.FSEvents")
  (global-name "com.apple.system.notification_center") (global-name "com.apple.PowerManagement.control"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "localhost:*"))
(allow network-bind network-inbound network-outbound (subpath (param "TEMP")))"""
"""The reasons for the less obvious rules:

- `(deny default)` does not cover `process-info*`, and another process's environment is readable through either that
  or the `procargs` sysctl.
- TLS libraries need SecurityServer, which also serves the keychain, so the keychain's files are denied.
- bash 3.2 ignores TMPDIR for here-documents: it tests /var/tmp for write access and creates `sh-thd*` there.
- `localhost` does not match the IPv4-mapped address that Java binds, and `*` is the only other host that is accepted.
"""

_NETWORK_PROFILE = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd") (global-name "com.apple.ocspd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""

_TRUST_SERVICE_PROFILE = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
"""Go, pip and Cargo verify certificates there. It fetches URLs in a certificate itself, so it is not always allowed."""

_RULE_TEMPLATES = {
    "write": "(allow file-read-data file-write* {0})",
    "read": "(allow file-read-data {0}) (deny file-write* {0})",
    "hide": "(deny file-read-data file-write* {0})",
}
"""A rule for `file-read-data` beats one for `file-read*` in any order, so all of these name the same operations."""

_MKTEMP_WRAPPER = """#!/bin/sh
options= prefix=tmp
while getopts :dqut:-: option; do
  case $option:$OPTARG in
    [dqu]:*) options="$options -$option" ;;
    -:directory | -:quiet | -:dry-run) options="$options --$OPTARG" ;;
    t:[!-]*) prefix=$OPTARG ;;
    *) exec {mktemp} "$@" ;;
  esac
done
[ "$OPTIND" -gt $# ] || exec {mktemp} "$@"
directory=${{TMPDIR:-/tmp}}
exec {mktemp} $options "${{directory%/}}/$prefix.XXXXXXXXXX"
"""
"""Without a template, Apple's mktemp ignores TMPDIR and uses a directory that all of the user's programs share."""


def build_arguments(
    filesystem_policy: FilesystemPolicy,
    settings: SandboxSettings,
    temp_directory: str,
    denied_ports: Collection[int] = (),
    allows_trust_service: bool = False,
) -> list[str]:
    """Return the options of sandbox-exec. Of the rules for one operation, the last that matches wins.

    Paths are parameters, so no name can be read as part of the profile. Seatbelt cannot mount, so an overlay in
    `filesystem_policy` is read-only and a file with a substitute is hidden.
    """
    access_by_path = filesystem_policy.access_by_path | dict.fromkeys(
        (*filesystem_policy.substitute_files, *filesystem_policy.external_secrets), "hide"
    )
    lines, parameters = [_BASE_PROFILE], [f"TEMP={temp_directory}"]
    lines += (f'(deny network-outbound (remote ip "localhost:{port}"))' for port in sorted(denied_ports))
    lines += [_NETWORK_PROFILE] if settings.network else []
    lines += [_TRUST_SERVICE_PROFILE] if allows_trust_service else []
    lines += ["(allow network* (local unix-socket) (remote unix-socket))"] if settings.unix_sockets else []
    for number, (path, access) in enumerate(sorted(access_by_path.items())):
        lines.append(_RULE_TEMPLATES.get(access, _RULE_TEMPLATES["read"]).format(f'(subpath (param "P{number}"))'))
        if settings.unix_sockets:  # a file rule does not cover a socket, such as a live session's
            lines.append(f'({"deny" if access == "hide" else "allow"} network-outbound (subpath (param "P{number}")))')
        parameters.append(f"P{number}={path}")
    for number, path in enumerate(sorted(filesystem_policy.pinned_directories)):
        lines.append(f'(deny file-write-unlink (literal (param "F{number}")))')
        parameters.append(f"F{number}={path}")
    return ["-p", "\n".join(lines), *(word for parameter in parameters for word in ("-D", parameter))]


def list_server_ports() -> frozenset[int]:
    """Return the TCP ports on which the user's processes listen. Only root may list other users' sockets on macOS."""
    import psutil

    ports: set[int] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ports.update(
                each.laddr.port for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN
            )
    return frozenset(ports)


class SeatbeltBackend(SandboxBackend):
    def __init__(self, workspace: Path, mktemp_path: str = "/usr/bin/mktemp") -> None:
        super().__init__(workspace)
        self.denied_ports: frozenset[int] = frozenset()  # of loopback; `sandbox.network` overrides this
        self.proxy_port = 0  # on the machine's loopback, so the proxy requires its password
        self.allows_trust_service = False
        self._mktemp_path = mktemp_path
        self._wrapper_path = self.directory / "bin/mktemp"

    def create_temp_directories(self) -> None:
        super().create_temp_directories()
        if not self._wrapper_path.exists():
            self._wrapper_path.parent.mkdir(exist_ok=True)
            self._wrapper_path.write_text(_MKTEMP_WRAPPER.format(mktemp=shlex.quote(self._mktemp_path)))
            self._wrapper_path.chmod(0o755)

    def open_proxy_port(self, on_listener: Callable[[socket.socket], None]) -> int:
        if not self.proxy_port:
            listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
            self.proxy_port = listener.getsockname()[1]
            on_listener(listener)
        return self.proxy_port

    @asynccontextmanager
    async def wrap_launch(
        self,
        launch: LaunchSpec,
        filesystem_policy: FilesystemPolicy,
        settings: SandboxSettings,
        required_paths: Sequence[str],
    ) -> AsyncIterator[LaunchSpec]:
        denied_ports = self.denied_ports - {self.proxy_port}
        allows_trust_service = self.allows_trust_service or bool(settings.allowed_domains)
        argv = (
            SANDBOX_EXEC_PATH,
            *build_arguments(filesystem_policy, settings, str(self.temp_directory), denied_ports, allows_trust_service),
            "--",
            *launch.argv,
        )
        yield replace(launch, argv=argv, env=self._build_environment(launch.env))

    def _build_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Java connects to loopback by an IPv4-mapped address, which no rule can name. It and zsh ignore TMPDIR."""
        java_options = f"-Djava.net.preferIPv4Stack=true -Djava.io.tmpdir={self.temp_directory}"
        return {
            **env,
            "PATH": f"{self._wrapper_path.parent}:{env.get('PATH') or os.defpath}",
            "JAVA_TOOL_OPTIONS": f"{java_options} {env.get('JAVA_TOOL_OPTIONS', '')}".rstrip(),
            "TMPPREFIX": f"{self.temp_directory}/zsh",
        }
