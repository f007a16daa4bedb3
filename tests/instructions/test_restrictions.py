"""The restrictions in agent, skill and command files hold however they are spelled."""

import json

import pytest

from tests.instructions.support import build_document, get_alert_text, run_slash_command, write_home_file
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry
from tests.support.project import call_tool

WRITE_CALL = call_tool("write_file", path="made", content="")


def list_subagent_requests(project):
    return [request for request in project.requests if request.headers["x-harness-agent"] == "subagent"]


def write_agent(project, name, front_matter):
    project.write_file(f".claude/agents/{name}.md", f"---\ndescription: Reviews\n{front_matter}\n---\nReview.\n")


def start_agent(name):
    return call_tool("task", description="Go", agent=name)


def test_allowed_tools_restricts_an_agent_and_unknown_tools_are_reported(project):
    write_agent(project, "reader", "allowedTools: [Read]")
    write_agent(project, "searcher", "tools: PowerShell, codebase")
    project.set_replies(start_agent("reader"), WRITE_CALL, "Refused.", start_agent("searcher"), WRITE_CALL, "Refused.")
    stderr = project.run_cli("-p", "Go", "--permission-mode", "bypass").stderr
    assert [list(request.tools) for request in list_subagent_requests(project)] == [["read_file"]] * 2 + [[]] * 2
    assert not (project.root / "made").exists()
    assert stderr.count("`PowerShell`, `codebase`") == 1


@pytest.mark.slow
async def test_every_spelling_of_a_restriction_is_enforced(project):
    spellings = [
        "allowed-tools: Read, Grep",
        "Allowed Tools:\n  - Read",
        "tols: Read",
        "toosl: Read",
        "alowedTools: Read",
        "  tools: Read",
        "tools: Read, Write\nallowedTools: Read",
        "tools: []",
        "tools: Write(docs/**)",
        "disallowed_tools: Write",
        "disalowedTools: Write",
        "deniedTools: [Write]",
        "disallowedTools: Wirte",
        "disallowedTools: Edit(made)",
        "permisionMode: plan",
        "permissionMode: read-only",
        "permissionMode: dontAsk",
        "readonly: true",
        "isolation: worktree",
    ]
    for index, spelling in enumerate(spellings):
        write_agent(project, f"agent{index}", spelling)
    write_agent(project, "control", "tools: Write(made)")
    driver = await project.open_engine(interactive=False)
    for index, spelling in enumerate(spellings):
        project.set_replies(start_agent(f"agent{index}"), WRITE_CALL, "Refused.")
        await driver.run_turn()
        assert project.results[-1] == "Refused." and not (project.root / "made").exists(), spelling
    project.set_replies(start_agent("control"), WRITE_CALL)
    await driver.run_turn()
    assert (project.root / "made").exists()


@pytest.mark.parametrize(
    ("front_matter", "cause"),
    [
        ("permission:\n  edit: deny", "`permission`"),
        ("safeTools: Read", "`safeTools`"),
        ("disallowedTools: Bash(git push", "not a rule"),
        ("hooks: " + json.dumps({"PreToolUse": [{"command": "exit 2"}]}), "--trust"),
    ],
)
async def test_an_agent_whose_restriction_cannot_be_honoured_does_not_run(project, front_matter, cause):
    write_agent(project, "explorer", front_matter)
    project.set_replies(start_agent("explorer"))
    await (await project.open_engine(interactive=False)).run_turn()
    assert not list_subagent_requests(project) and cause in project.results[0]


@pytest.mark.parametrize(
    ("front_matter", "denied_commands"),
    [
        ("tools: Bash(echo *)", ["touch made", "echo a && touch made", "echo $(touch made)", "echo a > made"]),
        ("disallowedTools: Bash(touch *)", ["touch made", "true; /usr/bin/touch made", "c=touch; $c made"]),
    ],
)
async def test_a_command_pattern_limits_bash(project, front_matter, denied_commands):
    write_agent(project, "limited", front_matter)
    commands = [call_tool("bash", command=text) for text in (*denied_commands, "echo permitted 2>/dev/null")]
    project.set_replies(start_agent("limited"), *commands)
    await (await project.open_engine()).run_turn()
    assert not (project.root / "made").exists()
    assert list(list_subagent_requests(project)[-1].results.values())[-1].strip() == "permitted"


async def test_a_disallowed_path_is_not_searched(project):
    project.write_file("private/plan.txt", "needle hidden")
    project.write_file("public.txt", "needle shown")
    write_agent(project, "limited", "disallowedTools: Read(private/**)")
    project.set_replies(
        start_agent("limited"), call_tool("read_file", path="private/plan.txt"), call_tool("grep", pattern="needle")
    )
    await (await project.open_engine()).run_turn()
    denial, matches = list_subagent_requests(project)[-1].results.values()
    assert "limited.md" in denial and matches == "public.txt:1:needle shown"


async def test_a_disallowed_mcp_tool_cannot_be_connected_or_called(project):
    project.write_settings(mcp_servers={"s": build_stdio_entry()})
    write_agent(project, "limited", "disallowedTools: mcp__s__pid")
    project.set_replies(start_agent("limited"), build_connect_call(), build_mcp_call("pid"))
    await (await project.open_engine()).run_turn()
    request = list_subagent_requests(project)[-1]
    assert "mcp__s__echo" in request.tools and "mcp__s__pid" not in request.tools
    assert not list(request.results.values())[-1].isdigit()


async def test_a_commands_disallowed_tools_apply_to_its_turn_and_subagents(project):
    project.write_file(".claude/commands/audit.md", build_document("Audit.", disallowed_tools="Write, PowerShell"))
    project.set_replies(WRITE_CALL, call_tool("task", description="Go"), WRITE_CALL)
    driver = await project.open_engine()
    await run_slash_command(driver, "audit")
    assert not (project.root / "made").exists() and "`PowerShell`" in get_alert_text(driver)
    project.set_replies(WRITE_CALL)
    await driver.run_turn()
    assert (project.root / "made").exists()


async def test_a_misspelt_invocation_restriction_is_enforced(project):
    write_home_file(
        project, ".claude/skills/deploy/SKILL.md", build_document("Deploy.", disable_model_invokation="true")
    )
    project.set_replies(call_tool("load_skill", name="deploy"))
    await (await project.open_engine()).run_turn()
    assert project.error_codes[0] == "denied"
