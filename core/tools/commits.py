"""commit_tasks."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness_tui.core.agent.access import Access, RunAccess
from harness_tui.core.agent.tool import LEAD_ONLY, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.errors import DeniedError
from harness_tui.core.text import format_list, pluralize

if TYPE_CHECKING:
    from harness_tui.core.team.task_commits import TaskCommitService


class CommitTasksArgs(Args, frozen=True):
    task_ids: tuple[str, ...] = ()
    branch: str = ""


class CommitTools:
    def __init__(self, get_task_commits: Callable[[], TaskCommitService]) -> None:
        self._get_task_commits = get_task_commits

    @property
    def tools(self) -> list[AnyTool]:
        description = "If the user wants commits: one per landed task, without other edits."
        return [
            Tool("commit_tasks", description, CommitTasksArgs, "execute", self._commit_tasks, _list_accesses, LEAD_ONLY)
        ]

    async def _commit_tasks(self, call: Call, args: CommitTasksArgs) -> ToolOutcome:
        from harness_tui.core.merge.commits.records import CommitRequest

        if call.grant.confinement:
            raise DeniedError("Committing runs the user's hooks outside the sandbox, which was not approved.")
        request = CommitRequest(task_ids=args.task_ids, branch=args.branch.strip())
        report = await self._get_task_commits().commit_tasks(request)
        summary = pluralize(len(report.commits), "commit")
        return ToolOutcome("\n".join(report.format_lines()), is_error=report.has_blocked_tasks, summary=summary)


def _list_accesses(call: Call, args: CommitTasksArgs) -> list[Access]:
    """Return the equivalent `git commit`, so that the same rules and the same prompt apply."""
    branch = f", on the branch {args.branch}" if args.branch else ""
    subject = f"One commit for each of: {format_list(args.task_ids) or 'the landed tasks'}{branch}"
    return [RunAccess(f"git commit -m {shlex.quote(subject)}", call.session.paths.workspace, unsandboxed=True)]
