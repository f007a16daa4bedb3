"""Opens a project's database for the subcommands and the ACP server."""

import os
import sys

from harness_tui.core.api.project import ProjectApi
from harness_tui.core.settings.paths import Paths, get_current_directory


def find_local_paths() -> Paths:
    return Paths.find(get_current_directory(), os.environ)


def open_project(paths: Paths | None = None) -> ProjectApi:
    """Open the project at `paths`, by default the current directory's, and report any repair on stderr."""
    project = ProjectApi(paths or find_local_paths())
    if project.repair_notice:
        print(f"harness-tui: {project.repair_notice}", file=sys.stderr)
    return project
