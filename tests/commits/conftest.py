import json
import sys

import pytest

from harness_tui.core.agent import session_store
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.merge.commits.records import CommitRequest
from harness_tui.core.team.task_commits import TaskCommitService
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.worktrees.store import MergeRecord, WorktreeStore
from tests.merge.conftest import NUMBERED_LINES

_GH_SCRIPT = """#!{python} -I
import json, pathlib, sys
path = pathlib.Path({state_path!r})
state, args = json.loads(path.read_text()), sys.argv[1:]
pull_requests = state["pull_requests"]
if args[:2] == ["pr", "create"]:
    options = dict(zip(args[2::2], args[3::2]))
    url = f"https://example.invalid/team/app/pull/{{len(pull_requests) + 1}}"
    pull_requests.append({{"url": url, "state": "OPEN", "body": sys.stdin.read(), **options}})
    path.write_text(json.dumps(state))
    print(url)
elif args[:2] == ["pr", "view"]:
    found = [each for each in pull_requests if args[2] in (each["url"], each["--head"])]
    print(json.dumps(found[0])) if found else sys.exit("no pull requests found")
elif args[0] == "api":
    print("\\n".join(map(json.dumps, state["line_comments"])))
else:
    print("test\\tRun tests\\tAssertionError: expected 3")
"""


class MockGitHub:
    """A bare remote, and a `gh` on PATH that keeps pull requests in a file."""

    def __init__(self, project):
        self.project = project
        self.remote = project.home / "remote.git"
        self._state_path = project.home / "gh.json"
        self._state_path.write_text(json.dumps({"pull_requests": [], "line_comments": []}))
        program = project.home / "bin/gh"
        program.parent.mkdir()
        program.write_text(_GH_SCRIPT.format(python=sys.executable, state_path=str(self._state_path)))
        program.chmod(0o755)
        project.extra_env["PATH"] = f"{program.parent}:{project.env['PATH']}"

    def add_remote(self):
        self.project.run_git("init", "-q", "--bare", str(self.remote))
        self.project.run_git("remote", "add", "origin", str(self.remote))
        self.project.run_git("push", "-qu", "origin", "main")

    @property
    def pull_requests(self):
        return json.loads(self._state_path.read_text())["pull_requests"]

    def update_pull_request(self, index, line_comments=(), **fields):
        state = json.loads(self._state_path.read_text())
        state["pull_requests"][index] |= fields
        state["line_comments"] += line_comments
        self._state_path.write_text(json.dumps(state))

    def run_remote_git(self, *args):
        return self.project.run_git(f"--git-dir={self.remote}", *args)


def configure_identity(project):
    (project.home / ".gitconfig").write_text("[user]\n\tname = Ada\n\temail = ada@example.invalid\n")


class CommitFixture:
    """Records landings as the merge queue does: the workspace's tree before and after, in the private store."""

    def __init__(self, project):
        configure_identity(project)
        self.project, self.config = project, project.load_config()
        self.store = session_store.open_store(self.config.paths)
        self.executor = Executor(self.config)
        self.board, self.records = TaskStore(self.store, self.config.paths), WorktreeStore(self.store)
        self.service = TaskCommitService(self.config, self.executor, self.board, self.records)

    def take_snapshot(self):
        if not self.config.paths.git_store.exists():
            self.project.run_git("init", "-q", "--bare", str(self.config.paths.git_store))
        self.project.run_store_git("--work-tree=.", "add", "-A")
        return self.project.run_store_git("write-tree").strip()

    def edit_files(self, edits):
        """Apply `edits`, by path: new content, None to delete, or a pair of old and new text."""
        for name, edit in edits.items():
            path = self.project.root / name
            if edit is None:
                path.unlink()
            elif isinstance(edit, tuple):
                assert edit[0] in path.read_text()
                path.write_text(path.read_text().replace(*edit, 1))
            else:
                self.project.write_file(name, edit)

    def land_task(self, subject, edits, task_id="", **fields):
        """Land a new task, or a rework of `task_id`. `edits` may also be a function that changes the files."""
        task_id = task_id or self.board.add(subject, "user", **fields).id
        before = self.take_snapshot()
        edits() if callable(edits) else self.edit_files(edits)
        record = MergeRecord(task_id, "main", before, self.take_snapshot(), (), "")
        self.records.set_merge_state(self.records.begin_merge(record), "landed", record)

    async def commit_tasks(self, *task_ids, **options):
        return await self.service.commit_tasks(CommitRequest(task_ids=task_ids, **options))

    def list_changed_lines(self, *diff_args):
        lines = self.project.run_git("diff", "-U0", *diff_args).splitlines()
        return [line for line in lines if line[:1] in "+-" and line[:3] not in ("+++", "---")]

    def list_subjects(self, revisions="HEAD"):
        return self.project.run_git("log", "--reverse", "--topo-order", "--format=%s", revisions).splitlines()

    def install_hook(self, name, script):
        self.project.write_file(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.fixture
def github(project):
    return MockGitHub(project)


@pytest.fixture
async def commits(project, github):
    project.write_file("a.txt", NUMBERED_LINES)
    project.write_file("b.txt", "b\n")
    project.commit_all()
    fixture = CommitFixture(project)
    yield fixture
    await fixture.executor.close()
    fixture.store.close()
