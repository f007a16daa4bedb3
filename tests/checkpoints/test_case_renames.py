"""Renames that change only the case of a name, on a filesystem that ignores case."""

import subprocess
import sys

import pytest

from harness_tui.core.checkpoints.rewind import Rewinder
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.case_resolution import DiskSpelling
from tests.checkpoints.test_rewind import apply_rewind, plan_rewind, run_turn
from tests.merge.conftest import MergeFixture, read_file_tree
from tests.support.filesystems import mount_case_insensitive
from tests.support.project import call_tool

pytestmark = pytest.mark.slow

ORIGINAL_FILES = {
    "button.tsx": "1",
    "ui/forms/input.tsx": "2",
    "lib/a.ts": "3",
    "école.md": "4",
    "notes": "5",
    "caf\u00e9": "8",
    "menu.tsx": "6",
}
RENAMES = [
    ("button.tsx", "Button.tsx"),
    ("ui/forms", "ui/Forms"),
    ("ui", "UI"),
    ("lib", "Lib"),
    ("école.md", "École.md"),
    ("menu.tsx", "Menu.tsx"),
    ("caf\u00e9", "cafe\u0301"),
]
RENAME_COMMAND = "".join(f"mv {old} moving && mv moving {new} && " for old, new in RENAMES) + (
    "printf edited > Menu.tsx && rm notes && mkdir Notes && printf 7 > Notes/a"
)
RENAMED_FILES = {
    "Button.tsx": "1",
    "UI/Forms/input.tsx": "2",
    "Lib/a.ts": "3",
    "École.md": "4",
    "Notes/a": "7",
    "cafe\u0301": "8",
    "Menu.tsx": "edited",
}


@pytest.fixture
async def workspace(project):
    with mount_case_insensitive(project.root):
        for name, content in ORIGINAL_FILES.items():
            project.write_file(name, content)
        project.write_file("ui/forms/debug.log", "an ignored file keeps its directory from being deleted")
        project.write_file(".gitignore", "*.log\n")
        yield project.root
        for driver in project.engines:
            await driver.close()


def read_sources(root):
    files = read_file_tree(root).items()  # it skips .worktrees, where a removal may be in progress
    return {path: data.decode() for path, (data, _) in files if not path.startswith(".") and not path.endswith(".log")}


@pytest.mark.parametrize("is_repository", [True, False])
async def test_case_renames_are_rewound_and_redone(project, workspace, is_repository):
    if is_repository:
        project.commit_all()
    driver = await project.open_engine()
    await run_turn(project, driver, "rename", RENAME_COMMAND)
    assert read_sources(workspace) == RENAMED_FILES
    await apply_rewind(driver, "rename")
    assert read_sources(workspace) == ORIGINAL_FILES
    rewinder = driver.session.part(Rewinder)
    await rewinder.apply_plan(await rewinder.plan_undo())
    assert read_sources(workspace) == RENAMED_FILES


async def test_case_renames_are_merged_and_undone(project, workspace):
    project.commit_all()
    merge_fixture = MergeFixture(project, await project.open_engine())
    subprocess.run(RENAME_COMMAND, shell=True, cwd=await merge_fixture.open_worktree(), check=True)
    await merge_fixture.merge_task()
    assert read_sources(workspace) == RENAMED_FILES
    assert (workspace / "UI/Forms/debug.log").exists()
    await merge_fixture.merge_queue.undo_merge("task_1")
    assert read_sources(workspace) == ORIGINAL_FILES


async def test_a_rewind_does_not_replace_a_file_that_differs_only_in_case(project, workspace):
    driver = await project.open_engine()
    await run_turn(project, driver, "delete", "rm button.tsx")
    project.write_file("BUTTON.tsx", "the user's")
    rewinder = driver.session.part(Rewinder)
    with pytest.raises(HarnessError, match="BUTTON"):
        await rewinder.apply_plan(await plan_rewind(driver, "delete"))
    assert read_sources(workspace)["BUTTON.tsx"] == "the user's"


async def test_an_edit_through_another_spelling_is_rewound(project, workspace):
    driver = await project.open_engine()
    path = "UI/FORMS/Debug.log"
    await run_turn(
        project, driver, "go", call_tool("read_file", path=path), call_tool("write_file", path=path, content="new")
    )
    await apply_rewind(driver, "go")
    assert (workspace / path).read_text().startswith("an ignored file")


def test_a_decomposed_name_is_no_rename_on_macos_where_git_precomposes(workspace, monkeypatch):
    composed, decomposed = "\u00fcber", "u\u0308ber"
    (workspace / decomposed).touch()
    assert DiskSpelling(workspace).resolve(composed) == decomposed
    monkeypatch.setattr(sys, "platform", "darwin")
    assert DiskSpelling(workspace).find_aliases([composed, composed.upper()]) == {composed.upper(): composed}
