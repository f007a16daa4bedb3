"""Starts the attempts at a task: one board entry and one teammate for each model."""

import itertools
import re
from collections.abc import Sequence

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.mailbox import Mailbox
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import MAX_ATTEMPTS, Task, format_task_number
from harness_tui.core.team.teammate_store import TeammateRecord
from harness_tui.core.worktrees.manager import WorktreeManager

_MAX_NAME_STEM_LENGTH = 18


class AttemptLauncher:
    def __init__(
        self,
        session: Session,
        policy: PermissionPolicy,
        worktrees: WorktreeManager,
        task_board: LiveTaskBoard,
        roster: TeamRoster,
        mailbox: Mailbox,
    ) -> None:
        self._session = session
        self._policy = policy
        self._worktrees = worktrees
        self._task_board = task_board
        self._roster = roster
        self._mailbox = mailbox

    async def validate_request(self, call: Call, models: Sequence[str], owner: str) -> None:
        """Raise `HarnessError` unless the agent of `call` can start one attempt for each of `models`."""
        if call.agent.name != LEAD:
            raise DeniedError("Only the lead can start attempts; leave out `models`.")
        if owner.strip():
            raise HarnessError("Each attempt gets a new teammate; give `owner` or `models`.", "invalid_argument")
        if not all(model.strip() for model in models):
            raise HarnessError("An entry of `models` is empty; `inherit` names your own model.", "invalid_argument")
        if len(models) > MAX_ATTEMPTS:
            raise HarnessError(f"`models` has {len(models)} entries; the limit is {MAX_ATTEMPTS}.", "limit_exceeded")
        decisions = (self._policy.decide_tool_call(call.agent, "spawn_teammate", {"model": each}) for each in models)
        if any(decision and decision.verdict == "deny" for decision in decisions):
            raise DeniedError("Attempts are teammates, and a rule denies spawn_teammate; leave out `models`.")
        if not await self._worktrees.is_available():
            raise HarnessError(
                "Attempts need worktrees, and this is not a git repository; leave out `models`.", "unsupported"
            )

    def start_attempts(self, task: Task, models: Sequence[str]) -> list[Task]:
        """Reserve each attempt for a new teammate. Must be called in the transaction that creates `task`.

        Raises `HarnessError` if a model cannot be used, or if the team has no capacity for all of them.
        """
        session = self._session
        specs = [session.lead.resolve_delegate_model(model) for model in models]
        self._reserve_capacity(len(specs))
        attempts = []
        for attempt in self._task_board.add_attempts(task, session.id, specs):
            name = self._choose_name(attempt)
            self._roster.add_teammate(name, f"One of the independent attempts at {task.id}", attempt.attempt_model)
            self._roster.update(name, attempt=attempt.id)
            attempts.append(self._task_board.set_pending(attempt, session.id, f"assigned to {name}", name))
        self._mailbox.set_idle_report_pending(True)
        return attempts

    def _reserve_capacity(self, count: int) -> None:
        """Shut down as many idle winners of earlier tasks as `count` new teammates need."""
        members, limit = self._roster.list_current_members(), self._session.settings.team.max_size
        excess_count = max(len(members) + count - limit, 0)
        idle_winners = list(filter(self._is_idle_winner, members))
        if excess_count > len(idle_winners):
            raise HarnessError(
                f"{count} attempts need {count} new teammates, and the team has {len(members)} of at most {limit} "
                "(the setting team.max_size), so no task was created. Name fewer models, or shut teammates down.",
                "limit_exceeded",
            )
        for member in idle_winners[:excess_count]:
            self._roster.stop_member(member.name)

    def _is_idle_winner(self, member: TeammateRecord) -> bool:
        if not member.attempt or self._session.agents[member.name].busy:
            return False
        return all(task.owner != member.name for task in self._task_board.list_open_tasks(self._session.id))

    def _choose_name(self, attempt: Task) -> str:
        """Return an unused teammate name such as `1b-qwen3-coder`. The id leads, since panels truncate names."""
        model_id = attempt.attempt_model.partition(":")[2].rpartition("/")[2].removeprefix("claude-")
        stem = re.sub(r"[^A-Za-z0-9]+", "-", model_id)[:_MAX_NAME_STEM_LENGTH].strip("-") or "model"
        name = f"{format_task_number(attempt.number)}-{stem}"
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(itertools.filterfalse(self._roster.find, names))
