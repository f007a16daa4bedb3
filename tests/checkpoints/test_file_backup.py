"""Files in build and scratch directories, in nested repositories and past the quotas are restorable or protected."""

import os

import pytest

from harness_tui.core.checkpoints import file_backup, ignored_selection
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.events import RequestOpened
from harness_tui.core.jobs.job import JobsChanged
from tests.checkpoints.test_rewind import apply_rewind, plan_rewind, run_turn
from tests.checkpoints.test_unrecoverable_files import write_data_files
from tests.merge.conftest import read_file_tree
from tests.safety.support import require_sandbox, run_bash

DIRECTORIES = ("build", "dist", "vendor", "bin", "cache", "log", "tmp", "target", ".cache", "clone")


@pytest.fixture(autouse=True)
def _create_ignored_files(project, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(ignored_selection, "COPY_QUOTA", ignored_selection.FileQuota(3, 1000))
    project.write_file(".gitignore", "\n".join((*DIRECTORIES, "node_modules", "*.log")))
    project.commit_all()


async def test_files_that_a_script_destroys_are_restored(project):
    for directory in DIRECTORIES:
        write_data_files(project, f"{directory}/mine", file_count=5)
    project.write_file("target/CACHEDIR.TAG", "")
    project.write_file("build/notes.md", "mine").chmod(0o755)
    project.write_file("run.log", "mine")
    (project.root / "dist/link").symlink_to("mine")
    project.write_file("lib/.gitignore", "notes.txt")
    project.write_file("lib/notes.txt", "mine")
    for directory in ("clone", "lib"):
        project.run_git("init", "-q", directory)
    project.write_file("script.sh", "echo lost > build/notes.md; git clean -fdxq -e /build -e /script.sh; rm lib/n*")
    before = read_file_tree(project.root)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "sh script.sh", "rm -rf build/mine; rm clone/mine/0.csv")
    assert not any((project.root / name).exists() for name in ("tmp", "build/mine", "lib/notes.txt"))
    assert not driver.get_events(RequestOpened)
    assert "dist/mine" not in await driver.session.part(Rewinder).format_session_diff()
    assert (await plan_rewind(driver, "go")).incomplete_reason == ""
    await apply_rewind(driver, "go", everything=True)
    assert read_file_tree(project.root) == before
    assert os.access(project.root / "build/notes.md", os.X_OK)


@pytest.mark.slow
async def test_data_past_the_quota_is_protected_and_builds_still_run(project, monkeypatch):
    monkeypatch.setattr(file_backup, "BACKUP_QUOTA", ignored_selection.FileQuota(2, 1000))
    for directory in ("tmp", "build", "cache"):
        write_data_files(project, directory)
    project.write_file("clean.sh", "rm -rf tmp build; mkdir build; touch build/new cache/new")
    project.run_git("clone", "-q", ".", "build/_deps/fmt-src")
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "sh clean.sh")
    assert len(list(project.root.glob("tmp/*"))) == 60 and "too large for /rewind" in project.results[-1]
    assert [path.name for path in project.root.glob("build/*")] == ["new"] and (project.root / "cache/new").exists()


async def test_large_build_file_is_copied_and_gains_no_link(project):
    size_bytes = 60 * 2**20
    with project.write_file("dist/app.tar", "").open("wb") as file:
        file.truncate(size_bytes)
    file_backup.FileBackup(project.root, project.home / "backup").save_files(["dist"], [])
    assert (project.root / "dist/app.tar").stat().st_nlink == 1
    assert (project.home / "backup/dist/app.tar").stat().st_size == size_bytes


@pytest.mark.slow
async def test_deleted_build_file_past_the_quota_is_restored(project, monkeypatch):
    monkeypatch.setattr(file_backup, "BACKUP_QUOTA", ignored_selection.FileQuota(2, 1000))
    monkeypatch.setattr(file_backup, "MAX_CHECKPOINT_FILE_BYTES", 500)
    path = project.write_file("build/model.bin", "x" * 2000)
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "go", "rm -rf build")
    assert not path.exists()
    await apply_rewind(driver, "go")
    assert path.read_text() == "x" * 2000


@pytest.mark.slow
async def test_overwrite_by_a_job_between_turns_is_restored(project):
    path = project.write_file("build/notes.md", "mine")
    project.write_file("job.sh", "until [ -e build/start ]; do sleep 0.05; done; echo lost > build/notes.md")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "sh job.sh", run_in_background=True)
    await driver.session.part(CheckpointRecorder).record_pending_changes()
    project.write_file("build/start", "")
    await driver.wait_for_event(JobsChanged, lambda event: any(job.state == "done" for job in event.jobs))
    await driver.wait_until_idle()
    await run_turn(project, driver, "second", "touch a")
    assert path.read_text() == "lost\n"
    await apply_rewind(driver, "Go", everything=True)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("change_file", [lambda path: path.write_text("lost\n"), os.unlink], ids=["write", "delete"])
def test_update_keeps_the_copy_of_a_file_whose_change_is_not_recorded(project, change_file):
    path = project.write_file("build/notes.md", "mine")
    backup = file_backup.FileBackup(project.root, project.home / "backup")
    backup.save_files(["build"], [])
    change_file(path)
    backup.save_files(["build"], [])
    assert backup.list_changed_paths(None) == ["build/notes.md"]
    assert (project.home / "backup/build/notes.md").read_text() == "mine"


@pytest.mark.slow
async def test_rewind_restores_the_version_that_the_user_built_between_turns(project):
    path = project.write_file("build/notes.md", "first")
    driver = await project.open_engine(mode="auto")
    await run_turn(project, driver, "first", "touch a")
    path.write_text("rebuilt")
    await run_turn(project, driver, "second", "rm -r build")
    await apply_rewind(driver, "second", everything=True)
    assert path.read_text() == "rebuilt"


@pytest.mark.slow
async def test_history_of_a_repository_that_the_user_adds_later_is_protected(project):
    driver = await project.open_engine(mode="auto")
    project.write_file("script.sh", "rm -rf build clone tmp")
    await run_turn(project, driver, "first", "touch a")
    for directory in ("build/mine", "clone"):
        project.run_git("init", "-q", directory)
    await run_turn(project, driver, "second", "sh script.sh")
    assert all((project.root / directory / ".git/HEAD").exists() for directory in ("build/mine", "clone"))


def test_deletion_is_detected_after_a_crash(project):
    path = project.write_file("build/notes.md", "mine")
    backup = file_backup.FileBackup(project.root, project.home / "backup")
    backup.save_files(["build"], [])
    path.unlink()
    resumed = file_backup.FileBackup(project.root, project.home / "backup")
    assert resumed.list_changed_paths(None) == ["build/notes.md"]
