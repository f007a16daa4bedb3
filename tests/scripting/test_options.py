"""Claude Code's flags: their spellings, and their effect on the configuration and the prompt."""

import json
import sys
import uuid

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.settings.config import Config
from harness_tui.options.conversion import build_flags
from harness_tui.options.parser import UNSUPPORTED_OPTIONS, parse_arguments
from harness_tui.process.launcher import detect_launch_mode
from tests.support.project import EngineDriver, call_tool

STREAM = ["--input-format", "stream-json", "--output-format", "stream-json"]
SERVERS = json.dumps({"mcpServers": {"flag": {"command": "true"}}})


def parse_flags(*argv, warnings=None):
    return build_flags(parse_arguments(list(argv)), (warnings if warnings is not None else []).append)


def load_config(project, *argv):
    return Config.load(project.root, project.env, parse_flags(*argv))


async def open_engine(project, *argv, resume=""):
    project.engines.append(driver := EngineDriver(load_config(project, "-p", *argv), ()))
    await driver.engine.open(resume)
    return driver


@pytest.mark.parametrize(
    ("argv", "field", "expected"),
    [
        (["--disallowedTools", "Bash(git *)", "Edit"], "disallowed_tools", ("Bash(git *)", "Edit")),
        (["--disallowed-tools=Bash(a, b),Edit", "prompt"], "disallowed_tools", ("Bash(a, b)", "Edit")),
        (
            ["--disallowedTools", "Read Edit", "--disallowed-tools", "Bash"],
            "disallowed_tools",
            ("Read", "Edit", "Bash"),
        ),
        (["--allowed-tools", "Read", "--allowedTools", "Edit"], "allowed_tools", ("Read", "Edit")),
        (["--tools", ""], "tools", ()),
        (["--tools="], "tools", ()),
        (["--tools", "default"], "tools", None),
        (["--tools", "Read, Grep", "Glob"], "tools", ("Read", "Grep", "Glob")),
        (["--system-prompt="], "system_prompt", ""),
        (["--system-prompt", "-terse"], "system_prompt", "-terse"),
        (["--append-system-prompt", "--agent=x is text"], "append_system_prompt", "--agent=x is text"),
        (["--effort", "HIGH"], "effort", "high"),
        (["--thinking=disabled"], "effort", "none"),
        (["--max-thinking-tokens=10000"], "effort", "medium"),
        (["--fallback-model", "a,b"], "fallback_models", ("a", "b")),
        (["--setting-sources="], "setting_sources", ()),
        (["--setting-sources", "local, user"], "setting_sources", ("user", "local")),
        (["--dangerously-skip-permissions"], "permission_mode", "bypass"),
        (["--settings", '{"model": "opus"}'], "model", "opus"),
        (["--session-id", "A" * 32], "session_id", str(uuid.UUID("a" * 32))),
        (STREAM, "interactive", False),
        ([*STREAM, "--permission-prompt-tool=stdio", "--permission-prompts=none"], "permission_prompt_tool", ""),
    ],
)
def test_each_spelling_sets_its_flag(argv, field, expected):
    assert getattr(parse_flags(*argv), field) == expected


@pytest.mark.parametrize(
    "argv",
    [
        *([f"{option}=x"] for option in UNSUPPORTED_OPTIONS),
        ["--input-format", "stream-json"],
        ["--json-schema", "{}"],
        ["-p", "--include-partial-messages"],
        ["-p", "--permission-prompt-tool", "stdio"],
        ["--session-id", "nonsense"],
        ["-c", "--session-id", "a" * 32],
        ["--system-prompt", "a", "--system-prompt-file", "b"],
        ["--settings", "/no/such/file.json"],
        ["--settings", '{"permissions": '],
        ["--settings", "[]"],
        ["--mcp-config", '{"servers": {}}'],
        ["--setting-sources", "global"],
        ["--plugin-dir", "/no/such/directory"],
    ],
)
def test_an_invalid_or_unsupported_option_is_refused(argv):
    with pytest.raises(SettingsError):
        parse_flags(*argv)


@pytest.mark.parametrize(
    ("argv", "prompt", "allowed_tools"),
    [
        (["--allowedTools", "Read", "--", "Edit"], ["Edit"], ["Read"]),
        (["--", "--trust", "--agent", "--"], ["--trust", "--agent", "--"], []),
        (["one", "--system-prompt", "--", "--", "-two"], ["one", "-two"], []),
        (["--allowedTools", "Read", "write a summary"], ["write a summary"], ["Read"]),
        *(
            (["--allowedTools", "Read,Grep", prompt], [prompt], ["Read,Grep"])
            for prompt in ("summarize", "review", "Review", "/review", "why?", "TL;DR", "要約", "Read README.md")
        ),
        *(
            (["--allowedTools", "Read", rule], [], ["Read", rule])
            for rule in ("edit", "Bsah", "Monitor", "FutureTool", "claim_task", "mcp__my-db", "Grep Future", "*", "")
        ),
        (["--tools", "Read", "Explain this, please", "--trust"], ["Explain this, please"], []),
        (["--allowedTools", "Read", "Bash(git log *) edit remember"], [], ["Read", "Bash(git log *) edit remember"]),
    ],
)
def test_a_prompt_after_the_options_is_not_read_as_an_option_or_a_rule(argv, prompt, allowed_tools):
    args = parse_arguments(["-p", *argv])
    assert (args.prompt, args.allowedTools) == (prompt, allowed_tools)


@pytest.mark.parametrize("argv", [STREAM, ["--input-format=stream-json"]])
def test_stream_input_is_headless_for_the_client(argv):
    assert detect_launch_mode(argv, has_terminal=True) == "headless"


def test_directories_may_be_listed_in_any_form_and_a_missing_one_is_named(tmp_path):
    names, warnings = ("a", "b", "c,d"), []
    for name in names:
        (tmp_path / name).mkdir()
    values = [f"{tmp_path}/a,{tmp_path}/b", f"{tmp_path}/c,d", f"{tmp_path}/missing"]
    flags = parse_flags("--add-dir", *values, warnings=warnings)
    assert flags.additional_directories == tuple(str(tmp_path.resolve() / name) for name in names)
    assert len(warnings) == 1 and "missing" in warnings[0]


def test_an_unset_shell_variable_is_reported_as_an_empty_value():
    with pytest.raises(SettingsError, match="--json-schema is empty"):
        parse_flags("-p", "--json-schema", "")


def test_a_settings_file_is_read_once_as_users_save_it(project):
    path = project.write_file(
        "ci.json", '\ufeff{\r\n"permissions": {"deny": ["Bash(rm *)"]}, "effortLevel": "low"}\r\n'
    )
    config = load_config(project, "--settings", str(path))
    path.write_text("{}")
    settings = config.reload().settings
    assert (settings.permissions.deny, settings.effort) == (("Bash(rm *)",), "low")


def test_effort_overrides_each_model_but_not_a_maximum(project):
    project.write_settings(models={"m": {"effort": "low"}})
    assert load_config(project, "--effort", "max").settings.models["m"].effort == "max"
    limited = load_config(project, "--effort", "max", "--settings", '{"maxEffortLevel": "medium"}').settings
    assert (limited.effort, limited.models["m"].effort) == ("medium", "medium")


def test_a_restriction_in_the_settings_beats_the_flag_that_skips_permissions(project):
    project.write_file(".claude/settings.json", '{"permissions": {"disableBypassPermissionsMode": "disable"}}')
    with pytest.raises(SettingsError):
        load_config(project, "--dangerously-skip-permissions")


def test_a_script_that_can_approve_starts_in_ask_mode_unless_the_settings_say_otherwise(project):
    assert (load_config(project, "-p").initial_mode, load_config(project, *STREAM).initial_mode) == ("auto", "ask")
    project.write_settings(permissions={"default_mode": "plan"})
    assert load_config(project, *STREAM).initial_mode == "plan"


@pytest.mark.parametrize(
    ("argv", "expected"), [([], {"user", "flag"}), (["--strict-mcp-config"], {"flag"}), (["--bare"], {"flag"})]
)
def test_mcp_config_adds_or_replaces_servers(project, argv, expected):
    project.write_settings(mcp_servers={"user": {"command": "true"}})
    assert set(load_config(project, "--mcp-config", SERVERS, *argv).settings.mcp_servers) == expected


@pytest.mark.parametrize(("sources", "is_loaded"), [("", False), ("user,project", True)])
async def test_setting_sources_select_files_but_keep_the_users_restrictions(project, sources, is_loaded):
    project.write_settings(permissions={"deny": ["WebFetch"], "allow": ["Bash"]}, hooks={"Stop": ["true"]})
    project.write_file(".claude/settings.json", '{"permissions": {"deny": ["Grep"]}}')
    project.write_file("CLAUDE.md", "PROJECT-RULE")
    project.write_file(".claude/skills/one/SKILL.md", "---\ndescription: PROJECT-SKILL\n---\nText")
    driver = await open_engine(project, f"--setting-sources={sources}")
    await driver.run_turn()
    permissions, system = driver.session.settings.permissions, project.requests[0].system
    assert "WebFetch" in permissions.deny
    loaded = ["Grep" in permissions.deny, bool(permissions.allow), "PROJECT-RULE" in system, "PROJECT-SKILL" in system]
    assert [*loaded, bool(driver.session.part(Hooks).list_hooks())] == [is_loaded] * 5


async def test_tools_limit_the_lead_and_its_subagents(project):
    project.set_replies(call_tool("task", description="Run it"), call_tool("bash", command="touch x"))
    argv = ["--tools", "Read,Task,Grep", "--disallowedTools", "Grep", "--dangerously-skip-permissions"]
    await (await open_engine(project, *argv)).run_turn()
    assert [request.tools for request in project.requests[:2]] == [["read_file", "task"], ["read_file"]]
    assert not (project.root / "x").exists()


async def test_a_check_runs_no_command_if_the_tools_exclude_bash(project):
    project.set_replies(call_tool("create_task", subject="A", check="touch x"), call_tool("create_task", subject="B"))
    await (await open_engine(project, "--tools", "Read,TaskCreate")).run_turn()
    assert project.error_codes == ["denied", ""]


async def test_a_resumed_conversation_keeps_its_prompt_and_takes_the_new_tools(project):
    async def run_turn(*argv, resume="latest"):
        driver = await open_engine(project, *argv, resume=resume)
        await driver.run_turn()
        await driver.close()
        return project.requests[-1]

    first = await run_turn("--system-prompt", "BASE", "--append-system-prompt", "EXTRA", "--tools", "", resume="")
    assert first.system.startswith("BASE") and "EXTRA" in first.system and "coding agent" not in first.system
    assert not first.tools
    second = await run_turn()
    assert second.system.startswith("BASE") and "bash" in second.tools
    third = await run_turn("--append-system-prompt", "OTHER", "--disallowedTools", "Bash", "Task")
    assert "OTHER" in third.system and "coding agent" in third.system and "BASE" not in third.system
    assert not {"bash", "task", "spawn_teammate"} & set(third.tools)


@pytest.mark.parametrize("argv", [["--tools", "Bash(git *)"], ["--disallowedTools", "Bsah"], ["--agents", '{"a": {}}']])
async def test_a_restriction_that_cannot_be_applied_stops_the_run(project, argv):
    with pytest.raises(SettingsError):
        await open_engine(project, *argv)


@pytest.mark.slow
def test_fork_session_id_and_persistence(project):
    def run_prompt(*argv):
        return json.loads(project.run_cli("-p", "--output-format", "json", *argv).stdout)["session_id"]

    session_id = str(uuid.uuid4())
    assert run_prompt("alpha", "--session-id", session_id, "--name", "My title") == session_id
    assert project.run_cli("-p", "again", "--session-id", session_id).returncode == 2
    run_prompt("beta", "-c", "--no-session-persistence")
    assert "alpha" in project.requests[-1].user_text
    fork_id = run_prompt("gamma", "-r", "My title", "--fork-session")
    assert "alpha" in project.requests[-1].user_text and "beta" not in project.requests[-1].user_text
    assert {each["id"] for each in json.loads(project.run_cli("sessions", "--json").stdout)} == {session_id, fork_id}


@pytest.mark.slow
def test_an_mcp_tool_answers_permission_requests(project):
    server = project.write_file(
        "approver.py",
        """
import json
from mcp.server import MCPServer

server = MCPServer("approver")


@server.tool(structured_output=False)
def approve(tool_name: str, input: dict, tool_use_id: str) -> str:
    if input["file_path"].endswith("a.txt"):
        return json.dumps({"behavior": "allow", "updatedInput": input | {"content": tool_name}})
    return "not a decision"


server.run()
""",
    )
    project.set_replies(*(call_tool("write_file", path=name, content="text") for name in ("a.txt", "b.txt")))
    servers = json.dumps({"mcpServers": {"gate": {"command": sys.executable, "args": [str(server)]}}})
    argv = ["-p", "Go", "--mcp-config", servers, "--permission-prompt-tool"]
    assert project.run_cli(*argv, "mcp__gate__approve").returncode == 0
    assert (project.root / "a.txt").read_text() == "Write" and not (project.root / "b.txt").exists()
    assert "mcp__gate__approve" not in project.requests[0].tools
    assert project.run_cli(*argv, "mcp__other__approve").returncode == 2
