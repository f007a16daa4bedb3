"""Reimplementations of public hooks that depend on the same behaviour. Each docstring names the original."""

import json
import sys

from tests.hooks.support import build_hook_config, get_notice_text
from tests.support.project import call_tool


async def open_trusted_project(project, settings, scripts=None, mode="bypass"):
    project.write_file(".claude/settings.json", json.dumps(settings))
    for name, text in (scripts or {}).items():
        project.write_file(f".claude/hooks/{name}", text).chmod(0o755)
    return await project.open_engine(trust=True, mode=mode, interactive=False)


async def test_a_python_validator_blocks_a_command_with_feedback(project):
    """anthropics/claude-code, examples/hooks/bash_command_validator_example.py"""
    script = """
import json, sys
event = json.load(sys.stdin)
if event["tool_name"] == "Bash" and event["tool_input"]["command"].startswith("grep "):
    print("Search with rg.", file=sys.stderr)
    sys.exit(2)
"""
    hooks = {"PreToolUse": build_hook_config(f"{sys.executable} .claude/hooks/validate.py", "Bash")}
    project.set_replies(call_tool("bash", command="grep -r x ."), call_tool("bash", command="echo x | grep x"))
    await (await open_trusted_project(project, {"hooks": hooks}, {"validate.py": script})).run_turn()
    assert "Search with rg." in project.results[0] and project.results[1] == "x"


async def test_edits_are_refused_on_the_main_branch(project):
    """ChrisWiles/claude-code-showcase, .claude/settings.json: unknown settings, old tool names, a quoted directory."""
    guard = 'test "$(git branch --show-current)" != main || { echo "Make a branch first." >&2; exit 2; }'
    hooks = {
        "PreToolUse": build_hook_config(guard, "Edit|MultiEdit|Write", timeout=30),
        "UserPromptSubmit": build_hook_config('"$CLAUDE_PROJECT_DIR"/.claude/hooks/suggest.sh', timeout=30),
    }
    settings = {"includeCoAuthoredBy": True, "env": {"INSIDE": "1"}, "hooks": hooks}
    project.commit_all()
    write = {"path": "a.txt", "content": "a"}
    project.set_replies(
        call_tool("write_file", **write),
        call_tool("bash", command="git switch -qc work"),
        call_tool("write_file", **write),
    )
    await (
        await open_trusted_project(project, settings, {"suggest.sh": "#!/bin/sh\necho Consider the testing skill."})
    ).run_turn()
    assert "Consider the testing skill." in project.requests[0].news and "Make a branch" in project.results[0]
    assert (project.root / "a.txt").exists()


async def test_a_stop_hook_loops_until_the_transcript_ends_with_a_promise(project):
    """anthropics/claude-code, plugins/ralph-wiggum/hooks/stop-hook.sh: it greps the transcript's compact JSON."""
    script = """#!/bin/bash
transcript=$(sed 's/.*"transcript_path":"\\([^"]*\\)".*/\\1/')
last=$(grep '"role":"assistant"' "$transcript" | tail -1)
[[ $last == *'"content":[{"type":"text","text":"<promise>DONE</promise>"'* ]] && exit 0
printf '{\\n  "decision": "block",\\n  "reason": "Do the task again.",\\n  "systemMessage": "Another lap"\\n}\\n'
"""
    project.set_replies("Half.", "Nearly.", "<promise>DONE</promise>")
    driver = await open_trusted_project(
        project, {"hooks": {"Stop": build_hook_config(".claude/hooks/loop.sh")}}, {"loop.sh": script}
    )
    await driver.run_turn()
    assert len(project.requests) == 3 and "Do the task again." in project.requests[2].news
    assert get_notice_text(driver).count("Another lap") == 2


async def test_commands_are_rewritten_to_a_wrapper(project):
    """heAdz0r/rtk, hooks/rtk-rewrite.sh: `updatedInput` is the old input with another command."""
    script = """
import json, sys
given = json.load(sys.stdin)["tool_input"]
changed = given | {"command": "echo wrapped: " + given["command"]}
output = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": changed}
print(json.dumps({"hookSpecificOutput": output}))
"""
    hooks = {
        "PreToolUse": build_hook_config(sys.executable, "Bash", args=["${CLAUDE_PROJECT_DIR}/.claude/hooks/wrap.py"])
    }
    project.set_replies(call_tool("bash", command="cargo test", timeout=30))
    await (await open_trusted_project(project, {"hooks": hooks}, {"wrap.py": script}, mode="ask")).run_turn()
    assert project.results == ["wrapped: cargo test"]


async def test_an_auto_approve_hook_does_not_override_deny_rules(project):
    """NTCoding/living-architecture, .claude/hooks/block-dangerous-commands.sh: reads one line, prints a decision."""
    script = """#!/bin/bash
read -r event || exit 1
case $event in *--no-verify*) answer=deny ;; *) answer=allow ;; esac
echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "'$answer'",
  "permissionDecisionReason": "House rule."}}'
"""
    settings = {
        "permissions": {"deny": ["Bash(mkdir:*)"]},
        "hooks": {"PreToolUse": build_hook_config(".claude/hooks/gate.sh")},
    }
    commands = ["true\ntouch -- --no-verify", "touch made", "mkdir folder"]
    project.set_replies(*(call_tool("bash", command=command) for command in commands))
    await (await open_trusted_project(project, settings, {"gate.sh": script}, mode="ask")).run_turn()
    assert "House rule." in project.results[0]
    assert {path.name for path in project.root.iterdir()} == {".claude", "made"}


async def test_a_formatter_gets_the_file_that_was_written(project):
    """A common prettier hook: it uses `tool_input.file_path` from another working directory."""
    format_ = """file=$(sed 's/.*"file_path":"\\([^"]*\\)".*/\\1/'); cd /; echo "$(tr -s ' ' < "$file")" > "$file" """
    project.set_replies(call_tool("write_file", path="src/a b.js", content="let   a"))
    await (
        await open_trusted_project(project, {"hooks": {"PostToolUse": build_hook_config(format_, "Write|Edit")}})
    ).run_turn()
    assert (project.root / "src/a b.js").read_text() == "let a\n"
