"""An earlier version survives whatever happens between two steps of a snapshot."""

import asyncio

import pytest

from harness_tui.core.checkpoints import file_backup, retention
from harness_tui.core.checkpoints.open_file_backup import OpenFileBackup
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.models.messages import UserMessage
from tests.checkpoints.test_rewind import apply_rewind, run_turn


@pytest.fixture
async def driver(project):
    project.write_file(".gitignore", "build\n.env\n")
    project.commit_all()
    driver = await project.open_engine(mode="bypass")
    await run_turn(project, driver, "go")
    return driver


@pytest.fixture
def recorder(driver):
    return driver.session.part(CheckpointRecorder)


def hold_large_files_open(monkeypatch):
    monkeypatch.setattr(file_backup, "BACKUP_QUOTA", file_backup.FileQuota(2, 4))
    monkeypatch.setattr(file_backup, "MAX_CHECKPOINT_FILE_BYTES", 2)


async def test_a_cancelled_snapshot_loses_no_secret_or_open_file(project, driver, recorder, monkeypatch):
    async def cancel_snapshot(*_):
        raise asyncio.CancelledError

    hold_large_files_open(monkeypatch)
    paths = [project.write_file(name, "mine") for name in (".env", "build/model.bin")]
    await recorder.on_before_change(driver.session.lead)
    for path in paths:
        path.unlink()
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(CheckpointRepository, "retain_versions", cancel_snapshot)
        await recorder.record_pending_changes()
    await apply_rewind(driver, "go")
    assert [path.read_text() for path in paths] == ["mine", "mine"]


async def test_an_open_file_that_is_deleted_during_a_snapshot_is_restored(project, driver, recorder, monkeypatch):
    store_deleted_files = OpenFileBackup.store_deleted_files

    async def delete_after_comparison(*args):
        changes = await store_deleted_files(*args)
        path.unlink(missing_ok=True)
        return changes

    hold_large_files_open(monkeypatch)
    path = project.write_file("build/model.bin", "mine")
    await recorder.on_before_change(driver.session.lead)
    monkeypatch.setattr(OpenFileBackup, "store_deleted_files", delete_after_comparison)
    await recorder.record_pending_changes()
    await apply_rewind(driver, "go")
    assert path.read_text() == "mine"


async def test_a_message_during_the_first_snapshot_leaves_files_protected(project, driver, recorder, monkeypatch):
    take_snapshot = CheckpointRepository.take_snapshot

    async def receive_message(*args, **kwargs):
        driver.session.lead.conversation.append(UserMessage("later"))
        return await take_snapshot(*args, **kwargs)

    paths = [project.write_file(name, "mine") for name in (".env", "build/notes.md")]
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointRepository, "take_snapshot", receive_message)
        await recorder.on_before_change(driver.session.lead)
    await recorder.record_pending_changes()
    for path in paths:
        path.write_text("lost")
    await apply_rewind(driver, "go", everything=True)
    assert [path.read_text() for path in paths] == ["mine", "mine"]


async def test_another_session_prunes_no_version_that_is_about_to_be_recorded(project, driver, recorder, monkeypatch):
    retain_versions, prune_tasks = CheckpointRepository.retain_versions, []

    async def prune_before_record(repository, changes):
        settings = driver.session.settings.checkpoints
        prune = retention.prune_checkpoints(repository, recorder.history, settings, tree)
        prune_tasks.append(asyncio.create_task(prune))
        if not repository.recording_lock.is_locked():
            await prune_tasks[0]
        await retain_versions(repository, changes)

    path = project.write_file("build/notes.md", "mine")
    await recorder.on_before_change(driver.session.lead)
    (tree,) = recorder.history.list_active_trees()
    path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(retention, "_MAX_PACKS", -1)
        patch.setattr(CheckpointRepository, "retain_versions", prune_before_record)
        await recorder.record_pending_changes()
        await prune_tasks[0]
    await apply_rewind(driver, "go")
    assert path.read_text() == "mine"


def test_a_copy_that_a_power_failure_emptied_is_not_an_earlier_version(project):
    project.write_file("build/notes.md", "mine")
    file_backup.FileBackup(project.root, project.home / "backup").save_files(["build"], [])
    (project.home / "backup/build/notes.md").write_text("")
    assert file_backup.FileBackup(project.root, project.home / "backup").list_changed_paths(None) == []
