"""Memories and instruction files."""

from pathlib import Path

from msgspec import Struct

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.api.skills import InvalidFile, describe_invalid_files
from harness_tui.core.errors import HarnessError


class MemoryInfo(Struct, frozen=True):
    name: str
    description: str
    kind: str
    date: str
    path: Path


class MemoryListing(Struct, frozen=True):
    memories: tuple[MemoryInfo, ...]
    instruction_files: tuple[Path, ...]
    invalid_files: tuple[InvalidFile, ...]


class MemoryApi(Facade):
    @operation
    async def list_memories(self) -> MemoryListing:
        """Read the memory files again, and list them with the instruction files that are in effect."""
        memories = self._services.memories
        memories.reload()
        return MemoryListing(
            tuple(MemoryInfo(m.name, m.description, m.kind, m.date, m.file.path) for m in memories.list_memories()),
            tuple(self._services.instructions.files),
            describe_invalid_files(memories.file_cache.diagnostics, self._session.paths),
        )

    @operation
    async def delete_memory(self, path: Path) -> None:
        memories = self._services.memories
        if (memory := next((each for each in memories.list_memories() if each.file.path == path), None)) is None:
            raise HarnessError(f"There is no memory at {path}.", "not_found")
        memories.delete_memory(memory)

    @operation
    async def merge_duplicates(self) -> int:
        """Have a model find duplicate memories, merge them, and return how many were removed."""
        from harness_tui.core.memory.deduplication import deduplicate_memories

        return await deduplicate_memories(self._session, self._services.memories)
