"""A worktree's git directory and branch, which the agent's git commands use."""

import os
from contextlib import suppress
from pathlib import Path

from harness_tui.core.durable import sync_paths
from harness_tui.core.host.local.git.files import read_bytes, read_pointer, update_file


class WorktreeRegistration:
    def __init__(self, store_directory: Path, name: str, root: Path, ref: str) -> None:
        self.directory = store_directory / "worktrees" / name
        self._store_directory, self._root, self._ref = store_directory, root, ref
        self._head_path, self._branch_path = self.directory / "HEAD", store_directory / ref
        self._index_path, self._stash_log_path = self.directory / "index", store_directory / "logs/refs/stash"
        self._attached_head = f"ref: {ref}\n".encode()
        self._links = {
            self.directory / "gitdir": os.fsencode(f"{root}/.git\n"),
            root / ".git": os.fsencode(f"gitdir: {self.directory}\n"),
        }

    def find_registered_root(self) -> Path | None:
        pointer = read_pointer(self.directory / "gitdir")
        return pointer and pointer.parent

    def is_linked(self) -> bool:
        if all(read_bytes(path) == content for path, content in self._links.items()):
            return True
        return self.find_registered_root() == self._root and read_pointer(self._root / ".git") == self.directory

    def link_worktree(self, user_git_directory: Path, *, durable: bool = True) -> None:
        """Link the worktree and this directory to each other. An existing HEAD is kept."""
        if not read_bytes(self._head_path):
            update_file(self._head_path, self._attached_head, durable=durable)
        link_git_crypt_keys(user_git_directory, self.directory)
        for path, content in {self.directory / "commondir": b"../..\n", **self._links}.items():
            update_file(path, content, durable=durable)

    def is_head_attached(self) -> bool:
        return read_bytes(self._head_path) == self._attached_head

    def attach_head(self) -> None:
        update_file(self._head_path, self._attached_head)

    def read_branch(self) -> str:
        """Return the commit of the branch, or "" if that has no file of its own."""
        return os.fsdecode(read_bytes(self._branch_path)).strip()

    def write_branch(self, commit: str, *, durable: bool = True) -> None:
        update_file(self._branch_path, f"{commit}\n".encode(), durable=durable)

    def delete_branch(self) -> None:
        for path in (self._store_directory / "logs" / self._ref, self._branch_path):
            path.unlink(missing_ok=True)

    def has_stash(self) -> bool:
        """Return whether a stash entry that was created on the branch still exists."""
        subject = f"n {self._ref.removeprefix('refs/heads/')}: "  # "WIP on" or "On"
        return subject.encode() in read_bytes(self._stash_log_path)

    def has_index(self) -> bool:
        with suppress(OSError), self._index_path.open("rb", buffering=0) as index:
            return index.read(4) == b"DIRC"
        return False


def link_git_crypt_keys(user_git_directory: Path, git_directory: Path) -> None:
    """git-crypt looks for its keys in each worktree's own git directory."""
    keys, link = user_git_directory / "git-crypt", git_directory / "git-crypt"
    if keys.is_dir() and link.resolve() != keys.resolve():
        link.unlink(missing_ok=True)
        link.symlink_to(keys)
        sync_paths([git_directory])
