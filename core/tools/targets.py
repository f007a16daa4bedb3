"""Resolves a tool's path argument before authorization, so that the host can detect a retargeted symlink."""

from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import FileTarget


async def resolve_target(call: Call, raw_path: str) -> FileTarget:
    if not raw_path.strip() or "\0" in raw_path:
        raise HarnessError("The path is empty or holds a NUL character; name a file.", "invalid_argument")
    path = call.path(raw_path)
    return FileTarget(raw_path, path, await call.agent.host.files.resolve_symlinks(path))
