"""Filters and merge drivers that the user's git configuration defines, switched off for our own git calls.

Our calls run outside the sandbox. An agent chooses drivers in `.gitattributes`, and can often write what they load:
`python -m nbstripout` imports from the working directory, and `npx` runs what is in `node_modules`.
"""

import asyncio
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature

_DRIVER_KEY = re.compile(r"filter\.(.+)\.(?:clean|smudge|process)|merge\.(.+)\.driver")
_SELF_CONTAINED_COMMAND = re.compile(r"""["']?(?:\S*/)?(git-lfs|git-crypt)["']?((?: [-\w%]+)+)""")
_NO_DOWNLOADS = {"lfs.url": "file:///dev/null", "lfs.skipdownloaderrors": "true"}  # .lfsconfig may name any server
_NO_POINTER_MERGES = {"merge.lfs.driver": "false"}  # markers would be written into the pointer
_TEXT_MERGE_COMMAND = "git merge-file -q -L 'your work' -L base -L 'the workspace' --marker-size=%L %A %O %B || exit 1"


class GitDriverOverrides:
    """Git LFS and git-crypt stay on: without them, large files and plain text would enter the repository."""

    def __init__(self, git: Git, home: Path) -> None:
        self._git = git
        self._file_signatures: dict[Path, FileSignature | None] = {
            home / ".gitconfig": None,
            home / ".config/git/config": None,
        }
        self._lock = asyncio.Lock()
        self._settings: dict[str, str] = {}
        self._entries: list[tuple[str, str]] = []

    async def __call__(self) -> dict[str, str]:
        """Return the settings that disable the drivers. They are recomputed when a configuration file changes."""
        async with self._lock:
            await self._reload_if_changed()
        return self._settings

    async def _reload_if_changed(self) -> None:
        if (signatures := _read_signatures(self._file_signatures)) != self._file_signatures:
            fields = await self._git.read_fields("config", "-z", "--list", "--show-origin")
            rows = [(origin, entry.partition("\n")) for origin, entry in zip(fields[::2], fields[1::2], strict=True)]
            files = {self._git.root / each.removeprefix("file:") for each in fields[::2] if each.startswith("file:")}
            self._settings = self._build_overrides({key: value for _, (key, _, value) in rows})
            self._entries = [
                (key, value if separator else "true")
                for origin, (key, separator, value) in rows
                if origin.startswith("file:")
            ]
            self._file_signatures = _read_signatures(files) | signatures

    async def list_entries(self) -> list[tuple[str, str]]:
        """Return the keys and values of all configuration files, in the order in which git reads them."""
        await self()
        return self._entries

    def _build_overrides(self, configuration: dict[str, str]) -> dict[str, str]:
        settings = {}
        for key, command in configuration.items():
            if not (driver := _DRIVER_KEY.fullmatch(key)):
                continue
            allowed_match = _SELF_CONTAINED_COMMAND.fullmatch(command)
            if driver[2]:
                settings[key] = _TEXT_MERGE_COMMAND
            elif allowed_match and (program := self._git.executor.find_program(allowed_match[1])):
                settings |= {key: shlex.quote(program) + allowed_match[2], **_NO_DOWNLOADS, **_NO_POINTER_MERGES}
            else:
                settings |= {key: "", f"filter.{driver[1]}.required": "false"}
        return settings


def _read_signatures(files: Iterable[Path]) -> dict[Path, FileSignature | None]:
    return {file: read_file_signature(file, follow_symlinks=True) for file in files}
