"""Task operations, with permission checks for the user, the lead and teammates, and notification of those affected."""

from collections.abc import Iterable

from harness_tui.core.agent import session_store
from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.team.formatting import format_task_instructions
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.plan_review import PLAN_REQUIRED_RESTRICTION
from harness_tui.core.team.request_store import TeamRequestStore
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.task_reopening import TaskReopener
from harness_tui.core.team.tasks import USER, Task, TaskChanges, format_task_id, parse_id_number
from harness_tui.core.text import format_list, one_line
from harness_tui.core.worktrees.store import WorktreeStore, list_changed_files

_MAX_QUOTED_CHARS = 1000


class TaskService:
    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        request_store: TeamRequestStore,
        mailbox: Mailbox,
        reopener: TaskReopener,
    ) -> None:
        self._reopener = reopener
        self._session = session
        self._permissions = permissions
        self._request_store = request_store
        self._store = session.store
        self._task_board = task_board
        self._roster = roster
        self._mailbox = mailbox
        self.context_provider = ContextProvider("your task", self._describe_current_task, resend_on_change=False)

    def create(
        self,
        actor: str,
        subject: str,
        description: str = "",
        blockers: Iterable[str] = (),
        check: str = "",
        unsandboxed: bool = False,
        owner: str = "",
        review: str = "",
    ) -> Task:
        """Create a task, reserved for `owner` if given. Raises `DeniedError` if a teammate names another agent.

        A session without messages is not stored, so its tasks belong to no session.
        """
        session = self._session
        redact = self._session.config.redact
        session_id = session.id if session.title else ""
        with self._store.transaction():
            task = self._task_board.add(
                redact(subject), actor, session_id, redact(description), blockers, redact(check), unsandboxed, review
            )
            task = self.assign(task, actor, owner) if owner.strip() else task
            if actor not in (USER, LEAD) and task.owner not in ("", actor):
                raise DeniedError("Only the lead can assign a task to another agent; leave out `owner`.")
            return task

    async def authorize_unsandboxed_check(self, call: Call, check: str) -> None:
        """Authorize running `check` unsandboxed now, so that task completion needs no approval."""
        if not check.strip():
            raise HarnessError("`unsandboxed` applies to the task's check, and it has none.", "invalid_argument")
        access = RunAccess(check.strip(), call.agent.working_directory, unsandboxed=True)
        await self._permissions.authorize(call.agent, access, call)

    def find_open_attempt(self, name: str) -> Task | None:
        """Return the attempt for which teammate `name` was started, unless it is closed."""
        member = self._roster.find(name)
        attempt = self._task_board.find(member.attempt) if member and member.attempt else None
        return attempt if attempt and attempt.is_open else None

    def resolve_task_id(self, raw_task_id: str, name: str) -> str:
        """Return the id of the attempt of agent `name` if `raw_task_id` names its task, and otherwise `raw_task_id`."""
        attempt = self.find_open_attempt(name)
        return attempt.id if attempt and attempt.root_number == parse_id_number(raw_task_id) else raw_task_id

    def claim(self, raw_task_id: str, name: str) -> Task:
        """Claim a task for agent `name`. The lead also adopts a task that a closed session left in progress.

        Raises `HarnessError` if the task is not available to that agent.
        """
        with self._store.transaction():
            task = self._task_board.get(raw_task_id)
            if name != LEAD and task.status == "pending":
                if not task.is_in_session(self._session.id):
                    raise HarnessError(
                        f"{task.id} is from another conversation; only the lead or the user adopts it.", "denied"
                    )
                if task.on_hold:
                    raise HarnessError(
                        f"{task.id} is on hold until the lead or the user hands it out again.", "invalid_state"
                    )
            if (member := self._roster.find(name)) and member.attempt and name not in (task.owner, task.previous_owner):
                raise DeniedError(f"You were started for one attempt, so you cannot claim {task.id}.")
            if name == LEAD and self._is_abandoned(task) and not task.is_attempt:
                self._task_board.set_pending(task, self._session.id, "adopted by lead")
            task = self._task_board.claim(task.id, self._session.id, name)
            if member and member.task != task.id:
                self.reset_task_state(name)
                self._roster.update(name, task=task.id)
                self._mailbox.set_idle_report_pending(True)
            return task

    def dispatch_task(self, agent: Agent, task: Task) -> None:
        """Claim `task` for the idle teammate `agent`, and wake it with the assignment message."""
        with self._store.transaction():
            self._mailbox.send_message(agent, self.build_assignment_message(self.claim(task.id, agent.name)), wake=True)

    def build_assignment_message(self, task: Task) -> str:
        member = self._roster.find(task.owner)
        previous_owner = "You" if task.previous_owner == task.owner else task.previous_owner
        previous_owner_note = f"{previous_owner} began it; look at that work first." if previous_owner else ""
        plan_note = PLAN_REQUIRED_RESTRICTION if member and member.requires_plan and not member.is_plan_approved else ""
        return "\n".join(
            filter(
                None,
                [
                    f"Your task is {self._format_instructions(task)}",
                    self._describe_blocker_changes(task),
                    previous_owner_note,
                    plan_note,
                ],
            )
        )

    def _format_instructions(self, task: Task) -> str:
        """Return the instructions of `task`, and for a reopened one also its earlier work and the feedback."""
        earlier_work = self._reopener.describe_earlier_work(task)
        check = self._session.settings.merge.check
        project_check = f"Every task must also pass: {check}" if check and check != task.check else ""
        parts = (
            format_task_instructions(task),
            project_check,
            earlier_work,
            *self._task_board.list_open_feedback(task),
        )
        return "\n".join(filter(None, parts))

    def _describe_blocker_changes(self, task: Task) -> str:
        merge_lists = map(WorktreeStore(self._store).list_task_merges, map(format_task_id, task.blockers))
        files = list_changed_files(each for merges in merge_lists for each in merges)
        return f"The work that it builds on changed {format_list(files, 8)}." if files else ""

    def reset_task_state(self, name: str) -> None:
        """Clear the task, reminder count and plan approval of teammate `name`, and withdraw its open plan."""
        self._roster.update(name, task="", is_blocked=False, reminder_count=0, is_plan_approved=False)
        self._request_store.close("plan", name, "withdrawn")

    def release_tasks(self, name: str, reason: str) -> str:
        """Release the current and reserved tasks of teammate `name`. Return a sentence for the lead, or ""."""
        session = self._session.id
        with self._store.transaction():
            while reserved_task := self._task_board.find_reserved_task(session, name):
                self._task_board.set_pending(
                    reserved_task, session, f"no longer kept for {name}, which {reason}", on_hold=reserved_task.on_hold
                )
            self.reset_task_state(name)
            if task := self._task_board.find_task_by_owner(session, name):
                self._task_board.set_pending(task, session, f"given back by {name}, which {reason}")
        return f" {task.id} is back on the board, with its work kept." if task else ""

    def update(self, raw_task_id: str, actor: str, changes: TaskChanges) -> Task:
        """Apply `changes` as `actor`. Raises `DeniedError` if not permitted, and `HarnessError` if invalid."""
        redact = self._session.config.redact
        with self._store.transaction():
            task = old = self._task_board.get(raw_task_id)
            self._validate_changes(task, actor, changes)
            self._validate_attempt_changes(task, changes)
            texts = (text and redact(text) for text in (changes.subject, changes.description, changes.check))
            task = self._task_board.edit(task, actor, *texts)
            if changes.blockers is not None:
                task = self._task_board.set_blockers(task, actor, changes.blockers)
                if actor not in (USER, LEAD) and not set(old.blockers) <= set(task.blockers):
                    raise DeniedError("Only the lead can remove a task's dependencies; ask it.")
            task = self._apply_status_and_owner(task, actor, changes)
            self._copy_edits_to_attempts(task, actor)
            if feedback := redact(changes.feedback.strip()):
                self._send_feedback(task, actor, feedback)
            self._notify_of_change(old, task, actor, feedback)
            return task

    def _send_feedback(self, task: Task, actor: str, feedback: str) -> None:
        """Store `feedback` for the assignment message, and mail it to an owner that has already had that message."""
        self._task_board.add_feedback(task, actor, feedback)
        owner = self._session.agents.get(task.owner) if task.status == "in_progress" else None
        if owner and not task.is_in_review and owner.name != actor and task.session == self._session.id:
            self._mailbox.send_message(owner, f"Feedback on {task.id} from {actor}:\n{feedback}", wake=True)

    def _copy_edits_to_attempts(self, task: Task, actor: str) -> None:
        for old in self._task_board.list_attempts(task) if task.attempt_count else ():
            if old.is_open:
                attempt = self._task_board.edit(old, actor, task.subject, task.description, task.check)
                attempt = self._task_board.set_blockers(attempt, actor, map(format_task_id, task.blockers))
                self._notify_of_change(old, attempt, actor, "")

    def _validate_attempt_changes(self, task: Task, changes: TaskChanges) -> None:
        root_id = format_task_id(task.root_number)
        if task.is_attempt and not task.is_open:
            raise HarnessError(f"{task.id} is a closed attempt; change {root_id} instead.", "invalid_state")
        edits = (changes.subject, changes.description, changes.check, changes.blockers, changes.owner)
        is_adoption = task.session != self._session.id and changes.status != "cancelled"
        if task.is_attempt and (is_adoption or any(each is not None for each in edits)):
            text = f"{task.id} is an attempt, which can only be cancelled or given feedback; change {root_id} instead."
            raise HarnessError(text, "invalid_argument")
        if changes.status != "cancelled" and (changes.status or changes.owner is not None or changes.feedback.strip()):
            self._reject_if_attempted(task)

    def _reject_if_attempted(self, task: Task) -> None:
        """Only a task whose conversation is closed can be taken from its attempts."""
        session = self._session
        if task.attempt_count and (
            task.session == session.id or session_store.is_session_open(session.paths, task.session)
        ):
            attempt_ids = [each.id for each in self._task_board.list_attempts(task) if each.is_open]
            raise HarnessError(
                f"{task.id} is with its attempts {format_list(attempt_ids)}; name one of those, or cancel it.", "busy"
            )

    def _validate_changes(self, task: Task, actor: str, changes: TaskChanges) -> None:
        is_same_session = task.session == self._session.id
        if changes.status in ("in_progress", "completed") and changes.status != task.status:
            tool = "claim_task" if changes.status == "in_progress" else "complete_task, which checks and lands it"
            raise HarnessError(f"A task becomes {changes.status} only through {tool}.", "invalid_argument")
        is_teammate = actor not in (USER, LEAD)
        if task.status == "completed" and is_teammate:
            raise HarnessError(f"{task.id} is completed; only the lead or the user can reopen it.", "invalid_state")
        if task.status == "completed" and not _is_reopening(changes):
            raise HarnessError(
                f"{task.id} is completed; to reopen it, set its status to pending and give feedback.", "invalid_state"
            )
        self._reject_if_in_other_session(task)
        is_owner = is_same_session and task.owner == actor
        if changes.check is not None and task.check not in ("", changes.check.strip()) and (is_teammate or is_owner):
            authority = "the lead or the user" if is_teammate else "the user"
            raise DeniedError(
                f"You cannot change the check of {task.id}. Make it pass, or tell {authority} why it is wrong."
            )
        if not is_teammate:
            return
        if task.is_in_review:
            raise DeniedError(f"{task.id} is in review, so only the lead or the user can change it.")
        if changes.status == "cancelled" or changes.owner not in (None, "", task.owner):
            raise DeniedError("Only the lead can cancel or assign a task; ask it.")
        if not is_owner and not (is_same_session and task.creator == actor and task.status == "pending"):
            raise DeniedError(f"You can change only your own task, or a pending one that you created, not {task.id}.")

    def _apply_status_and_owner(self, task: Task, actor: str, changes: TaskChanges) -> Task:
        session = self._session.id
        if changes.status == "cancelled":
            return self._reopener.cancel_task(task, actor) if task.is_open else task
        if not task.is_open and _is_reopening(changes):
            return self._reopener.reopen_task(task, actor, changes.owner and self._resolve_owner(changes.owner))
        if changes.owner:
            return self.assign(task, actor, changes.owner)
        if changes.status != "pending" and changes.owner is None:
            return task
        if actor not in (USER, LEAD):
            if task.status != "in_progress":
                return task
            text = f"{actor} gave {task.id} back. It is on hold, with its work kept. {changes.feedback}"
            if not task.is_attempt:  # which drops out instead
                self._mailbox.send_to_lead(text.strip(), wake=True)
            self.reset_task_state(actor)
            return self._task_board.set_pending(task, session, f"given back by {actor}", on_hold=True)
        if not task.is_in_session(session):
            return self._task_board.set_pending(task, session, f"adopted by {actor}")
        if task.is_in_review and changes.owner is None:
            return self._task_board.set_pending(task, session, f"taken out of review by {actor}", task.owner)
        if task.status == "in_progress" and changes.feedback.strip() and changes.owner is None:
            return task  # its owner gets the feedback
        owner = task.owner if task.status == "pending" and changes.owner is None else ""
        return self._task_board.set_pending(task, session, f"put on the board by {actor}", owner)

    def assign(self, task: Task, actor: str, raw_owner_name: str) -> Task:
        """Reserve `task` for `raw_owner_name`, who receives it when that agent is idle and the task is unblocked."""
        self._reject_if_in_other_session(task)
        self._validate_attempt_changes(task, TaskChanges(owner=raw_owner_name))
        name = self._resolve_owner(raw_owner_name)
        if (task.status, task.session, task.owner) == ("in_progress", self._session.id, name) and not task.is_in_review:
            return task
        return self._task_board.set_pending(task, self._session.id, f"assigned to {name} by {actor}", name)

    def _resolve_owner(self, raw_owner_name: str) -> str:
        """Return the agent's exact name, and reactivate it. Raises `HarnessError` if it is not on the team.

        A teammate that the lead's current reply spawns counts as on the team.
        """
        if name := self._roster.find_pending_spawn(raw_owner_name):
            return name
        name = LEAD if raw_owner_name.strip().lower() == LEAD else self._roster.get(raw_owner_name).name
        if attempt := self.find_open_attempt(name):
            raise HarnessError(f"{name} works only on the attempt {attempt.id}; choose another teammate.", "busy")
        self._roster.reactivate_teammate(name)
        return name

    def _notify_of_change(self, old_task: Task, new_task: Task, actor: str, feedback: str) -> None:
        """Notify the owner and the lead. The coordinator reports revoked tasks, since any process can revoke one."""
        owner = self._session.agents.get(new_task.owner) if new_task.session == self._session.id else None
        if (
            owner
            and owner.name != actor
            and new_task.status == "in_progress"
            and not new_task.is_in_review
            and format_task_instructions(old_task) != format_task_instructions(new_task)
        ):
            self._mailbox.send_message(
                owner, f"The {actor} changed your task. It is now {format_task_instructions(new_task)}", wake=True
            )
        if actor == USER and (old_task.status, old_task.owner, old_task.session) != (
            new_task.status,
            new_task.owner,
            new_task.session,
        ):
            if new_task.owner == LEAD and new_task.is_open:
                self._session.mark_updated(new_task.subject)
                self._mailbox.send_to_lead(
                    f"The user assigned you {self._format_instructions(new_task)}\nClaim it with claim_task.", wake=True
                )
            else:
                text = f"{new_task.id} was {self._task_board.get_last_change(new_task.number)}."
                text += f" The feedback: {one_line(feedback, _MAX_QUOTED_CHARS)}" if feedback else ""
                self._mailbox.send_to_lead(text, wake=False)

    def _reject_if_in_other_session(self, task: Task) -> None:
        if task.status == "in_progress" and task.session != self._session.id and not self._is_abandoned(task):
            raise HarnessError(f"{task.owner} is working on {task.id} in another open conversation.", "busy")

    def _is_abandoned(self, task: Task) -> bool:
        """Return whether `task` is in progress in a session that no process has open."""
        is_in_other_session = task.status == "in_progress" and task.session != self._session.id
        return is_in_other_session and not session_store.is_session_open(self._session.paths, task.session)

    def _describe_current_task(self, agent: Agent) -> str:
        task = self._task_board.find_task_by_owner(self._session.id, agent.name)
        return f"Your task is {self._format_instructions(task)}" if task else ""


def _is_reopening(changes: TaskChanges) -> bool:
    return changes.status == "pending" or (changes.status is None and bool(changes.feedback.strip()))
