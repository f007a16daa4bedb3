"""Decides which of a project's untracked files hold credentials."""

import os
import stat
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from harness_tui.core.credentials.files import (
    contains_credentials,
    find_suspect_assignments,
    has_credential_name,
    is_candidate_if_ignored,
    is_credential_candidate,
)
from harness_tui.core.host.local.files.encoding import Encoding
from harness_tui.core.host.local.git import config_files
from harness_tui.core.host.local.git.index_reader import parse_index_paths
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.safety.secrets.ignore_status import IgnoreStatusCache
from harness_tui.core.safety.secrets.names import WORKTREES_DIRECTORY
from harness_tui.core.safety.shell.effects import GENERATED_DIRECTORIES
from harness_tui.core.settings.paths import Paths, find_repository_root

MAX_INSPECTED_BYTES = 2**16
_MAX_IGNORED_DEPTH = 2  # deeper in an ignored directory, source files are dependencies or build output


def read_small_file(path: str, max_bytes: int = MAX_INSPECTED_BYTES) -> str:
    """Return the first `max_bytes` bytes of the regular file `path` as text, or "" if it is unreadable."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return ""
        with open(path, "rb") as file:  # noqa: PTH123
            data = file.read(min(max_bytes, status.st_size))
        return Encoding.detect(data).decode(data)
    except (OSError, ValueError):
        return ""


class SecretFileDetector:
    """Paths are absolute strings. A tracked file, or content that an agent wrote, is never hidden."""

    def __init__(self, workspace: Path, home: Path, origin_root: Path | None = None) -> None:
        """`origin_root` is the main checkout of a conversation's worktree, whose own ignore rules apply there."""
        self._origin = SecretFileDetector(origin_root, home) if origin_root else None
        self._worktrees = f"{workspace}/{WORKTREES_DIRECTORY}/"
        self._root = find_repository_root(workspace) or workspace
        self._root_prefix = f"{str(self._root).rstrip('/')}/"
        self.ignore_status = IgnoreStatusCache(self._root, home)
        self._content_hashes: dict[str, tuple[object, int | None]] = {}  # None for a file with no credentials
        self.suspect_paths: set[str] = set()  # readable files that have a value to redact
        self.large_paths: set[str] = set()  # readable data files that are searched only when a call may print them
        self.generated_paths: set[str] = set()  # readable credential files that a command wrote
        self._agent_hashes: set[int] = set()
        self._agent_paths: set[str] = set()
        self._hidden_paths: set[str] = set()
        self._ignored_secrets: set[str] = set()
        self._repository_roots: dict[str, Path] = {}
        self._indexes: dict[Path, tuple[Path, FileSignature, Sequence[int]]] = {}

    def is_hidden(self, path: str) -> bool:
        """Whether `path` is an untracked file of the user's that holds credentials, by its name or its content."""
        if self._origin and path.startswith(self._origin._root_prefix):
            is_hidden = self._origin.is_hidden(path)
            if path in self._origin.suspect_paths:
                self.suspect_paths = self.suspect_paths | {path}
            if path in self._origin.large_paths:
                self.large_paths.add(path)
            return is_hidden
        if self._is_known_harmless(path) or not self.needs_inspection(path):
            return False
        if (content_hash := self._hash_if_secret(path)) is None:
            return False
        if (original := self._get_checkout_path(path)) != path and not self.is_hidden(original):
            self._agent_hashes.add(content_hash)  # it stays readable once it has landed
        if content_hash in self._agent_hashes:
            return False
        self._hidden_paths.add(path)
        if self._is_ignored(path):
            self._ignored_secrets.add(path)
        return True

    def needs_inspection(self, path: str) -> bool:
        """Whether `path` is untracked, and is either ignored or named like a file that could hold credentials."""
        if self._origin and path.startswith(self._origin._root_prefix):
            return self._origin.needs_inspection(path)
        name = path.rpartition("/")[2]
        path = self._get_checkout_path(path)
        return (self._is_ignored_source(path, name) or is_credential_candidate(name)) and not self.is_tracked(path)

    def _is_ignored_source(self, path: str, name: str) -> bool:
        if not path.startswith(self._root_prefix):
            return False
        return path in self._ignored_secrets or (
            0 < self.ignore_status.get_ignored_depth(path) <= _MAX_IGNORED_DEPTH
            and is_candidate_if_ignored(name)
            and GENERATED_DIRECTORIES.isdisjoint(path[len(self._root_prefix) :].split("/")[:-1])
        )

    def _is_ignored(self, path: str) -> bool:
        """Whether git would not add `path` to the project. Editing `.gitignore` does not reveal a hidden file."""
        path = self._get_checkout_path(path)
        is_external = not path.startswith(self._root_prefix)
        return is_external or path in self._ignored_secrets or self.ignore_status.get_ignored_depth(path) > 0

    def record_agent_write(self, path: str) -> None:
        """Keep the current content of `path` readable, unless the file was already hidden."""
        self._agent_paths.add(path)
        if (
            path not in self._hidden_paths
            and self.needs_inspection(path)
            and (content := self._hash_if_secret(path)) is not None
        ):
            self._agent_hashes.add(content)

    def record_command_write(self, path: str) -> None:
        """Like `record_agent_write`, but the model has not seen the content, so its credentials are redacted."""
        if self._hash_if_secret(path) is not None:
            self.generated_paths = self.generated_paths | {path}
        self.record_agent_write(path)

    def find_suspect_values(self, path: str, text: str) -> Iterator[tuple[str, str]]:
        """Yield the names and values to redact from `text`, the content of the readable file `path`."""
        return find_suspect_assignments(path.removeprefix(self._root_prefix), text)

    def _get_checkout_path(self, path: str) -> str:
        """Map a path in a task worktree to the user's checkout."""
        if not path.startswith(self._worktrees):
            return path
        return f"{self._root}/{path[len(self._worktrees) :].partition('/')[2]}"

    def _is_known_harmless(self, path: str) -> bool:
        """Whether `path` had no credentials when it was last read, and is unchanged. Every command asks this."""
        cached = self._content_hashes.get(path)
        return cached is not None and cached[1] is None and cached[0] == self._read_version(path)

    def _read_version(self, path: str) -> tuple[int, int, int, bool] | None:
        """Return the inode, size and ctime of `path`, and whether it is ignored."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns, self._is_ignored(path)

    def _hash_if_secret(self, path: str) -> int | None:
        """Return a hash of the content of `path` if it holds credentials."""
        if (version := self._read_version(path)) is None:
            return None
        _, size, _, is_ignored = version
        cached = self._content_hashes.get(path)
        if cached is None or cached[0] != version:
            name = path.rpartition("/")[2]
            text = read_small_file(path) if size <= MAX_INSPECTED_BYTES or has_credential_name(name) else ""
            is_secret = contains_credentials(name, text, is_ignored)
            cached = self._content_hashes[path] = (version, hash(text) if is_secret else None)
            is_users_file = path not in self._agent_paths and not path.startswith(self._worktrees)
            if not is_secret and is_users_file and any(self.find_suspect_values(path, text)):
                self.suspect_paths = self.suspect_paths | {path}
            if not is_secret and is_users_file and size > MAX_INSPECTED_BYTES and is_credential_candidate(name):
                self.large_paths.add(path)
        return cached[1]

    def is_tracked(self, path: str) -> bool:
        directory = path.rpartition("/")[0] or "/"
        if not (root := self._repository_roots.get(directory) or find_repository_root(Path(directory))):
            return False
        self._repository_roots[directory] = root
        cached = self._indexes.get(root)
        if cached is None or not cached[1] or read_file_signature(cached[0]) != cached[1]:
            cached = self._indexes[root] = _read_tracked_hashes(root)
        path_hash = hash(path[len(str(root).rstrip("/")) + 1 :])
        index = bisect_left(cached[2], path_hash)
        return index < len(cached[2]) and cached[2][index] == path_hash


def _read_tracked_hashes(root: Path) -> tuple[Path, FileSignature, Sequence[int]]:
    """Return the index file of the repository at `root`, its signature, and the sorted hashes of its paths."""
    git_directory, common_directory = config_files.find_git_directories(root)
    index = git_directory / "index"
    version = read_file_signature(index)
    hash_size = (
        32 if "objectformat = sha256" in config_files.read_config_text(common_directory / "config").lower() else 20
    )
    try:
        files = (index, *git_directory.glob("sharedindex.*"))
        paths = (path for file in files for path in parse_index_paths(file.read_bytes(), hash_size))
        return index, version, array("q", sorted(map(hash, paths)))
    except OSError:
        return index, version, ()


@lru_cache(8)
def get_secret_files(paths: Paths) -> SecretFileDetector:
    """Return the project's one instance, which the sandbox, the file tools and snapshots must all agree on."""
    return SecretFileDetector(paths.workspace, paths.home, paths.origin.root if paths.origin else None)
