"""How paths are spelled on disk, on filesystems that ignore case or Unicode normalisation."""

import os
import sys
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path


class DiskSpelling:
    """Caches directory listings, so an instance serves one operation. Paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[str, tuple[set[str], dict[str, str]]] = {}
        self._directories = {"": ""}

    @cached_property
    def ignores_case(self) -> bool:
        """Probe one existing name, so that nothing has to be written."""
        with suppress(OSError), os.scandir(self._root) as entries:
            for entry in entries:
                if entry.name.isascii() and entry.name.swapcase() != entry.name:
                    return _has_case_alias(Path(entry))
        return self._root.name.swapcase() != self._root.name and _has_case_alias(self._root)

    def resolve(self, path: str) -> str:
        """Return `path` with each component that exists spelled as its directory lists it."""
        if not self.ignores_case:
            return path
        parent, _, name = path.rpartition("/")
        if parent not in self._directories:
            self._directories[parent] = self.resolve(parent)
        parent = self._directories[parent]
        names, by_folded_name = self._list_directory(parent)
        if name not in names and (listed_name := by_folded_name.get(_fold_name(name))):
            # Filesystems differ in which names they treat as equal, so this one has to confirm it.
            name = listed_name if os.path.lexists(self._root / parent / name) else name
        return f"{parent}/{name}" if parent else name

    def find_aliases(self, paths: Iterable[str]) -> dict[str, str]:
        """Map each of `paths` that is spelled differently on disk to that spelling."""
        return {path: resolved for path in paths if (resolved := self.resolve(path)) != path}

    def _list_directory(self, directory: str) -> tuple[set[str], dict[str, str]]:
        if directory not in self._listings:
            names: set[str] = set()
            with suppress(OSError), os.scandir(self._root / directory) as entries:
                names = {entry.name for entry in entries}
            if sys.platform == "darwin":  # git reports precomposed names there, whichever form is on disk
                names |= {unicodedata.normalize("NFC", name) for name in names}
            self._listings[directory] = names, {_fold_name(name): name for name in sorted(names)}
        return self._listings[directory]


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _has_case_alias(path: Path) -> bool:
    alias = path.with_name(path.name.swapcase())
    return os.path.lexists(alias) and alias.name not in os.listdir(path.parent)  # noqa: PTH208
