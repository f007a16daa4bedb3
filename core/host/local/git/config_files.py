"""Finds git's configuration files without starting git, since a permission check cannot wait for a process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.encoding import Encoding, normalize_newlines, read_file_bytes
from harness_tui.core.lazy_imports import compile_lazily

_USER_CONFIG_FILES = (".config/git/config", ".gitconfig")
_MAX_FILES = 100
_EXCLUDES_FILE = compile_lazily(r'^\s*excludesfile\s*=\s*"?([^"\n]+?)"?\s*$', re.IGNORECASE | re.MULTILINE)
_INCLUDE_SECTION = compile_lazily(r'\[include(?:if\s+".*")?\s*\](.*(?:\n(?![ \t]*\[).*)*)', re.IGNORECASE)
_INCLUDE_PATH = compile_lazily(r'^[ \t]*path[ \t]*=((?:"[^"\n]*"|[^"#;\n])*)', re.IGNORECASE | re.MULTILINE)


def list_git_config_files(repository_root: Path, home: Path) -> list[str]:
    """Return the real paths of the configuration files for `repository_root` and `home`.

    Included files are listed too, whatever their condition and whether or not they exist. Paths are strings, since this
    runs before every command and a `Path` is slow to construct.
    """
    git_directory, common_directory = find_git_directories(repository_root)
    found = [
        f"{common_directory}/config",
        f"{git_directory}/config.worktree",
        *(f"{home}/{name}" for name in _USER_CONFIG_FILES),
    ]
    for file in found:
        for section in _INCLUDE_SECTION.findall(read_config_text(file)) if len(found) < _MAX_FILES else ():
            names = filter(None, (value.strip().replace('"', "") for value in _INCLUDE_PATH.findall(section)))
            found += (str(home / name[2:] if name.startswith("~/") else Path(file).parent / name) for name in names)
    return list(dict.fromkeys(os.path.realpath(file) for file in found if "\0" not in file))


def list_excludes_files(repository_root: Path, home: Path) -> Iterator[Path]:
    yield find_git_directories(repository_root)[1] / "info/exclude"
    configured_paths = _EXCLUDES_FILE.findall("\n".join(read_config_text(home / name) for name in _USER_CONFIG_FILES))
    yield home / configured_paths[-1].removeprefix("~/") if configured_paths else home / ".config/git/ignore"


def read_config_text(path: Path | str) -> str:
    """Return the text of `path`, or "" if it is unreadable, as git treats it."""
    if not os.path.isfile(path):  # noqa: PTH113  # most are missing, and an exception costs more
        return ""
    try:
        data = read_file_bytes(Path(path), str(path)) or b""
        return normalize_newlines(Encoding.detect(data).decode(data))
    except (OSError, HarnessError, ValueError):
        return ""


def find_git_directories(repository_root: Path) -> tuple[Path, Path]:
    """Return the git directory of `repository_root`, and the common directory of its worktrees."""
    dot_git = repository_root / ".git"
    if link := read_config_text(dot_git).removeprefix("gitdir:").strip():
        return repository_root / link, repository_root / link / read_config_text(
            repository_root / link / "commondir"
        ).strip()
    return dot_git, dot_git
