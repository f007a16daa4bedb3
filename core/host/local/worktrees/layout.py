"""What the directory of the worktrees holds besides them."""

from pathlib import Path

RESOLUTION_BARRIER_NAME = "node_modules"  # see provisioning/node.py


def hide_from_git(directory: Path) -> None:
    ignore = directory / ".gitignore"
    if ignore.is_symlink():
        ignore.unlink()
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
