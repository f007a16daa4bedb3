"""From its creation to its check, landing and removal, a worktree is reached only through its host."""

import builtins
import io
import os
import subprocess
import traceback

import pytest

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.worktrees.manager import WorktreeManager
from tests.safety.support import load_common_commands
from tests.support.project import call_tool
from tests.support.serializing_host import SerializingHost, is_inside_host
from tests.team.support import (
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
)

OS_FUNCTIONS = ("open", "stat", "lstat", "access", "readlink", "scandir", "listdir", "mkdir", "unlink", "rename")


def record_outside_accesses(monkeypatch, directory):
    """Return a list that receives the stack of each access under `directory` that no `SerializingHost` makes."""
    stacks = []

    def wrap_function(function):
        def call_function(*args, **kwargs):
            paths = (each for each in (*args, kwargs.get("cwd")) if isinstance(each, str | os.PathLike))
            if not is_inside_host.get() and any(f"{path}/".startswith(f"{directory}/") for path in paths):
                frames = traceback.walk_stack(None)
                stacks.append([f"{frame.f_code.co_filename}:{line}" for frame, line in frames])
            return function(*args, **kwargs)

        return call_function

    functions = [
        (builtins, "open"),
        (io, "open"),
        (subprocess.Popen, "__init__"),
        *((os, name) for name in OS_FUNCTIONS),
    ]
    for owner, name in functions:
        monkeypatch.setattr(owner, name, wrap_function(getattr(owner, name)))
    return stacks


@pytest.mark.slow
async def test_a_teammate_reaches_its_worktree_only_through_its_host(project, monkeypatch):
    for name, text in {
        "src/a.py": "old\n",
        "src/AGENTS.md": "Use tabs. @style.md",
        "src/style.md": "Be brief.",
    }.items():
        project.write_file(name, text)
    project.write_file("private/a.txt", "old\n")
    (project.root / "alias").symlink_to("private")
    hook = {"matcher": "Edit", "hooks": [{"type": "command", "command": "echo formatted >> src/a.py"}]}
    project.write_settings(permissions={"deny": ["Read(private/**)"], "allow": ["Bash"]}, hooks={"PostToolUse": [hook]})
    project.commit_all()
    allowed_calls = [
        call_tool("read_file", path="src/../src/a.py"),
        call_tool("edit_file", path="src/a.py", old_text="old", new_text="new"),
        call_tool("edit_file", path="src/a.py", old_text="new", new_text="newer"),
        call_tool("write_file", path="src/my notes.txt", content="x\n"),
        call_tool("glob", pattern="src/*.py"),
        call_tool("grep", pattern="newer|old", context=1),
        call_tool("bash", command="cd src && cat *.py > copy.txt; git diff HEAD -- a.py"),
        call_tool("bash", command="sleep 600", run_in_background=True),
        call_tool("stop_background", job_id="job_1"),
    ]
    denied_calls = [call_tool("read_file", path="alias/a.txt"), call_tool("bash", command="cat ali*/a.txt")]
    set_agent_scripts(
        project,
        lead=[
            create_task_call("Edit", check="grep -q newer src/copy.txt"),
            spawn_teammate_call("ada", task_id="task_1"),
        ],
        ada=[*allowed_calls, *denied_calls, complete_task_call(1)],
    )
    driver = await project.open_engine(mode="auto", trust=True, interactive=False)
    driver.session.host = SerializingHost(driver.session.host)
    stacks = record_outside_accesses(monkeypatch, project.root / ".worktrees/task_1")
    await driver.run_turn()
    await driver.session.part(WorktreeManager)._wait_for_removals()
    monkeypatch.undo()

    results = list_tool_results(driver, "ada")
    assert [each.error_code for each in results] == [""] * len(allowed_calls) + ["denied", "denied", ""], results
    assert list_task_states(driver)[0][0] == "completed"
    assert (project.root / "src/copy.txt").read_text() == "newer\nformatted\nformatted\n"
    assert "private" not in results[5].text
    assert "worktrees.remove_worktree" in driver.session.host.calls
    assert any("Be brief." in request.news for request in list_agent_requests(project, "ada"))
    violations = {tuple(frame.rpartition("/core/")[2] for frame in stack if "/core/" in frame)[:4] for stack in stacks}
    assert not violations, "\n".join(map(str, violations))


@pytest.mark.slow
async def test_commands_get_the_same_decision_through_a_remote_host(project, monkeypatch):
    for name in ("README.md", "src/a.py", "private/a.txt", ".env"):
        project.write_file(name, "A=1\n")
    (project.root / "src/alias").symlink_to("../private")
    project.write_settings(permissions={"deny": ["Read(private/**)"]})
    driver = await project.open_engine(mode="auto")
    lead, policy = driver.session.lead, driver.session.part(PermissionPolicy)
    commands = ["cat src/a.py README.md src/b.py > src/c.txt", "cat src/alias/*", "cd src/alias/.. && cat .env"]
    commands += [command for _, command in load_common_commands() if "git" not in command]
    expected = [await policy.decide_access(lead, RunAccess(command, project.root)) for command in commands]
    host = lead.assigned_host = SerializingHost(driver.session.host)
    stacks = record_outside_accesses(monkeypatch, project.root / "src")
    assert await policy.decide_access(lead, RunAccess(commands[0], project.root)) == expected[0]
    assert host.calls == ["files.resolve_paths"]
    assert [await policy.decide_access(lead, RunAccess(command, project.root)) for command in commands] == expected
    assert (expected[1].verdict, stacks) == ("deny", [])
