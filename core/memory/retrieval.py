"""Adds memories to agents' context: a size-limited index, and the memories that are relevant to each message."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.listing import format_listing
from harness_tui.core.memory.search_store import MemorySearchIndex, SearchUnavailableError
from harness_tui.core.memory.store import Memory, MemoryStore
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer

MAX_INDEX_CHARS = 3000
MAX_BODY_CHARS = 2000


class MemoryRetriever:
    def __init__(
        self, session: Session, permissions: PermissionAuthorizer, include_policy: IncludePolicy, memories: MemoryStore
    ) -> None:
        self._session = session
        self._include_policy = include_policy
        self._memories = memories
        self._listing: str | None = None
        self._index: MemorySearchIndex | None = None
        self._memories.change_callbacks.append(self._invalidate_listing)
        permissions.add_readable_directories(self._memories.directory)
        self.context_provider = ContextProvider("memories", self._format_context, in_system_prompt=True)

    async def find_relevant(self, text: str, limit: int) -> list[Memory]:
        if not limit or not (memories := self._memories.list_memories()):
            return []
        try:
            self._index = self._index or MemorySearchIndex(self._memories.read_body)
        except SearchUnavailableError as error:
            self._include_policy.warn_once(f"Memories are listed but not recalled, since SQLite says: {error}.")
            return []
        return await asyncio.to_thread(self._index.search, memories, text, limit)

    def _invalidate_listing(self) -> None:
        self._listing = None

    def _format_context(self, agent: Agent) -> str:
        if agent.small_context or agent.role.kind == "subagent":
            return ""
        if self._listing is None:
            heading = f"Memories from earlier conversations (background; the files are in {self._memories.directory}):"
            ordered = sorted(self._memories.list_memories(), key=lambda memory: memory.kind not in ("user", "feedback"))
            items = [(memory.name, memory.description) for memory in ordered]
            self._listing = format_listing(
                heading, items, MAX_INDEX_CHARS, "Those that bear on a message come with it."
            )
        return self._listing

    async def retrieve_for_message(self, agent: Agent, message: UserMessage) -> Sequence[UserMessage]:
        is_assignment = message.origin == "mail" and agent.role.kind == "teammate"
        if agent.role.purpose != "turn" or not (is_assignment or message.origin in ("user", "parent", "cron")):
            return ()
        limit = self._session.settings.memory.recall
        notes = []
        for memory in await self.find_relevant(message.text, min(limit, 1) if agent.small_context else limit):
            with suppress(HarnessError):  # the file was deleted after the search
                memory_note = self._build_note(memory)
                if agent.conversation.last_sent_context.get(memory_note.topic) != memory_note.text:
                    notes.append(memory_note)
        return notes

    def _build_note(self, memory: Memory) -> UserMessage:
        body = self._memories.read_body(memory)
        if len(body) > MAX_BODY_CHARS:
            body = f"{body[:MAX_BODY_CHARS]}\n[The rest is in {memory.file.path}]"
        header = (
            f"Memory {memory.name} ({memory.kind}, {memory.date}). It is background: the current request outranks it."
        )
        return create_note(f"{header}\n{memory.description}\n{body}".strip(), f"the memory {memory.name}")

    async def close(self) -> None:
        if self._index:
            self._index.close()
            self._index = None
