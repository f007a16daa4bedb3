"""Reading and durably replacing the small files of a git directory."""

import os
import re
from pathlib import Path

from harness_tui.core.durable import create_directories, write_file_atomically


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or no bytes if it is not a file."""
    try:
        with path.open("rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


def read_pointer(path: Path) -> Path | None:
    """Return the path named by a worktree's `.git` file or a registration's `gitdir` file."""
    target = os.fsdecode(read_bytes(path)).removeprefix("gitdir:").strip()
    return Path(os.path.normpath(path.parent / target)) if target else None


def list_loose_refs(git_directory: Path, prefix: str = "refs") -> dict[str, str]:
    """Return the object id of each ref under `prefix` that has a file of its own."""
    contents = {path: read_bytes(path) for path in (git_directory / prefix).rglob("*") if path.suffix != ".lock"}
    return {
        str(path.relative_to(git_directory)): content.decode().strip()
        for path, content in sorted(contents.items())
        if re.fullmatch(rb"[0-9a-f]{40,64}\n", content)
    }


def update_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` atomically, and with `durable` flush it, unless it already holds `content`."""
    if read_bytes(path) == content:
        return
    if durable:
        create_directories(path.parent)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary_name = f"{path.name}.{os.urandom(4).hex()}.lock"  # git skips refs with this suffix
    write_file_atomically(path, content, durability="full" if durable else "none", temporary_name=temporary_name)
