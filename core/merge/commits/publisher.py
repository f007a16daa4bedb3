"""Plans pull requests for landed tasks, then commits, pushes and opens exactly what was planned."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.commits.committer import TaskCommitter
from harness_tui.core.merge.commits.github import GitHubClient
from harness_tui.core.merge.commits.messages import format_branch_name
from harness_tui.core.merge.commits.records import CommitReport, CommitRequest, Landing, SkippedTask, TaskCommit

Layout = Literal["per_task", "single"]

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")
_URL_OWNER = re.compile(r"(?:://[^/]+/|@[^/:]+:)([^/]+)/[^/]+/?$")


class PlannedPullRequest(Struct, frozen=True):
    branch: str
    base: str
    title: str
    body: str
    task_ids: tuple[str, ...]
    start_commit: str  # on which `new_commits` are made
    existing_commits: tuple[tuple[str, str], ...]  # id and subject of each that the remote lacks, oldest first
    new_commits: tuple[TaskCommit, ...]


class PublishPlan(Struct, frozen=True):
    layout: Layout
    remote: str
    remote_url: str  # without credentials
    request: CommitRequest
    pull_requests: tuple[PlannedPullRequest, ...]
    skipped_tasks: tuple[SkippedTask, ...]


class PublishedPullRequest(Struct, frozen=True):
    branch: str
    task_ids: tuple[str, ...]
    url: str = ""
    is_new: bool = True
    error: str = ""


class TaskRecords(Struct, frozen=True):
    """What earlier commands recorded."""

    task_ids_by_commit: Mapping[str, str]
    published_branches: Mapping[str, str]  # by task id


class PullRequestPublisher:
    def __init__(self, committer: TaskCommitter, github: GitHubClient) -> None:
        self._committer = committer
        self._git = committer.git
        self._github = github

    async def plan_pull_requests(
        self, landings: Sequence[Landing], records: TaskRecords, request: CommitRequest, layout: Layout | None
    ) -> PublishPlan:
        """Return what `publish` would do for the tasks of `request`. Nothing is written, and no server is contacted.

        Without `layout`, a feature branch becomes one pull request, and otherwise each task gets its own. The default
        branch is never pushed. Raises `HarnessError` if gh, a remote or a first commit is missing.
        """
        self._committer.commands.find_program("gh")
        if not (head := await self._git.resolve_object("HEAD")):
            raise HarnessError("The repository has no commit yet, so a pull request has no base.", "invalid_state")
        current = await self._committer.get_current_branch()
        remote = await self._choose_remote(current)
        default_branch = await self._find_default_branch(remote, current)
        is_feature_branch = current not in ("", default_branch)
        shared_branch = await self._find_shared_branch(landings, records, request)
        layout = layout or ("single" if is_feature_branch or shared_branch else "per_task")
        base = default_branch
        if layout == "per_task":
            request = replace(request, branch_per_task=True, start_point=await self._skip_task_commits(remote, records))
            if is_feature_branch and await self._git.resolve_object(f"refs/remotes/{remote}/{current}"):
                base = current
        else:
            request = replace(request, branch=current if is_feature_branch else shared_branch, start_point=head)
        report = await self._committer.commit_tasks(landings, request)
        if layout == "single" and not request.branch:
            request = replace(request, branch=await self._choose_new_branch(landings, report, head))
            report = await self._committer.commit_tasks(landings, request)
        planned = await self._list_pull_requests(landings, records, request, report, remote, base)
        url = _URL_CREDENTIALS.sub("", await self._git.read_output("remote", "get-url", "--push", remote))
        skipped_tasks = tuple(each for each in report.skipped_tasks if each.is_blocked)
        request = replace(request, max_landing_id=report.max_landing_id)
        return PublishPlan(layout, remote, url, request, tuple(planned), skipped_tasks)

    async def publish(
        self, landings: Sequence[Landing], plan: PublishPlan, on_committed: Callable[[TaskCommit], object]
    ) -> list[PublishedPullRequest]:
        """Commit, push without force, and open the pull requests of `plan` that are not open already.

        Raises `HarnessError`, with nothing pushed, if a branch has moved since the plan or a commit fails.
        """
        for each in plan.pull_requests:
            if await self._resolve_start(each.branch, plan.request) != each.start_commit:
                raise HarnessError(f"{each.branch} has moved since the preview; look at it again.", "branch_changed")
        report = await self._committer.commit_tasks(landings, plan.request, on_committed)
        if failures := [
            each.reason for each in report.skipped_tasks if each.is_blocked and each not in plan.skipped_tasks
        ]:
            raise HarnessError("\n".join(["Nothing was pushed.", *failures]))
        run_git = self._committer.commands.run_git
        for each in plan.pull_requests:
            if not await self._git.resolve_object(f"refs/heads/{each.branch}"):
                await run_git("branch", "--no-track", each.branch, each.start_commit)
        refspecs = [f"refs/heads/{each.branch}:refs/heads/{each.branch}" for each in plan.pull_requests]
        await run_git("push", "--set-upstream", "--no-follow-tags", "--", plan.remote, *refspecs)
        return [await self._open_pull_request(plan, each) for each in plan.pull_requests]

    async def _open_pull_request(self, plan: PublishPlan, planned: PlannedPullRequest) -> PublishedPullRequest:
        head = planned.branch
        if len(await self._list_remotes()) > 1 and (owner := _URL_OWNER.search(plan.remote_url)):
            head = f"{owner[1]}:{head}"  # gh may choose another remote as the base, as it does for a fork
        try:
            if url := await self._github.find_open_pull_request(head):
                return PublishedPullRequest(planned.branch, planned.task_ids, url, is_new=False)
            url = await self._github.create_pull_request(head, planned.base, planned.title, planned.body)
        except HarnessError as error:
            return PublishedPullRequest(planned.branch, planned.task_ids, error=str(error))
        return PublishedPullRequest(planned.branch, planned.task_ids, url)

    async def _list_pull_requests(
        self,
        landings: Sequence[Landing],
        records: TaskRecords,
        request: CommitRequest,
        report: CommitReport,
        remote: str,
        base: str,
    ) -> list[PlannedPullRequest]:
        tasks = {landing.task.id: landing.task for landing in landings}
        blocked_ids = {each.task_id for each in report.skipped_tasks if each.is_blocked}
        targets = [(each.name, each.task_id, each.parent_branches) for each in report.task_branches]
        planned = list[PlannedPullRequest]()
        for branch, task_id, parent_branches in targets if request.branch_per_task else [(request.branch, "", ())]:
            start = await self._resolve_start(branch, request)
            new_commits = tuple(each for each in report.commits if each.branch == branch)
            unpushed = await self._list_commits(start, f"--remotes={remote}")
            ahead = [] if task_id else await self._list_commits(start, await self._resolve_base(remote, base))
            recorded_ids = (records.task_ids_by_commit.get(commit, task_id) for commit, _ in ahead)
            task_ids = tuple(
                dict.fromkeys(
                    each for each in (task_id, *recorded_ids, *(c.task_id for c in new_commits)) if each in tasks
                )
            )
            is_current = not (new_commits or unpushed) and branch in records.published_branches.values()
            if is_current or task_id in blocked_ids or not (task_id or new_commits or ahead):
                continue
            subjects = [*(subject for _, subject in ahead), *(each.subject for each in new_commits)]
            title = (subjects or [subject for _, subject in unpushed[-1:]] or [tasks[task_id].subject])[0]
            body = "\n\n".join(tasks[each].format_summary(with_heading=len(task_ids) > 1) for each in task_ids)
            pushed_parents = [
                parent
                for parent in parent_branches
                if any(each.branch == parent for each in planned)
                or await self._git.resolve_object(f"refs/remotes/{remote}/{parent}")
            ]
            if parent_branches:
                body = f"{body}\n\nDepends on {', '.join(f'`{each}`' for each in parent_branches)}.".lstrip()
            target = pushed_parents[0] if pushed_parents else base
            planned.append(
                PlannedPullRequest(branch, target, title, body, task_ids, start, tuple(unpushed), new_commits)
            )
        return planned

    async def _resolve_start(self, branch: str, request: CommitRequest) -> str:
        return await self._git.resolve_object(f"refs/heads/{branch}") or request.start_point

    async def _resolve_base(self, remote: str, base: str) -> str:
        """Return the commit of the branch `base` on `remote`, or the local one if it was never fetched."""
        resolve = self._git.resolve_object
        return await resolve(f"refs/remotes/{remote}/{base}") or await resolve(f"refs/heads/{base}") or "HEAD"

    async def _list_commits(self, tip: str, exclusion: str) -> list[tuple[str, str]]:
        """Return the id and subject of each commit of `tip` that the revisions `exclusion` lack, oldest first."""
        options = ("--reverse", "--no-show-signature", "--format=%H %s")
        output = await self._git.run("log", *options, tip, "--not", exclusion, "--")
        rows = (line.partition(" ") for line in output.stdout.decode(errors="replace").split("\n") if line)
        return [(commit, subject) for commit, _, subject in rows]

    async def _skip_task_commits(self, remote: str, records: TaskRecords) -> str:
        """Return HEAD without its latest unpushed commits of tasks, so that each of those gets a branch of its own."""
        commit = await self._git.resolve_object("HEAD")
        unpushed = dict(await self._list_commits(commit, f"--remotes={remote}"))
        while commit in unpushed and commit in records.task_ids_by_commit:
            if not (parent := await self._git.resolve_object(f"{commit}^")):
                break
            commit = parent
        return commit

    async def _find_shared_branch(
        self, landings: Sequence[Landing], records: TaskRecords, request: CommitRequest
    ) -> str:
        """Return the branch of the latest landed task, if it was published together with others and still exists."""
        tasks = [each.task for each in landings if not request.task_ids or each.task.id in request.task_ids]
        branch = records.published_branches.get(tasks[-1].id, "") if tasks else ""
        is_shared = branch and branch != format_branch_name(tasks[-1])
        return branch if is_shared and await self._git.resolve_object(f"refs/heads/{branch}") else ""

    async def _choose_new_branch(self, landings: Sequence[Landing], report: CommitReport, head: str) -> str:
        task_ids = [commit.task_id for commit in report.commits]
        task = next(
            (each.task for each in landings if each.task.id in task_ids), landings[-1].task if landings else None
        )
        name = format_branch_name(task).replace("task-", "tasks-", 1) if task else "changes"
        return f"{name}-{head[:7]}" if await self._git.resolve_object(f"refs/heads/{name}") else name

    async def _list_remotes(self) -> list[str]:
        return (await self._git.read_output("remote")).split()

    async def _choose_remote(self, branch: str) -> str:
        """Return the remote to which `git push` would send `branch`."""
        remotes = await self._list_remotes()
        for key in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
            if (remote := await self._git.read_output("config", "--get", key, ok_exit_codes=(0, 1))) in remotes:
                return remote
        if "origin" in remotes or len(remotes) == 1:
            return "origin" if "origin" in remotes else remotes[0]
        remedy = "choose one with `git config remote.pushDefault NAME`" if remotes else "add one with `git remote add`"
        raise HarnessError(f"There is no remote named origin to push to; {remedy}.", "not_found")

    async def _find_default_branch(self, remote: str, current: str) -> str:
        prefix = f"refs/remotes/{remote}/"
        if reference := await self._git.read_output("symbolic-ref", "-q", f"{prefix}HEAD", ok_exit_codes=(0, 1)):
            return reference.removeprefix(prefix)
        for namespace in (prefix, "refs/heads/"):
            for name in ("main", "master", "trunk", "develop"):
                if await self._git.resolve_object(f"{namespace}{name}"):
                    return name
        if not current:
            raise HarnessError(f"The default branch of {remote} is unknown; run `git remote set-head {remote} -a`.")
        return current
