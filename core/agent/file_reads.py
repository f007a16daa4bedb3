"""Tracks the content of each file as an agent last read it."""

import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from harness_tui.core.agent import agent_store, session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.events import EntryAppended, HistoryReplaced, ToolStarted
from harness_tui.core.host.files import ChangeResult, FilePage, FileReadState, FileVersion
from harness_tui.core.models.messages import ToolResult

_MAX_COMMAND_INTERVALS = 500


class FileReadTracker:
    """All paths must have their symlinks resolved."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pending_writes: dict[str, tuple[Path, FileVersion]] = {}  # by agent name, until its hooks have run
        self._call_start_times: dict[str, float] = {}
        # Agent name, start time, end time.
        self._command_intervals = deque[tuple[str, float, float]](maxlen=_MAX_COMMAND_INTERVALS)
        session.subscribe(ToolStarted, lambda event: self._call_start_times.update({event.agent: time.time()}))
        session.subscribe(EntryAppended, self._record_command_interval)
        session.subscribe(HistoryReplaced, self._on_history_replaced)

    def get(self, agent: Agent, path: Path) -> FileReadState | None:
        return agent_store.load_read_state(self._session.store, agent.id, path)

    def _save_state(self, agent: Agent, path: Path, state: FileReadState) -> None:
        agent_store.save_read_state(self._session.store, agent.id, path, state)

    def record_read(self, agent: Agent, path: Path, page: FilePage) -> None:
        """Record that `agent` read `page`.

        Consecutive pages accumulate; a page with a redacted secret does not count.
        """
        state = self.get(agent, path)
        state = state if state and state.digest == page.digest else FileReadState(page.digest)
        if page.first_line <= state.line_count + 1 and self._session.config.redact(page.text) == page.text:
            state = FileReadState(
                page.digest, max(state.line_count, page.last_line), state.fully_read or page.reaches_end
            )
        self._save_state(agent, path, state)

    def record_write(self, agent: Agent, path: Path, result: ChangeResult) -> None:
        self._save_state(agent, path, result.read_state)
        if result.version:
            self._pending_writes[agent.name] = (path, result.version)

    def invalidate_reads(self, agent: Agent, names: Iterable[str]) -> None:
        """Mark the files `names` as unread, so that `agent` cannot overwrite them after they left its context."""
        if not agent.host.is_local:  # a transaction cannot wait for the host to resolve `names`
            agent_store.mark_all_files_unread(self._session.store, agent.id)
            return
        for name in names:
            path = os.path.realpath(self._session.paths.expand_path(name, agent.working_directory))
            agent_store.mark_file_unread(self._session.store, agent.id, path)

    def list_command_intervals(self, agent: Agent) -> tuple[tuple[float, float], ...]:
        """Return the start and end times of the recent commands of `agent`."""
        return tuple((start, end) for name, start, end in self._command_intervals if name == agent.name)

    def _record_command_interval(self, event: EntryAppended) -> None:
        if isinstance(event.entry, ToolResult):
            start = self._call_start_times.pop(event.agent, None)
            if start and event.entry.name == "bash":
                self._command_intervals.append((event.agent, start, time.time()))

    async def refresh_written_file(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        """Record a hook's change to a file that the agent just wrote, so that its next edit is not refused."""
        agent = call.agent
        if (
            (written := self._pending_writes.pop(agent.name, None))
            and call.request.name in ("write_file", "edit_file")
            and not output.is_error
        ):
            path, version = written
            digest = await agent.host.files.get_digest_if_changed(path, version)
            if digest and (state := self.get(agent, path)) and state.digest != digest:
                self._save_state(agent, path, FileReadState(digest))
        return output

    def _on_history_replaced(self, event: HistoryReplaced) -> None:
        """Mark all files as unread, since the rewind may have removed the reads."""
        store = self._session.store
        agent_store.mark_all_files_unread(store, session_store.find_agent_id(store, self._session.id, event.agent))
