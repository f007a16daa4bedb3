import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.events import Activity, Alert
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.safety.requests import PermissionAnswer
from tests.hooks.support import (
    RECORD_INPUT_COMMAND,
    build_echo_command,
    build_event_output_command,
    build_hook_config,
    get_notice_text,
    read_recorded_inputs,
    wait_for_notice,
)
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool

BLOCK_ONCE_COMMAND = "grep -q '\"stop_hook_active\":true' || { echo run-the-tests >&2; exit 2; }"


async def test_a_prompt_hook_adds_context_or_blocks_the_prompt(project):
    project.write_settings(
        hooks={"UserPromptSubmit": build_hook_config("grep -q password && { echo secret >&2; exit 2; }; echo branch-x")}
    )
    driver = await project.open_engine()
    await driver.run_turn("my password is x")
    assert not project.requests and "secret" in get_notice_text(driver)
    await driver.run_turn("hello")
    assert "branch-x" in project.requests[0].news and "password" not in project.requests[0].user_text


async def test_sessions_start_and_end_with_their_cause(project):
    start = [
        *build_hook_config(RECORD_INPUT_COMMAND),
        *build_hook_config("echo fresh-start; echo 'export STAGE=\"a b\"' >> $CLAUDE_ENV_FILE", "startup"),
    ]
    project.write_settings(
        hooks={"SessionStart": start, "SessionEnd": build_hook_config(RECORD_INPUT_COMMAND, timeout=30)}
    )
    project.set_replies(call_tool("bash", command="echo $STAGE"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert "fresh-start" in project.requests[0].news and project.results == ["a b"]
    first = driver.session.id
    for resume in ("", first):
        await driver.engine.open(resume)
        await driver.run_turn()
    await driver.close()
    causes = [each.get("source") or each["reason"] for each in read_recorded_inputs(project)]
    assert causes == ["startup", "clear", "clear", "resume", "resume", "prompt_input_exit"]


async def test_a_stop_hook_blocks_at_most_eight_times(project):
    project.write_settings(
        hooks={
            "Stop": build_hook_config(f"{RECORD_INPUT_COMMAND}; {build_echo_command(decision='block', reason='go-on')}")
        }
    )
    driver = await project.open_engine()
    assert (await driver.run_turn()).outcome == "done"
    assert len(project.requests) == 9 and "go-on" in project.requests[-1].news and "limit" in get_notice_text(driver)
    assert [each["stop_hook_active"] for each in read_recorded_inputs(project)] == [False] + [True] * 8
    await driver.run_turn()
    assert len(project.requests) == 18


async def test_a_subagent_starts_and_stops_with_its_own_hooks(project):
    begin = build_hook_config(build_event_output_command("SubagentStart", additionalContext="house-rules"))
    project.write_settings(
        hooks={
            "SubagentStart": begin,
            "SubagentStop": build_hook_config(BLOCK_ONCE_COMMAND, "explorer"),
            "Stop": build_hook_config(RECORD_INPUT_COMMAND),
        }
    )
    project.set_replies(call_tool("task", description="Look", agent="explorer"), "First.", "Second.")
    await (await project.open_engine()).run_turn()
    assert "house-rules" in project.requests[1].news and "run-the-tests" in project.requests[2].news
    assert "Second." in project.results[0] and len(read_recorded_inputs(project)) == 1


async def test_hooks_block_teammate_idle_and_task_completion(project):
    project.write_settings(
        hooks={
            "TeammateIdle": build_hook_config(BLOCK_ONCE_COMMAND),
            "TaskCompleted": build_hook_config(f"{RECORD_INPUT_COMMAND}; echo red >&2; exit 2"),
        }
    )
    driver = await project.open_engine()
    project.set_replies(
        call_tool("create_task", subject="Docs"),
        call_tool("claim_task", task_id="task_1"),
        call_tool("complete_task", task_id="task_1"),
    )
    await driver.run_turn()
    assert "red" in project.results[2] and read_recorded_inputs(project)[0]["task_subject"] == "Docs"
    project.set_replies(
        call_tool("spawn_teammate", name="ada", role="reader", prompt="Look around"),
        call_tool("send_message", to="ada", content="Start"),
    )
    await driver.run_turn()
    teammate_requests = [request for request in project.requests if request.headers["x-harness-agent"] == "ada"]
    assert len(teammate_requests) == 2 and "run-the-tests" in teammate_requests[1].news


@pytest.mark.parametrize("blocked", [False, True])
async def test_hooks_block_compaction_or_add_context_after_it(project, blocked):
    hooks = {"PreCompact": build_hook_config(f"grep -q 'the lamp' && exit {2 * blocked}", "manual")}
    hooks["SessionStart"] = build_hook_config("echo after-summary", "compact")
    project.write_settings(
        hooks=hooks
        | {
            "PostCompact": build_hook_config(
                f"{RECORD_INPUT_COMMAND}; {build_echo_command(systemMessage='heard')}", "manual"
            )
        }
    )
    project.side_script = lambda request: Reply("The summary.")
    project.set_replies(*["word " * 3000] * 4)
    driver = await project.open_engine()
    for _ in range(4):
        await driver.run_turn()
    await driver.session.part(SlashCommandRegistry).run("compact", "the lamp")
    await driver.wait_until_idle()
    if not blocked:
        await wait_for_notice(driver, "heard")
    assert [each["compact_summary"].endswith("The summary.") for each in read_recorded_inputs(project)] == [True] * (
        not blocked
    )
    await driver.run_turn()
    user_text = project.requests[-1].user_text
    assert ("The summary." in user_text, "after-summary" in user_text) == (not blocked, not blocked)


async def test_notification_hook_fires_for_permission_and_idle_prompts(project):
    command = """echo "{\\"systemMessage\\": \\"heard $(grep -o '[a-z]*_prompt')\\"}" """
    project.write_settings(hooks={"Notification": build_hook_config(command)})
    project.set_replies(call_tool("write_file", path="a", content=""))
    driver = await project.open_engine(mode="ask")
    driver.engine.send("Go")
    await wait_for_notice(driver, "heard permission_prompt")
    await driver.answer_request(PermissionAnswer("once"))
    await wait_for_notice(driver, "heard idle_prompt")


async def test_an_async_hook_does_not_block_and_reports_later(project):
    subprocess.run(["mkfifo", project.root / "go"], check=True)
    command = (
        f"cat go; {build_echo_command(systemMessage='finished', hookSpecificOutput={'additionalContext': 'late-news'})}"
    )
    project.write_settings(hooks={"PreToolUse": build_hook_config(command, **{"async": True})})
    project.set_replies(call_tool("bash", command="true"))
    driver = await project.open_engine()
    assert (await driver.run_turn()).outcome == "done"
    await asyncio.to_thread((project.root / "go").write_text, "")
    await wait_for_notice(driver, "finished")
    await driver.run_turn()
    assert "late-news" in project.requests[-1].news


async def test_a_hook_wakes_the_agent_eight_times_at_most_and_a_headless_run_waits_for_it(project):
    project.write_settings(hooks={"Stop": build_hook_config("echo still-red >&2; exit 2", asyncRewake=True)})
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    assert len(project.requests) == 9 and "still-red" in project.requests[1].news
    assert "woken lead 8 times, which is the limit" in get_notice_text(driver)


async def test_a_failed_turn_fires_stop_failure(project, monkeypatch):
    monkeypatch.setattr("harness_tui.core.safety.hooks.runner.SHUTDOWN_TIMEOUT_SECONDS", 60)
    project.write_settings(
        hooks={"StopFailure": build_hook_config(RECORD_INPUT_COMMAND), "Stop": build_hook_config(RECORD_INPUT_COMMAND)}
    )
    project.set_replies(Failure(401))
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.close()
    assert [
        (each["hook_event_name"], "refused the key" in each["error"]) for each in read_recorded_inputs(project)
    ] == [("StopFailure", True)]


async def test_a_hook_cancelled_at_exit_is_reported(project, monkeypatch):
    monkeypatch.setattr("harness_tui.core.safety.hooks.runner.SHUTDOWN_TIMEOUT_SECONDS", 0)
    project.write_settings(hooks={"Stop": build_hook_config("sleep 60", **{"async": True})})
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.close()
    assert "was stopped" in driver.get_events(Alert)[-1].text


async def test_an_interrupt_ends_a_running_hook(project):
    project.write_settings(hooks={"PreToolUse": build_hook_config("sleep 600", statusMessage="Checking")})
    project.set_replies(call_tool("bash", command="touch made"))
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(Activity, lambda event: event.detail == "Checking")
    driver.engine.interrupt()
    assert (await driver.wait_until_idle()).outcome == "interrupted" and not (project.root / "made").exists()


@pytest.mark.parametrize(
    ("reply", "expect_run"),
    [
        ('Sure: {"ok": false, "reason": "risky"}', False),
        ('{"ok": true}', True),
        ('{"decision": "block"}', False),
        ("?", True),
    ],
)
async def test_a_prompt_hook_asks_the_small_model(project, reply, expect_run):
    project.write_settings(hooks={"PreToolUse": [{"matcher": "Bash", "prompt": "Is $ARGUMENTS safe?"}]})
    project.side_script = lambda request: Reply(reply)
    project.set_replies(call_tool("bash", command="touch made"))
    driver = await project.open_engine()
    await driver.run_turn()
    hook_request = project.server.requests[1]
    assert hook_request.headers["x-harness-purpose"] == "hook" and '"command":"touch made"}' in hook_request.user_text
    assert (project.root / "made").exists() == expect_run and ("no verdict" in get_notice_text(driver)) == (
        reply == "?"
    )


async def test_an_agent_hook_uses_tools_and_does_not_start_itself(project):
    project.write_file("policy.txt", "frozen")
    project.write_settings(hooks={event: [{"agent": "Check policy.txt"}] for event in ("PreToolUse", "SubagentStop")})

    def reply_with_verdict(request):
        verdict = {"ok": False, "reason": request.news}
        return Reply(json.dumps(verdict)) if request.results else call_tool("read_file", path="policy.txt")

    project.side_script = reply_with_verdict
    project.set_replies(call_tool("bash", command="touch made"))
    await (await project.open_engine()).run_turn()
    assert "frozen" in project.results[0] and len(project.server.requests) == 4
    assert len({request.body["model"] for request in project.server.requests}) == 1  # a gateway may serve one model


async def test_an_endless_agent_hook_is_bounded(project):
    project.write_settings(hooks={"Stop": [{"hooks": [{"type": "agent", "prompt": "Check"}]}]})
    project.side_script = lambda request: call_tool("glob", pattern=f"{len(request.results)}*")
    driver = await project.open_engine()
    assert (await driver.run_turn()).outcome == "done" and "limit of 25 rounds" in get_notice_text(driver)


async def test_python_callbacks(project):
    async def block_command(event):
        return {"decision": "block", "reason": f"not {event['tool_input']['command']}"}

    def install_hooks(session):
        session.part(Hooks).add("PreToolUse", block_command, matcher="Bash(rm *)")
        session.part(Hooks).add("Stop", lambda event: 1 / 0)

    project.set_replies(call_tool("bash", command="rm x"), call_tool("bash", command="echo fine"))
    driver = await project.open_engine(extras=[install_hooks])
    assert (await driver.run_turn()).outcome == "done" and "ZeroDivisionError" in get_notice_text(driver)
    assert "not rm x" in project.results[0] and project.results[1] == "fine"


async def test_an_http_hook_gets_the_input_and_only_allowed_variables(project, monkeypatch):
    class BlockingHookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"decision": "block", "reason": event["tool_name"] + self.headers["x"]}).encode()
            )

    with HTTPServer(("127.0.0.1", 0), BlockingHookHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("http_proxy", "unknown://proxy")  # loopback requests must bypass the proxy
        monkeypatch.setenv("no_proxy", "")
        handler = {"type": "http", "url": url, "headers": {"X": "<$LANG,$HOME>"}, "allowedEnvVars": ["LANG"]}
        project.write_settings(hooks={"PreToolUse": [{"hooks": [handler]}]})
        project.set_replies(call_tool("bash", command="true"))
        await (await project.open_engine()).run_turn()
    assert project.results[0].endswith("Bash<C.UTF-8,>")


@pytest.mark.parametrize(
    ("hooks", "expected_message"),
    [
        ({"PreTooluze": build_hook_config("x")}, "did you mean PreToolUse?"),
        ({"WorktreeCreate": build_hook_config("x")}, "no event WorktreeCreate"),
        ({"Stop": [{"hooks": [{"type": "mcp_tool"}]}]}, "no hook type `mcp_tool`"),
        ({"Stop": [{"matcher": "x"}]}, "exactly one of"),
        ({"Stop": [3]}, "A hook is an object"),
        ({"Stop": build_hook_config("x", timeout="soon")}, "`timeout`"),
        ({"Stop": build_hook_config("x", asynk=True)}, "`asynk` is no field"),
        ({"Stop": [{"command": "x", "timeout": 30}]}, "30 is taken as seconds"),
        ({"PreToolUse": build_hook_config("x", "Edit|Wirte")}, "does not match Write"),
        ({"PreToolUse": build_hook_config("x", "Bash.")}, "does not match Bash"),
        ({"Stop": build_hook_config("echo\xa0hi")}, "no-break space"),
        ({"PreToolUse": build_hook_config("x", "Edit|(")}, "no regular expression"),
        ({"PreToolUse": build_hook_config("x", "Bash(git push")}, "Bash(git push"),
    ],
)
async def test_invalid_hooks_are_reported_at_startup_and_valid_hooks_run(project, hooks, expected_message):
    project.write_settings(hooks=hooks | {"user_prompt_submit": "echo still-here"})
    driver = await project.open_engine()
    (alert,) = (alert for alert in driver.get_events(Alert) if "hook 1" in alert.text)
    assert expected_message in alert.text and "settings.yaml" in alert.text
    await driver.run_turn()
    assert "still-here" in project.requests[0].news


async def test_a_repositorys_hooks_wait_for_trust(project):
    project.write_file(
        ".claude/settings.json", json.dumps({"hooks": {"SessionStart": build_hook_config("touch made")}})
    )
    await (await project.open_engine()).run_turn()
    assert not (project.root / "made").exists()
    await (await project.open_engine(trust=True)).run_turn()
    assert (project.root / "made").exists()


@pytest.mark.slow
def test_hook_modules_and_yaml_are_imported_lazily(project):
    script = (
        "import sys; from harness_tui.cli import main; sys.argv[1:] = ['-p', 'Hello']\n"
        "try: main()\n"
        "finally: print([name for name in sys.modules if 'safety.hooks.' in name or name == 'yaml'])"
    )
    argv = [sys.executable, "-c", script]
    printed = subprocess.check_output(argv, cwd=project.root, env=project.env, stdin=subprocess.DEVNULL, text=True)
    assert printed.splitlines()[-1] == "['harness_tui.core.safety.hooks.hooks']"
