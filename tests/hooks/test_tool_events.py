import pytest

from harness_tui.core.safety.events import PermissionDenied
from harness_tui.core.safety.requests import PermissionAnswer
from tests.hooks.support import (
    RECORD_INPUT_COMMAND,
    build_echo_command,
    build_event_output_command,
    build_hook_config,
    get_notice_text,
    read_recorded_inputs,
)
from tests.support.project import KEY, call_tool

TOUCH_ARGUMENTS = {"command": "touch made"}


async def run_turn_with_hooks(project, *replies, hooks, permissions=None, **flags):
    project.write_settings(hooks=hooks, permissions=permissions)
    project.set_replies(*replies)
    driver = await project.open_engine(**flags)
    await driver.run_turn()
    return driver, (project.root / "made").exists()


async def test_a_hook_reads_claude_codes_names_and_no_key(project):
    project.write_file("a.txt", "old")
    hooks = {
        event: build_hook_config(f"{RECORD_INPUT_COMMAND}; env >> ../env")
        for event in ("PreToolUse", "PostToolUse", "PostToolUseFailure")
    }
    edit = call_tool("edit_file", path="sub/../a.txt", old_text="old", new_text="new")
    (project.root / "sub").mkdir()
    driver, _ = await run_turn_with_hooks(
        project, edit, call_tool("bash", command=f"echo {KEY}; exit 4", timeout=5), hooks=hooks
    )
    before_edit, after_edit, before_bash, failed = read_recorded_inputs(project)
    path = str(project.root / "a.txt")
    assert before_edit.pop("transcript_path") and before_edit.pop("tool_use_id")
    assert before_edit == {
        "session_id": driver.session.id,
        "cwd": str(project.root),
        "permission_mode": "bypassPermissions",
        "hook_event_name": "PreToolUse",
        "tool_name": "Edit",
        "tool_input": {"file_path": path, "old_string": "old", "new_string": "new"},
    }
    assert after_edit["tool_response"]["filePath"] == path and before_bash["tool_input"]["timeout"] == 5000
    assert failed["hook_event_name"] == "PostToolUseFailure" and "status 4" in failed["error"]
    with open(failed["transcript_path"]) as transcript:  # noqa: PTH123
        assert (
            KEY
            not in str(read_recorded_inputs(project)) + (project.root.parent / "env").read_text() + transcript.read()
        )


@pytest.mark.parametrize(
    ("command", "expect_run", "expected_message"),
    [
        ("echo no-way >&2; exit 2", False, "no-way"),
        (
            f"{build_event_output_command('PreToolUse', permissionDecision='allow')}; echo still-no >&2; exit 2",
            False,
            "still-no",
        ),
        (
            build_event_output_command("PreToolUse", permissionDecision="deny", permissionDecisionReason="policy"),
            False,
            "policy",
        ),
        (f"{build_echo_command(decision='block', reason='old-form')}; exit 1", False, "old-form"),
        ("echo oops >&2; exit 1", True, "status 1: oops"),
        ("no-such-program", False, "status 127"),
        ("echo '{broken'", True, "JSON that cannot be read"),
        (build_echo_command(systemMessage="heads-up"), True, "heads-up"),
    ],
    ids=range(8),
)
async def test_exit_codes_and_json(project, command, expect_run, expected_message):
    driver, file_created = await run_turn_with_hooks(
        project, call_tool("bash", **TOUCH_ARGUMENTS), hooks={"PreToolUse": build_hook_config(command, "Bash")}
    )
    assert file_created == expect_run and expected_message in (
        get_notice_text(driver) if expect_run else project.results[0]
    )
    assert bool(driver.get_events(PermissionDenied)) != expect_run


@pytest.mark.parametrize(
    ("matcher", "expected_tools"),
    [
        ("", ["Bash", "Write", "Read"]),
        ("*", ["Bash", "Write", "Read"]),
        ("Edit|Write", ["Write"]),
        ("read_file, bash", ["Bash", "Read"]),
        ("Ba", []),
        ("Edit Ｗrite", ["Write"]),
        ("^(Re|Wr)", ["Write", "Read"]),
        ("Bash(git push *)", ["Bash"]),
        ("Bash(git commit *)|Read", ["Read"]),
        ("Write(*.txt)", ["Write"]),
    ],
)
async def test_matchers(project, matcher, expected_tools):
    calls = [call_tool("bash", command="true || git push origin"), call_tool("write_file", path="a.txt", content="")]
    await run_turn_with_hooks(
        project,
        *calls,
        call_tool("read_file", path="a.txt"),
        hooks={"PreToolUse": build_hook_config(RECORD_INPUT_COMMAND, matcher)},
    )
    assert [each["tool_name"] for each in read_recorded_inputs(project)] == expected_tools


async def test_if_filter_deduplication_and_once_option(project):
    pushes = build_hook_config(RECORD_INPUT_COMMAND, "Bash", **{"if": "Bash(echo push *)"})
    hooks = {"PreToolUse": [*pushes, *pushes, *build_hook_config("echo >> ../once", once=True)]}
    await run_turn_with_hooks(
        project, call_tool("bash", command="echo pull"), call_tool("bash", command="echo push it"), hooks=hooks
    )
    assert [each["tool_input"]["command"] for each in read_recorded_inputs(project)] == ["echo push it"]
    assert (project.root.parent / "once").read_text() == "\n"


async def test_hooks_run_concurrently_and_a_denial_takes_precedence(project):
    fifo_setup = "mkfifo ../meet 2>/dev/null; "
    allow = build_hook_config(
        f"{fifo_setup}echo > ../meet; {build_event_output_command('PreToolUse', permissionDecision='allow')}"
    )
    deny = build_hook_config(f"{fifo_setup}cat ../meet; echo met >&2; exit 2")
    _, file_created = await run_turn_with_hooks(
        project, call_tool("bash", **TOUCH_ARGUMENTS), hooks={"PreToolUse": [*allow, *deny]}
    )
    assert not file_created and "met" in project.results[0]


@pytest.mark.parametrize(
    ("rules", "expect_run"), [(None, True), ({"deny": ["Bash(touch *)"]}, False), ({"ask": ["Bash"]}, False)]
)
async def test_a_hook_allow_skips_the_prompt_but_never_overrides_a_rule(project, rules, expect_run):
    hooks = {"PreToolUse": build_hook_config(build_event_output_command("PreToolUse", permissionDecision="allow"))}
    _, file_created = await run_turn_with_hooks(
        project, call_tool("bash", **TOUCH_ARGUMENTS), hooks=hooks, permissions=rules, mode="ask", interactive=False
    )
    assert file_created == expect_run


async def test_an_ask_opens_the_modal_with_its_reason(project):
    project.write_settings(
        hooks={
            "PreToolUse": build_hook_config(
                build_event_output_command("PreToolUse", permissionDecision="ask", permissionDecisionReason="Sure?")
            )
        }
    )
    project.set_replies(call_tool("write_file", path="made", content=""))
    driver = await project.open_engine(mode="auto")
    driver.engine.send("Go")
    assert "Sure?" in (await driver.answer_request(PermissionAnswer("once"))).reason
    await driver.wait_until_idle()
    assert (project.root / "made").exists()


@pytest.mark.parametrize(("rules", "expect_run"), [(None, True), ({"deny": ["Bash(touch *)"]}, False)])
async def test_updated_input_is_what_is_checked_and_run(project, rules, expect_run):
    hooks = {
        "PreToolUse": build_hook_config(
            build_event_output_command(
                "PreToolUse", updatedInput=TOUCH_ARGUMENTS | {"description": "x", "timeout": 60_000}
            )
        )
    }
    assert (await run_turn_with_hooks(project, call_tool("bash", command="echo hi"), hooks=hooks, permissions=rules))[
        1
    ] == expect_run


async def test_after_a_tool_a_hook_informs_the_model_and_may_replace_the_output(project):
    change = build_event_output_command(
        "PostToolUse", updatedToolOutput={"stdout": "cleaned"}, additionalContext="more-context"
    )
    hooks = {"PostToolUse": [*build_hook_config("echo lint-failed >&2; exit 2"), *build_hook_config(change)]}
    _, file_created = await run_turn_with_hooks(project, call_tool("bash", command="touch made; echo raw"), hooks=hooks)
    assert file_created and project.results == ["cleaned"]
    assert "lint-failed" in project.requests[-1].news and "more-context" in project.requests[-1].news


@pytest.mark.parametrize(("event", "expect_run"), [("PreToolUse", False), ("PostToolUse", True)])
async def test_continue_false_ends_the_turn_with_a_valid_history(project, event, expect_run):
    hooks = {event: build_hook_config(build_echo_command(**{"continue": False, "stopReason": "enough"}))}
    driver, file_created = await run_turn_with_hooks(project, call_tool("bash", **TOUCH_ARGUMENTS), hooks=hooks)
    assert file_created == expect_run and len(project.requests) == 1 and "enough" in driver.session.lead.last_turn.text
    await driver.run_turn()
    assert "Interrupted" not in project.results[0]


@pytest.mark.parametrize(
    ("command", "expect_run"),
    [
        (build_event_output_command("PermissionRequest", decision={"behavior": "allow"}), True),
        (build_event_output_command("PermissionRequest", decision={"behavior": "deny", "message": "not-today"}), False),
        (
            build_event_output_command(
                "PermissionRequest", decision={"behavior": "allow", "updatedInput": {"command": "true"}}
            ),
            False,
        ),
        ("exit 2", False),
    ],
    ids=range(4),
)
async def test_a_permission_request_hook_answers_the_request(project, command, expect_run):
    hooks = {"PermissionRequest": build_hook_config(command, "Bash")}
    _, file_created = await run_turn_with_hooks(
        project, call_tool("bash", **TOUCH_ARGUMENTS), hooks=hooks, mode="ask", interactive=False
    )
    assert file_created == expect_run and ("not-today" in project.results[0]) == ("not-today" in command)


@pytest.mark.parametrize(
    "entry", [{"command": "sleep 600; exit 2", "timeout": 150}, *build_hook_config("sleep 600; exit 2", timeout=0.15)]
)
async def test_a_hook_that_times_out_is_reported_and_does_not_block(project, entry):
    driver, file_created = await run_turn_with_hooks(
        project, call_tool("bash", **TOUCH_ARGUMENTS), hooks={"PreToolUse": [entry]}
    )
    assert file_created and "more than 0.15 s" in get_notice_text(driver)


async def test_a_skill_inline_command_fires_hooks(project):
    project.write_file(".claude/commands/go.md", "!`touch made`")
    _, file_created = await run_turn_with_hooks(
        project, call_tool("load_skill", name="go"), hooks={"PreToolUse": build_hook_config("exit 2", "Bash")}
    )
    assert not file_created and "was not run" in project.results[0]
