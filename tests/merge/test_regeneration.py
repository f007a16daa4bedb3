"""Regeneration of lock files must not discard a task's change."""

import json
import shutil
import subprocess

import pytest

from tests.support.errors import raises_code

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("command", "is_generator"), [("echo x > deps.lock", False), ("echo user > web/*.lock", True)])
async def test_a_command_must_write_the_conflicted_file(project, open_merge_fixture, command, is_generator):
    project.write_file("web/deps.lock", "base\n")
    project.commit_all()
    project.write_settings(merge={"regenerate": {"deps.lock": command}})
    fixture = await open_merge_fixture()
    await fixture.open_worktree(files={"web/deps.lock": "task\n"})
    project.write_file("web/deps.lock", "user\n")
    if is_generator:
        assert "regenerated" in (await fixture.merge_task()).summary
    else:
        with raises_code("merge_conflict", match="did not regenerate web/deps.lock"):
            await fixture.merge_task()


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@pytest.mark.parametrize("has_lock_only_change", [False, True])
async def test_npm_regenerates_unless_that_reverts_the_task(project, open_merge_fixture, has_lock_only_change):
    def add_package(root, name):
        (root / "packages" / name).mkdir(parents=True)
        (root / "packages" / name / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        command = ["npm", "install", "--offline", "--package-lock-only", "--no-audit"]
        subprocess.run(command, cwd=root, env=project.env, check=True, capture_output=True)

    project.write_file("package.json", json.dumps({"name": "app", "workspaces": ["packages/*"]}))
    add_package(project.root, "base")
    project.commit_all()
    fixture = await open_merge_fixture()
    root = await fixture.open_worktree()
    add_package(root, "task")
    add_package(project.root, "user")
    if has_lock_only_change:
        lock_file = root / "package-lock.json"
        lock_file.write_text(lock_file.read_text().replace('"lockfileVersion": 3', '"lockfileVersion": 2'))
        with raises_code("merge_conflict", match="would revert"):
            await fixture.merge_task()
    else:
        await fixture.merge_task()
        packages = json.loads((project.root / "package-lock.json").read_text())["packages"]
        assert {"packages/base", "packages/task", "packages/user"} <= set(packages)
