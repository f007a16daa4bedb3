"""Updates a worktree after the project directory or the data directory was renamed."""

import os
from collections.abc import Iterable
from pathlib import Path

from harness_tui.core.host.local.files.traversal import walk_files
from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper

_SCRIPT_DIRECTORIES = ("bin", ".bin")
_POINTER_PATTERNS = ("*.pth", "*.egg-link", "_*editable_*.py", "pyvenv.cfg", "direct_url.json")
_MAX_SCRIPT_BYTES = 10**6


def rewrite_provisioned_paths(
    root: Path, provisioned_paths: Iterable[str], old_directory: Path, new_directory: Path
) -> None:
    """Replace `old_directory` with `new_directory` in the symlinks, scripts and path files that were provisioned."""
    mapper = WorktreePathMapper(old_directory, new_directory)
    for path in (path for name in provisioned_paths for path in walk_files(root / name)):
        if path.is_symlink():
            target = os.fsencode(path.readlink())
            if (new_target := mapper.rewrite_paths(target)) != target:
                temporary = path.with_name(f"{path.name}.relocated")
                temporary.unlink(missing_ok=True)
                temporary.symlink_to(os.fsdecode(new_target))
                temporary.replace(path)
        elif _may_contain_paths(path):
            content = path.read_bytes()
            if b"\0" not in content and (new_content := mapper.rewrite_paths(content)) != content:
                write_bytes(path, new_content)


def _may_contain_paths(path: Path) -> bool:
    is_candidate = path.parent.name in _SCRIPT_DIRECTORIES or any(map(path.match, _POINTER_PATTERNS))
    return is_candidate and path.is_file() and path.stat().st_size < _MAX_SCRIPT_BYTES
