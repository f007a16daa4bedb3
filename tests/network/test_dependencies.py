"""An install in a worktree changes only what is new, and a landed dependency reaches whoever needs it."""

import json
import sys
import threading

import pytest

from harness_tui.core.events import Alert, EntryAppended, RequestOpened
from harness_tui.core.safety.permissions.audit_store import list_recent_decisions
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.worktrees.events import WorktreeEvent
from tests.network.support import allow_hosts_once, provide_program, read_file_times, run_as_user
from tests.support.model_server import Reply
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    wait_for_task_status,
    write_file_call,
)

pytestmark = pytest.mark.slow

IN_SANDBOX = 'test "$HARNESS_SANDBOX"'
USE_NODE_PACKAGES = """node -p '["added", "outer", "other"].map(require).join()'"""
USE_UPGRADE = """node -p 'require("outer")' | grep 1.1.0"""
USE_PYTHON_PACKAGES = ".venv/bin/python -c 'import added, other'"


def call_bash(command):
    return call_tool("bash", command=f"{IN_SANDBOX} && {command}")


def create_node_project(project, registries, manager):
    provide_program(project, manager)
    for name in ("inner", "other", "added"):
        registries.add_npm_package(name)
    registries.add_npm_package("outer", source="module.exports = require('inner');", dependencies={"inner": "^1"})
    project.write_file(
        "package.json", json.dumps({"name": "app", "dependencies": {"other": "1", "outer": "1"}}, indent=2)
    )
    project.write_file(".gitignore", "node_modules\n")
    run_as_user(project, f"{manager} install && rm -rf ~/.npm ~/.cache")
    project.commit_all()
    registries.server.requests.clear()


def create_python_project(project, registries, manager):
    provide_program(project, "uv")
    for name in ("other", "added"):
        registries.add_python_package(name)
    project.write_file(".gitignore", ".venv\n")
    if manager == "uv":
        manifest = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["other"]\n'
        project.write_file("pyproject.toml", manifest)
        run_as_user(project, f"uv sync --no-cache --python {sys.executable}")
    else:
        project.write_file("requirements.txt", "other\n")
        run_as_user(project, f"uv venv --python {sys.executable} && uv pip install --no-cache other")
    project.commit_all()
    registries.server.requests.clear()


def script_two_tasks(project, add_command, use_command):
    """Ada's task adds a dependency. Her next one depends on it, and uses the package in a command and in its check."""
    check = f"{IN_SANDBOX} && {use_command}"
    create_tasks = combine_calls(
        create_task_call("Add it", check=check),
        create_task_call("Use it", check=check, blockedBy=["task_1"]),
        spawn_teammate_call("ada"),
    )
    replies_by_task = {
        "task_1": combine_calls(call_bash(add_command), complete_task_call(1)),
        "task_2": combine_calls(call_bash(use_command), write_file_call("use.txt"), complete_task_call(2)),
    }

    def run_teammate(request):
        return next((each for task, each in replies_by_task.items() if f"Your task is {task}" in request.news), "Done.")

    set_agent_scripts(project, lead=[create_tasks], ada=[run_teammate] * 10)


def assert_tasks_landed(driver, task_count):
    results = (result for name in driver.session.agents for result in list_tool_results(driver, name))
    assert not [result.text for result in results if result.is_error]
    assert [status for status, _ in list_task_states(driver)] == ["completed"] * task_count


@pytest.mark.parametrize(
    ("manager", "add_command", "expected_install", "expected_hosts"),
    [
        ("npm", "npm install added", "npm install", ["npm.test"]),
        ("pnpm", "pnpm add added", "pnpm install", ["npm.test"]),
        ("uv", "uv add added", "uv sync --inexact", ["pypi.test", "files.test"]),
        (
            "requirements",
            "echo added >> requirements.txt && uv pip install added",
            "uv pip install --python .venv -r requirements.txt",
            ["pypi.test", "files.test"],
        ),
    ],
)
async def test_a_team_adds_a_dependency_and_uses_it_in_a_dependent_task(
    project, registries, manager, add_command, expected_install, expected_hosts
):
    is_node = manager.endswith("npm")
    (create_node_project if is_node else create_python_project)(project, registries, manager)
    use_command = USE_NODE_PACKAGES if is_node else USE_PYTHON_PACKAGES
    dependency_directory = project.root / ("node_modules" if is_node else ".venv")
    file_times, requests = read_file_times(dependency_directory), []
    script_two_tasks(project, add_command, use_command)
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once(requests)])
    await driver.run_turn()
    assert_tasks_landed(driver, 2)
    assert read_file_times(dependency_directory) == file_times
    assert all("added" in path for path in registries.list_downloads())

    opened = await driver.wait_for_event(RequestOpened, lambda event: event.request.action == "run")
    assert (opened.request.subject, opened.request.sandboxed) == (expected_install, True)
    status = project.run_git("diff")
    driver.engine.answer(opened.id, PermissionAnswer("once"))
    await driver.wait_for_event(EntryAppended, lambda event: "in your checkout" in getattr(event.entry, "text", ""))
    run_as_user(project, use_command)
    assert project.run_git("diff") == status
    assert [request.subject for request in requests] == [*expected_hosts, expected_install]
    assert {each.action for each in list_recent_decisions(driver.session)} >= {"connect", "run"}


@pytest.mark.parametrize("has_rule", [True, False])
async def test_a_headless_run_installs_in_the_checkout_only_with_a_rule(project, registries, has_rule):
    create_node_project(project, registries, "npm")
    project.write_settings(sandbox={"allowed_domains": ["npm.test"]})
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Add it"), spawn_teammate_call("ada"))],
        ada=[combine_calls(call_bash("npm install added"), complete_task_call(1))],
    )
    driver = await project.open_engine(mode="auto", interactive=False, allowed_tools=("Bash(npm install)",) * has_rule)
    await driver.run_turn()
    assert (project.root / "node_modules/added").exists() == has_rule
    assert any("`npm install`" in alert.text for alert in driver.get_events(Alert)) != has_rule


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("npm", "npm update inner"),
        ("pnpm", "pnpm update inner --depth 9"),
        ("npm", f"npm update inner && {USE_UPGRADE}"),
        ("npm", f"npm update && {USE_UPGRADE}"),
        ("pnpm", f"pnpm update inner --depth 9 && {USE_UPGRADE}"),
    ],
)
async def test_an_unchanged_package_uses_the_upgrade_of_its_dependency(project, registries, manager, command):
    create_node_project(project, registries, manager)
    registries.add_npm_package("inner", "1.1.0")
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Upgrade it", check=USE_UPGRADE), spawn_teammate_call("ada"))],
        ada=[combine_calls(call_bash(command), call_bash(USE_UPGRADE), complete_task_call(1))],
    )
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once([])])
    await driver.run_turn()
    assert_tasks_landed(driver, 1)
    assert run_as_user(project, """node -p 'require("outer")'""") == "inner@1.0.0\n"


async def run_single_task(project, *commands):
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("Add it"), spawn_teammate_call("ada"))],
        ada=[combine_calls(*map(call_bash, commands), complete_task_call(1))],
    )
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once([])])
    await driver.run_turn()
    assert_tasks_landed(driver, 1)
    return driver


async def test_a_resumed_conversation_offers_the_pending_install_again(project, registries):
    create_node_project(project, registries, "npm")
    driver = await run_single_task(project, "npm install added")
    await driver.wait_for_event(RequestOpened, lambda event: event.request.action == "run")
    await driver.close()
    driver = await project.open_engine(resume="latest", mode="auto")
    assert (await driver.wait_for_event(RequestOpened)).request.subject == "npm install"


@pytest.mark.parametrize(("manager", "command"), [("npm", "npm run setup"), ("pnpm", "sh scripts/setup.sh")])
async def test_an_install_in_a_script_downloads_only_the_new_package(project, registries, manager, command):
    create_node_project(project, registries, manager)
    project.write_file("scripts/setup.sh", f"{manager} add added\n")
    run_as_user(project, "npm pkg set scripts.setup='sh scripts/setup.sh'")
    await run_single_task(project, command, USE_NODE_PACKAGES)
    assert registries.list_downloads() == ["/npm/added/-/added-1.0.0.tgz"]


async def test_a_lock_file_does_not_get_the_name_of_the_worktree(project, registries):
    create_node_project(project, registries, "npm")
    run_as_user(project, "npm pkg delete name && rm package-lock.json && npm install")
    await run_single_task(project, "npm install added")
    lock_text = (project.root / "package-lock.json").read_text()
    assert "node_modules/added" in lock_text
    assert "task_1" not in lock_text
    run_as_user(project, "npm install")
    assert (project.root / "package-lock.json").read_text() == lock_text


async def test_the_check_of_an_earlier_worktree_has_a_package_that_landed_meanwhile(project, registries):
    create_node_project(project, registries, "npm")
    project.write_settings(merge={"check": USE_NODE_PACKAGES})
    replies_by_task = {
        "task_1": (first_reply := BlockedReply(combine_calls(call_bash("npm install added"), complete_task_call(1)))),
        "task_2": (second_reply := BlockedReply(combine_calls(write_file_call("b.txt"), complete_task_call(2)))),
    }

    def run_teammate(request):
        task = next((task for task in replies_by_task if f"Your task is {task}" in request.news), None)
        return replies_by_task[task](request) if task else Reply("Done.")

    lead_calls = [*map(create_task_call, ("Add it", "Other work")), *map(spawn_teammate_call, ("ada", "bob"))]
    set_agent_scripts(project, run_teammate, lead=[combine_calls(*lead_calls)])
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once([])])
    driver.engine.send("Go")
    await second_reply.wait_for_request()
    first_reply.release()
    await wait_for_task_status(driver, 1, "completed")
    second_reply.release()
    await driver.wait_until_idle()
    assert_tasks_landed(driver, 2)


async def test_two_tasks_add_packages_and_the_lock_file_is_regenerated_through_the_proxy(project, registries):
    create_node_project(project, registries, "npm")
    registries.add_npm_package("added2")  # beside `added` in the lock file, but in another section of the manifest
    run_as_user(project, "npm pkg delete name && npm install --save-dev inner")
    commands_by_task = {"task_1": "npm install added", "task_2": "npm install --save-dev added2"}
    barrier = threading.Barrier(2, timeout=60)

    def run_teammate(request):
        if not (task := next((task for task in commands_by_task if f"Your task is {task}" in request.news), None)):
            return Reply("Done.")
        barrier.wait()
        return combine_calls(call_bash(commands_by_task[task]), call_tool("complete_task", task_id=task))

    lead_calls = [*map(create_task_call, ("One", "Two")), *map(spawn_teammate_call, ("ada", "bob"))]
    set_agent_scripts(project, run_teammate, lead=[combine_calls(*lead_calls)])
    requests = []
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once(requests)])
    await driver.run_turn()
    assert_tasks_landed(driver, 2)
    assert any("regenerated" in event.text for event in driver.get_events(WorktreeEvent))
    lock_file = json.loads((project.root / "package-lock.json").read_text())
    assert {"node_modules/added", "node_modules/added2"} <= lock_file["packages"].keys()
    assert lock_file["name"] == project.root.name
    assert [request.subject for request in requests if request.action == "connect"] == ["npm.test"]
