import os
import random
import re
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Alert
from tests.merge.conftest import NUMBERED_LINES, get_git_status, read_file_tree, read_user_git_state
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.support.requirements import require_program

pytestmark = pytest.mark.slow

UNUSUAL_FILE_NAMES = [
    "with space",
    "new\nline",
    "-dash",
    ":(glob)*",
    '"quoted"',
    "naïve 文件",
    os.fsdecode(b"caf\xe9"),
    "back\\slash",
]


async def test_renames_deletions_binaries_modes_links_and_odd_names(project, merge_fixture):
    project.write_file("private.txt", "old\n").chmod(0o600)
    project.write_file("run.sh", "true\n")
    project.write_file("folder/file", "x\n")
    project.run_git("add", "folder")
    project.run_git("commit", "-qm", "Add a directory")
    worktree = await merge_fixture.open_worktree(
        files={"b.txt": None, "b.txt/now": "a folder\n", "blob.bin": bytes(range(256))}
    )
    for name in (*UNUSUAL_FILE_NAMES, "private.txt"):
        (worktree / name).write_text("new\n")
    (worktree / "a.txt").rename(worktree / "moved.txt")
    (worktree / "run.sh").chmod(0o755)
    shutil.rmtree(worktree / "folder")
    (worktree / "folder").symlink_to("b.txt")
    project.write_file("a.txt", NUMBERED_LINES + "user\n")
    expected = read_file_tree(worktree) | {"moved.txt": ((NUMBERED_LINES + "user\n").encode(), False)}
    await merge_fixture.merge_task()
    assert read_file_tree(project.root) == expected
    assert (project.root / "private.txt").stat().st_mode & 0o777 == 0o600
    assert "rename to moved.txt" in await merge_fixture.worktrees.get_diff("task_1")


@pytest.mark.parametrize("attributes", ["", "* text=auto\n", "*.txt text eol=crlf\n"])
async def test_line_endings_are_preserved(project, open_merge_fixture, attributes):
    project.write_file(".gitattributes", attributes)
    project.write_file("dos.txt", b"one\r\ntwo\r\n")
    project.commit_all()
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree()
    (worktree / "dos.txt").write_bytes((worktree / "dos.txt").read_bytes().replace(b"two", b"three"))
    await merge_fixture.merge_task()
    assert (project.root / "dos.txt").read_bytes() == b"one\r\nthree\r\n"


async def test_no_filter_or_merge_driver_runs_and_what_a_filter_strips_is_kept(project, merge_fixture):
    await merge_fixture.open_worktree("task_2")  # the configuration changes while the app runs
    marker_path = project.home / "ran"
    project.run_git("config", "filter.strip.clean", f"touch {marker_path}; grep -v output")
    project.run_git("config", "filter.strip.required", "true")
    project.run_git("config", "merge.ours.driver", f"touch {marker_path}")
    project.write_file(".gitattributes", "*.nb filter=strip\n*.txt merge=ours\n*.bin merge=ours\n")
    os.utime(project.write_file("book.nb", "cell\noutput\n"), (1, 1))
    project.write_file("data.bin", b"\0base")
    project.run_git("add", "-A")
    marker_path.unlink()
    worktree = await merge_fixture.open_worktree(files={"a.txt": f"task\n{NUMBERED_LINES}", "data.bin": b"\0task"})
    (worktree / "book.nb").write_text(f"new\n{(worktree / 'book.nb').read_text()}")
    project.write_file("a.txt", f"{NUMBERED_LINES}user\n")
    project.write_file("data.bin", b"\0user")
    with raises_code("merge_conflict", match=r"data\.bin"):
        await merge_fixture.merge_task()
    await merge_fixture.merge_task()
    assert (project.root / "book.nb").read_text() == "new\ncell\noutput\n"
    assert (project.root / "a.txt").read_text() == f"task\n{NUMBERED_LINES}user\n"
    assert (project.root / "data.bin").read_bytes() == b"\0user"
    assert not marker_path.exists()


async def test_git_lfs_stays_on_and_downloads_nothing(project, open_merge_fixture, request):
    require_program("git-lfs")
    project.commit_all()
    project.run_git("lfs", "install", "--local")
    server = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(server.close)
    project.run_git("config", "lfs.url", f"http://127.0.0.1:{server.getsockname()[1]}")
    project.run_git("config", "lfs.activitytimeout", "1")
    project.write_file(".gitattributes", "*.big filter=lfs merge=lfs\n")
    project.write_file("note.big", "plain\n")
    project.write_file("absent.big", project.run_git("lfs", "pointer", "--file", ".gitattributes"))
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree()
    assert (worktree / "note.big").read_text() == "plain\n"
    assert project.run_store_git("show", "wt/task_1:note.big").endswith("\nsize 6\n")
    (worktree / "note.big").write_text("plainer\n")
    project.write_file("note.big", "user\n")
    with raises_code("merge_conflict") as conflict:
        await merge_fixture.merge_task()
    Path(re.search(r"Yours is (\S+)\.\n", str(conflict.value))[1]).replace(worktree / "note.big")
    await merge_fixture.merge_task()
    assert (project.root / "note.big").read_text() == "plainer\n"
    assert not select.select([server], [], [], 0)[0]


async def test_a_worktree_of_a_sparse_checkout_is_as_sparse_and_has_git_crypts_keys(project, merge_fixture):
    project.run_git("sparse-checkout", "set", "--no-cone", "/a.txt")
    project.write_file(".git/git-crypt/keys/default", "")
    worktree = await merge_fixture.open_worktree(files={"a.txt": "task\n"})
    assert not (worktree / "b.txt").exists()
    assert (project.load_config().paths.git_store / "worktrees/task_1/git-crypt/keys/default").exists()
    await merge_fixture.merge_task()
    await merge_fixture.wait_for_event("removed")
    assert get_git_status(project) == [" M a.txt"] and (project.root / ".git/git-crypt/keys/default").exists()


async def test_a_repository_with_no_commits(project, open_merge_fixture):
    project.run_git("init", "-qb", "main")
    before, merge_fixture = read_user_git_state(project), await open_merge_fixture()
    await merge_fixture.open_worktree(files={"first.txt": "1\n"})
    await merge_fixture.merge_task()
    assert get_git_status(project) == ["?? first.txt"]
    assert read_user_git_state(project) == before


async def test_a_launch_from_a_worktree_of_the_users_own_with_sha256(project, open_merge_fixture):
    project.run_git("init", "-qb", "main", "--object-format=sha256")
    project.commit_all()
    project.run_git("worktree", "add", "-qb", "mine", "../mine")
    project.root = project.root.with_name("mine")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(files={"first.txt": "1\n"})
    await merge_fixture.merge_task()
    await merge_fixture.driver.close()
    assert get_git_status(project) == ["?? first.txt"]
    assert not merge_fixture.driver.get_events(Alert)


async def test_garbage_collection_during_a_task_loses_no_data(project, merge_fixture):
    os.utime(project.write_file("draft.txt", "user\n"), (1, 1))  # old enough for git to trust its index
    await merge_fixture.open_worktree("task_2")
    await merge_fixture.worktrees.release("task_2")
    project.run_git("gc", "-q", "--prune=now")
    worktree = await merge_fixture.open_worktree(files={"new.txt": "task\n"})
    os.utime(worktree / "new.txt", (1, 1))
    assert "+task" in await merge_fixture.worktrees.get_diff("task_1")
    project.run_git("gc", "-q", "--prune=now")
    await merge_fixture.merge_task(check="test -s draft.txt")
    assert (project.root / "new.txt").read_text() == "task\n"


async def test_a_symlinked_worktrees_directory_is_rejected(project, merge_fixture):
    (project.root / ".worktrees").symlink_to(project.home)
    with pytest.raises(HarnessError, match="is a link"):
        await merge_fixture.open_worktree()
    assert not (project.home / ".gitignore").exists()


async def test_a_launch_from_a_subdirectory(project, open_merge_fixture):
    project.write_file("shared/lib.txt", "lib\n")
    project.write_file("app [1]/main.txt", "old\n")
    project.commit_all()
    project.write_file("shared/lib.txt", "unsaved\n")
    project.root /= "app [1]"
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree(files={"main.txt": "new\n"})
    assert worktree == project.root / ".worktrees/task_1/app [1]"
    assert (await merge_fixture.merge_task(check="grep -q unsaved ../shared/lib.txt")).files == ("main.txt",)
    assert get_git_status(project) == [' M "app [1]/main.txt"', " M shared/lib.txt"]


async def test_a_submodule_is_there_and_its_changes_are_merged(project, merge_fixture):
    library = project.home / "library"
    library.mkdir()
    (library / "lib.txt").write_text("lib\n")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        project.run_git("-C", str(library), *command)
    for name in ("vendor/lib", "vendor/absent"):
        project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), name)
    project.run_git("commit", "-qm", "Add submodules")
    project.run_git("submodule", "deinit", "-q", "vendor/absent")
    project.write_file("vendor/lib/draft.txt", "unsaved\n")
    before = read_user_git_state(project)
    await merge_fixture.open_worktree(files={"vendor/lib/lib.txt": "patched\n"})
    assert (await merge_fixture.merge_task(check="test -f vendor/lib/draft.txt")).files == ("vendor/lib/lib.txt",)
    assert project.run_git("-C", "vendor/lib", "status", "--porcelain") == " M lib.txt\n?? draft.txt\n"
    assert read_user_git_state(project) == before


@pytest.mark.parametrize("index_option", ["--assume-unchanged", "--skip-worktree", "--split-index"])
async def test_changes_hidden_by_index_flags_are_detected(project, merge_fixture, index_option):
    project.run_git("update-index", index_option, "a.txt")
    project.write_file("a.txt", NUMBERED_LINES + "user\n")
    worktree = await merge_fixture.open_worktree()
    assert (worktree / "a.txt").read_text().endswith("user\n")


async def test_a_secret_that_git_tracks_enters_no_snapshot_once_edited(project, merge_fixture):
    project.write_file(".env", "KEY=placeholder\n")
    project.commit_all()
    project.write_file(".env", "KEY=real\n")
    await merge_fixture.open_worktree()
    assert "real" not in project.run_store_git("log", "--all", "-p")


async def test_the_data_directory_is_excluded_from_snapshots(project, merge_fixture, open_merge_fixture):
    project.extra_env = {"HARNESS_HOME": str(project.root / "state")}
    project.write_file("state/keys.env", "OTHER_KEY=hunter2\n")
    assert not (await (await open_merge_fixture()).open_worktree() / "state").exists()


async def test_a_file_that_a_rule_hides_is_hidden_in_a_worktree_too(project, merge_fixture, open_merge_fixture):
    project.write_settings(permissions={"deny": ["Read(./private/**)"]})
    project.write_file("private/notes.txt", "hunter2\n")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree()
    project.set_replies(call_tool("read_file", path="private/notes.txt"))
    merge_fixture.driver.engine.send("Go", to=merge_fixture.get_agent("task_1").name)
    await merge_fixture.driver.wait_until_idle()
    assert "Read(./private/**)" in project.results[-1]


async def test_a_directory_replaced_by_a_symlink_is_not_written_through(project, merge_fixture):
    project.write_file("out/keep.txt", "x\n")
    await merge_fixture.open_worktree(files={"out/new.txt": "task\n"})
    outside = project.home / "outside"
    swap = f"test -L out || {{ mv out {outside} && ln -s {outside} out; }}"
    with pytest.raises(HarnessError, match="Nothing landed"):
        await merge_fixture.merge_task(
            check="true",
            on_phase=lambda phase: (
                phase == "checking" and subprocess.run(swap, shell=True, cwd=project.root, check=True)
            ),
        )
    assert [path.name for path in outside.iterdir()] == ["keep.txt"]


def apply_random_changes(root, generator):
    """Apply random changes to a small set of paths, so that files, directories and symlinks replace each other."""
    for _ in range(4):
        path = root.joinpath(*generator.choices("xy", k=generator.randint(1, 3)))
        for each in (*reversed(path.parents[: len(path.relative_to(root).parts) - 1]), path):
            if each.is_symlink() or each.is_file():
                each.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if (kind := generator.randrange(4)) == 1:
            path.symlink_to("nowhere")
        elif kind:
            path.write_bytes(generator.randbytes(8))
            path.chmod(0o755 if kind == 2 else 0o644)


@pytest.mark.parametrize("task_count", [3, pytest.param(60, marks=pytest.mark.campaign)])
async def test_any_change_merges_exactly_and_is_undone_exactly(project, merge_fixture, task_count):
    generator, states = random.Random(7), []
    for number in range(task_count):
        worktree = await merge_fixture.open_worktree(f"task_{number}")
        states.append(read_file_tree(project.root))
        assert read_file_tree(worktree) == states[-1]
        apply_random_changes(worktree, generator)
        checkout = await merge_fixture.worktrees.find_checkout(f"task_{number}")
        checkout.confirmed_reverts.update(*states, read_file_tree(worktree))  # as if its commands had named them
        expected = read_file_tree(worktree)
        await merge_fixture.merge_task(f"task_{number}")
        assert read_file_tree(project.root) == expected
    for number in reversed(range(task_count)):
        await merge_fixture.merge_queue.undo_merge(f"task_{number}")
        assert read_file_tree(project.root) == states[number]
