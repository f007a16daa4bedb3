"""Opening conversations, and managing the stored ones."""

import asyncio
from collections.abc import Sequence

from harness_tui.core.agent import session_store
from harness_tui.core.agent.conversation import read_entries
from harness_tui.core.agent.session_store import SessionInfo
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.events import Entry
from harness_tui.core.settings.modes import Mode

__all__ = ["SessionInfo", "SessionsApi"]


class SessionsApi(Facade):
    @operation
    async def open(self, resume: str = "", start: bool = True) -> str:
        """Open a conversation as `Engine.open` does, and return its id."""
        return (await self._engine.open(resume, start)).id

    @operation
    async def start_agents(self) -> None:
        """Let the agents of a conversation that was opened with `start=False` run."""
        self._session.run()

    @operation
    async def get_mode(self) -> Mode:
        return self._session.mode

    @operation
    async def set_mode(self, mode: Mode) -> None:
        self._session.set_mode(mode)

    @operation
    async def set_default_title(self, title: str) -> None:
        """Give the open conversation `title` unless it has one. A conversation with no title is not kept."""
        self._session.mark_updated(title)

    @operation
    async def answer_request(self, request_id: int, answer: object) -> None:
        """Answer a `RequestOpened` event. `None` declines."""
        self._engine.answer(request_id, answer)

    @operation
    async def emit_warning(self, text: str) -> None:
        self._session.emit_alert(text)

    @operation
    async def list_sessions(self) -> tuple[SessionInfo, ...]:
        return tuple(session_store.list_sessions(self._engine.store))

    @operation
    async def filter_sessions(self, candidates: Sequence[SessionInfo], query: str) -> tuple[SessionInfo, ...]:
        """Return the `candidates` that contain the words of `query`. Agents keep running meanwhile."""
        matches = []
        for info in candidates:
            if session_store.matches_query(self._engine.store, info, query):
                matches.append(info)
            await asyncio.sleep(0)
        return tuple(matches)

    @operation
    async def read_last_entries(self, session_id: str, limit: int) -> tuple[tuple[int, Entry], ...]:
        """Return the end of the lead's history in any stored conversation."""
        store = self._engine.store
        return tuple(read_entries(store, session_store.find_agent_id(store, session_id) or 0, limit=limit))

    @operation
    async def rename(self, session_id: str, title: str) -> None:
        if session_id == self._session.id:
            self._session.mark_updated(title, rename=True)
        else:
            session_store.rename_session(self._engine.store, session_id, self._engine.config.redact(title))

    @operation
    async def fork(self, session_id: str) -> SessionInfo:
        return session_store.fork_session(self._engine.store, session_id)

    @operation
    async def export_markdown(self, session_id: str) -> str:
        from harness_tui.core.agent.export import export_markdown

        return export_markdown(self._engine.store, session_id)

    @operation
    async def delete(self, session_id: str) -> None:
        session_store.delete_session(self._engine.store, self._engine.config.paths, session_id)
