"""Recursive deletion of files and directories."""

import os
import shutil
from pathlib import Path


def remove_path(path: Path) -> None:
    """Delete a file, symlink or directory tree, including read-only directories such as Go's module cache."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for parent, names, _ in os.walk(path):
            for each in (Path(parent, name) for name in names):
                if not each.is_symlink():
                    each.chmod(0o700)
        shutil.rmtree(path)
