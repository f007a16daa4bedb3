"""One engine's entries in the stored queue: it publishes their progress, and follows what other processes change."""

from __future__ import annotations

import asyncio
import fcntl
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.merge.events import MergePhase, MergeQueueChanged, QueueEntry
from harness_tui.core.merge.queue_store import EntryDetails, EntryRecord
from harness_tui.core.merge.shared_queue import SharedQueue, get_queue_marker_path
from harness_tui.core.store.database import StoreError

T = TypeVar("T")
_POLL_SECONDS = 1.0
_PEER_POLL_SECONDS = 0.1  # while another process has entries
_MAX_CANCELLED_OUTPUT_CHARS = 4000


@dataclass(eq=False)
class LiveEntry:
    task: str
    position: float
    details: EntryDetails
    on_phase: Callable[[MergePhase], object]
    phase: MergePhase = "queued"
    is_resolving: bool = False  # it keeps its position after it has left
    output_readers: dict[str, Callable[[], str]] = field(default_factory=dict)  # of each command's latest run
    stop_error: HarnessError | None = None
    operation: asyncio.Future[Any] | None = None

    def get_output(self) -> str:
        outputs = {command: read_output() for command, read_output in self.output_readers.items()}
        if len(outputs) == 1:
            return "".join(outputs.values())
        return "\n".join(f"$ {command}\n{text}" for command, text in outputs.items())


class LiveQueue(SharedQueue):
    def __init__(self, session: Session) -> None:
        super().__init__(session.store, session.paths)
        self._session = session
        self.owner = os.urandom(8).hex()
        self.entries: dict[str, LiveEntry] = {}
        self.barrier_position = math.inf  # another process has the turn for entries after it
        self.listeners: list[Callable[[], object]] = []  # called when a position or the barrier has changed
        self._presence = ExitStack()
        self._changed_entries: set[LiveEntry] = set()
        self._has_peers = False
        self._last_emitted: tuple[QueueEntry, ...] = ()

    def start_watching(self) -> None:
        """Emit the stored queue, and from then on each change by another process."""
        self._session.watcher.watch_paths([get_queue_marker_path(self._session.paths)], self.refresh)
        self._emit_entries()

    async def run_entry(
        self, task: str, on_phase: Callable[[MergePhase], object], operation: Callable[[LiveEntry], Awaitable[T]]
    ) -> T:
        """Return the result of `operation`, during which `task` is in the queue.

        Raises `HarnessError` if the user stops the entry, or if `task` is in the queue already.
        """
        with self._open_entry(task, on_phase) as entry:
            entry.operation = future = asyncio.ensure_future(operation(entry))
            try:
                return await future
            except asyncio.CancelledError:
                if entry.stop_error and not ((caller := asyncio.current_task()) and caller.cancelling()):
                    raise entry.stop_error from None
                raise

    def update_entry(self, entry: LiveEntry, phase: MergePhase, **details: object) -> None:
        """Set the progress of `entry`. The changes of one iteration of the event loop are stored together."""
        previous_phase, new_details = entry.phase, replace(entry.details, **details)
        if (phase, new_details) == (previous_phase, entry.details):
            return
        entry.phase = phase
        entry.details = new_details
        self._schedule_flush(entry)
        if phase != previous_phase:
            entry.on_phase(phase)

    def refresh(self) -> None:
        """Apply the stored positions and stop requests to this engine's entries, and emit the queue if it changed."""
        self.read_records()
        self._emit_entries()

    def read_records(self) -> None:
        is_responsive, has_changed = cache(self.is_owner_responsive), False
        peer_records: list[EntryRecord] = []
        for record in self.records.list_entries():
            if record.owner == self.owner and (entry := self.entries.get(record.task)):
                has_changed |= entry.position != record.position
                entry.position = record.position
                self._apply_request(entry, record)
            elif record.owner not in ("", self.owner) and is_responsive(record.owner):
                peer_records.append(record)
        self._has_peers = bool(peer_records)
        barrier_position = min(map(_get_claim_position, peer_records), default=math.inf)
        if has_changed or barrier_position != self.barrier_position:
            self.barrier_position = barrier_position
            for listener in self.listeners:
                listener()

    @contextmanager
    def _open_entry(self, task: str, on_phase: Callable[[MergePhase], object]) -> Iterator[LiveEntry]:
        if task in self.entries:
            raise HarnessError(f"{task} is in the merge queue already.", "busy")
        try:
            if not self.entries:
                self._announce_presence()
            record = self.records.claim_entry(task, self.owner, EntryDetails(time.time()))
            details = replace(record.details, batch=None, checks=(), wait_reason="preparing", is_ready=False)
            self.entries[task] = entry = LiveEntry(task, record.position, details, on_phase)
            try:
                self._schedule_flush(entry)
                on_phase("queued")
                yield entry
            finally:
                del self.entries[task]
                self._schedule_flush(entry)
                with suppress(StoreError):  # the row then counts as interrupted
                    if entry.is_resolving:
                        self.records.update_entry(task, "resolving", "", entry.details)
                    else:
                        self.records.delete_entry(task)
        finally:
            if not self.entries:
                self._presence.close()
                self._flush_entries()

    def _announce_presence(self) -> None:
        path = self.get_owner_path(self.owner)
        path.parent.mkdir(exist_ok=True)
        fcntl.flock(self._presence.enter_context(path.open("wb")), fcntl.LOCK_EX)
        self._presence.callback(path.unlink, missing_ok=True)
        self._presence.callback(self._session.run_in_background(self._poll_records()).cancel)

    async def _poll_records(self) -> None:
        while True:
            await asyncio.sleep(_PEER_POLL_SECONDS if self._has_peers else _POLL_SECONDS)
            with suppress(OSError, StoreError):  # the merge itself reports these
                os.utime(self.get_owner_path(self.owner))
                self.refresh()

    def _schedule_flush(self, entry: LiveEntry) -> None:
        if not self._changed_entries:
            asyncio.get_running_loop().call_soon(self._flush_entries)
        self._changed_entries.add(entry)

    def _flush_entries(self) -> None:
        entries, self._changed_entries = self._changed_entries, set()
        if not entries:
            return
        with suppress(StoreError):  # progress is advisory, and the merge itself reports the error
            with self._session.store.transaction():
                for entry in entries:
                    if self.entries.get(entry.task) is entry:
                        self.records.update_entry(entry.task, entry.phase, self.owner, entry.details)
            self.notify_changed()
            if self._session.requests.interactive:
                self._emit_entries()

    def _emit_entries(self) -> None:
        if (entries := self.list_entries(self.owner)) != self._last_emitted:
            self._last_emitted = entries
            self._session.emit(MergeQueueChanged(entries))

    def _apply_request(self, entry: LiveEntry, record: EntryRecord) -> None:
        if not record.request or entry.stop_error or entry.phase == "applying" or not entry.operation:
            return
        if record.request == "cancel":
            output = entry.get_output()[-_MAX_CANCELLED_OUTPUT_CHARS:]
            text = f"The user cancelled the check of {entry.task}. Nothing landed, and your work is kept."
            instruction = "If your work makes it hang or run long, fix that, then call complete_task again."
            entry.stop_error = HarnessError(f"{text} {instruction}\n{output}".rstrip(), "interrupted")
        else:
            entry.stop_error = DeniedError(
                f"The user removed {entry.task} from the merge queue. Nothing landed, and your work is kept. "
                "Tell the lead, and do not call complete_task again until you are asked to."
            )
        entry.operation.cancel()


def _get_claim_position(record: EntryRecord) -> float:
    """Return the position after which other processes start no batch, since a landing would invalidate this one's."""
    if record.details.batch is not None or record.state == "applying":
        return -math.inf
    return record.position if record.details.is_ready else math.inf
