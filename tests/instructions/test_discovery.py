"""Every skill, command, agent, hook and instruction file is loaded or reported, from any launch directory."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.instructions.template import SkillTemplate
from harness_tui.tui.command import CommandRegistry
from tests.hooks.support import build_hook_config
from tests.instructions.support import build_document, get_alert_text, run_slash_command, write_home_file
from tests.mcp.helpers import build_connect_call, build_mcp_call, build_stdio_entry, write_mcp_json
from tests.support.project import call_tool


def test_unused_command_arguments_are_sent(project):
    project.write_file(".claude/commands/outline.md", "Outline a plan for $1")
    project.run_cli("-p", "/outline add response caching")
    assert "add response caching" in project.requests[0].user_text


@given(st.lists(st.sampled_from(["$0", "$1", "$3", "$ARGUMENTS[2]", "$file", "\\$0", "$ARGUMENTS"])), st.integers(1, 5))
def test_every_argument_reaches_the_model(placeholders, word_count):
    words = [f"word{index}" for index in range(word_count)]
    rendered = "".join(SkillTemplate(" ".join(words), ["file"], {}).render(" ".join(placeholders)))
    assert all(word in rendered for word in words)


async def test_a_conflicting_command_gets_a_qualified_name(project):
    for name in ("plan", "compact", "review"):
        project.write_file(f".claude/commands/{name}.md", f"project-{name}")
    write_home_file(project, ".claude/commands/review.md", "the user's own")
    driver = await project.open_engine()
    for name in ("plan", "compact", "review"):
        assert get_alert_text(driver).count(f"/project:{name}") == 1
        await run_slash_command(driver, f"project:{name}")
        assert f"project-{name}" in project.requests[-1].news


async def test_the_reserved_names_are_the_built_in_commands(project):
    from harness_tui.core.instructions.skill_files import RESERVED_NAMES
    from harness_tui.core.instructions.skills import SkillRegistry
    from harness_tui.tui.registry import COMMANDS

    session = (await project.open_engine()).session
    names = {
        each.name
        for each in (
            *(each for each in CommandRegistry(COMMANDS, {}).list_commands() if not each.is_overridable),
            *session.part(SlashCommandRegistry).list_commands(),
        )
    }
    assert names - {"init", *(skill.name for skill in session.part(SkillRegistry).list_skills())} == RESERVED_NAMES


async def test_nested_skills_are_loaded(project):
    directories = ["frontend/forms", "pack/skills/lint", "outer", "outer/inner"]
    for directory in directories:
        project.write_file(f".claude/skills/{directory}/SKILL.md", f"body of {directory}")
    project.set_replies(*(call_tool("load_skill", name=directory.rpartition("/")[2]) for directory in directories))
    await (await project.open_engine()).run_turn()
    assert [result.split()[-1] for result in project.results] == directories


async def test_a_file_that_a_command_names_and_that_is_missing_is_reported(project):
    project.write_file(".claude/skills/go/SKILL.md", "Follow @guide.md and @docs/gone.md, with @pytest")
    project.write_file(".claude/skills/go/guide.md", "the guide")
    driver = await project.open_engine()
    await run_slash_command(driver, "go")
    assert "the guide" in project.requests[0].user_text
    assert (
        "@docs/gone.md" in get_alert_text(driver)
        and "@guide" not in get_alert_text(driver)
        and "@pytest" not in get_alert_text(driver)
    )


def test_doctor_and_startup_report_ineffective_files_before_trust(project):
    hooks = {"FileChanged": build_hook_config("true"), "PostToolUse": [{"hooks": [{"type": "mcp_tool"}]}]}
    project.write_file(".claude/settings.json", json.dumps({"hooks": hooks}))
    write_mcp_json(project, one=build_stdio_entry(envFile=".env"), two={"type": "ws", "url": "ws://example.invalid"})
    project.write_file(
        ".claude/agents/a.md", build_document(description="A", effort="heroic", permissionMode="acceptEdits")
    )
    project.write_file(".claude/agents/vague.md", "No front matter")
    project.write_file(
        ".claude/skills/s/SKILL.md", build_document("Body", model="opus", paths="*.py", allowed_tools="Teleport")
    )
    project.write_file(".claude/skills/flat.md", "Body")
    project.write_file(".claude/skills/typo/SKILL.md.txt", "Body")
    project.write_file(".claude/commands/deploy.toml", "prompt = 'x'")
    project.write_file(".claude/rules/style.md", build_document("Rule", globs="*.py"))
    project.write_file("AGENT.md", "Misnamed")
    project.write_file("CLAUDE.md", "See @docs/absent.md")
    names = [
        "FileChanged",
        "mcp_tool",
        "envFile",
        "'ws'",
        "`effort: heroic`",
        "acceptEdits",
        "vague.md",
        "`model`",
        "`paths`",
    ]
    names += ["Teleport", "flat.md", "skills/typo", "deploy.toml", "`globs`", "docs/absent.md", "AGENT.md"]
    for output in (project.run_cli("doctor").stdout, project.run_cli("-p", "Go").stderr):
        assert [name for name in names if sum(name in line for line in output.splitlines()) != 1] == [], output


def test_an_untrusted_mcp_json_with_a_trailing_comma_stops_nothing(project):
    project.write_file(".mcp.json", '{"mcpServers": {\n"s": {"command": "true"},\n}}')
    result = project.run_cli("-p", "Go")
    assert (result.returncode, result.stdout.strip()) == (0, "Done.") and ".mcp.json" in result.stderr


async def test_the_repository_roots_files_apply_in_a_subdirectory(project):
    project.write_file("scripts/guard.sh", 'echo "guarded in $CLAUDE_PROJECT_DIR" >&2; exit 2')
    project.write_file(
        ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": build_hook_config("sh scripts/guard.sh", "Bash")}})
    )
    write_mcp_json(project, s=build_stdio_entry())
    project.write_file(".claude/agents/reviewer.md", build_document(description="root-agent"))
    project.write_file(".claude/skills/style/SKILL.md", "root-skill")
    project.write_file(".claude/commands/go.md", "root-command @docs/guide.md")
    project.write_file("docs/guide.md", "root-guide")
    project.write_file("docs/shared.md", "root-import")
    project.write_file(".claude/rules/web.md", build_document("root-rule", paths="apps/web/**"))
    project.write_file("apps/web/page.ts", "page")
    project.write_file("apps/api/CLAUDE.md", "@../../docs/shared.md")
    project.commit_all()
    root, project.root = project.root, project.root / "apps/api"
    project.set_replies(
        call_tool("bash", command="true"),
        build_connect_call(),
        build_mcp_call("env"),
        call_tool("read_file", path="../web/page.ts"),
    )
    await run_slash_command(await project.open_engine(trust=True), "go")
    sent = json.dumps(project.requests[-1].body)
    assert [
        name for name in ("agent", "skill", "command", "guide", "import", "rule") if f"root-{name}" not in sent
    ] == []
    assert project.results[0].endswith(f"guarded in {root}")
    assert json.loads(project.results[2])["CLAUDE_PROJECT_DIR"] == str(root)


async def test_claude_config_dir_replaces_the_default_directory(project):
    project.extra_env["CLAUDE_CONFIG_DIR"] = str(project.home / "work")
    for directory in ("work", ".claude"):
        for name in ("CLAUDE.md", "rules/r.md", "agents/a.md", "skills/s/SKILL.md", "commands/c.md"):
            text = f"<{directory}/{name}>"
            write_home_file(
                project, f"{directory}/{name}", text if name[0] in "Cr" else build_document("Body", description=text)
            )
    await (await project.open_engine()).run_turn()
    assert project.requests[0].system.count("<work/") == 5 and "<.claude/" not in project.requests[0].system


@pytest.mark.parametrize(
    ("settings", "excluded_text"),
    [
        ({"claudeMdExcludes": ["**/CLAUDE.md"]}, "the-instructions"),
        ({"skillOverrides": {"style": "off"}}, "the-skill"),
        ({"skillOverrides": {"style": "user-invocable-only"}}, "the-skill"),
        ({"disabledMcpjsonServers": ["s"]}, "the-server"),
    ],
)
async def test_settings_exclude_files_and_servers(project, settings, excluded_text):
    project.write_file(".claude/settings.local.json", json.dumps(settings))
    project.write_file("CLAUDE.md", "the-instructions")
    project.write_file(".claude/skills/style/SKILL.md", "the-skill")
    write_mcp_json(project, s=build_stdio_entry(description="the-server"))
    await (await project.open_engine(trust=True)).run_turn()
    texts = ("the-instructions", "the-skill", "the-server")
    assert [text for text in texts if text not in project.requests[0].system] == [excluded_text]
