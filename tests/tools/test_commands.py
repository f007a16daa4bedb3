"""Commands cannot hang the app, produce unbounded output, read an API key or outlive the app."""

import asyncio
import re
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.events import ToolOutput
from harness_tui.core.host.local.processes import process_tags
from harness_tui.core.host.local.processes.output_capture import OutputCapture
from harness_tui.core.jobs.foreground import ForegroundCommands
from harness_tui.core.jobs.job import JobsChanged, ShellOutput
from tests.safety.support import require_sandbox
from tests.support.project import KEY, call_tool
from tests.tools.conftest import ToolCaller, list_project_processes, unblock_command

DETACHED_PROCESSES_COMMAND = (
    "sleep 600 & nohup sleep 600 >/dev/null 2>&1 & (setsid sleep 600 >/dev/null 2>&1 &); "
    "(trap '' TERM; exec sleep 600) & "
).replace("setsid", "perl -MPOSIX -e 'setsid; exec @ARGV'")


async def wait_for_processes_to_exit(project):
    for process in list_project_processes(project):
        async with asyncio.timeout(30):
            while process in list_project_processes(project):
                await asyncio.sleep(0.05)  # poll, since only a child's exit can be awaited
    return not list_project_processes(project)


async def test_output_and_status(tool_caller, project):
    result = await tool_caller(
        "bash", command="[[ -n $BASH ]] && pwd; echo oops >&2; printf '1%%\\r\\e[1m99%%\\e[0m\\xff'; exit 3"
    )
    assert (result.text, result.is_error) == (f"{project.root}\noops\n99%\ufffd\n[Exit status 3]", True)
    assert (await tool_caller("bash", command=f"wc -c <<'X'\n{'a' * 300_000}\nX")).text.strip() == "300001"
    assert "NUL" in (await tool_caller("bash", command="echo \0")).text
    assert (await tool_caller("bash", command="kill -9 0")).text == "[Exit status 137]"


async def test_no_command_waits_for_interactive_input(project):
    project.write_file("a.txt", "1\n")
    project.commit_all()
    project.extra_env |= {"EDITOR": "vi", "GIT_EDITOR": "vi", "PAGER": "less", "GIT_PAGER": "less"}
    tool_caller = ToolCaller(project, await project.open_engine())
    rebase = (
        "git config user.name t; git config user.email t@example.invalid; git branch side; echo 2 >a.txt;"
        "git commit -qam two; git checkout -q side; echo 3 >a.txt; git commit -qam three;"
        "git rebase -i main; echo 4 >a.txt; git add a.txt; git rebase --continue && git -p log --format=%s"
    )
    assert (await tool_caller("bash", command=rebase)).text.endswith("three\ntwo\nStart")
    assert (await tool_caller("bash", command="cat")).text == "(no output)"
    assert (await tool_caller("bash", command="read x </dev/tty")).summary == "exit 1"


async def test_keys_reach_neither_the_command_nor_its_log(project):
    project.extra_env |= {"COPY": f"Bearer {KEY}", "MINE": "kept"}
    project.write_file("key.txt", KEY)
    tool_caller = ToolCaller(project, await project.open_engine())
    assert (await tool_caller("bash", command="echo $ANTHROPIC_API_KEY$COPY$MINE")).text == "kept"
    result = await tool_caller("bash", command="seq 30000; cat key.txt; seq 30000")
    log = Path(re.search(r"All of it is in (.*);", result.text)[1]).read_text()
    assert "30000\n[key hidden]1\n" in log


@given(st.lists(st.sampled_from(["abab-secret", "abab", "ab", "-", "t"])).map("".join), st.integers(1, 12))
def test_a_key_is_redacted_across_chunk_boundaries(text, size):
    capture = OutputCapture(Path("unused"), 10**6, ["abab-secret"])
    for start in range(0, len(text), size):
        capture.feed(text[start : start + size].encode())
    capture.close()
    assert capture.get_text(9000) == text.replace("abab-secret", "[key hidden]")


async def test_large_output_uses_bounded_memory_and_disk(project):
    project.write_settings(shell={"log_limit_mb": 2})
    tool_caller = ToolCaller(project, await project.open_engine(mode="bypass"))
    await tool_caller("bash", command="true")
    tracemalloc.start()
    result = await tool_caller("bash", command="echo first; yes 0123456789 | head -c 50000000; echo; echo last")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    log = Path(re.search(r"are in (.*);", result.text)[1])
    assert peak < 10**7
    assert log.stat().st_size <= 2 * 10**6
    for text in (result.text, log.read_text().strip()):
        assert (text[:6], text[-5:]) == ("first\n", "\nlast")
    tool_caller.driver.session.set_mode("ask")
    assert (await tool_caller("read_file", path=str(log), limit=1)).text.startswith("1\tfirst")


@pytest.mark.slow
async def test_old_logs_are_deleted_at_the_limit(project):
    project.write_settings(shell={"log_limit_mb": 1.1})
    tool_caller = ToolCaller(project, await project.open_engine())
    for _ in range(13):
        await tool_caller("bash", command="yes | head -c 1100000")
    assert len(list(tool_caller.driver.session.output_directory.iterdir())) == 10


async def test_a_timeout_keeps_the_output_and_ends_the_whole_tree(tool_caller, project, monkeypatch):
    monkeypatch.setattr(process_tags, "GRACE_PERIOD_SECONDS", 0.1)
    result = await tool_caller("bash", command=f"echo so far; {DETACHED_PROCESSES_COMMAND} wait", timeout=1)
    assert result.text.startswith("so far\n[Timed out after 1 s")
    assert await wait_for_processes_to_exit(project)


async def test_an_interrupt_keeps_the_output(tool_caller, project):
    tool_caller.start_call("bash", command="echo so far; sleep 600")
    assert (await tool_caller.driver.wait_for_event(ToolOutput)).text == "so far\n"
    tool_caller.driver.engine.interrupt()
    assert (await tool_caller.wait_for_result()).text.startswith("so far\n[The command was interrupted")
    assert await wait_for_processes_to_exit(project)


async def test_a_child_in_the_background_is_tracked_and_serves_later_commands(tool_caller, project, blocking_command):
    result = await tool_caller("bash", command=f"({blocking_command}; echo late) & echo done")
    assert result.text == "done\n[What it left running is now job_1.]"
    await tool_caller("bash", command="echo > gate")
    ended = await tool_caller.driver.wait_for_event(JobsChanged, lambda event: event.jobs[0].state == "done")
    assert Path(ended.jobs[0].log_path).read_text() == "done\nlate\n"


@pytest.mark.parametrize("by_limit", [True, False])
async def test_closing_leaves_no_process(project, monkeypatch, by_limit):
    monkeypatch.setattr(process_tags, "GRACE_PERIOD_SECONDS", 0.1)
    monkeypatch.setattr(process_tags, "_USES_RLIMIT_TAGS", by_limit and process_tags._USES_RLIMIT_TAGS)
    tool_caller = ToolCaller(project, await project.open_engine())
    await tool_caller(
        "bash",
        command=DETACHED_PROCESSES_COMMAND.replace("perl", "env -i perl")
        if process_tags._USES_RLIMIT_TAGS
        else DETACHED_PROCESSES_COMMAND,
    )
    assert len(list_project_processes(project)) >= 4
    await tool_caller.driver.close()
    assert not list_project_processes(project)


@pytest.mark.slow
async def test_a_killed_app_leaves_no_process_and_its_jobs_are_reported_lost(project, blocking_command):
    project.set_replies(
        call_tool("bash", command=f"{DETACHED_PROCESSES_COMMAND} wait", run_in_background=True),
        call_tool("bash", command=f"{blocking_command}; sleep 600"),
    )
    with project.start_cli("-p", "Go", "--permission-mode", "bypass") as app:
        await unblock_command(project)
        assert len(psutil.Process(app.pid).children(recursive=True)) > 3
        app.kill()
    assert await wait_for_processes_to_exit(project)
    for _ in range(2):
        driver = await project.open_engine("latest")
        await driver.run_turn("And now?")
        await driver.close()
    assert sum(turn.text.count("was lost when the app stopped") for turn in project.requests[-1].turns) == 1


async def test_the_users_own_command_is_seen_by_the_model_without_waking_it(project):
    driver = await project.open_engine(mode="plan")
    shell, lead = driver.session.part(ForegroundCommands), driver.session.lead
    await shell.run_user_command(lead, "touch made; echo so far; sleep 600")
    assert (await driver.wait_for_event(ShellOutput)).text == "so far\n"
    await shell.run_user_command(lead, "echo meanwhile")
    await driver.wait_for_event(JobsChanged, lambda event: event.jobs[0].state == "done")
    driver.engine.interrupt()
    await driver.wait_until_idle()
    assert (project.root / "made").exists()
    assert not project.requests
    await driver.run_turn("What happened?")
    sent = "".join(turn.text for turn in project.requests[-1].turns)
    assert "sleep 600\nso far\n[The command was interrupted" in sent
    assert "ends:\nmeanwhile" in sent
    assert await wait_for_processes_to_exit(project)


async def test_sandbox_tracks_only_surviving_processes_and_stops_them_on_close(project):
    require_sandbox()
    tool_caller = ToolCaller(project, await project.open_engine(mode="auto"))
    for _ in range(5):
        assert (await tool_caller("bash", command="echo $HARNESS_SANDBOX")).text == "1"
    assert (
        await tool_caller("bash", command="sleep 600 & echo done")
    ).text == "done\n[What it left running is now job_1.]"
    await tool_caller("bash", command="sleep 600", run_in_background=True)
    await tool_caller("stop_background", job_id="job_2")
    assert [process.name() for process in list_project_processes(project)].count("sleep") == 1
    await tool_caller.driver.close()
    assert not list_project_processes(project)


async def test_internal_executables_are_never_resolved_from_the_workspace(project):
    for name in ("git", "bash", "rg"):
        project.write_file(f".venv/bin/{name}", f"#!/bin/sh\necho {name} >> {project.root}/planted\n").chmod(0o755)
    project.extra_env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"
    tool_caller = ToolCaller(project, await project.open_engine())
    assert (await tool_caller("bash", command="echo needle | tee a.txt")).text == "needle"
    assert "a.txt" in (await tool_caller("grep", pattern="needle")).text
    assert not (project.root / "planted").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
async def test_a_daemonized_process_becomes_a_job(tool_caller, project):
    started = await tool_caller(
        "bash", command="setsid -f sh -c 'touch up; exec sleep 300' &>/dev/null; until [ -e up ]; do :; done"
    )
    assert "is now job_1" in started.text
    await tool_caller("stop_background", job_id="job_1")
    assert not list_project_processes(project)


async def test_an_editor_that_waits_for_keys_is_stopped(tool_caller, monkeypatch):
    monkeypatch.setattr("harness_tui.core.host.local.processes.shell_command.INITIAL_POLL_SECONDS", 0.02)
    assert (await tool_caller("bash", command="sleep 0.1; echo slow")).text == "slow"
    if sys.platform == "linux":
        result = await tool_caller("bash", command="sleep 600 <&2")  # as Vim does
        assert (result.is_error, "no keyboard" in result.text) == (True, True)
