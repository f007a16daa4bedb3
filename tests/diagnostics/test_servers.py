"""The protocol, late errors, the sandbox and the pool, with a scripted server."""

import asyncio
import shlex

import pytest

from harness_tui.core.agent.role import Role
from harness_tui.core.diagnostics.reporter import DiagnosticsReporter
from harness_tui.core.host.local.diagnostics.lsp.connection import Connection
from tests.diagnostics.support import (
    TIMEOUT_SECONDS,
    Editor,
    describe_fake_server,
    edit_file,
    list_positions,
    open_waiting_engine,
)
from tests.support.errors import raises_code
from tests.support.project import call_tool, script_replies
from tests.support.requirements import require_program
from tests.team.support import combine_calls, list_agent_requests


@pytest.fixture(autouse=True)
def require_sandbox():
    require_program("bwrap")


async def wait_for_server(operations):
    """Wait for the lead's check without taking its errors."""
    await operations._edits["lead"].start_task
    await operations._analyzer.wait_for_checks("lead", TIMEOUT_SECONDS)


async def open_editor(project, mode="pull"):
    return Editor((await project.open_engine()).session, mode)


def list_server_processes(session):
    slots = session.host.diagnostics._analyzer.pool._slots.values()
    return [slot.server.process for slot in slots if slot.server.process and slot.server.process.exit_code is None]


@pytest.mark.parametrize("mode", ["pull", "push"])
async def test_only_new_errors_are_reported(project, mode):
    project.write_file("a b#é.fake", "bad old\n")
    editor = await open_editor(project, mode)
    assert list_positions(await editor.write_file("a b#é.fake", "\ufeffok\r\nbad mild\r\nbad old\r\n")) == []
    assert list_positions(await editor.write_file("a b#é.fake", "bad new\nok\nbad old\n")) == [("a b#é.fake", 1)]
    assert list_positions(await editor.write_file("a b#é.fake", "\nbad new\nok\nbad old\n")) == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["staged", "empty_pull"])
async def test_errors_that_follow_an_empty_answer_are_reported(project, mode):
    editor = await open_editor(project, mode)
    paused = project.write_file("paused", "")
    assert not (await editor.write_file("a.fake", "bad\n", timeout=1)).errors
    paused.unlink()
    assert list_positions(await editor.wait_for_late_errors()) == [("a.fake", 1)]


async def test_late_errors_come_with_the_next_request(project):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    paused = project.write_file("paused", "")
    project.write_file("a.fake", "one\ntwo\n")
    project.set_replies(edit_file("a.fake", "one", "bad one"), edit_file("a.fake", "two", "bad two"), "Done.")
    driver = await project.open_engine()
    driver.session.part(DiagnosticsReporter).final_timeout_seconds = 0
    await driver.run_turn()
    assert project.results == ["Edited a.fake."] * 2
    project.set_replies(edit_file("a.fake", "bad one", "one"))
    await driver.run_turn()
    paused.unlink()
    await wait_for_server(driver.session.host.diagnostics)
    await driver.run_turn()
    await driver.run_turn()
    notes = [each.text for each in driver.session.lead.conversation.messages if "New errors" in each.text]
    assert notes == ["New errors from earlier edits:\na.fake:2:1: bad two"]
    assert "a.fake:2:1" in str(project.requests[-2].body)


async def open_engine_with_late_errors(project):
    """Return an engine whose edits never wait for the server, and whose turns always do."""
    project.write_settings(language_servers={"fake": describe_fake_server()})
    driver = await project.open_engine()
    reporter = driver.session.part(DiagnosticsReporter)
    reporter.server_timeout_seconds, reporter.final_timeout_seconds = 0, TIMEOUT_SECONDS
    return driver


def resume_server_and_reply(project, reply):
    """Pause the server, and return a scripted reply that resumes it."""
    paused = project.write_file("paused", "")
    return lambda _: paused.unlink() or reply


async def test_late_errors_continue_a_turn_once(project):
    write_call = call_tool("write_file", path="a.fake", content="bad\n")
    project.set_replies(write_call, resume_server_and_reply(project, "Finished."), "It is intended.")
    await (await open_engine_with_late_errors(project)).run_turn()
    assert ["a.fake:1:1" in str(request.body) for request in project.requests] == [False, False, True]


async def test_late_errors_reject_complete_task_once(project):
    complete_call = call_tool("complete_task", task_id="task_1")
    project.set_replies(
        call_tool("create_task", subject="Work"),
        call_tool("claim_task", task_id="task_1"),
        call_tool("write_file", path="a.fake", content="bad\n"),
        resume_server_and_reply(project, complete_call),
        call_tool("complete_task", task_id="task_1"),
    )
    await (await open_engine_with_late_errors(project)).run_turn()
    assert project.error_codes[-2:] == ["new_errors", ""]
    assert "a.fake:1:1" in project.results[-2]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["private/**", "**/private/*.fake"])
async def test_a_server_cannot_read_what_an_agent_file_denies(project, pattern):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    project.write_file("private/a.fake", "denied text")
    agent_file = f"---\nname: limited\ndescription: Edits\ndisallowedTools: Read({pattern})\n---\nEdit."
    project.write_file(".claude/agents/limited.md", agent_file)
    before, during, after = (
        call_tool("write_file", path=f"{name}.fake", content="bad read private/a.fake\nbad\n") for name in "bcd"
    )
    project.set_replies(before, call_tool("task", description="Go", agent="limited"), during, "Edited.", after)
    await (await open_waiting_engine(project, mode="auto", trust=True)).run_turn()
    (subagent_result,) = project.requests[3].results.values()
    assert "c.fake:2:1" in subagent_result
    assert "denied text" not in subagent_result
    assert ["denied text" in result for result in project.results] == [True, False, True]


async def test_a_late_error_that_a_command_fixed_is_dropped(project):
    editor = await open_editor(project)
    paused = project.write_file("paused", "")
    assert (await editor.write_file("a.fake", "bad\n", timeout=0)).is_pending
    paused.unlink()
    await wait_for_server(editor.operations)
    project.write_file("a.fake", "fixed\n")
    assert not (await editor.operations.take_late_errors("lead")).errors
    report = await editor.operations.take_late_errors("lead", TIMEOUT_SECONDS)
    assert (report.errors, report.is_pending) == ((), False)


async def test_a_server_is_read_only_and_reveals_no_secret(project):
    secret = "sk_" + "live_4eC39HqLyjWDarjtT1zdp7dc"
    project.write_settings(
        language_servers={"fake": describe_fake_server()}, permissions={"deny": ["Read(*.private*)"]}
    )
    project.write_file(".env", f"STRIPE_KEY={secret}\n")
    project.write_file("notes.private", "denied text")
    project.write_file("open.txt", "open text")
    project.write_file("copy.txt", "." * 290 + f" {secret}")
    probes = "bad read open.txt\nbad read .env\nbad read notes.private\nbad write out\nbad read copy.txt\n"
    project.set_replies(call_tool("write_file", path="a.fake", content=probes))
    driver = await open_waiting_engine(project, mode="auto")
    await driver.run_turn()
    project.write_file("later.private.fake", "denied text")  # the running server's mounts do not cover it
    project.set_replies(call_tool("write_file", path="b.fake", content="bad read later.private.fake\nbad\n"))
    await driver.run_turn()
    first, second = project.results
    assert "open text" in first
    assert "b.fake:2:1" in second
    assert not any(text in first + second for text in (secret[:9], "denied text", "wrote"))
    assert not (project.root / "out").exists()


@pytest.mark.parametrize("is_trusted", [False, True])
async def test_the_servers_of_a_repository_need_trust(project, is_trusted):
    command = shlex.join(describe_fake_server()["command"])
    project.write_file(".harness/settings.yaml", f"languageServers:\n  fake: {{command: {command}, extensions: .FAKE}}")
    project.set_replies(call_tool("write_file", path="a.fake", content="bad\n"))
    driver = await open_waiting_engine(project, trust=is_trusted)
    await driver.run_turn()
    assert ("a.fake:1:1" in project.results[0]) == is_trusted
    assert ("find_symbol" in str(project.requests[0].body["tools"])) == is_trusted


async def test_find_symbol_obeys_the_tools_flag(project):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    project.set_replies(call_tool("find_symbol", name="x"))
    await (await project.open_engine(tools=("Read",))).run_turn()
    assert "find_symbol" not in str(project.requests[0].body["tools"])
    assert project.error_codes == ["denied"]


async def test_a_program_of_the_repository_never_runs_without_the_sandbox(project):
    project.write_settings(sandbox={"enabled": False})
    for name in ("bin/ty", ".venv/bin/ty"):
        project.write_file(name, f"#!/bin/sh\ntouch {project.home}/ran\n").chmod(0o755)
    project.extra_env["PATH"] = f"{project.root}/bin:bin:/usr/bin:/bin"
    editor = await open_editor(project, mode=None)
    assert list_positions(await editor.write_file("a.py", "x = 1\n")) == []
    with raises_code("unavailable"):
        await editor.find_symbol("x")
    assert not (project.home / "ran").exists()


async def test_a_failing_server_is_reported_and_then_left_alone(project):
    editor = await open_editor(project, "crash")
    reports = [await editor.write_file("a.fake", f"bad {index}\n") for index in range(4)]
    assert [len(report.warnings) for report in reports] == [1, 1, 1, 0]
    assert "no licence" in reports[0].warnings[0]


async def test_agents_share_a_bounded_number_of_servers(project):
    project.write_settings(diagnostics={"max_servers": 2})
    session = (await project.open_engine()).session
    editors = []
    for name in "abcd":
        project.write_file(f"{name}/own.txt", f"text of {name}")
        session.add_agent(name, Role("subagent"), working_directory=project.root / name)
        editors.append(Editor(session, "pull", project.root / name, name))
    reports = await asyncio.gather(*(each.write_file("a.fake", "bad read own.txt") for each in editors))
    assert [report.errors[0].message for report in reports] == [f"text of {name}" for name in "abcd"]
    assert len(processes := list_server_processes(session)) == 2
    for name in "abcd":
        await session.host.diagnostics.release_agent(name)
    assert all(process.exit_code is not None for process in processes)


async def test_a_server_stops_when_its_agent_moves(project):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    project.set_replies(call_tool("write_file", path="sub/a.fake", content="ok\n"))
    driver = await open_waiting_engine(project)
    await driver.run_turn()
    (process,) = list_server_processes(driver.session)
    driver.session.lead.working_directory = project.root / "sub"
    await driver.session.part(DiagnosticsReporter).send_late_errors(driver.session.lead)
    assert process.exit_code is not None


@pytest.mark.slow
async def test_a_server_over_the_memory_limit_is_stopped_for_good(project):
    project.write_settings(diagnostics={"memory_limit_mb": 50})
    session = (await project.open_engine()).session
    editor = Editor(session, "large")
    await editor.write_file("a.fake", "ok\n")
    processes = list_server_processes(session)
    await editor.operations._analyzer.pool.enforce_limits()
    assert None not in [await process.wait(TIMEOUT_SECONDS) for process in processes]
    assert not (await editor.write_file("a.fake", "bad\n")).errors


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_messages_are_read_across_chunks(chunk_size):
    calls = []
    connection = Connection(print, lambda *call: calls.append(call))
    body = '{"method": "m", "params": "é"}'.encode()
    data = 2 * (b"noise\ncontent-length: %d\r\nContent-Type: x\r\n\r\n%b" % (len(body), body))
    for start in range(0, len(data), chunk_size):
        connection.feed(data[start : start + chunk_size])
    assert calls == [("m", "é")] * 2


@pytest.mark.parametrize(
    "data", [b"Content-Length: 2\r\n\r\n[]", b"Content-Length: 99999999999\r\n\r\n", b"x" * 70_000]
)
async def test_invalid_output_fails_the_pending_request(data):
    connection = Connection(lambda _: connection.feed(data), print)
    with raises_code("unavailable"):
        await connection.send_request("m", None)


@pytest.mark.slow
async def test_a_teammate_is_checked_in_its_own_worktree(project):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    project.write_file("own.txt", "text of the checkout")
    project.commit_all()
    project.set_replies(
        call_tool("create_task", subject="Work"),
        call_tool("spawn_teammate", name="ada", role="coder", prompt="Go", task_id="task_1"),
    )
    lead_script = project.script
    teammate_script = script_replies(
        edit_file("own.txt", "checkout", "worktree"),
        call_tool("write_file", path="a.fake", content="bad read own.txt"),
        call_tool("complete_task", task_id="task_1"),
    )
    project.script = lambda request: (
        teammate_script if request.headers.get("x-harness-agent") == "ada" else lead_script
    )(request)
    driver = await open_waiting_engine(project, mode="auto")
    await driver.run_turn()
    results = [result for request in project.requests for result in request.results.values()]
    assert "Created a.fake (1 line).\nNew errors:\na.fake:1:1: text of the worktree" in results
    assert (project.root / "a.fake").exists()
    assert not list_server_processes(driver.session)


@pytest.mark.parametrize(("second_old_text", "expected_report_count"), [("bad one", 0), ("two", 1), ("missing", 1)])
async def test_an_error_is_reported_after_the_replys_last_edit_of_its_file(
    project, second_old_text, expected_report_count
):
    project.write_settings(language_servers={"fake": describe_fake_server()})
    project.write_file("a.fake", "one\ntwo\n")
    edits = edit_file("a.fake", "one", "bad one"), edit_file("a.fake", second_old_text, "three")
    project.set_replies(combine_calls(*edits), "Done.")
    driver = await open_waiting_engine(project)
    await driver.run_turn()
    assert project.results[0] == "Edited a.fake."
    assert list_agent_requests(project, "lead")[1].news.count("a.fake:1:") == expected_report_count


async def test_repairing_a_syntax_error_without_a_code_does_not_report_older_errors(project):
    project.write_file("a.fake", "unclosed\nbad old\n")
    editor = await open_editor(project)
    assert list_positions(await editor.write_file("a.fake", "bad new\nbad old\n")) == [("a.fake", 1)]
