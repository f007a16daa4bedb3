"""Maps paths of the main checkout to the corresponding paths of a worktree."""

import os
import re
import shutil
from functools import cached_property
from pathlib import Path

from harness_tui.core.host.local.git.snapshots import WORKTREES_DIRECTORY

IMPORTS_DIRECTORY = ".harness-imports"  # in a worktree: overlays of environments outside the project


class WorktreePathMapper:
    def __init__(self, main_root: Path, worktree_root: Path) -> None:
        self.main_root, self.worktree_root = main_root, worktree_root

    def map_path(self, path: Path) -> Path | None:
        """Return the worktree's path for `path`, which may contain symlinks, or None outside the main checkout."""
        entry, root = f"{os.path.realpath(path.parent)}/{path.name}", f"{self.main_root}/"
        target = os.path.realpath(path) if path.name == ".." or path.is_symlink() else entry
        for candidate in (f"{os.path.normpath(path)}/", f"{entry}/", f"{target}/"):
            if candidate.startswith(root) and WORKTREES_DIRECTORY not in candidate.removeprefix(root).split("/"):
                return self.worktree_root / candidate.removeprefix(root)
        return None

    def rewrite_paths(self, text: bytes) -> bytes:
        """Return `text` with every path of the main checkout replaced by the worktree's."""
        return self._main_root_pattern.sub(lambda _: os.fsencode(self.worktree_root), text)

    def copy_symlink(self, source: Path, target: Path) -> None:
        """Copy the symlink `source` to `target`, redirecting it if it points into the main checkout."""
        destination = source.parent.resolve() / source.readlink()
        mapped_path = self.map_path(destination)
        target.symlink_to(os.path.relpath(mapped_path, target.parent) if mapped_path else source.resolve())

    def copy_path(self, source: Path, target: Path) -> None:
        if os.path.lexists(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            self.copy_symlink(source, target)
        elif source.is_dir():
            target.mkdir()
            for entry in source.iterdir():
                self.copy_path(entry, target / entry.name)
        elif source.is_file():
            shutil.copy2(source, target)

    def copy_script(self, source: Path, target: Path) -> None:
        """Copy a text file `source` to `target` with its paths rewritten. A binary file is linked."""
        with source.open("rb") as file:
            binary = b"\0" in file.read(1024)
        if binary:
            target.symlink_to(source)
        else:
            target.write_bytes(self.rewrite_paths(source.read_bytes()))
            shutil.copymode(source, target)

    @cached_property
    def _main_root_pattern(self) -> re.Pattern[bytes]:
        return re.compile(rb"(?<![\w.-])%b(?![\w.-])" % re.escape(os.fsencode(self.main_root)))
