"""What each mode allows, asks and refuses, and what an approval means."""

import json
import shlex

import pytest
import yaml

from harness_tui.core.events import Notice, RequestClosed, RequestOpened
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.events import PermissionDenied
from harness_tui.core.safety.permissions import audit_store
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.requests import PermissionAnswer, PlanAnswer
from harness_tui.core.safety.shell.parser import parse_command
from tests.safety.support import (
    decide_command,
    require_sandbox,
    run_bash,
    run_tool,
    run_tool_with_answer,
    start_call_until_prompt,
)
from tests.support.project import KEY, call_tool

ALLOW_ONCE, ALLOW_ALWAYS = PermissionAnswer("once"), PermissionAnswer("always")


@pytest.mark.parametrize(
    ("mode", "expect_edit", "expect_run"),
    [
        ("plan", False, False),
        ("ask", False, False),
        ("default", False, False),
        ("dontAsk", False, False),
        ("acceptEdits", True, False),
        ("auto", True, True),
        ("bypassPermissions", True, True),
    ],
)
async def test_mode_decisions_in_a_non_interactive_session(project, mode, expect_edit, expect_run):
    require_sandbox()
    project.write_file("notes.txt", "hello")
    driver = await project.open_engine(mode=mode, interactive=False)
    assert await run_bash(project, driver, "cat notes.txt | tr a-z A-Z") == "HELLO"
    await run_tool(project, driver, "write_file", path="edited", content="x")
    await run_bash(project, driver, "echo x > ran")
    assert ((project.root / "edited").exists(), (project.root / "ran").exists()) == (expect_edit, expect_run)
    denied = ["write_file"] * (not expect_edit) + ["bash"] * (not expect_run)
    assert [event.tool for event in driver.get_events(PermissionDenied)] == denied


async def test_dont_ask_denies_in_an_interactive_session(project):
    driver = await project.open_engine(mode="dontAsk")
    assert "--allowedTools 'Edit(./a.txt)'" in await run_tool(project, driver, "write_file", path="a.txt", content="x")
    result = await run_tool(project, driver, "write_file", path="it's.txt", content="x")
    assert shlex.split(result.partition("--allowedTools ")[2].removesuffix(".")) == ["Edit(./it's.txt)"]
    assert not driver.get_events(RequestOpened)


async def test_the_home_directory_makes_auto_ask(project):
    project.extra_env["HOME"] = str(project.root)
    driver = await project.open_engine(mode="auto", interactive=False)
    assert driver.session.mode == "ask"
    driver.session.set_mode("auto")
    assert "Denied" in await run_tool(project, driver, "write_file", path=".profile", content="x")


async def test_an_edit_is_shown_as_a_diff_and_its_approval_is_kept(project):
    driver = await project.open_engine(mode="ask")
    request, _ = await run_tool_with_answer(
        project, driver, ALLOW_ONCE, "write_file", path="a.txt", content="new line\n"
    )
    assert (request.subject, (project.root / "a.txt").read_text()) == ("a.txt", "new line\n")
    assert "+new line" in request.detail
    assert Notice("You allowed it once.", echo=True) in [entry for _, entry in driver.engine.read_history()]
    assert [(each.subject, each.is_allowed) for each in audit_store.list_recent_decisions(driver.session)] == [
        ("a.txt", True)
    ]


async def test_a_denial_carries_the_users_reason(project):
    driver = await project.open_engine(mode="ask")
    _, result = await run_tool_with_answer(
        project, driver, PermissionAnswer("deny", "use make"), "bash", command="touch a"
    )
    assert "use make" in result
    assert not (project.root / "a").exists()


@pytest.mark.parametrize("mode", ["ask", "auto"])
async def test_always_saves_only_the_displayed_rule(project, mode):
    for name in ("tmp/a", "other/a"):
        project.write_file(name, "x")
    project.commit_all()
    driver = await project.open_engine(mode=mode)
    request, _ = await run_tool_with_answer(project, driver, ALLOW_ALWAYS, "bash", command="git status && rm -rf ./tmp")
    assert request.suggested_rules == ("Bash(rm -rf ./tmp)",)
    assert not (project.root / "tmp").exists()
    saved = yaml.safe_load(driver.session.paths.personal_settings_file.read_text())
    assert saved == {"permissions": {"allow": ["Bash(rm -rf ./tmp)"]}}

    next_driver = await project.open_engine(mode=mode)
    assert (await decide_command(next_driver, "rm -rf ./tmp")).verdict == "allow"
    for command in ("rm -rf ./other", "rm -rf ./tmp ./other", "rm -rf ./tmp; rm -rf ./other", "rm -rf ./tmp/../other"):
        assert (await decide_command(next_driver, command)).verdict == "ask"


@pytest.mark.parametrize(
    ("command", "rule", "unmatched_command"),
    [
        ("rm -rf old*", r"Bash(rm -rf old\*)", "rm -rf old src"),
        ("rm -rf 'a b'", "Bash(rm -rf 'a b')", "rm -rf a b"),
        ("timeout 9 npm test -- -u", "Bash(npm test *)", "npm publish"),
        ("python3 tool.py", "Bash(python3 tool.py)", "python3 -c 1"),
        ("git push origin main", "Bash(git push origin main)", "git push origin main --force"),
        ("rm -rf tmp", "Bash(rm -rf tmp)", "cd src && rm -rf tmp"),
        ("cd src && rm -rf tmp", "Bash(cd src && rm -rf tmp)", "rm -rf tmp"),
        ("echo a > b", "Bash(echo a > b)", "echo a > c"),
        ("A=1 make", "Bash(A=1 make)", "A=2 make"),
    ],
)
async def test_the_suggested_rule_matches_only_its_command(project, command, rule, unmatched_command):
    driver = await project.open_engine(mode="ask")
    assert (await decide_command(driver, command)).suggested_rules == (rule,)
    driver.session.part(PermissionRuleSet).save_rules("allow", [rule])
    assert [(await decide_command(driver, each)).verdict for each in (command, unmatched_command)] == ["allow", "ask"]


async def test_always_on_a_file_with_pattern_characters_in_its_name(project):
    driver = await project.open_engine(mode="ask")
    await run_tool_with_answer(project, driver, ALLOW_ALWAYS, "write_file", path="app/[id].tsx", content="1")
    await run_tool(project, driver, "write_file", path="app/[id].tsx", content="2")
    assert (project.root / "app/[id].tsx").read_text() == "2"
    await start_call_until_prompt(project, driver, "write_file", path="app/i.tsx", content="1")


@pytest.mark.parametrize(
    ("apply_change", "expect_written"),
    [
        (lambda session: session.set_mode("auto"), True),
        (lambda session: session.set_mode("plan"), False),
        (lambda session: session.part(PermissionRuleSet).save_rules("allow", ["Edit(*.txt)"]), True),
        (lambda session: session.part(PermissionRuleSet).save_rules("deny", ["Edit(*.txt)"]), False),
    ],
)
async def test_a_waiting_request_is_decided_again_after_a_change(project, apply_change, expect_written):
    driver = await project.open_engine(mode="ask")
    opened = await start_call_until_prompt(project, driver, "write_file", path="a.txt", content="x")
    apply_change(driver.session)
    await driver.wait_until_idle()
    assert RequestClosed(opened.id) in driver.events
    assert (project.root / "a.txt").exists() == expect_written


async def test_an_interrupt_cancels_the_request(project):
    driver = await project.open_engine(mode="ask")
    opened = await start_call_until_prompt(project, driver, "bash", command="touch a")
    driver.engine.interrupt()
    await driver.wait_until_idle()
    driver.engine.answer(opened.id, ALLOW_ONCE)
    assert RequestClosed(opened.id) in driver.events
    assert not (project.root / "a").exists()


async def test_a_restriction_overrides_bypass_and_allow_rules(project):
    driver = await project.open_engine(allowed_tools=("Bash Edit",))
    driver.session.lead.restriction = "Wait for a task."
    assert "Wait for a task." in await run_bash(project, driver, "touch a")
    assert "Wait for a task." in await run_tool(project, driver, "write_file", path="a", content="")
    assert await run_bash(project, driver, "ls | wc -l") == "0"


@pytest.mark.parametrize(
    ("verdict", "rules", "mode", "expect_written"),
    [
        ("allow", {}, "ask", True),
        ("allow", {}, "plan", False),
        ("allow", {"deny": ["Edit(a)"]}, "ask", False),
        ("allow", {"ask": ["Edit(a)"]}, "ask", False),
        ("allow", {"ask": ["Write"]}, "auto", False),
        ("ask", {"allow": ["Edit"]}, "auto", False),
    ],
)
async def test_a_hook_verdict_never_overrides_a_deny_or_ask_rule(project, verdict, rules, mode, expect_written):
    async def set_verdict(call):
        call.hook_decision = (verdict, "")

    project.write_settings(permissions=rules)
    extras = [lambda session: session.callbacks.before_tool.append(set_verdict)]
    driver = await project.open_engine(mode=mode, interactive=False, extras=extras)
    await run_tool(project, driver, "write_file", path="a", content="")
    assert (project.root / "a").exists() == expect_written


async def test_turn_rules_expire_when_the_turn_ends(project):
    driver = await project.open_engine(mode="ask", interactive=False)
    driver.session.part(PermissionAuthorizer).allow_for_turn(driver.session.lead, ["Read, Bash(touch *)"], "a skill")
    await run_bash(project, driver, "touch a")
    await run_bash(project, driver, "touch b")
    assert [path.name for path in project.root.iterdir()] == ["a"]


async def test_bypass_without_rules_parses_nothing(project):
    driver = await project.open_engine()
    before = parse_command.cache_info()
    assert await run_bash(project, driver, "echo unparsed") == "unparsed"
    assert parse_command.cache_info() == before


async def test_a_key_is_redacted_from_the_request_and_the_audit_log(project):
    driver = await project.open_engine(mode="ask")
    request, _ = await run_tool_with_answer(project, driver, ALLOW_ALWAYS, "bash", command=f"touch {KEY}.txt > log")
    assert KEY not in repr(request) + repr(audit_store.list_recent_decisions(driver.session))
    assert not driver.session.paths.personal_settings_file.exists()


async def test_an_approved_plan_ends_plan_mode_and_an_edited_one_reaches_the_model(project):
    driver = await project.open_engine(mode="ask")
    driver.session.set_mode("plan")
    request, result = await run_tool_with_answer(
        project, driver, PlanAnswer(None, "too big"), "submit_plan", plan="1. All"
    )
    assert (request.mode, driver.session.mode) == ("ask", "plan")
    assert "too big" in result
    assert "Plan mode is on" in json.dumps(project.requests[0].body)
    _, result = await run_tool_with_answer(
        project, driver, PlanAnswer("auto", "1. Half"), "submit_plan", plan="1. Most"
    )
    assert "1. Half" in result
    assert driver.session.mode == "auto"
    assert len({json.dumps(request.body["tools"]) for request in project.requests}) == 1


def test_headless_lists_what_it_denied(project):
    project.set_replies(call_tool("bash", command="touch a"), call_tool("bash", command="mkdir b"))
    result = project.run_cli(
        "-p", "Go", "--permission-mode", "ask", "--output-format", "json", "--allowedTools", "Bash(mkdir:*)"
    )
    assert [each["tool_input"] for each in json.loads(result.stdout)["permission_denials"]] == [{"command": "touch a"}]
    assert [path.name for path in project.root.iterdir()] == ["b"]


async def test_reading_a_secret_via_a_symlink_parent_needs_approval(project):
    project.write_settings(sandbox={"enabled": False})
    project.write_file(".env", "A=1")
    (project.root / "link").symlink_to(project.write_file("src/deep/a", "").parent)
    driver = await project.open_engine(mode="auto")
    assert (await decide_command(driver, "cd link && cd .. && cat .env")).verdict == "ask"
    assert (await decide_command(driver, "cd src/deep && cd .. && cat deep/a")).verdict == "allow"
