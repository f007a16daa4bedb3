"""Stores each memory as a Markdown file that the user can edit."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.durable import sync_paths
from harness_tui.core.errors import HarnessError
from harness_tui.core.instructions.front_matter import FrontMatter
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.markdown_cache import (
    MarkdownFile,
    MarkdownFileCache,
    SearchRoot,
    find_markdown_files,
    list_visible_entries,
)
from harness_tui.core.settings.files import write_private_file
from harness_tui.core.text import one_line, replace_surrogates

MemoryKind = Literal["user", "feedback", "project", "reference"]
MAX_BODY_CHARS = 8000
MAX_DESCRIPTION_CHARS = 300
MAX_NAME_LENGTH = 60
MAX_ARCHIVED_FILES = 1000
_PLAIN_SCALAR_PATTERN = re.compile(r"\w(?:(?!: | #).)*(?<!:)")


class MemoryFrontMatter(FrontMatter, frozen=True):
    name: str = ""
    description: str = ""
    type: str = ""
    date: str = ""


class Memory(Struct, frozen=True):
    name: str
    description: str
    kind: str
    date: str
    file: MarkdownFile[MemoryFrontMatter]


class MemoryStore:
    def __init__(self, session: Session, include_policy: IncludePolicy) -> None:
        self._session = session
        self.directory = (session.paths.origin.paths if session.paths.origin else session.paths).project / "memory"
        self.archive_directory = self.directory / "archive"
        self.file_cache = MarkdownFileCache(session, include_policy, MemoryFrontMatter, self._build_memory)
        self._memories_by_name: dict[str, Memory] = {}
        self.change_callbacks: list[Callable[[], object]] = []
        self.reload()
        session.watcher.watch_paths([self.directory], self.reload)

    def list_memories(self) -> list[Memory]:
        """Return all memories, newest first."""
        return list(self._memories_by_name.values())

    def find(self, name: str) -> Memory | None:
        self.reload()
        return self._memories_by_name.get(slugify(name))

    def read_body(self, memory: Memory) -> str:
        return self.file_cache.read_body(memory.file)

    def reload(self) -> None:
        search_root = SearchRoot(self.directory, "user")
        found = dict[str, Memory]()
        loaded = self.file_cache.load((path, search_root) for path in find_markdown_files(self.directory, depth=0))
        for memory in sorted(loaded, key=lambda memory: memory.file.path.name != f"{memory.name}.md"):
            if memory.name in found:
                path = memory.file.path
                memory = replace(memory, name=stem if (stem := slugify(path.stem)) and stem not in found else path.name)
            if memory.description:
                found[memory.name] = memory
        if found != self._memories_by_name:
            self._memories_by_name = dict(sorted(found.items(), key=lambda item: -item[1].file.modified_at))
            for callback in self.change_callbacks:
                callback()

    def save(self, name: str, description: str, body: str, kind: str | None = None) -> Memory:
        """Create or replace memory `name`, archiving the previous version first.

        Raises `HarnessError` if `name` or `description` is empty, or `body` exceeds `MAX_BODY_CHARS`.
        """
        redact = self._session.config.redact
        name = slugify(redact(name))
        body = redact(body.replace("\0", "").strip())
        description = one_line(redact(description.replace("\0", "")), MAX_DESCRIPTION_CHARS)
        if not name or not description:
            raise HarnessError(
                "A memory needs a name, with letters in it, and a one-line description.", "invalid_argument"
            )
        if len(body) > MAX_BODY_CHARS:
            raise HarnessError(
                f"A memory holds one fact, in at most {MAX_BODY_CHARS:,} characters; shorten or split it.",
                "limit_exceeded",
            )
        existing = self.find(name)
        kind = kind or (existing.kind if existing else "project")
        fields = {"name": name, "description": description, "type": kind, "date": time.strftime("%Y-%m-%d")}
        front_matter = "".join(f"{key}: {_format_yaml_scalar(value)}\n" for key, value in fields.items())
        path = existing.file.path if existing else self.directory / f"{name}.md"
        if path.is_file():
            self._copy_to_archive(path)
        write_private_file(path, replace_surrogates(f"---\n{front_matter}---\n\n{body}\n"))
        if saved := self.find(name):
            return saved
        raise HarnessError(f"{path} was written but cannot be loaded; /memory says why.", "corrupt")

    def archive_memory(self, memory: Memory) -> None:
        """Move the file of `memory` to the archive directory."""
        self._copy_to_archive(memory.file.path)
        memory.file.path.unlink()
        self.reload()

    def delete_memory(self, memory: Memory) -> None:
        """Delete `memory` and its archived versions."""
        path = memory.file.path
        for entry in list_visible_entries(self.archive_directory):
            if entry.name.partition("-")[2] == path.name:
                Path(entry).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        self.reload()

    def _build_memory(self, file: MarkdownFile[MemoryFrontMatter]) -> Memory:
        front_matter = file.front_matter
        description = self._session.config.redact(
            one_line(front_matter.description or file.first_line, MAX_DESCRIPTION_CHARS)
        )
        kind = front_matter.type.lower() if front_matter.type.lower() in get_args(MemoryKind) else "project"
        date = one_line(front_matter.date, 30) or time.strftime("%Y-%m-%d", time.localtime(file.modified_at))
        return Memory(
            slugify(front_matter.name) or slugify(file.path.stem) or file.path.name, description, kind, date, file
        )

    def _copy_to_archive(self, path: Path) -> None:
        self.archive_directory.mkdir(exist_ok=True)
        copy = self.archive_directory / f"{time.time_ns()}-{path.name}"
        copy.write_bytes(path.read_bytes())
        sync_paths([copy, self.archive_directory])
        for entry in list_visible_entries(self.archive_directory)[:-MAX_ARCHIVED_FILES]:
            Path(entry).unlink(missing_ok=True)


def slugify(name: str) -> str:
    """Convert `name` to a file name stem. Keeps `+`, `#` and non-ASCII letters, so C, C++ and C# stay distinct."""
    return re.sub(r"[^\w+#]+", "-", name[:400].lower().removesuffix(".md")).strip("-")[:MAX_NAME_LENGTH].strip("-")


def _format_yaml_scalar(value: str) -> str:
    is_plain = _PLAIN_SCALAR_PATTERN.fullmatch(value) and value != "null"
    return value if is_plain else json.dumps("".join(filter(str.isprintable, value)), ensure_ascii=False)
