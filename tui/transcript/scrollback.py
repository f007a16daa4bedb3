"""Loads pages of an agent's stored history into its timeline on demand."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from harness_tui.core.events import Entry
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.markdown_layout import get_markdown_parser
from harness_tui.tui.transcript.timeline import Timeline

PAGE_SIZE = 100
MAX_ITEMS = 400


class Scrollback:
    def __init__(self, app: BaseApp, agent: str, timeline: Timeline, on_loaded: Callable[[], object]) -> None:
        self._app = app
        self._agent = agent
        self._timeline = timeline
        self._on_loaded = on_loaded
        self.has_first_page = self.has_last_page = True
        self._read_token: object = None  # identifies the current read; other reads are obsolete
        self._buffered_entries: list[tuple[int, Entry]] = []  # entries to append once the last page is loaded

    def add(self, entry_id: int, entry: Entry, is_following: bool) -> None:
        """Append `entry`; `entry_id` is 0 if it is not stored. Unless `is_following`, the timeline's size is capped."""
        self.has_last_page &= is_following or len(self._timeline) < 2 * MAX_ITEMS
        if self.has_last_page:
            self._timeline.append(entry_id, entry)
        elif self._read_token or not entry_id:
            self._buffered_entries.append((entry_id, entry))

    def trim(self) -> None:
        if len(self._timeline) > MAX_ITEMS and not self._read_token:
            self._timeline.keep_last(MAX_ITEMS // 2)
            self.has_first_page = False

    def jump_to_edge(self, to_first: bool) -> None:
        """Replace the loaded entries with the first page if `to_first`, otherwise with the last."""
        self.has_last_page = False
        self._start_page_load(forward=to_first, cursor_id=None)

    def load_older_page(self) -> None:
        if not self.has_first_page and not self._read_token:
            self._start_page_load(forward=False, cursor_id=self._timeline.oldest_id)

    def load_newer_page(self) -> None:
        if not self.has_last_page and not self._read_token:
            self._start_page_load(forward=True, cursor_id=self._timeline.newest_id)

    def _start_page_load(self, forward: bool, cursor_id: int | None) -> None:
        self._read_token = read_token = object()
        self._app.spawn_task(self._load_page(read_token, forward, cursor_id))

    async def _load_page(self, read_token: object, forward: bool, cursor_id: int | None) -> None:
        try:
            entries = await self._read_page(forward, cursor_id)
            if entries:
                await asyncio.to_thread(get_markdown_parser)  # importing it on the event loop would delay input
        except Exception:
            if read_token is self._read_token:
                self._read_token, self.has_first_page = None, True  # otherwise every frame would retry the read
                self._flush_buffered_entries()
                self._on_loaded()
            raise
        if read_token is not self._read_token:
            return
        self._read_token = None
        is_final_page = len(entries) < PAGE_SIZE
        if cursor_id is None:
            self._timeline.clear()
            self.has_first_page = forward
        if forward:
            for entry_id, entry in entries:
                self._timeline.append(entry_id, entry)
        else:
            self._timeline.prepend(entries)
            self.has_first_page = is_final_page
        if is_final_page if forward else cursor_id is None:
            self._flush_buffered_entries()
        self._on_loaded()

    def _flush_buffered_entries(self) -> None:
        buffered = self._buffered_entries
        self._buffered_entries = []
        self.has_last_page = True
        for entry_id, entry in buffered:
            self._timeline.append(entry_id, entry)

    async def _read_page(self, forward: bool, cursor_id: int | None) -> Sequence[tuple[int, Entry]]:
        agents = self._app.engine.agents
        if forward:
            return await agents.read_history_after(self._agent, cursor_id or 0, PAGE_SIZE)
        return await agents.read_history(self._agent, cursor_id, PAGE_SIZE)
