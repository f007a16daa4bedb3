"""Describes an access for the permission dialog and the audit log."""

import json
import os
from collections.abc import Callable

from harness_tui.core.agent.access import (
    Access,
    ConfirmationAccess,
    FetchAccess,
    Read,
    RunAccess,
    SearchAccess,
    ToolAccess,
    WriteAccess,
)
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions.path_classifier import PathClassifier
from harness_tui.core.safety.requests import PermissionAction


def summarize_access(
    access: Access, path_classifier: PathClassifier, to_engine_path: Callable[[str], str]
) -> tuple[PermissionAction, str]:
    """A file in a worker's mirror of the project is shown under its path on this machine, from `to_engine_path`."""

    def format_file_path(path: os.PathLike[str]) -> str:
        display_path = path_classifier.format_path(to_engine_path(os.path.normpath(path)))
        if "\0" in display_path:
            return display_path
        real_path = path_classifier.format_path(to_engine_path(path_lookup.get_real_path(path)))
        return display_path if display_path == real_path else f"{display_path} → {real_path}"

    match access:
        case Read(path):
            return "read", format_file_path(path)
        case WriteAccess(paths, is_merge=is_merge):
            return "edit", "\n".join(
                path_classifier.format_path(str(path)) if is_merge else format_file_path(path) for path in paths
            )
        case RunAccess(command):
            return "run", command
        case FetchAccess(url):
            return "fetch", url
        case SearchAccess(query):
            return "search", query
        case ToolAccess(tool):
            return "use", tool
        case ConfirmationAccess(_, subject):
            return "confirm", subject


async def format_access_detail(access: Access) -> str:
    if isinstance(access, WriteAccess):
        return await access.diff()
    return json.dumps(access.arguments, indent=2, ensure_ascii=False) if isinstance(access, ToolAccess) else ""
