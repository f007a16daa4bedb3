import os

import pytest

from harness_tui.core.agent.role import Role
from harness_tui.core.merge.queue import MergeQueue
from harness_tui.core.worktrees.events import WorktreeEvent
from harness_tui.core.worktrees.manager import WorktreeManager

NUMBERED_LINES = "".join(f"line {number}\n" for number in range(1, 21))


class MergeFixture:
    """Drives an engine's worktrees and merges in the same way as the task board tools."""

    def __init__(self, project, driver):
        self.project, self.driver, self.session = project, driver, driver.session
        self.worktrees, self.merge_queue = self.session.part(WorktreeManager), self.session.part(MergeQueue)

    def get_agent(self, task):
        name = f"owner-{task}"
        return self.session.agents.get(name) or self.session.add_agent(
            name, Role("subagent")
        )  # the task board ignores subagents

    async def open_worktree(self, task="task_1", files=None, name="", is_test_author=True):
        """Open the task's worktree and write `files` there; None deletes one.

        With `is_test_author`, the files that the test deletes count as the task's work, like those of a running call.
        """
        agent = self.get_agent(task)
        worktree = await self.worktrees.open(agent, task, name)
        agent.working_directory, agent.env = worktree.path, dict(worktree.env)
        if is_test_author:
            (await self.worktrees.find_checkout(task)).begin_change(lambda: True)
        for path, content in (files or {}).items():
            file = worktree.path / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink()
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return worktree.path

    def leave_worktree(self, task="task_1"):
        self.get_agent(task).working_directory = self.session.paths.workspace

    async def merge_task(self, task="task_1", check="", **options):
        return await self.merge_queue.merge_task(
            self.get_agent(task), task, check, on_merged=lambda _: self.leave_worktree(task), **options
        )

    async def wait_for_event(self, kind, task="task_1"):
        return await self.driver.wait_for_event(WorktreeEvent, lambda event: (event.kind, event.task) == (kind, task))


@pytest.fixture
def open_merge_fixture(project):
    async def open_fixture(**options):
        return MergeFixture(project, await project.open_engine(**options))

    return open_fixture


@pytest.fixture
async def merge_fixture(project, open_merge_fixture):
    project.write_file("a.txt", NUMBERED_LINES)
    project.write_file("b.txt", "b\n")
    project.write_file(".gitignore", "*.log\n")
    project.commit_all()
    return await open_merge_fixture()


def read_user_git_state(project):
    """Return the user's git state that must not change: HEAD, index, config, main and the stash."""
    directory = project.root / ".git"
    files = [(directory / name).read_bytes() for name in ("HEAD", "index", "config") if (directory / name).exists()]
    return files, project.run_git("for-each-ref", "refs/heads/main", "refs/stash")


def get_git_status(project):
    return project.run_git("--no-optional-locks", "status", "--porcelain").splitlines()


def read_file_tree(root):
    """Return, by path under `root`, each file's content and executable bit, or each symlink's target."""
    found = {}
    for directory, names, files in os.walk(root):
        names[:] = [name for name in names if name not in (".git", ".worktrees")]
        for path in (root / directory / name for name in (*names, *files) if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(root))] = str(path.readlink())
            elif path.is_file():
                found[str(path.relative_to(root))] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found
