"""Tasks in review, and what the review screen needs: file contents, stored drafts, and a way to send comments."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.merge import review_drafts
from harness_tui.core.merge.review_feedback import (
    CommentSide,
    DroppedChange,
    ReviewComment,
    ReviewDecision,
    ReviewDraft,
    format_feedback,
)
from harness_tui.core.merge.review_requests import AttemptChoiceRequest, AttemptSummary, CheckStatus, ReviewRequest
from harness_tui.core.models.messages import create_note
from harness_tui.core.team.review.review_store import ReviewStore
from harness_tui.core.team.tasks import Task

__all__ = [
    "AttemptChoiceRequest",
    "AttemptSummary",
    "CheckStatus",
    "CommentSide",
    "DroppedChange",
    "ReviewApi",
    "ReviewComment",
    "ReviewDecision",
    "ReviewDraft",
    "ReviewRequest",
]


class ReviewApi(Facade):
    """An empty `task_id` stands for the changes of the whole conversation."""

    @operation
    async def read_file_version(self, task_id: str, object_id: str) -> str:
        """Return the redacted text of the blob `object_id` of a patch. Raises `GitError` if it no longer exists."""
        git = await self._get_git(task_id)
        result = await git.run("cat-file", "blob", "--end-of-options", object_id)
        return self._session.config.redact(result.stdout.decode(errors="replace"))

    @operation
    async def locate_file(self, task_id: str, path: str) -> Path:
        """Return the absolute form of the patch's `path`: in the task's worktree, or in the workspace once landed."""
        worktrees = self._services.worktrees
        is_unlanded = task_id and not worktrees.records.find_completed_merge(task_id)
        checkout = await worktrees.find_checkout(task_id) if is_unlanded else None
        return (checkout.root if checkout else (await self._get_git(task_id)).root) / path

    @operation
    async def list_open_reviews(self) -> tuple[Task, ...]:
        """Return the project's undecided tasks in review: first those that wait for the user, then the oldest."""
        records = ReviewStore(self._session.store)
        reviews = [(task, records.get_record(task)) for task in self._services.board.list_tasks_in_review()]
        reviews.sort(key=lambda review: not review[1].needs_user)
        tasks = [task for task, record in reviews if record.needs_user or not record.is_approved]
        return tuple(map(self._services.board.get, dict.fromkeys(str(task.root_number) for task in tasks)))

    @operation
    async def get_comparison(self, task_id: str) -> AttemptChoiceRequest:
        """Raises `HarnessError` unless an attempt at the task has passed, and waits to be chosen."""
        return await self._services.get_attempt_supervisor().comparer.build_request(self._services.board.get(task_id))

    @operation
    async def choose_attempt(self, attempt_id: str) -> None:
        """Close the task's other attempts, also those that still run. This one then gets any review, and lands."""
        reviews = self._services.get_reviews()
        reviews.dispatcher.dispatch_decision(reviews.promoter.promote_attempt(attempt_id, "the user chose it"))

    @operation
    async def get_request(self, task_id: str) -> ReviewRequest:
        """Raises `HarnessError` if the task is not in review."""
        return await self._services.get_reviews().requests.build_request(task_id)

    @operation
    async def submit_decision(self, task_id: str, revision: int, decision: ReviewDecision) -> None:
        """Decide on the patch `revision` of a task, whoever its reviewer is. It then lands in the background.

        Raises `HarnessError` if the task has left review, its patch has changed, or a change cannot be dropped.
        """
        await self._services.get_reviews().submit_user_decision(task_id, revision, decision)

    @operation
    async def load_draft(self, task_id: str) -> ReviewDraft:
        return review_drafts.load_draft(self._get_draft_path(task_id))

    @operation
    async def save_draft(self, task_id: str, draft: ReviewDraft) -> None:
        review_drafts.save_draft(self._get_draft_path(task_id), draft)

    @operation
    async def send_comments(self, task_id: str, decision: ReviewDecision) -> None:
        """Send the summary and comments of `decision` to the lead as a user message, with workspace-relative paths.

        The quoted lines go in a note: an agent wrote them, so they must not attach files or authorise anything.
        """
        root, workspace = (await self._get_git(task_id)).root, self._session.paths.workspace
        comments = [
            replace(each, path=_escape_mentions(os.path.relpath(root / each.path, workspace)))
            for each in decision.comments
        ]
        if quotes := tuple(replace(each, text="") for each in comments if each.excerpt):
            heading = "The user's next message comments on these lines:"
            note = self._session.config.redact(format_feedback(ReviewDecision(False, heading, quotes)))
            self._session.lead.post_message(create_note(note), trigger_turn=False)
        own_words = ReviewDecision(False, decision.summary, tuple(replace(each, excerpt="") for each in comments))
        self._engine.send(f"My review of {task_id or 'the changes so far'}:\n\n{format_feedback(own_words)}")

    async def _get_git(self, task_id: str) -> Git:
        if task_id:
            return (await self._services.worktrees.get_workspace()).git
        return (await self._services.checkpoints.get_repository()).git

    def _get_draft_path(self, task_id: str) -> Path:
        return self._session.paths.project / "review-drafts" / f"{task_id or self._session.id}.json"


def _escape_mentions(path: str) -> str:
    return re.sub(r"(?<![A-Za-z0-9_/])@", r"\\x40", path)
