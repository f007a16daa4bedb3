import json

from tests.instructions.support import build_document, get_alert_text, write_home_file
from tests.support.project import call_tool


def list_subagent_requests(project):
    return [request for request in project.requests if request.headers["x-harness-agent"] == "subagent"]


async def test_an_agent_written_for_claude_code_runs_with_its_prompt_tools_and_skills(project, api):
    write_home_file(
        project, ".claude/agents/reviewer.md", build_document("the-users", name="reviewer", description="Mine")
    )
    project.write_file("skills/style/SKILL.md", "style-guide")
    front_matter = {
        "tools": "Read, Grep, Bash(git *), NotebookEdit",
        "disallowedTools": "[Grep]",
        "skills": "\n  - style",
    }
    text = build_document(
        "You review.", name="reviewer", description="Use it: after edits", model="sonnet", **front_matter
    )
    project.write_file(".claude/agents/quality/r.md", text)
    project.set_replies(call_tool("task", description="Review", agent="Reviewer"), "All good.")
    await (await project.open_engine()).run_turn()
    (subagent_request,) = list_subagent_requests(project)
    assert "- reviewer: Use it: after edits" in project.requests[0].system and "All good." in project.results[0]
    assert (
        "You review." in subagent_request.system
        and "style-guide" in subagent_request.system
        and "the-users" not in subagent_request.system
    )
    assert sorted(subagent_request.tools) == ["bash", "read_file"]
    assert api == "anthropic" or subagent_request.body["model"] == project.requests[0].body["model"]


async def test_an_agent_can_narrow_its_mode_and_never_widen_it(project):
    project.write_file(
        ".harness/agents/bold.md", build_document(description="Bold", permissionMode="bypassPermissions")
    )
    project.write_file(".harness/agents/shy.md", build_document(description="Shy", permissionMode="plan"))
    for name, mode in (("bold", "ask"), ("shy", "bypass")):
        project.set_replies(
            call_tool("task", description="Go", agent=name), call_tool("write_file", path="made", content="")
        )
        await (await project.open_engine(mode=mode, interactive=False)).run_turn()
    assert len(list_subagent_requests(project)) == 4 and not (project.root / "made").exists()


async def test_max_turns_bounds_an_agent(project):
    project.write_file(".claude/agents/brief.md", build_document(description="Brief", maxTurns="2"))
    project.set_replies(
        call_tool("task", description="Go", agent="brief"),
        call_tool("glob", pattern="a"),
        call_tool("glob", pattern="b"),
    )
    await (await project.open_engine()).run_turn()
    assert project.error_codes[0] == "subagent_failed"


async def test_agent_hooks_apply_only_to_that_agent(project):
    hooks = json.dumps({"PreToolUse": [{"matcher": "Write", "command": "echo not-you >&2; exit 2"}]})
    write_home_file(project, ".claude/agents/guarded.md", build_document(description="Guarded", hooks=hooks))
    writes = [call_tool("write_file", path=name, content="") for name in ("theirs", "mine")]
    project.set_replies(call_tool("task", description="Go", agent="guarded"), writes[0], "Blocked.", writes[1])
    await (await project.open_engine()).run_turn()
    assert (project.root / "mine").exists() and not (project.root / "theirs").exists()


async def test_invalid_agent_files_are_reported(project):
    project.write_file(".claude/agents/vague.md", "Just a prompt")
    project.write_file(".claude/agents/odd.md", build_document(description="Odd", maxTurns="many"))
    project.write_file(".claude/agents/README.md", "About these")
    alert_text = get_alert_text(await project.open_engine())
    assert (
        "vague.md is no agent yet" in alert_text
        and "odd.md, line 3: `maxTurns`" in alert_text
        and "README" not in alert_text
    )
