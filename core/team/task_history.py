"""Records worktree events in task history, and notifies the affected agents."""

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.usage import get_task_cost
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.request_store import TeamRequest, TeamRequestStore
from harness_tui.core.team.tasks import USER, Task, TaskHistoryEntry
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.events import OverlapChanged, WorktreeEvent
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import WorktreeRecord

_MAX_OUTPUT_CHARS = 2000


class TaskDetails(Struct, frozen=True):
    """A task with its history, cost, plan and worktree. The diff is loaded separately."""

    task: Task
    history: tuple[TaskHistoryEntry, ...]
    cost: float | None
    plan: TeamRequest | None
    worktree: WorktreeRecord | None
    can_undo: bool


class TaskHistoryRecorder:
    def __init__(
        self,
        session: Session,
        worktrees: WorktreeManager,
        task_board: LiveTaskBoard,
        request_store: TeamRequestStore,
        mailbox: Mailbox,
    ) -> None:
        self._session = session
        self._worktrees = worktrees
        self._request_store = request_store
        self._task_board = task_board
        self._mailbox = mailbox
        session.subscribe(WorktreeEvent, self._on_worktree_event)
        session.subscribe(OverlapChanged, self._on_overlap_changed)

    def get_task_details(self, raw_task_id: str) -> TaskDetails:
        session = self._session
        task = self._task_board.get(raw_task_id)
        plans = self._request_store.list_plans_for_task(task.id)
        records = self._worktrees.records
        history = tuple(self._task_board.list_history(task))
        cost = get_task_cost(session.store, task.id)
        plan = plans[-1] if plans else None
        return TaskDetails(
            task, history, cost, plan, records.find_worktree(task.id), bool(records.find_completed_merge(task.id))
        )

    def _on_worktree_event(self, event: WorktreeEvent) -> None:
        if (task := self._task_board.find(event.task)) is None:
            return
        with self._session.store.transaction():
            self._task_board.add_history_entry(task.number, event.text, event.kind, event.detail)
            if event.kind == "workspace_broken" and task.owner != LEAD:
                text = f"{task.id} did not land. {event.text} No task lands until one repairs it, or the user does."
                self._mailbox.send_to_lead(f"{text}\n{event.detail[-_MAX_OUTPUT_CHARS:]}".rstrip(), wake=True)
            elif event.kind == "undone" and task.status == "completed":
                self._task_board.cancel(task, USER)
                text = f"The user undid {task.id}: its changes are out of the workspace, and it is cancelled."
                self._mailbox.send_to_lead(text, wake=False)

    def _on_overlap_changed(self, event: OverlapChanged) -> None:
        """Replace the owners' unread conflict warnings, or withdraw them if the tasks no longer overlap."""
        first, second = map(self._task_board.find, event.tasks)
        if not (first and second):
            return
        with self._session.store.transaction():
            for task, other in ((first, second), (second, first)):
                owner = self._session.agents.get(task.owner)
                conflict_text = f"would conflict with {other.id} "
                warning = f"Warning: your {task.id} {conflict_text}"
                if owner:
                    self._mailbox.withdraw_unread(owner, warning)
                if event.files:
                    location_text = f"({other.owner or 'no owner'}) in {format_list(event.files)}"
                    self._task_board.add_history_entry(task.number, conflict_text + location_text, "overlap")
                    if task.status == "in_progress" and owner:
                        self._mailbox.send_message(
                            owner, f"{warning}{location_text}. Continue: whoever lands second resolves it.", False
                        )
