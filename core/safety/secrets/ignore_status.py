"""Tells whether git ignores a path, from cached ignore rules and without starting git."""

from functools import lru_cache
from pathlib import Path

from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.host.local.search.gitignore import IgnoreRuleStack, is_ignored, push_directory_rules

_MAX_WATCHED_FILES = 50
_MAX_CACHED_PATHS = 4096


class IgnoreStatusCache:
    """Paths are absolute strings inside `root`."""

    def __init__(self, root: Path, home: Path) -> None:
        self._root = str(root).rstrip("/")
        self._home = home
        self._directories: dict[str, tuple[IgnoreRuleStack, int]] = {}
        self._signatures: dict[str, FileSignature] = {}
        self.get_ignored_depth = lru_cache(_MAX_CACHED_PATHS)(self._compute_ignored_depth)

    def _compute_ignored_depth(self, path: str) -> int:
        """Return 0 if git would add the file `path`, 1 if a rule matches it, 2 if one matches its parent, etc."""
        directory, _, name = path.rpartition("/")
        stack, depth = self._get_directory_state(directory)
        return depth + 1 if depth else int(is_ignored(stack, path, name, is_directory=False))

    def watch_file(self, path: str) -> None:
        """Have `refresh_rules` check the ignore file `path`, which may be newer than its directory's cached rules."""
        _, depth = self._get_directory_state(path.rpartition("/")[0])
        if not depth and path not in self._signatures and len(self._signatures) < _MAX_WATCHED_FILES:
            self._signatures[path] = ()

    def refresh_rules(self) -> bool:
        """Discard the cached rules if an ignore file has changed. Return whether one has."""
        signatures = {path: read_file_signature(Path(path)) for path in list(self._signatures)}
        if all(self._signatures[path] == signature for path, signature in signatures.items()):
            return False
        self._signatures = signatures
        self._directories = {}
        self.get_ignored_depth = lru_cache(_MAX_CACHED_PATHS)(self._compute_ignored_depth)
        return True

    def _get_directory_state(self, directory: str) -> tuple[IgnoreRuleStack, int]:
        """Return the rules that apply in `directory`, and its ignored depth."""
        if state := self._directories.get(directory):
            return state
        parent, _, name = directory.rpartition("/")
        is_root = len(directory) <= len(self._root)
        stack, depth = ((), 0) if is_root else self._get_directory_state(parent)
        if depth or (not is_root and is_ignored(stack, directory, name, is_directory=True)):
            depth += 1
        else:
            signature = read_file_signature(Path(f"{directory}/.gitignore"))
            if signature and len(self._signatures) < _MAX_WATCHED_FILES:
                self._signatures[f"{directory}/.gitignore"] = signature
            if signature or is_root:
                stack = push_directory_rules(stack, Path(directory or "/"), self._home, is_root)
        self._directories[directory] = (stack, depth)
        return stack, depth
