"""Commits and publishes the board's tasks, and records that in their history. It needs no session."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Repository
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.merge.commits.committer import TaskCommitter
from harness_tui.core.merge.commits.github import GitHubClient, PullRequestStatus
from harness_tui.core.merge.commits.publisher import (
    Layout,
    PublishedPullRequest,
    PublishPlan,
    PullRequestPublisher,
    TaskRecords,
)
from harness_tui.core.merge.commits.records import CommitReport, CommitRequest, LandedTask, Landing, TaskCommit
from harness_tui.core.settings.config import Config
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import Task, format_task_id, validate_required_text
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES, WorktreeStore

# Kinds of history entries, each with what its detail holds
_COMMITTED = "committed"  # the commit's id
_PUBLISHED = "published"  # the branch and the pull request's URL, on two lines
_FEEDBACK_SENT = "feedback_sent"  # the time of the latest comment that the author was given


class PullRequestInfo(Struct, frozen=True):
    url: str
    branch: str
    task_ids: tuple[str, ...]


class TaskCommitService:
    def __init__(
        self, config: Config, executor: Executor, board: TaskStore, records: WorktreeStore, has_terminal: bool = False
    ) -> None:
        """With `has_terminal`, signing may ask for a passphrase there."""
        self._config = config
        self._executor = executor
        self._board = board
        self._records = records
        self._has_terminal = has_terminal

    async def preview_commits(self, request: CommitRequest) -> CommitReport:
        """Return the commits that `commit_tasks` would make, with their patches."""
        request = self._validate_request(request)
        return await (await self._create_committer()).commit_tasks(self._list_landings(), request)

    async def commit_tasks(self, request: CommitRequest) -> CommitReport:
        """Raises `HarnessError` if a task is unknown or has not landed, or if the target branch cannot be used."""
        request = self._validate_request(request)
        return await (await self._create_committer()).commit_tasks(self._list_landings(), request, self._record_commit)

    async def plan_pull_requests(self, request: CommitRequest, layout: Layout | None) -> PublishPlan:
        request = self._validate_request(request)
        records = TaskRecords(
            {commit: format_task_id(number) for number, commit in self._board.list_history_details(_COMMITTED)},
            {task_id: each.branch for each in reversed(self.list_pull_requests()) for task_id in each.task_ids},
        )
        publisher = await self._create_publisher()
        return await publisher.plan_pull_requests(self._list_landings(), records, request, layout)

    async def publish(self, plan: PublishPlan) -> list[PublishedPullRequest]:
        results = await (await self._create_publisher()).publish(self._list_landings(), plan, self._record_commit)
        for result in results:
            for task_id in result.task_ids if not result.error else ():
                text = f"{'Opened' if result.is_new else 'Updated'} the pull request {result.url}"
                self._add_history_entry(task_id, text, _PUBLISHED, f"{result.branch}\n{result.url}")
        return results

    def list_pull_requests(self) -> list[PullRequestInfo]:
        """Return the pull requests that were opened for tasks, the most recently updated first."""
        task_ids_by_detail: dict[str, set[int]] = {}
        for number, detail in reversed(self._board.list_history_details(_PUBLISHED)):
            task_ids_by_detail.setdefault(detail, set()).add(number)
        return [
            PullRequestInfo(
                detail.partition("\n")[2], detail.partition("\n")[0], tuple(map(format_task_id, sorted(ids)))
            )
            for detail, ids in task_ids_by_detail.items()
        ]

    async def read_pull_request(self, pull_request: PullRequestInfo) -> PullRequestStatus:
        """Return the checks of `pull_request`, and the comments that no author has been sent."""
        sent_times = [
            sent_time
            for number, sent_time in self._board.list_history_details(_FEEDBACK_SENT)
            if format_task_id(number) in pull_request.task_ids
        ]
        github = GitHubClient((await self._create_committer()).commands)
        return await github.read_status(pull_request.url, max(sent_times, default=""))

    def record_feedback_sent(self, task_id: str, status: PullRequestStatus) -> None:
        text = f"The author was sent the feedback on {status.url}"
        self._add_history_entry(task_id, text, _FEEDBACK_SENT, status.latest_sent_comment_time)

    def _validate_request(self, request: CommitRequest) -> CommitRequest:
        """Return `request` with its task ids in their standard form."""
        if request.branch and request.branch_per_task:
            raise HarnessError("Give either a branch or one branch per task, not both.", "invalid_argument")
        tasks = [self._board.get(raw_id) for raw_id in request.task_ids]
        kept_ids = {record.task for _, record in self._records.list_merges("landed", MAX_UNDOABLE_MERGES)}
        for task in tasks:
            if task.id not in kept_ids:
                raise HarnessError(self._describe_missing_landing(task), "invalid_state")
        messages = {
            self._board.get(raw_id).id: validate_required_text(message.replace("\0", ""), "commit message").strip()
            for raw_id, message in request.messages.items()
        }
        return replace(request, task_ids=tuple(dict.fromkeys(task.id for task in tasks)), messages=messages)

    def _describe_missing_landing(self, task: Task) -> str:
        if self._records.find_completed_merge(task.id):
            return f"{task.id} is too old to commit: only the last {MAX_UNDOABLE_MERGES} landings are kept."
        if task.status == "completed":
            return f"{task.id} had no worktree, so its change is not recorded; commit it with git."
        return f"{task.id} has not landed, so it cannot be committed; it is {task.status.replace('_', ' ')}."

    def _list_landings(self) -> Sequence[Landing]:
        landings = []
        for merge_id, record in reversed(self._records.list_merges("landed", MAX_UNDOABLE_MERGES)):
            if task := self._board.find(record.task):
                blockers = tuple(map(format_task_id, task.blockers))
                created_at = min((entry.timestamp for entry in self._board.list_history(task)), default=0)
                landed_task = LandedTask(task.id, task.subject, task.description, task.check, blockers, created_at)
                landings.append(Landing(merge_id, landed_task, record.tree_before, record.tree_after))
        return landings

    def _record_commit(self, commit: TaskCommit) -> None:
        text = f"Committed as {commit.commit[:7]} on {commit.branch or 'a detached HEAD'}."
        self._add_history_entry(commit.task_id, text, _COMMITTED, commit.commit)

    def _add_history_entry(self, task_id: str, text: str, kind: str, detail: str) -> None:
        self._board.add_history_entry(self._board.get(task_id).number, text, kind, detail)

    async def _create_committer(self) -> TaskCommitter:
        paths = self._config.paths
        if not (repository := await Repository.find(self._executor, paths.workspace, paths.home)):
            raise HarnessError(
                f"{paths.workspace} is not in a git repository, so nothing can be committed.", "unsupported"
            )
        return TaskCommitter(self._config, self._executor, repository, self._has_terminal)

    async def _create_publisher(self) -> PullRequestPublisher:
        committer = await self._create_committer()
        return PullRequestPublisher(committer, GitHubClient(committer.commands))
