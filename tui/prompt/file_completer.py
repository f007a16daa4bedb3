"""File name completion. The index is built on a worker thread and searched in time slices between keys."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterator

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.file_index import FileIndex, rank_matches

_INDEX_TTL_SECONDS = 5  # or ten times as long as the listing took
_REFRESH_INTERVAL_SECONDS = 0.15
_SLICE_SECONDS = 0.003
_PAUSE_SECONDS = 0.001


class FileCompleter:
    def __init__(self, app: BaseApp, on_change: Callable[[], object]) -> None:
        """`on_change` is called when matches arrive after `set_query` has returned."""
        self._app = app
        self._on_change = on_change
        self.matches: list[str] = []
        self.is_indexing = False
        self._index = FileIndex()
        self._stale_at = 0.0
        self._query: str | None = None
        self._active_search: Iterator[float] | None = None  # any other search is obsolete
        self._no_match_prefix = "\n"  # a query with no match; no extension of it can match either

    def set_query(self, query: str | None) -> None:
        """Search for `query`, or stop if it is None. A search that fits in one time slice finishes synchronously."""
        if query is not None and self._query is None and not self.is_indexing and time.monotonic() > self._stale_at:
            self.is_indexing = True
            self._app.spawn_task(self._rebuild_index())
        self._query = query
        self._active_search = None
        self.matches = [path for path in self.matches if query and query in path.lower()]
        if query is None or query.startswith(self._no_match_prefix):
            return
        self._active_search = steps = self._iter_search_steps(query)
        if delay_seconds := _run_time_slice(steps):
            self._app.spawn_task(self._finish_search(steps, delay_seconds))

    def _iter_search_steps(self, query: str) -> Iterator[float]:
        found, is_index_complete = set[str](), not self.is_indexing
        yield from self._index.search(query, found)
        self.matches = rank_matches(found, query)
        self._active_search = None
        self._no_match_prefix = query if is_index_complete and not found else self._no_match_prefix

    async def _finish_search(self, steps: Iterator[float], delay_seconds: float) -> None:
        while delay_seconds:
            await asyncio.sleep(delay_seconds)
            if steps is not self._active_search:
                return
            delay_seconds = _run_time_slice(steps)
        self._on_change()

    async def _rebuild_index(self) -> None:
        """Build a new index.

        The first is searchable while it grows; a later one replaces the old index when complete.
        """
        index, started, stop_event = FileIndex(), time.monotonic(), threading.Event()
        self._index = self._index if self._stale_at else index
        index_task = asyncio.ensure_future(asyncio.to_thread(index.add_paths, self._iter_paths(stop_event)))
        try:
            while not (await asyncio.wait([index_task], timeout=_REFRESH_INTERVAL_SECONDS))[0]:
                if self._index is index and not self._active_search:
                    self._repeat_search()
            index_task.result()
        finally:
            stop_event.set()
            self._index = index
            self.is_indexing = False
            self._no_match_prefix = "\n"
            self._stale_at = time.monotonic() + max(_INDEX_TTL_SECONDS, 10 * (time.monotonic() - started))
        self._repeat_search()

    def _repeat_search(self) -> None:
        self.set_query(self._query)
        self._on_change()

    def _iter_paths(self, stop_event: threading.Event) -> Iterator[str]:
        from harness_tui.core.api.files import iter_workspace_paths

        yield from iter_workspace_paths(self._app.config.paths, stop_event)


def _run_time_slice(steps: Iterator[float]) -> float:
    """Run `steps` for one time slice. Returns the seconds to wait before the next, or 0 if they are exhausted."""
    end = time.thread_time() + _SLICE_SECONDS
    return next(
        (delay_seconds or _PAUSE_SECONDS for delay_seconds in steps if delay_seconds or time.thread_time() > end), 0
    )
