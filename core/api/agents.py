"""Messaging, interrupting and reading the agents of the open conversation."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.budgets import BudgetRequest
from harness_tui.core.agent.conversation import read_entries_after
from harness_tui.core.agent.goal import GoalChanged
from harness_tui.core.agent.session_store import LEAD, find_agent_id
from harness_tui.core.agent.todos import Todo, TodosChanged
from harness_tui.core.agent.user_requests import QuestionRequest
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.events import Entry, TurnEnded
from harness_tui.core.host.files import FileTarget
from harness_tui.core.models.messages import Image, UserMessage

__all__ = ["LEAD", "AgentsApi", "BudgetRequest", "GoalChanged", "QuestionRequest", "Todo", "TodosChanged"]


class AgentsApi(Facade):
    """An operation that takes an agent's name raises `HarnessError` if there is no such agent."""

    @operation
    async def send_message(
        self, text: str, agent: str = LEAD, images: Sequence[Image] = (), display_text: str = ""
    ) -> None:
        """Send a user message. It starts a turn, or joins the running turn at its next round."""
        self._engine.send(text, agent, images, display_text)

    @operation
    async def ask_side_question(self, question: str, agent: str = LEAD) -> str:
        """Return the answer of `agent` to `question`. Neither is stored, and a running turn continues."""
        from harness_tui.core.agent.side_question import answer_side_question

        return await answer_side_question(self._engine.get_agent(agent), question)

    @operation
    async def load_image(self, path: Path) -> Image:
        """Read the user's image for `send_message`. Raises `HarnessError` if it is invalid or a deny rule covers it."""
        if reason := self._services.permissions.get_read_denial_reason(self._session.lead, path):
            raise DeniedError(reason)
        files = self._session.host.files
        page = await files.read_page(FileTarget(path.name, path, await files.resolve_symlinks(path)), 2000)
        if not page.image:
            raise HarnessError("It is not an image.", "unsupported_file")
        return page.image

    @operation
    async def attach_message(self, message: UserMessage) -> None:
        """Queue `message` for the lead's next turn without starting one."""
        self._session.lead.post_message(
            replace(message, text=self._session.config.redact(message.text)), trigger_turn=False
        )

    @operation
    async def withdraw_message(self, agent: str) -> str:
        """Remove the latest user message that `agent` has not read, and return its text; empty if there is none."""
        inbox = self._engine.get_agent(agent).inbox
        item = next((item for item in reversed(inbox.items) if item.message.origin == "user"), None)
        with self._engine.store.transaction():
            return item.message.text if item and inbox.remove(item) else ""

    @operation
    async def interrupt(self, agent: str = LEAD) -> None:
        self._engine.interrupt(agent)

    @operation
    async def interrupt_all(self) -> None:
        for agent in self._session.agents.values():
            agent.interrupt()

    @operation
    async def is_any_busy(self) -> bool:
        return any(agent.busy for agent in self._session.agents.values())

    @operation
    async def wait_until_idle(self) -> None:
        """Wait until no agent is in a turn. Background jobs are not waited for."""
        while busy := next((agent for agent in self._session.agents.values() if agent.busy), None):
            await busy.wait_until_idle()

    @operation
    async def get_last_turn(self) -> TurnEnded | None:
        """Return how the lead's latest turn ended."""
        return self._session.lead.last_turn

    @operation
    async def read_history(
        self, agent: str = LEAD, before: int | None = None, limit: int = -1
    ) -> tuple[tuple[int, Entry], ...]:
        """Return the last `limit` entries with an id below `before`, also of an agent that has left."""
        return tuple(self._engine.read_history(agent, before, limit))

    @operation
    async def read_history_after(self, agent: str, after: int, limit: int) -> tuple[tuple[int, Entry], ...]:
        """Return the first `limit` entries with an id above `after`."""
        store = self._engine.store
        return tuple(read_entries_after(store, find_agent_id(store, self._session.id, agent) or 0, after, limit))
