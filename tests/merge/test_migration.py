"""A project whose worktrees and refs an earlier version kept in the user's repository."""

import json
import shutil
from contextlib import closing

import pytest

from harness_tui.core.agent.session_store import open_store
from harness_tui.core.team.task_store import TaskStore
from harness_tui.core.team.tasks import USER
from harness_tui.core.worktrees import migration
from tests.merge.conftest import NUMBERED_LINES, get_git_status

FOREIGN_REFS = ("refs/harness/landed/0123456789", "refs/harness/saved/task_9-00000000", "refs/heads/wt/mine")


class LegacyProject:
    """Writes the commits, refs, registrations and rows of storage format 1."""

    def __init__(self, project):
        self.project, self.paths = project, project.load_config().paths
        self.paths.create_directories()
        self.store = open_store(self.paths)
        (self.paths.project / "git").mkdir(exist_ok=True)
        (self.paths.project / "git/workspace.index").write_bytes((project.root / ".git/index").read_bytes())

    def commit_files(self, parent, files):
        project = self.project
        project.extra_env = {
            "GIT_INDEX_FILE": str(project.home / "index"),
            "GIT_COMMITTER_EMAIL": "harness-tui@localhost",
        }
        project.run_git("read-tree", parent)
        for path, text in files.items():
            (project.home / "blob").write_text(text)
            blob = project.run_git("hash-object", "-w", str(project.home / "blob")).strip()
            project.run_git("update-index", "--add", "--cacheinfo", f"100644,{blob},{path}")
        commit = project.run_git(
            "commit-tree", "-p", parent, "-m", "Work", project.run_git("write-tree").strip()
        ).strip()
        project.extra_env = {}
        return commit

    def add_worktree(self, task, base, head, checkout_commit, **fields):
        self.project.run_git("worktree", "add", "-qb", f"wt/{task}", f".worktrees/{task}", checkout_commit)
        self.project.write_file(".worktrees/.gitignore", "*\n")
        record = {"task": task, "name": task, "origin": "main", "base": base, "head": head, "state": "ready", **fields}
        self.store.execute("INSERT INTO worktrees VALUES (?, ?, ?)", task, task, json.dumps(record))

    def add_merge_record(self, task, state, before, after, name):
        before, after = (self.project.run_git("rev-parse", f"{each}^{{tree}}").strip() for each in (before, after))
        merge_record = {
            "task": task,
            "origin": "main",
            "before": before,
            "after": after,
            "files": [name],
            "summary": "Done",
        }
        self.store.execute(
            "INSERT INTO landings (task, state, body) VALUES (?, ?, ?)", task, state, json.dumps(merge_record)
        )
        return after


@pytest.fixture
def saved_ref(project):
    """Task states: 1 checking, 2 resolving a merge, 3 merged, 4 being merged, 5 removed, 6 being created."""
    project.write_file("a.txt", NUMBERED_LINES)
    project.write_file(".gitignore", "*.log\n")
    project.commit_all()
    legacy = LegacyProject(project)
    with closing(legacy.store):
        base = legacy.commit_files("HEAD", {})
        head = legacy.commit_files(base, {"one.txt": "1\n"})
        legacy.add_worktree(
            "task_1", base, head, head, checked=project.run_git("rev-parse", f"{head}^{{tree}}").strip()
        )
        project.write_file(".worktrees/task_1/report.txt", "made by the check\n")
        project.write_file(".worktrees/.shelf-task_1/names", "notes.log\0")
        project.write_file(".worktrees/.shelf-task_1/0", "notes\n")
        merged_commit = legacy.commit_files(base, {"three.txt": "3\n"})
        project.write_file("three.txt", "3\n")
        legacy.add_merge_record("task_3", "landed", base, merged_commit, "three.txt")
        legacy.add_worktree("task_2", merged_commit, merged_commit, base, state="merging")
        project.write_file(".worktrees/task_2/two.txt", "2\n")
        after = legacy.add_merge_record(
            "task_4", "writing", merged_commit, legacy.commit_files(merged_commit, {"four.txt": "4\n"}), "four.txt"
        )
        project.run_git("update-ref", f"refs/harness/landed/{legacy.paths.project.name.rpartition('-')[2]}", after)
        legacy.add_worktree("task_6", base, base, base, state="making")
        project.run_git("pack-refs", "--all")
        shutil.rmtree(project.root / ".git/worktrees/task_6")
        saved = legacy.commit_files(base, {"five.log": "5\n", ".env": "KEY=value\n"})
        ref = f"refs/harness/saved/task_5-{saved[:8]}"
        project.run_git("update-ref", ref, saved)
        board = TaskStore(legacy.store, legacy.paths)
        task = board.add("Removed", USER, "", "", [], "")
        board.add_history_entry(
            task.number, f"Worktree task_5 removed. What had not landed is saved as {ref}.", "removed"
        )
    for name in FOREIGN_REFS:
        project.run_git("update-ref", name, "HEAD")
    return ref


async def assert_migrated(project, open_merge_fixture, saved_ref):
    merge_fixture = await open_merge_fixture()
    assert project.run_git("for-each-ref", "--format=%(refname)").split() == sorted([*FOREIGN_REFS, "refs/heads/main"])
    assert not (project.root / ".git/worktrees").exists()
    project.run_git("reflog", "expire", "--expire=now", "--all")
    project.run_git("gc", "-q", "--prune=now")
    assert project.run_store_git("show", f"{saved_ref}:five.log") == "5\n"
    assert [path.read_text() for path in project.load_config().paths.project.glob("saved/*/.env")] == ["KEY=value\n"]
    assert (await merge_fixture.open_worktree("task_1") / "notes.log").read_text() == "notes\n"
    assert (await merge_fixture.merge_task("task_1")).files == ("one.txt",)
    assert (await merge_fixture.merge_task("task_2")).files == ("two.txt",)
    assert (await merge_fixture.open_worktree("task_6") / "a.txt").exists()
    assert await merge_fixture.merge_queue.undo_merge("task_3") == ("three.txt",)
    assert get_git_status(project) == ["?? four.txt", "?? one.txt", "?? two.txt"]
    project.run_git("fsck")


@pytest.mark.slow
async def test_a_project_stored_in_mid_task_resumes_and_merges(project, open_merge_fixture, saved_ref):
    await assert_migrated(project, open_merge_fixture, saved_ref)


MIGRATION_STEPS = [
    ("_export_secret_files", 1),
    ("_move_worktree", 2),
    ("_delete_user_ref", 5),
    ("_delete_registration", 2),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "call_count"),
    [("_delete_user_ref", 2), *(pytest.param(*each, marks=pytest.mark.campaign) for each in MIGRATION_STEPS)],
)
async def test_an_interrupted_migration_is_repeated(
    project, open_merge_fixture, saved_ref, monkeypatch, step, call_count
):
    function, calls = getattr(migration, step), []

    def fail_at_call_count(*args):
        calls.append(args)
        if len(calls) >= call_count:
            raise OSError("Interrupted")
        return function(*args)

    with monkeypatch.context() as patch:
        patch.setattr(migration, step, fail_at_call_count)
        await (await open_merge_fixture()).driver.close()
    assert len(calls) >= call_count
    await assert_migrated(project, open_merge_fixture, saved_ref)
