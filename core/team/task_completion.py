"""Implements `complete_task`. A task is marked completed in the transaction that records its checked merge."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.jobs.job import Job
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.merge.events import MergePhase
from harness_tui.core.merge.queue import MergeQueue, MergeResult
from harness_tui.core.merge.review.terms import CheckedWork, ReviewRequiredError
from harness_tui.core.models.messages import AssistantMessage, ToolCall, ToolResult, create_note
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.team.events import TaskPhaseChanged
from harness_tui.core.team.formatting import describe_merged_files
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.review.policy import format_reviewer, list_reviewers
from harness_tui.core.team.review.review_store import ReviewStore
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import Task, format_task_id, parse_id_number
from harness_tui.core.team.teammate_roles import READ_ONLY_TEAMMATE_RESTRICTION
from harness_tui.core.team.worktree_assignments import WorktreeAssignments
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.manager import WorktreeManager

if TYPE_CHECKING:
    from harness_tui.core.team.review.service import ReviewService

_ACTIVITY_BY_PHASE: dict[MergePhase, str] = {
    "queued": "waiting to land",
    "checking": "checking",
    "in_review": "waiting for the review of",
    "applying": "landing",
}


class TaskCompleter:
    def __init__(
        self,
        session: Session,
        hooks: Hooks,
        worktrees: WorktreeManager,
        merge_queue: MergeQueue,
        jobs: JobManager,
        task_board: LiveTaskBoard,
        task_service: TaskService,
        assignments: WorktreeAssignments,
        get_reviews: Callable[[], ReviewService],
    ) -> None:
        self._get_reviews = get_reviews
        self._session = session
        self._hooks = hooks
        self._worktrees = worktrees
        self._merge_queue = merge_queue
        self._jobs = jobs
        self._task_service = task_service
        self._assignments = assignments
        self._task_board = task_board

    async def complete_task(self, call: Call, raw_task_id: str) -> ToolOutcome:
        """Check the calling agent's task, and merge it or put it in review. Raises `HarnessError` if that fails."""
        session = self._session
        agent = call.agent
        task = self._task_board.get_completable_task(
            self._task_service.resolve_task_id(raw_task_id, agent.name), session.id, agent.name
        )
        if agent.restriction not in ("", READ_ONLY_TEAMMATE_RESTRICTION):
            raise DeniedError(agent.restriction)
        if failed_tool_name := self._find_failed_edit_tool(agent):
            raise HarnessError(
                f"{task.id} is not completed, since {failed_tool_name} failed earlier in this reply. "
                "Fix that if it matters, then call complete_task again.",
                "earlier_call_failed",
            )
        await self._hooks.fire_task_completed(agent, task.id, task.subject, task.description)
        outputs = list[ToolOutcome]()
        worktree = self._worktrees.records.find_worktree(task.id)

        has_jobs = bool(worktree and (task.check or session.settings.merge.check) and self._list_jobs(agent, task))
        if has_jobs and await self._may_serve_check(agent, task):
            await self._stop_jobs(agent, task, f"a server in the worktree could answer the check of {task.id}")

        def report_phase(phase: MergePhase) -> None:
            session.emit(TaskPhaseChanged(task.id, phase))
            agent.set_activity("running", f"{_ACTIVITY_BY_PHASE[phase]} {task.id}")

        review_record = ReviewStore(session.store).get_record(task)
        review_terms = review_record.build_terms(is_required=bool(self._list_reviewers(task)))
        try:
            await self._merge_queue.merge_task(
                agent,
                task.id,
                call=call,
                read_check=lambda: ((current := self._task_board.get(task.id)).check, current.unsandboxed),
                review=replace(review_terms, has_rivals=task.is_attempt),
                on_phase=report_phase,
                on_merged=lambda merge_result: outputs.append(
                    call.finish(self._record_completion(agent, task, merge_result))
                ),
            )
        except ReviewRequiredError as error:
            if worktree:
                await self._stop_jobs(agent, task, f"{task.id} is in review")
                await self._worktrees.move_to_engine(task.id)  # a review holds no slot, and reviewers work here
            return await self._enter_review(call, task, error.work)
        finally:
            session.emit(TaskPhaseChanged(task.id, ""))
        if worktree and not worktree.is_retained:
            await self._stop_jobs(agent, task, f"the worktree of {task.id} is gone")
        return outputs[0]

    async def _may_serve_check(self, agent: Agent, task: Task) -> bool:
        """Return whether a check could connect to a job of `agent`. A worker's processes are not visible here."""
        if not isinstance(agent.host, RemoteHost):
            return await asyncio.to_thread(_has_listening_process, agent.working_directory)
        sandbox = self._session.settings.sandbox
        return task.unsandboxed or sandbox.network or not sandbox.enabled or self._session.mode == "bypass"

    def _list_reviewers(self, task: Task, added_reviewers: Iterable[str] = ()) -> tuple[str, ...]:
        """An attempt always waits. The lead may choose it, and its task then has the usual reviewers."""
        return (LEAD,) if task.is_attempt else list_reviewers(self._session.config, task, added_reviewers)

    async def _enter_review(self, call: Call, task: Task, work: CheckedWork) -> ToolOutcome:
        """Put `task` in review and free its owner, in the transaction that stores the result of `call`."""
        session, agent, reviews = self._session, call.agent, self._get_reviews()
        async with AsyncExitStack() as stack:
            if work.tree:
                store = (await self._worktrees.get_workspace()).store
                await stack.enter_async_context(store.objects.retain_objects([work.base_tree, work.tree]))
            stack.enter_context(session.store.transaction(durable=True))
            task = self._task_board.get_completable_task(task.id, session.id, agent.name)
            record = reviews.ledger.records.get_record(task)
            earlier_approvers = record.approvers if record.is_approved else ()
            reviewers = self._list_reviewers(task, [*earlier_approvers, *[LEAD] * bool(work.test_failure)])
            reviews.open_review(task, work, reviewers)
            self._task_service.reset_task_state(agent.name)
            session.store.call_after_commit(lambda: self._assignments.release_assignment(agent, is_merged=True))
            if task.is_attempt:
                session.lead.add_notice(f"{task.id} ({task.attempt_model}) passed its checks.")
                text = f"Attempt at {format_task_id(task.root_number)} completed: it passed, and lands if it is chosen."
                return call.finish(ToolOutcome(f"{text} End your turn with a short report.", summary="attempt passed"))
            state = f"in review by {format_reviewer(reviewers[0])}"
            reason = work.test_failure.partition("\n")[0]
            if agent.name != LEAD:
                session.lead.add_notice(f"{task.id} by {agent.name} is {state}. {reason}".rstrip())
            instruction = "It lands once approved, or returns to you with feedback. Do not wait for that."
            text = " ".join(filter(None, [f"{task.id} is {state}.", reason, instruction]))
            return call.finish(ToolOutcome(text, summary=state))

    def _list_jobs(self, agent: Agent, task: Task) -> list[Job]:
        """Return the running jobs that `agent` started after it claimed `task`."""
        jobs = self._jobs.list_jobs()
        return [
            job
            for job in jobs
            if (job.agent, job.state) == (agent.name, "running") and job.started_at >= task.status_changed_at
        ]

    async def _stop_jobs(self, agent: Agent, task: Task, reason: str) -> None:
        """Stop the task's jobs. If checks share the host's network, a server could answer them with outdated code."""
        for job in self._list_jobs(agent, task):
            await self._jobs.stop(job.id, agent)
            agent.post_message(create_note(f"{job.id} was stopped, since {reason}."), trigger_turn=False)

    def _find_failed_edit_tool(self, agent: Agent) -> str:
        """Return the name of a write tool that failed earlier in the current reply, or "".

        The model wrote the reply before it saw any result, so it assumes that its edits succeeded.
        """
        for message in reversed(agent.conversation.messages):
            if isinstance(message, AssistantMessage):
                break
            if isinstance(message, ToolResult) and message.is_error:
                tool = self._session.tools.get(message.name)
                if tool and (tool.effect == "write" or (tool.effect, message.error_code) == ("execute", "interrupted")):
                    return message.name
        return ""

    def _record_completion(self, agent: Agent, task: Task, merge_result: MergeResult) -> ToolOutcome:
        """Mark `task` completed even if its status changed during the merge, since its changes are in the workspace."""
        session = self._session
        with session.store.transaction():
            if (task := self._task_board.get(task.id)).status != "completed":
                self._task_board.complete(task, agent.name)
                self._task_service.reset_task_state(agent.name)
                if agent.name != LEAD:
                    session.lead.add_notice(f"{task.id} by {agent.name}: {merge_result.summary}", "success")
                    files = describe_merged_files(merge_result.files, session.paths.workspace)
                    session.lead.post_message(
                        create_note(f"{agent.name} completed {task.id}: {merge_result.summary}.{files}"),
                        trigger_turn=False,
                    )
            session.store.call_after_commit(lambda: self._assignments.release_assignment(agent, is_merged=True))
            unblocked_ids = list(map(format_task_id, self._task_board.list_unblocked_by(task)))
        unblocked = f" Unblocked: {format_list(unblocked_ids)}." if unblocked_ids else ""
        return ToolOutcome(f"{task.id} completed: {merge_result.summary}.{unblocked}", summary=merge_result.summary)

    async def recover_call(self, agent: Agent, request: ToolCall) -> ToolOutcome | None:
        task = (
            self._task_board.find_task_by_owner(self._session.id, agent.name)
            if request.name == "complete_task"
            else None
        )
        if task is None or parse_id_number(str(request.arguments.get("task_id"))) not in (
            task.number,
            task.root_number,
        ):
            return self._recover_completed_call(agent, request)
        if merge_result := await self._merge_queue.find_merge_result(task.id):
            return self._record_completion(agent, task, merge_result)
        text = f"Interrupted before {task.id} landed. Your work is intact: call complete_task again."
        return ToolOutcome(text, is_error=True, summary="interrupted", error_code="interrupted")

    def _recover_completed_call(self, agent: Agent, request: ToolCall) -> ToolOutcome | None:
        """Return the result for a task that an earlier recovery completed before it could store the result."""
        if request.name != "complete_task":
            return None
        task = self._task_board.find(str(request.arguments.get("task_id")))
        is_completed = task and (task.status, task.session, task.owner) == ("completed", self._session.id, agent.name)
        return ToolOutcome(f"{task.id} completed.") if task and is_completed else None


def _has_listening_process(directory: Path) -> bool:
    """Whether a process that runs in `directory` listens on a TCP port of the host's network namespace."""
    import psutil

    for process in psutil.process_iter(["cwd"]):
        if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(directory):
            with suppress(psutil.Error):
                if any(each.status == psutil.CONN_LISTEN for each in process.net_connections("tcp")):
                    return True
    return False
