"""Commits and pull requests for landed tasks."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.commits.github import PullRequestStatus
from harness_tui.core.merge.commits.publisher import Layout, PlannedPullRequest, PublishedPullRequest, PublishPlan
from harness_tui.core.merge.commits.records import CommitReport, CommitRequest, SkippedTask, TaskCommit
from harness_tui.core.team.task_commits import PullRequestInfo
from harness_tui.core.team.tasks import USER, TaskChanges

__all__ = [
    "CommitReport",
    "CommitRequest",
    "CommitsApi",
    "Layout",
    "PlannedPullRequest",
    "PublishPlan",
    "PublishedPullRequest",
    "PullRequestInfo",
    "PullRequestStatus",
    "SkippedTask",
    "TaskCommit",
]


class CommitsApi(Facade):
    @operation
    async def preview_commits(self, request: CommitRequest) -> CommitReport:
        """Return the commits that `commit_tasks` would make, with their patches."""
        return await self._services.get_task_commits().preview_commits(request)

    @operation
    async def commit_tasks(self, request: CommitRequest) -> CommitReport:
        return await self._services.get_task_commits().commit_tasks(request)

    @operation
    async def plan_pull_requests(self, request: CommitRequest, layout: Layout | None = None) -> PublishPlan:
        """Return what would be committed, pushed and opened. Without `layout`, the current branch decides it."""
        return await self._services.get_task_commits().plan_pull_requests(request, layout)

    @operation
    async def publish(self, plan: PublishPlan) -> tuple[PublishedPullRequest, ...]:
        return tuple(await self._services.get_task_commits().publish(plan))

    @operation
    async def list_pull_requests(self) -> tuple[PullRequestInfo, ...]:
        return tuple(self._services.get_task_commits().list_pull_requests())

    @operation
    async def read_pull_request(self, pull_request: PullRequestInfo) -> PullRequestStatus:
        """Return its checks, and the comments that no author has been sent."""
        return await self._services.get_task_commits().read_pull_request(pull_request)

    @operation
    async def send_feedback(self, task_id: str, status: PullRequestStatus) -> None:
        """Reopen `task_id` for its author, with the failed checks and the comments of `status`."""
        if not (feedback := self._session.config.redactor.redact(status.format_feedback())):
            raise HarnessError(f"{status.url} has no failed check and no new comment to send.", "invalid_state")
        with self._session.store.transaction():
            self._services.tasks.update(task_id, USER, TaskChanges(status="pending", feedback=feedback))
            self._services.get_task_commits().record_feedback_sent(task_id, status)
