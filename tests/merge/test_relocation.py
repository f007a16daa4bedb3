"""Worktrees work after the project directory is renamed, and a copy of the project does not modify the original."""

import shutil
import subprocess

import pytest

from tests.merge.conftest import get_git_status, read_file_tree


async def test_worktrees_follow_a_renamed_project_directory(project, merge_fixture, open_merge_fixture):
    project.write_file(".venv/pyvenv.cfg", "home = /usr/bin\n")
    project.write_file(".venv/lib/python3.11/site-packages/shop.pth", f"{project.root}\n")
    project.write_file(".venv/bin/tool", f"#!/bin/sh\necho {project.root}/.venv\n").chmod(0o755)
    project.write_file("node_modules/left-pad/index.js", "padding\n")
    await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    await merge_fixture.driver.close()
    project.root = project.root.rename(project.root.with_name("renamed"))
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree()
    assert project.run_git("-C", str(worktree), "status", "--porcelain") == " M b.txt\n"
    assert "Start" in project.run_git("-C", str(worktree), "log")
    assert subprocess.check_output([worktree / ".venv/bin/tool"], text=True) == f"{worktree}/.venv\n"
    assert (worktree / ".venv/lib/python3.11/site-packages/shop.pth").read_text().strip() == str(worktree)
    assert (worktree / "node_modules/left-pad/index.js").read_text() == "padding\n"
    assert (await merge_fixture.merge_task()).files == ("b.txt",)


async def test_worktrees_follow_a_renamed_data_directory(project, merge_fixture, open_merge_fixture):
    await merge_fixture.open_worktree(files={"b.txt": "task\n"})
    await merge_fixture.driver.close()
    project.extra_env = {"HARNESS_HOME": str((project.home / "harness").rename(project.home / "moved"))}
    merge_fixture = await open_merge_fixture()
    assert project.run_git("-C", str(await merge_fixture.open_worktree()), "status", "--porcelain") == " M b.txt\n"
    assert (await merge_fixture.merge_task()).files == ("b.txt",)


@pytest.mark.slow
async def test_a_copy_of_the_project_never_touches_the_original(project, merge_fixture, open_merge_fixture):
    worktree = await merge_fixture.open_worktree(files={"b.txt": "original\n"})
    await merge_fixture.driver.close()
    original_root, store = project.root, project.load_config().paths.git_store
    expected = read_file_tree(store), read_file_tree(worktree)
    project.root = shutil.copytree(original_root, original_root.with_name("copy"), symlinks=True)
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(files={"b.txt": "copy\n"})
    await merge_fixture.merge_task()
    await merge_fixture.driver.close()
    assert (read_file_tree(store), read_file_tree(worktree)) == expected
    project.root = original_root
    assert get_git_status(project) == []
    assert (await (await open_merge_fixture()).merge_task()).files == ("b.txt",)
