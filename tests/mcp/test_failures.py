"""Handling of MCP server failures."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from harness_tui.core.events import Alert, ToolOutput
from harness_tui.core.mcp.manager import McpServerChanged
from harness_tui.core.mcp.probe import probe_servers
from tests.mcp.helpers import (
    build_connect_call,
    build_mcp_call,
    build_stdio_entry,
    get_server,
    list_tool_results,
    merge_tool_calls,
    run_with_server,
    write_mcp_json,
)

pytestmark = pytest.mark.slow


def wait_for_exit(*pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            for _ in range(600):
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.05)
                if process.status() == psutil.STATUS_ZOMBIE:
                    break
            else:
                pytest.fail(f"{pid} still runs")


def test_server_output_is_hidden_and_a_startup_timeout_is_reported(project):
    write_mcp_json(project, s=build_stdio_entry("noisy", "banner"), mute=build_stdio_entry("mute", startupTimeout=300))
    project.set_replies(
        merge_tool_calls(build_connect_call(), build_connect_call("mute")), build_mcp_call("echo"), "Finished."
    )
    result = project.run_cli("-p", "Go", "--trust", "--allowedTools", "mcp__s")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Finished.\n", "")
    assert any("mute is not available. It did not answer within 0.3 s" in text for text in project.results)
    assert project.results[-1] == '["echo", {}]'


def test_the_sdk_is_not_loaded_for_a_server_that_nobody_uses(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    command = [sys.executable, "-X", "importtime", "-m", "harness_tui", "-p", "Go"]
    result = subprocess.run(command, cwd=project.root, env=project.env, input="", capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "msgspec" in imported
    assert not imported & {"mcp", "mcp_types", "acp", "bs4"}


async def test_server_output_is_logged_without_escape_sequences(project):
    driver = await run_with_server(project, build_stdio_entry("noisy", "banner"))
    assert set(get_server(driver).context.log_lines) == {"starting up", "stdout: Plain server 1.0 is ready!"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (build_stdio_entry("broken"), "exited with status 1.\nIts log ends:\nTOKEN is missing"),
        (build_stdio_entry("flood"), "floods stdout"),
        ({"command": "no-such-server"}, "no-such-server is not installed"),
        (build_stdio_entry(disabled=True), "disabled in"),
        ({"url": "ftp://example.invalid"}, "`url` must be"),
    ],
)
async def test_a_startup_failure_reports_its_cause(project, entry, cause):
    (result,) = list_tool_results(await run_with_server(project, entry))
    assert result.is_error and cause in result.text


async def test_an_invalid_entry_is_reported_and_other_servers_work(project):
    project.write_settings(mcp_servers={"bad": {"args": 3}, "s": build_stdio_entry()})
    project.set_replies(build_connect_call(), build_mcp_call("echo"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert any("bad" in alert.text and "settings.yaml" in alert.text for alert in driver.get_events(Alert))
    assert project.results[-1] == '["echo", {}]'


async def test_a_server_that_died_is_started_again_but_the_call_is_not_repeated(project):
    driver = await run_with_server(
        project, build_stdio_entry(), build_mcp_call("pid"), build_mcp_call("die"), build_mcp_call("pid")
    )
    _, before, died, after = list_tool_results(driver)
    assert died.is_error and "status 3" in died.text and "out of cheese" in died.text
    assert after.text.isdigit() and after.text != before.text
    assert [event.status.state for event in driver.get_events(McpServerChanged)].count("connected") == 2


async def test_a_call_times_out(project):
    driver = await run_with_server(project, build_stdio_entry(timeout=200), build_mcp_call("hang"))
    assert project.error_codes[1] == "timeout"
    assert get_server(driver).state == "connected"


async def test_an_interrupt_cancels_the_call_at_the_server(project):
    driver = await run_with_server(project, build_stdio_entry())
    project.set_replies(build_mcp_call("hang"), build_mcp_call("cancelled"))
    driver.engine.send("Go")
    await driver.wait_for_event(ToolOutput)
    driver.engine.interrupt()
    assert (await driver.wait_until_idle()).outcome == "interrupted"
    await driver.run_turn()
    assert len(json.loads(project.results[-1])) == 1


async def test_closing_kills_a_server_that_ignores_eof_and_its_children(project):
    driver = await run_with_server(project, build_stdio_entry("daemon"), build_mcp_call("pid"))
    child = int(get_server(driver).context.log_lines[0])
    await driver.close()
    wait_for_exit(int(project.results[-1]), child)


def test_a_server_does_not_outlive_a_killed_app(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry("daemon")})
    project.set_replies(build_connect_call(), build_mcp_call("pid"), lambda request: app.kill() or "Too late.")
    with project.start_cli("-p", "Go", "--allowedTools", "mcp__s") as app:
        app.wait(60)
    wait_for_exit(int(project.results[-1]))


async def test_the_probe_tries_each_server(project):
    project.write_settings(mcp_servers={"good": build_stdio_entry(), "bad": build_stdio_entry("broken")})
    found = {name: (ok, text) for name, ok, text in await probe_servers(project.load_config())}
    assert found["good"][0] and "13 tools" in found["good"][1]
    assert not found["bad"][0] and "TOKEN is missing" in found["bad"][1]
