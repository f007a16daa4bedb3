"""Another machine, reached by the user's own `ssh`, so that aliases, keys, agents and jump hosts work as usual."""

import asyncio
import base64
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from harness_tui.core.errors import SettingsError
from harness_tui.core.host.cluster.deployment.daemons import INSTALLATIONS_DIRECTORY, Request, Response
from harness_tui.core.host.cluster.deployment.wheel import build_wheel
from harness_tui.core.host.cluster.transport.interface import ClusterError
from harness_tui.core.host.cluster.transport.membership import compute_version

_DESTINATION_PATTERN = r"(?:ssh://)?(?P<user>[^\s/:-][^\s/:]*@)?(?P<host>\w[\w.-]*|\[[\da-fA-F:.]+\])(?P<port>:\d+)?"
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "RemoteCommand=none")
_SSH_FAILURE_STATUS = 255
_RESULT_PREFIX = "harness-tui-result:"  # a shell's start-up files may print too

_PREAMBLE = """
# A command's PATH lacks what the login profile adds, such as the user's compilers.
added=
for directory in $("${SHELL:-sh}" -l -c 'printenv PATH' </dev/null 2>/dev/null | tail -n 1 | tr ' :' '? '); do
  case ":$PATH:" in *":$directory:"*) ;; *) [ -d "$directory" ] && added="$added$directory:" ;; esac
done
export PATH="$added$PATH"
cd /
"""
_FIND_SCRIPT = """
for command in "$(command -v harness-tui)" "$own_command" "$HOME/.local/bin/harness-tui" \\
    "$HOME/$installations/$version".*/bin/harness-tui; do
  if [ -x "$command" ] && [ "$("$command" cluster --version </dev/null 2>/dev/null)" = "$version" ]; then
    printf '\\n%s%s\\n' "$prefix" "$command"
    exit
  fi
done
"""
_INSTALL_SCRIPT = """
for python in python3 python3.15 python3.14 python3.13 python3.12 python3.11 ""; do
  [ -n "$python" ] || { echo "Python 3.11 or later is not installed." >&2; exit 1; }
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' </dev/null 2>/dev/null && break
done
set -e
mkdir -p "$HOME/$installations"
directory=$(mktemp -d "$HOME/$installations/$version.XXXXXX")
trap 'rm -rf "$directory"' EXIT
trap exit HUP PIPE TERM
"$python" -m venv "$directory" </dev/null >&2 || {
  echo "$python cannot create a virtual environment. On Debian and Ubuntu, install python3-venv." >&2; exit 1; }
"$python" -m base64 -d >"$directory/$wheel" <<END_OF_WHEEL
{wheel}
END_OF_WHEEL
"$directory/bin/python" -m pip install --quiet --disable-pip-version-check --no-input \\
  "$directory/$wheel[cluster]" </dev/null >&2
rm "$directory/$wheel"
trap - EXIT
printf '\\n%s%s\\n' "$prefix" "$directory/bin/harness-tui"
"""
_REQUEST_SCRIPT = """
response=$("$command" cluster daemon <<'END_OF_REQUEST'
{request}
END_OF_REQUEST
) && printf '\\n%s%s\\n' "$prefix" "$response"
"""


def parse_destination(destination: str) -> tuple[str, str]:
    """Return the host part of `[USER@]HOST[:PORT]`, and the argument for `ssh`. Raises `SettingsError`."""
    if not (match := re.fullmatch(_DESTINATION_PATTERN, destination)):
        raise SettingsError(f"A host must be an SSH alias or [USER@]HOST[:PORT], got {destination!r}.")
    host = match["host"].strip("[]")
    user = match["user"] or ""
    return host, f"ssh://{user}{match['host']}{match['port']}" if match["port"] else f"{user}{host}"


class SshMachine:
    """Every method raises `ClusterError` with the reason. Scripts and credentials travel on standard input."""

    def __init__(self, destination: str, environment: Mapping[str, str], command: str = "") -> None:
        self.destination = destination
        self.command = command  # the path of harness-tui there
        self._ssh_argument = parse_destination(destination)[1]
        self._environment = environment

    async def get_hostname(self) -> str:
        """Return the name or IP address that `ssh` connects to."""
        configuration = await self._run_ssh(["-G", "--", self._ssh_argument], "")
        return next(line[9:] for line in configuration.splitlines() if line.startswith("hostname "))

    async def ensure_installation(self, report: Callable[[str], None]) -> None:
        """Set `command` to an installation of this version, which is made from this one if there is none."""
        variables = {"version": compute_version(), "installations": INSTALLATIONS_DIRECTORY}
        own_command = str(Path(sys.executable).with_name("harness-tui"))  # for a shared file system
        self.command = await self._run_script(_FIND_SCRIPT, own_command=own_command, **variables)
        if not self.command:
            report(f"{self.destination}: installing harness-tui {compute_version()} in ~/{INSTALLATIONS_DIRECTORY}")
            wheel_name, content = build_wheel()
            script = _INSTALL_SCRIPT.replace("{wheel}", base64.encodebytes(content).decode())
            self.command = await self._run_script(script, wheel=wheel_name, **variables)

    async def send_request(self, request: Request) -> Response:
        script = _REQUEST_SCRIPT.replace("{request}", msgspec.json.encode(request).decode())
        return msgspec.json.decode(await self._run_script(script, command=self.command), type=Response)

    async def _run_script(self, script: str, **variables: str) -> str:
        """Run `script` with `variables` set, and return what it printed after `$prefix`."""
        variables["prefix"] = _RESULT_PREFIX
        assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        options = [f"-o{option}" for option in (*_SSH_OPTIONS, "ClearAllForwardings=yes")]
        arguments = [*options, "-T", "-a", "-x", "--", self._ssh_argument, "sh"]
        output = await self._run_ssh(arguments, assignments + _PREAMBLE + script)
        return output.partition(f"\n{_RESULT_PREFIX}")[2].partition("\n")[0]

    async def _run_ssh(self, arguments: list[str], script: str) -> str:
        pipe = subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                "ssh", *arguments, env=self._environment, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except FileNotFoundError:
            raise ClusterError("ssh is not installed on this machine. Install the OpenSSH client.") from None
        try:
            stdout, stderr = await process.communicate(script.encode())
        finally:
            if process.returncode is None:
                process.kill()
        if not process.returncode:
            return stdout.decode(errors="replace")
        lines = [line.strip() for line in stderr.decode(errors="replace").splitlines() if line.strip()]
        pip_errors = [line.replace("ERROR:", "pip failed:", 1) for line in lines if line.startswith("ERROR:")]
        reason = (pip_errors[:1] or lines or [f"The command exited with status {process.returncode}."])[-1]
        reason = reason.removeprefix("harness-tui: ")
        if process.returncode == _SSH_FAILURE_STATUS:
            reason = f"{reason.rstrip('.')}. `ssh {self._ssh_argument} true` must work without a prompt."
        raise ClusterError(reason)
