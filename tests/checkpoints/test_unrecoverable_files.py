"""Under default settings, a file that a script deletes is either protected or restorable."""

import pytest

from harness_tui.core.checkpoints import ignored_selection, ignored_snapshots
from harness_tui.core.checkpoints.ignored_snapshots import IgnoredFileSnapshotter
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.events import RequestOpened
from harness_tui.core.host.local.git.snapshots import SnapshotTooLargeError
from harness_tui.core.safety.requests import PermissionAnswer
from tests.checkpoints.test_rewind import apply_rewind, run_turn
from tests.merge.conftest import read_file_tree
from tests.safety.support import require_sandbox, run_bash, run_tool_with_answer


@pytest.fixture(autouse=True)
def _set_small_limits(monkeypatch):
    require_sandbox()
    monkeypatch.setattr(ignored_selection, "COPY_QUOTA", ignored_selection.FileQuota(10, 1000))
    monkeypatch.setattr(ignored_selection, "OPEN_FILE_QUOTA", ignored_selection.FileQuota(2, 10_000))
    monkeypatch.setattr(ignored_selection, "MAX_CHECKPOINT_FILE_BYTES", 500)


def write_data_files(project, directory, file_count=60, size_bytes=1):
    for number in range(file_count):
        project.write_file(f"{directory}/{number}.csv", "x" * size_bytes)


@pytest.mark.parametrize(
    ("pattern", "file_count", "size_bytes"),
    [("data/", 60, 1), ("data/*\n!.gitkeep", 60, 1), ("*.csv", 60, 1), ("data/", 5, 400), ("*.csv", 4, 600)],
)
async def test_script_cannot_delete_unrecoverable_files(project, pattern, file_count, size_bytes):
    project.write_file(".gitignore", pattern)
    project.write_file("data/.gitkeep", "")
    project.write_file("clean.sh", "rm -rf data; mv data gone")
    write_data_files(project, "data", file_count, size_bytes)
    project.commit_all()
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "sh clean.sh")
    assert "too large for /rewind" in project.results[-1]
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before


async def test_recoverable_files_stay_writable_and_are_restored(project):
    project.write_file(".gitignore", "data/\nnotes/\ntmp/\nnode_modules/\nclone/\n*.log\n_site/\n")
    for directory in ("data/raw", "data/more", "tmp", "node_modules", "clone", "_site"):
        write_data_files(project, directory)
    for name in ("data/labels/a.txt", "notes/a.txt", "app/src/a.py", *(f"app/{n}.log" for n in range(60))):
        project.write_file(name, "mine")
    write_data_files(project, "app/src")
    project.commit_all()
    project.run_git("init", "-q", "clone")
    driver = await project.open_engine(mode="auto")
    writes = "touch tmp/0.csv node_modules/0.csv clone/0.csv _site/0.csv app/src/0.csv; mkdir data/new"
    await run_turn(project, driver, "go", f"{writes}; rm data/labels/a.txt notes/a.txt")
    assert project.results[-1] == "(no output)"
    assert "keeps data/raw read-only" in await run_bash(project, driver, ": > data/raw/0.csv")
    await apply_rewind(driver, "go")
    assert [(project.root / name).read_text() for name in ("data/labels/a.txt", "notes/a.txt")] == ["mine"] * 2
    assert not driver.get_events(RequestOpened)


async def test_setting_or_approval_makes_protected_directory_writable(project):
    project.write_settings(sandbox={"writable": ["runs", str(project.root.parent)]})
    project.write_file(".gitignore", "*/\n")
    for directory in ("runs", "old", "data"):
        write_data_files(project, directory)
    project.write_file("clean.sh", "rm -r runs/* data")
    driver = await project.open_engine(mode="auto")
    command = "rm -r old; sh clean.sh"
    request, _ = await run_tool_with_answer(project, driver, PermissionAnswer("once"), "bash", command=command)
    assert request.sandboxed
    assert {name.partition("/")[0] for name in read_file_tree(project.root)} == {".gitignore", "clean.sh", "data"}


async def test_a_workspace_inside_an_ignored_directory_stays_writable(project):
    project.write_file(".gitignore", "work/\n")
    project.commit_all()
    write_data_files(project, "work/app/src")
    project.root /= "work/app"
    assert await run_bash(project, await project.open_engine(mode="auto"), "touch src/0.csv") == "(no output)"


async def test_oversized_unignored_file_is_restored(project):
    project.write_settings(checkpoints={"file_limit_mb": 0.001})
    project.write_file("grown.bin", "old")
    project.commit_all()
    for name in ("grown.bin", "new.bin"):
        project.write_file(name, name * 300)
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "rm *.bin")
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before


@pytest.mark.parametrize("in_git", [True, False])
async def test_large_data_set_is_not_added_to_checkpoints_incrementally(project, in_git):
    project.write_file(".gitignore", "data/\n")
    if in_git:
        project.commit_all()
    for number in range(5):
        write_data_files(project, f"data/{number}", file_count=6)
    driver = await project.open_engine(mode="auto")
    for _ in range(2):
        await run_turn(project, driver, "go", "touch a")
    repository = await driver.session.part(CheckpointRecorder).get_repository()
    assert len(await repository.git.read_fields("ls-files", "-z", "data")) == 6


@pytest.mark.parametrize("error", [SnapshotTooLargeError("Too large."), OSError("No space left on device")])
async def test_workspace_without_a_checkpoint_is_read_only(project, monkeypatch, error):
    async def fail_listing(*args):
        raise error

    monkeypatch.setattr(IgnoredFileSnapshotter, "list_changed_paths", fail_listing)
    path = project.write_file("notes.txt", "mine")
    driver = await project.open_engine(mode="auto")
    for _ in range(2):
        assert "read-only" in await run_bash(project, driver, "echo lost > notes.txt")
        assert path.read_text() == "mine"


@pytest.mark.parametrize("is_repository", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_only_the_data_set_of_an_oversized_workspace_is_read_only(project, monkeypatch, is_repository):
    monkeypatch.setattr("harness_tui.core.host.local.git.snapshots._MAX_NEW_FILES", 50)
    monkeypatch.setattr(ignored_snapshots, "NEW_FILE_QUOTA", ignored_selection.FileQuota(10, 10_000))
    if is_repository:
        project.commit_all()
    write_data_files(project, "study/data [1]")
    project.write_file("study/run.sh", "rm -rf study/data*; echo new > study/notes.txt; mkdir out; touch out/a")
    notes = project.write_file("study/notes.txt", "mine")
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "sh study/run.sh")
    assert notes.read_text() == "new\n" and (project.root / "out/a").exists()
    await apply_rewind(driver, "go")
    assert read_file_tree(project.root) == before


def test_paths_past_the_mount_limit_are_merged_into_their_parents():
    videos = [f"media/raw/{number}.mp4" for number in range(300)]
    assert ignored_selection.merge_into_parents([*videos, "a.bin"]) == {"media/raw", "a.bin"}
    assert ignored_selection.merge_into_parents(map(str, range(300))) == {""}
