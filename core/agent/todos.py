"""An agent's todo list, and the reminder to update it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import AgentEvent, AgentJoined, AgentLeft, EntryAppended, EpochStarted, HistoryReplaced
from harness_tui.core.models.messages import AssistantMessage, Record, ToolResult, create_note, decode_json_list

MAX_TODOS = 20
MAX_TODO_LENGTH = 500
REMINDER_INTERVAL_ROUNDS = 3
REMINDER = "Reminder: your todo list has open items. Keep it true with todo_write, also before your last reply."


class Todo(Record, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class TodosChanged(AgentEvent, frozen=True):
    todos: tuple[Todo, ...]


class TodoTracker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._todos_by_agent: dict[str, tuple[Todo, ...]] = {}
        self._rounds_since_update: dict[str, int] = {}  # rounds since the last update or reminder
        self.context_provider = ContextProvider("your todos", self._format_todos, resend_on_change=False)
        session.subscribe(EntryAppended, self._count_round)
        session.subscribe(AgentJoined, lambda event: self._restore_todos(event.agent))
        session.subscribe(EpochStarted, self._on_epoch_started)
        session.subscribe(AgentLeft, self._on_agent_left)
        session.subscribe(HistoryReplaced, self._on_history_replaced)
        for name in session.agents:
            self._restore_todos(name)

    def get_todos(self, agent: str) -> tuple[Todo, ...]:
        return self._todos_by_agent.get(agent, ())

    def set_todos(self, agent: Agent, todos: Sequence[Todo]) -> None:
        if len(todos) > MAX_TODOS:
            raise HarnessError(
                f"That is {len(todos)} todos, and the limit is {MAX_TODOS}; merge or drop some.", "limit_exceeded"
            )
        if sum(todo.status == "in_progress" for todo in todos) > 1:
            raise HarnessError("Only one todo can be in_progress; make the others pending.", "invalid_argument")
        if not all(0 < len(todo.content.strip()) <= MAX_TODO_LENGTH for todo in todos):
            raise HarnessError(f"Each todo needs content, of at most {MAX_TODO_LENGTH} characters.", "invalid_argument")
        self._session.save_value(f"todos/{agent.name}", todos)
        self._session.store.call_after_commit(lambda: self._publish_todos(agent.name, tuple(todos)))

    def _restore_todos(self, name: str) -> None:
        if todos := self._session.load_value(f"todos/{name}", tuple[Todo, ...], ()):
            self._publish_todos(name, todos)

    def _on_history_replaced(self, event: HistoryReplaced) -> None:
        """Restore the last list that the rewound history contains."""
        agent, saved = self._session.agents[event.agent], set()
        for _, entry in reversed(agent.conversation.read_history()):
            if isinstance(entry, ToolResult) and entry.name == "todo_write" and not entry.is_error:
                saved.add(entry.call_id)
            elif isinstance(entry, AssistantMessage) and (calls := [c for c in entry.calls if c.id in saved]):
                self.set_todos(
                    agent, msgspec.convert(decode_json_list(calls[-1].arguments.get("todos")), tuple[Todo, ...])
                )
                return
        self.set_todos(agent, ())

    def _publish_todos(self, name: str, todos: tuple[Todo, ...]) -> None:
        self._todos_by_agent[name], self._rounds_since_update[name] = todos, 0
        self._session.emit(TodosChanged(name, todos))

    def _on_agent_left(self, event: AgentLeft) -> None:
        self._rounds_since_update.pop(event.agent, None)
        if self._todos_by_agent.pop(event.agent, None):
            self._session.emit(TodosChanged(event.agent, ()))

    def _on_epoch_started(self, event: EpochStarted) -> None:
        if event.agent in self._rounds_since_update:
            self._rounds_since_update[event.agent] = 0

    def _count_round(self, event: EntryAppended) -> None:
        if event.agent in self._rounds_since_update and isinstance(event.entry, AssistantMessage):
            self._rounds_since_update[event.agent] += 1

    def _has_open_todos(self, agent: Agent) -> bool:
        return any(todo.status != "completed" for todo in self.get_todos(agent.name))

    async def send_reminder_if_due(self, agent: Agent) -> None:
        if self._has_open_todos(agent) and self._rounds_since_update[agent.name] >= REMINDER_INTERVAL_ROUNDS:
            self._rounds_since_update[agent.name] = 0
            agent.conversation.append(create_note(f"{REMINDER}\n{self._format_todos(agent)}"))

    def _format_todos(self, agent: Agent) -> str:
        lines = (f"- [{todo.status}] {todo.content}" for todo in self.get_todos(agent.name))
        return "Your todos:\n" + "\n".join(lines) if self._has_open_todos(agent) else ""
