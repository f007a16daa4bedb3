"""The app's git data is stored outside the user's repository, and survives any change to that repository."""

import asyncio
import os
import random
import shutil
import subprocess

import pytest

from tests.merge.conftest import NUMBERED_LINES, get_git_status
from tests.safety.support import is_bubblewrap_available
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.support.requirements import require_dependency, require_program

pytestmark = pytest.mark.slow

PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2 + "\n-----END PRIVATE KEY-----\n"


def list_git_files(project):
    return sorted(path for path in (project.root / ".git").rglob("*") if path.is_file())


async def read_owned_objects(merge_fixture):
    """Return the content of every object in the store, excluding those of its alternates."""
    await merge_fixture.worktrees._wait_for_removals()  # they delete files of the store in the background
    project = merge_fixture.project
    copy = shutil.copytree(project.load_config().paths.git_store, project.home / f"store-{os.urandom(4).hex()}")
    (copy / "objects/info/alternates").unlink()
    command = ["git", f"--git-dir={copy}", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, env=project.env, capture_output=True, check=True).stdout


def measure_size(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def add_remote(project, url=""):
    remote = project.home / "remote.git"
    project.run_git("init", "-q", "--bare", str(remote))
    project.run_git("remote", "add", "origin", url or str(remote))
    return remote


async def test_push_all_and_mirror_publish_no_private_refs(project, merge_fixture):
    remote = add_remote(project)
    project.write_file("deploy.pem", PRIVATE_KEY)
    files_before = list_git_files(project)
    for task in ("task_1", "task_2", "task_3"):
        await merge_fixture.open_worktree(task, files={f"{task}.txt": "work\n"})
    await merge_fixture.merge_task("task_1")
    merge_fixture.leave_worktree("task_2")
    assert await merge_fixture.worktrees.remove("task_2")
    await merge_fixture.worktrees.release("task_3")
    assert list_git_files(project) == files_before
    for option in ("--all", "--mirror"):
        project.run_git("push", "-q", option, "origin")
    assert project.run_git(f"--git-dir={remote}", "rev-list", "--all") == project.run_git("rev-parse", "main")
    assert b"PRIVATE KEY" not in await read_owned_objects(merge_fixture)


async def test_git_in_a_worktree_sees_the_users_refs_and_settings_but_cannot_push(project, merge_fixture):
    remote = add_remote(project)
    project.run_git("push", "-q", "origin", "main")
    project.run_git("remote", "add", "hosted", "https://ada:token-1234@example.invalid/shop.git")
    project.run_git("config", "http.extraHeader", "Authorization: token-1234")
    project.run_git("config", "user.name", 'Ada "A" \\ L')
    project.run_git("tag", "-a", "-m", "Release", "v1.0")
    project.write_file(".git/info/exclude", "*.tmp\n")
    project.write_file(".git/info/attributes", "*.txt whitespace=tab-in-indent\n")
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n", "scratch.tmp": ""})

    def run_git(*args):
        return project.run_git("-C", str(worktree), *args)

    assert run_git("status", "--porcelain") == " M b.txt\n"
    assert run_git("diff", "--name-only", "origin/main") == "b.txt\n"
    assert run_git("describe").startswith("v1.0-1-g")
    assert "tab-in-indent" in run_git("check-attr", "whitespace", "a.txt")
    assert run_git("config", "--local", "user.name") == 'Ada "A" \\ L\n'
    assert "https://example.invalid/shop.git" in run_git("remote", "-v")
    assert "token-1234" not in (project.load_config().paths.git_store / "config").read_text()
    run_git("commit", "-qam", "By the author")
    for arguments in (["--mirror", "origin"], ["origin", "HEAD"]):
        with pytest.raises(subprocess.CalledProcessError):
            run_git("push", *arguments)
    assert project.run_git(f"--git-dir={remote}", "branch") == "  main\n"
    run_git("pack-refs", "--all")
    run_git("gc", "-q")
    assert (await merge_fixture.merge_task()).files == ("b.txt",)


async def test_git_and_git_lfs_work_in_a_sandboxed_worktree(project, open_merge_fixture):
    require_dependency(is_bubblewrap_available(), "bubblewrap")
    require_program("git-lfs")
    project.commit_all()
    project.run_git("lfs", "install", "--local")
    project.write_file(".gitattributes", "*.big filter=lfs\n")
    project.write_file("model.big", "weights\n")
    project.commit_all()
    files_before, merge_fixture = list_git_files(project), await open_merge_fixture(mode="auto")
    assert (await merge_fixture.open_worktree(files={"new.txt": "task\n"}) / "model.big").read_text() == "weights\n"
    command = "touch model.big; git status --short && git log --format=%s && git diff main --stat"
    project.set_replies(call_tool("bash", command=command))
    merge_fixture.driver.engine.send("Go", to=merge_fixture.get_agent("task_1").name)
    await merge_fixture.driver.wait_until_idle()
    assert project.results[-1].strip() == "?? new.txt\nThe workspace\nStart\nStart"
    (merge_fixture.get_agent("task_1").working_directory / "model.big").write_text("new weights\n")
    await merge_fixture.merge_task()
    assert (project.root / "model.big").read_text() == "new weights\n"
    assert list_git_files(project) == files_before


async def test_secrets_and_denied_files_never_enter_the_store(project, open_merge_fixture):
    project.write_settings(permissions={"deny": ["Read(./private/**)"]})
    project.write_file("private/tracked.txt", "secret-tracked\n")
    project.write_file(".env.production", "secret-tracked-env\n")
    project.write_file(".env.example", "KEY=\n")
    project.commit_all()
    project.write_file("private/untracked.txt", "secret-untracked\n")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(
        files={".env": "secret-new\n", "private/new.txt": "secret-denied\n", "a.txt": "work\n"}
    )
    with raises_code("denied", match=r"\.env, private/new\.txt"):
        await merge_fixture.merge_task()
    merge_result = await merge_fixture.merge_task()
    assert merge_result.files == ("a.txt",)
    assert ".env" in merge_result.summary
    await merge_fixture.wait_for_event("removed")
    owned_objects = await read_owned_objects(merge_fixture)
    assert b"work\n" in owned_objects
    assert b"secret-" not in owned_objects


async def test_pruning_the_users_repository_loses_no_unmerged_or_saved_work(project, merge_fixture):
    project.run_git("switch", "-qc", "experiment")
    project.write_file("a.txt", f"{NUMBERED_LINES}experiment\n")
    project.write_file("only-here.txt", "experiment\n")
    project.run_git("add", "-A")
    project.run_git("commit", "-qm", "Experiment")
    project.write_file("b.txt", "stashed\n")
    project.run_git("stash", "-q")
    worktree = await merge_fixture.open_worktree(
        files={"a.txt": f"task\n{NUMBERED_LINES}experiment\n", "b.txt": "stashed\n"}
    )
    await merge_fixture.open_worktree("task_2", files={"new.txt": "stashed\n"})
    await merge_fixture.worktrees.release("task_1")
    merge_fixture.leave_worktree("task_2")
    saved_ref = await merge_fixture.worktrees.remove("task_2")
    project.run_git("stash", "drop", "-q")
    project.run_git("reset", "-q", "--hard", "main")
    project.run_git("reflog", "expire", "--expire=now", "--all")
    project.run_git("gc", "-q", "--prune=now")
    assert (
        project.run_store_git("show", f"{saved_ref}:only-here.txt", f"{saved_ref}:new.txt") == "experiment\nstashed\n"
    )
    (worktree / "b.txt").write_text("stashed\nedited\n")
    await merge_fixture.worktrees.set_retained("task_1")
    assert (await merge_fixture.merge_task()).files == ("a.txt", "b.txt")
    assert "Unfinished work" in project.run_git("-C", str(worktree), "log", "--all", "-p")
    assert (project.root / "a.txt").read_text() == f"task\n{NUMBERED_LINES}"
    project.run_store_git("fsck", "--connectivity-only")


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
async def test_work_merges_in_a_shallow_or_partial_clone(project, open_merge_fixture, option):
    for text in ("old\n", NUMBERED_LINES):
        project.write_file("a.txt", text)
        project.commit_all()
    project.run_git("config", "uploadpack.allowFilter", "true")
    project.run_git("clone", "-q", option, project.root.as_uri(), "../clone")
    project.root = project.root.with_name("clone")
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree(files={"a.txt": f"task\n{NUMBERED_LINES}"})
    assert "Start" in project.run_git("-C", str(worktree), "log")
    project.write_file("a.txt", f"{NUMBERED_LINES}user\n")
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == f"task\n{NUMBERED_LINES}user\n"


async def test_the_store_drops_old_merges_and_keeps_unmerged_and_saved_work(project, merge_fixture, monkeypatch):
    monkeypatch.setattr("harness_tui.core.worktrees.store.MAX_UNDOABLE_MERGES", 1)
    monkeypatch.setattr("harness_tui.core.worktrees.git_store.objects.GRACE_PERIOD_SECONDS", 0)
    monkeypatch.setattr("harness_tui.core.worktrees.git_store.objects.MAX_PACK_COUNT", 0)
    await merge_fixture.open_worktree("unlanded", files={"unlanded.txt": "unlanded work\n"})
    await merge_fixture.worktrees.release("unlanded")
    await merge_fixture.open_worktree("saved", files={"saved.log": "saved work\n"})
    merge_fixture.leave_worktree("saved")
    saved_ref = await merge_fixture.worktrees.remove("saved")
    versions = [random.Random(number).randbytes(1000) for number in range(4)]
    for number, content in enumerate(versions):
        await merge_fixture.open_worktree(f"task_{number}", files={"data.bin": content})
        await merge_fixture.merge_task(f"task_{number}")
    owned_objects = await read_owned_objects(merge_fixture)
    assert [content in owned_objects for content in versions] == [False, True, True, True]
    assert project.run_store_git("show", f"{saved_ref}:saved.log") == "saved work\n"
    await merge_fixture.merge_queue.undo_merge("task_3")
    assert (project.root / "data.bin").read_bytes() == versions[2]
    assert (await merge_fixture.merge_task("unlanded")).files == ("unlanded.txt",)


async def test_a_checks_ignored_artifact_is_stored_nowhere(project, merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    await merge_fixture.merge_task(check="head -c 5000000 /dev/urandom > artifact.log")
    await merge_fixture.wait_for_event("removed")
    paths = project.load_config().paths
    assert max(map(measure_size, (project.root / ".git", paths.git_store, paths.project / "saved"))) < 10**6


async def test_a_worktree_with_a_copied_env_file_is_removed_and_the_file_is_saved(project, merge_fixture):
    project.write_file(".gitignore", ".env\n")
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n", ".env": "KEY=value\n"})
    await merge_fixture.merge_task()
    await merge_fixture.worktrees._wait_for_removals()
    assert not worktree.exists()
    (saved_file,) = project.load_config().paths.project.glob("saved/*/.env")
    assert saved_file.read_text() == "KEY=value\n"
    assert str(saved_file.parent) in (await merge_fixture.wait_for_event("removed")).text


async def test_git_clean_exposes_and_loses_nothing(project, merge_fixture):
    exclude = (project.root / ".git/info/exclude").read_bytes()
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n", "notes.log": "notes\n"})
    project.run_git("clean", "-fdxq")
    assert get_git_status(project) == []
    await merge_fixture.worktrees.set_retained("task_1")
    await merge_fixture.merge_task(
        check="true", on_phase=lambda phase: phase == "checking" and project.run_git("clean", "-fdxq")
    )
    assert get_git_status(project) == [" M b.txt"]
    assert (worktree / "notes.log").read_text() == "notes\n"
    await merge_fixture.worktrees.remove("task_1")
    await merge_fixture.driver.close()
    assert (project.root / ".git/info/exclude").read_bytes() == exclude


async def test_work_survives_git_clean_with_two_force_options_during_a_check(project, merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    os.mkfifo(fifo := project.home / "fifo")

    def clean_during_check():
        with fifo.open("w"):  # blocks until the check reads it
            fifo.unlink()  # so that the rerun of a failed check does not block
            project.run_git("clean", "-ffdxq")

    with raises_code("check_failed", match="status 1"):
        await asyncio.gather(
            merge_fixture.merge_task(check=f"cat {fifo}; false"), asyncio.to_thread(clean_during_check)
        )
    assert (worktree / "b.txt").read_text() == "task\n"
    os.mkfifo(fifo)
    merge_result, _ = await asyncio.gather(
        merge_fixture.merge_task(check=f"cat {fifo}"), asyncio.to_thread(clean_during_check)
    )
    assert merge_result.files == ("b.txt",)


async def test_a_large_tracked_file_is_current_and_a_large_untracked_one_is_reported(
    project, merge_fixture, monkeypatch
):
    monkeypatch.setattr("harness_tui.core.worktrees.workspace_snapshots.MAX_UNTRACKED_BYTES", 1000)
    project.write_file("a.txt", "x" * 2000)
    project.write_file("dataset.csv", "x" * 2000)
    worktree = await merge_fixture.open_worktree()
    assert (worktree / "a.txt").stat().st_size == 2000
    assert not (worktree / "dataset.csv").exists()
    assert "dataset.csv" in (await merge_fixture.wait_for_event("setup")).text


async def test_rescue_lists_restores_and_deletes_saved_work(project, merge_fixture):
    assert str(project.root) in project.run_cli("rescue").stdout
    await merge_fixture.open_worktree(files={"notes.log": "notes\n", ".env": "KEY=value\n"})
    merge_fixture.leave_worktree()
    name = (await merge_fixture.worktrees.remove("task_1")).rpartition("/")[2]
    listing = project.run_cli("rescue").stdout
    assert name in listing
    assert str(next(project.load_config().paths.project.glob("saved/*"))) in listing
    assert project.run_cli("rescue", "--git-dir").stdout == f"{project.load_config().paths.git_store}\n"
    assert project.run_cli("rescue", "restore", name, "../rescued").returncode == 0
    assert (project.root.parent / "rescued/notes.log").read_text() == "notes\n"
    assert "already exists" in project.run_cli("rescue", "restore", name, ".").stderr
    assert project.run_cli("rescue", "delete", name).returncode == 0
    assert "No saved work is named" in project.run_cli("rescue", "delete", name).stderr
