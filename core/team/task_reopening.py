"""Returns a landed or undone task to its author, and describes the earlier work to whoever gets it."""

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import Task
from harness_tui.core.team.teammate_store import TeammateStore
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.store import WorktreeStore, list_changed_files


class TaskReopener:
    """The caller of each method that changes a task is in a transaction."""

    def __init__(
        self,
        session: Session,
        records: WorktreeStore,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
    ) -> None:
        self._session = session
        self._records = records
        self._task_board = task_board
        self._roster = roster
        self._request_store = request_store

    def reopen_task(self, task: Task, actor: str, owner: str | None = None) -> Task:
        """Make the completed or cancelled `task` pending, and reserve it for `owner`, by default its author.

        If the author cannot join the team, any teammate may take the task, and its history has the reason.
        """
        self._session.mark_updated(task.subject)
        reason = ""
        if owner is None:
            owner = self._task_board.find_author(task)
            try:
                owner = self._recall_author(task, owner)
            except HarnessError as error:
                reason = f", for any teammate, since {owner} cannot return: {str(error).rstrip('.')}"
                owner = ""
        self._records.set_reopened(task.id, True)
        history_text = f"reopened by {actor}" + (f" for {owner}" if owner else reason)
        return self._task_board.set_pending(task, self._session.id, history_text, owner)

    def cancel_task(self, task: Task, actor: str) -> Task:
        """Cancel the open `task`. If earlier work of it has landed, only its rework is cancelled."""
        if not self._records.list_task_merges(task.id):
            return self._task_board.cancel(task, actor)
        self._records.set_reopened(task.id, False)
        return self._task_board.cancel_rework(task, actor)

    def describe_earlier_work(self, task: Task) -> str:
        """Return where the earlier work of `task` is, or "" if it never landed."""
        if landed := self._records.list_task_merges(task.id):
            state = "has landed, so change only what is still wrong"
        elif landed := self._records.list_task_merges(task.id, "undone"):
            state = "was undone, and is back in your worktree, from where it lands again"
        else:
            return ""
        files = format_list(list_changed_files(landed), 8) or "no file"
        return (
            f"It is reopened. Its earlier work ({files}) {state}. get_task with diff shows that work. "
            "Call complete_task again when you are done."
        )

    def _recall_author(self, task: Task, name: str) -> str:
        """Return the name under which the author `name` is on this team. Raises `HarnessError` if it cannot join."""
        if name in ("", LEAD):
            return name
        member = self._roster.find(name)
        if member and member.state != "stopped":
            self._request_store.close("shutdown", member.name, "withdrawn")
            if not member.task:  # otherwise a paused teammate would resume its other task
                self._roster.reactivate_teammate(member.name)
            return member.name
        member = member or TeammateStore(self._session.store, task.session).find_record(name)
        role = member.role if member else f"The author of {task.id}"
        model, effort, profile = (member.model, member.effort, member.profile) if member else ("", "", None)
        try:
            return self._roster.add_teammate(name, role, model, effort, profile).name
        except HarnessError:  # its model may no longer be configured
            return self._roster.add_teammate(name, role, self._session.lead.preferred_model.spec, effort, profile).name
