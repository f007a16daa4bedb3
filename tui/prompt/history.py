"""The project's prompt history, shared by its conversations."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness_tui.core.api.preferences import write_private_file

MAX_ENTRIES = 1000
_MAX_BYTES = 2 * 2**20
_MAX_ENTRY_BYTES = 100_000  # so that one large paste cannot evict all other entries


class PromptHistory:
    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        self._path = path
        self._redact = redact
        self.offset = 0  # how many entries back the prompt is
        self._draft = ""

    @cached_property
    def entries(self) -> list[str]:
        """The distinct entries, oldest first. A line truncated by a crash is skipped."""
        found: dict[str, None] = {}
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines()[-MAX_ENTRIES:]:
                with suppress(ValueError):
                    if isinstance(entry := json.loads(line), str):
                        found.pop(entry, None)
                        found[entry] = None
        return list(found)

    def add(self, text: str, persist: bool = True) -> None:
        text = self._redact(text)
        self.entries[:] = [*(entry for entry in self.entries[-MAX_ENTRIES:] if entry != text), text]
        if not persist or len(line := json.dumps(text[:_MAX_ENTRY_BYTES])) > _MAX_ENTRY_BYTES:
            return
        with suppress(OSError):  # a full disk is reported when the message is stored
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as file:
                file.write(f"\n{line}")
            if self._path.stat().st_size > _MAX_BYTES:
                tail = self._path.read_text(errors="replace")[-_MAX_BYTES // 2 :]
                write_private_file(self._path, tail.partition("\n")[2])

    def begin_navigation(self, draft: str) -> None:
        """Save `draft`, which is restored when navigation returns to offset 0."""
        self.offset = 0
        self._draft = draft

    def move_offset(self, step_count: int) -> str | None:
        """Move `step_count` entries back and return the entry there, or None if that is out of range."""
        if not 0 <= self.offset + step_count <= len(self.entries):
            return None
        self.offset += step_count
        return self.entries[-self.offset] if self.offset else self._draft
