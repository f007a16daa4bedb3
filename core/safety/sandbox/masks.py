"""The files that are mounted over hidden files, and the detection of copies that commands make of them."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness_tui.core.safety.secrets.home_directory import TOOLCHAIN_SECRETS
from harness_tui.core.safety.secrets.names import HOME_SECRETS

HIDDEN_FILE_PLACEHOLDER = "# Hidden by the sandbox."
_PLACEHOLDER_CONTENT = f"{HIDDEN_FILE_PLACEHOLDER}\n".encode()
_MAX_DIRECTORIES = 2000
_MAX_ENTRIES_PER_DIRECTORY = 200


def create_mask_files(directory: Path) -> None:
    """Create the readable and the unreadable mask in `directory`, unless they exist."""
    if not (directory / "hidden").exists():
        (directory / "unreadable").touch(mode=0)
        (directory / "hidden").write_bytes(_PLACEHOLDER_CONTENT)


def get_mask_path(directory: Path, hidden_path: str) -> str:
    """Return the mask in `directory` to mount over `hidden_path`."""
    return f"{directory}/{'hidden' if has_readable_mask(hidden_path) else 'unreadable'}"


def has_readable_mask(path: str) -> bool:
    """Whether the hidden file `path` reads as a comment. Reading any other hidden file fails.

    Programs load dotenv files and dotfiles implicitly, and many abort on one that exists but is unreadable.
    """
    return path.rpartition("/")[2].startswith(".") or path.endswith((".env", *TOOLCHAIN_SECRETS, *HOME_SECRETS))


def find_mask_copies(
    directories: Iterable[str], names: Collection[str], substitutes: Iterable[str], since: float
) -> list[str]:
    """Return the files in `directories`, written after the Unix time `since`, that are copies of a readable mask.

    `substitutes` are the sanitised files, which count as masks. In a large directory only `names` are all checked.
    """
    contents = {_PLACEHOLDER_CONTENT, *(Path(path).read_bytes() for path in substitutes)} - {b""}
    sizes = set(map(len, contents))
    copies = []
    for directory in islice(directories, _MAX_DIRECTORIES):
        with suppress(OSError), os.scandir(directory) as entries:
            for index, entry in enumerate(entries):
                if (index < _MAX_ENTRIES_PER_DIRECTORY or entry.name in names) and entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    if status.st_size in sizes and status.st_ctime >= since and Path(entry).read_bytes() in contents:
                        copies.append(entry.path)
    return sorted(copies)
