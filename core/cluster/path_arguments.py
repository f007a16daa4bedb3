"""Points a tool call's absolute path at the machine where the agent works now."""

from pathlib import Path

from harness_tui.core.agent.tool import Call
from harness_tui.core.host.remote import RemoteHost, replace_prefix
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.path_classifier import is_within_any
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS


async def translate_path_argument(file_policy: FilePolicy, call: Call) -> None:
    """The lead's instructions name the engine's checkout, and the agent's history may name a lost worker's."""
    if not file_policy.mirror_roots or call.request.name not in (*READ_TOOLS, *WRITE_TOOLS):
        return
    name = "pattern" if call.request.name == "glob" else "path"
    raw_path, host = call.arguments.get(name), call.agent.host
    if not (isinstance(raw_path, str) and raw_path.startswith(("/", "~/"))):
        return
    path = Path(file_policy.to_engine_path(str(call.path(raw_path))))
    if isinstance(host, RemoteHost) and not is_within_any(str(path), file_policy.readable_directories):
        translated = host.translate_path(path)
        is_in_home = translated == path and raw_path.startswith("~")
        path = replace_prefix(path, call.session.paths.home, host.home) if is_in_home else translated
    if path != call.path(raw_path):
        call.arguments = call.arguments | {name: str(path)}
