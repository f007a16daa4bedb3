"""Leftover files in a build or dependency directory cannot make a check pass without being reported."""

import asyncio
import json
import venv

import pytest

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.support.requirements import require_program
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)


@pytest.fixture(autouse=True)
def _write_gitignore(project):
    project.write_file(".gitignore", "dist/\nbuild/\nnode_modules/\n.venv/\n*.tsbuildinfo\n")
    project.commit_all()


async def install_files(merge_fixture, files, task="task_1"):
    await merge_fixture.open_worktree(task)
    await asyncio.sleep(CLOCK_LAG_SECONDS)  # let the file timestamp clock advance, as it would during a real command
    return await merge_fixture.open_worktree(task, files)


def build_wheel_files(site_packages, name, *requirements):
    """The files that pip writes for a package."""
    info = f"{name}-1.0.dist-info"
    files = {f"{name}/__init__.py": "", f"{info}/METADATA": "".join(f"Requires-Dist: {r}>=1\n" for r in requirements)}
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"../../../bin/{name}"))
    return {f"{site_packages}/{path}": text for path, text in files.items()} | {f".venv/bin/{name}": ""}


@pytest.mark.slow
async def test_a_check_has_to_make_its_own_output(project):
    project.write_file(
        "build.sh", "test -e app.tsbuildinfo || { mkdir -p dist; cp app.sh dist; touch app.tsbuildinfo; }"
    )
    first_reply = combine_calls(
        create_task_call("a", check="sh dist/app.sh"), spawn_teammate_call("ada", task_id="task_1")
    )
    attempts = combine_calls(
        write_file_call("app.sh", "true"), call_tool("bash", command="sh build.sh"), complete_task_call(1)
    )
    fix_check = call_tool("update_task", task_id="task_1", check="sh build.sh && sh dist/app.sh")
    set_agent_scripts(project, lead=[first_reply], ada=[attempts])
    driver = await project.open_engine()
    await driver.run_turn()
    assert "It ran without dist, since" in list_tool_results(driver, "ada")[2].text
    assert not (project.root / "app.sh").exists()
    set_agent_scripts(project, lead=[fix_check], ada=[complete_task_call(1)])
    await driver.run_turn()
    assert list_tool_results(driver, "ada")[-1].text.endswith("passed, 1 file landed.")


@pytest.mark.slow
async def test_the_authors_compiled_output_cannot_make_a_check_pass(project, open_merge_fixture):
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(files={"build/app.o": "", "build/app": "", "app.c": "does not compile"})
    with pytest.raises(HarnessError, match="It ran without build, since"):
        await merge_fixture.merge_task(check="test -e build/app")


@pytest.mark.slow
async def test_a_check_gets_a_python_package_only_if_it_is_declared(project, open_merge_fixture):
    venv.create(project.root / ".venv", symlinks=True)
    site = next(project.root.glob(".venv/lib/*/site-packages")).relative_to(project.root)
    project.write_file(f"{site}/installed.py", "")
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree("task_2")
    assert (await merge_fixture.merge_task("task_2", "python -c 'import installed'")).summary.endswith("0 files landed")

    files = (
        build_wheel_files(site, "foo_bar", "Under", "foo-bar[all]")
        | build_wheel_files(site, "under")
        | {f"{site}/generated.py": ""}
    )
    worktree = await install_files(merge_fixture, files)
    with pytest.raises(HarnessError, match=r"(?s)without \.venv/bin/foo_bar, .*No module named 'foo_bar'"):
        await merge_fixture.merge_task(check="python -c 'import installed, foo_bar'")
    (worktree / "requirements-dev.txt").write_text("Foo-Bar==1.0\n")
    with raises_code("check_failed", match="No module named 'generated'"):
        await merge_fixture.merge_task(check="python -c 'import generated'")
    merge_result = await merge_fixture.merge_task(
        check="python -c 'import installed, foo_bar, under' && test -e .venv/bin/foo_bar"
    )
    assert "the worktree's own .venv," in merge_result.summary


@pytest.mark.slow
async def test_a_check_gets_a_node_package_only_if_it_is_declared(project, open_merge_fixture):
    require_program("node")
    project.write_file("node_modules/installed/index.js", "")
    merge_fixture = await open_merge_fixture()
    files = {
        "@scope/foo/index.js": "require('inner')",
        "@scope/foo/node_modules/inner/index.js": "require('hoisted')",
        "@scope/foo/node_modules/inner/package.json": json.dumps({"dependencies": {"hoisted": "1"}}),
        "hoisted/index.js": "",
    }
    worktree = await install_files(merge_fixture, {f"node_modules/{path}": text for path, text in files.items()})
    check = "node -e \"require('installed'); require('@scope/foo')\""
    with pytest.raises(HarnessError, match="without node_modules/@scope/foo, since"):
        await merge_fixture.merge_task(check=check)
    (worktree / "package.json").write_text(json.dumps({"devDependencies": {"@scope/foo": "1"}}))
    assert "the worktree's own node_modules," in (await merge_fixture.merge_task(check=check)).summary


async def test_files_behind_a_symlink_are_not_moved(project, open_merge_fixture):
    merge_fixture = await open_merge_fixture()
    worktree = await merge_fixture.open_worktree(
        files={".venv/pyvenv.cfg": "", ".venv/lib/python3/site-packages/x.py": ""}
    )
    (project.home / "program").write_text("")
    (worktree / ".venv/bin").symlink_to(project.home)
    await merge_fixture.merge_task(check="test -e ~/program")
