"""Presents the patch of a task in review: as a request for the user, and as text for a model."""

import re
from collections.abc import Sequence

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.usage import get_task_cost
from harness_tui.core.merge.patches import parse_patch
from harness_tui.core.merge.review.checked_patches import format_patches
from harness_tui.core.merge.review.terms import CheckedWork
from harness_tui.core.merge.review_requests import ReviewRequest
from harness_tui.core.team.formatting import format_task_instructions
from harness_tui.core.team.review.review_store import ReviewRecord
from harness_tui.core.team.tasks import Task
from harness_tui.core.text import format_code_block
from harness_tui.core.worktrees.manager import WorktreeManager

_IN_PLACE_NOTICE = "This task has no worktree, so its changes are in the workspace already."
_REPEATED_REVIEW_NOTICE = "The patch has changed since the last review."


class ReviewPatches:
    def __init__(self, session: Session, worktrees: WorktreeManager) -> None:
        self._session = session
        self._worktrees = worktrees

    async def build_request(self, task: Task, record: ReviewRecord, work: CheckedWork) -> ReviewRequest:
        redact = self._session.config.redact
        patch, incremental_patch = await format_patches(self._worktrees, work, record.previous_work)
        notices = (record.stall_reason, work.test_failure, _IN_PLACE_NOTICE * work.is_in_place)
        return ReviewRequest(
            task.id,
            task.subject,
            redact(patch),
            author=task.owner,
            check_status="passed" if work.check_commands else "none",
            check_command=redact(" && ".join(work.check_commands)),
            cost=get_task_cost(self._session.store, task.id),
            notice=redact("\n".join(filter(None, notices))),
            first_paths=work.test_paths,
            incremental_patch=incremental_patch and redact(incremental_patch),
            revision=record.revision,
        )

    def format_brief(self, task: Task, request: ReviewRequest, earlier_feedback: Sequence[str]) -> str:
        """Return what a model needs to review `request`, with a failure of the protected tests and their diff first."""
        file_patches = re.split(r"(?m)^(?=diff --git )", request.patch)
        file_patches.sort(
            key=lambda text: not any({each.path, each.old_path} & {*request.first_paths} for each in parse_patch(text))
        )
        sections = [request.notice, format_task_instructions(task), *earlier_feedback]
        if request.notice and request.first_paths:
            sections.insert(1, "Approve only if the task calls for those changes to its tests.")
        if request.incremental_patch:
            sections += [_REPEATED_REVIEW_NOTICE, format_code_block(request.incremental_patch, "diff")]
        elif request.incremental_patch is not None:
            sections.append("Nothing has changed since the last review.")
        patch = "".join(file_patches)
        sections.append(f"The whole patch:\n{format_code_block(patch, 'diff')}" if patch else "It has no patch.")
        return self._session.config.redactor.redact("\n\n".join(filter(None, sections)))
