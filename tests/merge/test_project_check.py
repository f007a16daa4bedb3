"""A `merge.check` that is written during a session applies once the user has approved it."""

import asyncio

import pytest

from harness_tui.core.events import RequestOpened
from tests.merge.test_batches import BLOCK, start_merge, wait_for_entry
from tests.support.app import open_app
from tests.support.errors import raises_code

SETTINGS_FILE = ".harness/settings.yaml"
SETTINGS_TEXT = "merge: {check: test ! -e broken}\n"


async def test_an_approved_check_applies_at_once_and_after_a_restart(project, merge_fixture):
    await merge_fixture.open_worktree(files={"broken": ""})
    project.write_file(SETTINGS_FILE, SETTINGS_TEXT)
    merge = asyncio.ensure_future(merge_fixture.merge_task())
    await merge_fixture.driver.answer_request(True)
    with raises_code("check_failed"):
        await merge
    assert project.load_config().settings.merge.check == "test ! -e broken"
    (project.root / SETTINGS_FILE).unlink()
    with raises_code("check_failed"):
        await merge_fixture.merge_task()


@pytest.mark.slow
async def test_a_task_that_is_being_checked_must_pass_the_new_check(project, merge_fixture):
    await merge_fixture.open_worktree(files={"broken": ""})
    merge = await start_merge(merge_fixture, "task_1", BLOCK, phase="checking")
    project.write_file(SETTINGS_FILE, SETTINGS_TEXT)
    opened = await merge_fixture.driver.wait_for_event(RequestOpened)
    (project.home / "release").touch()
    await wait_for_entry(merge_fixture, "task_1", wait_reason="question")
    merge_fixture.driver.engine.answer(opened.id, True)
    with raises_code("check_failed"):
        await merge


@pytest.mark.slow
@pytest.mark.parametrize("is_interactive", [True, False])
async def test_a_check_without_approval_never_runs(project, open_merge_fixture, is_interactive):
    project.commit_all()
    fixture = await open_merge_fixture(interactive=is_interactive)
    await fixture.open_worktree(files={"broken": ""})
    project.write_file(SETTINGS_FILE, SETTINGS_TEXT)
    merge = asyncio.ensure_future(fixture.merge_task())
    if is_interactive:
        await fixture.driver.answer_request(False)
    assert (await merge).summary.startswith("no check")
    assert project.load_config().settings.merge.check == ""


@pytest.mark.slow
async def test_the_dialog_shows_the_command_and_trusts_no_other_setting(project):
    async with open_app(project) as ui:
        project.write_file(SETTINGS_FILE, SETTINGS_TEXT + "worktrees: {setup: make}\n")
        await ui.wait_for_text("$ test ! -e broken")
        await ui.answer_request("y")
        await ui.wait_until(lambda: len(project.load_config().untrusted_items) == 1)
    assert project.load_config().untrusted_items[0].setting == "worktrees.setup"
