import pytest

from tests.hooks.support import build_hook_config
from tests.instructions.support import build_document, write_home_file
from tests.instructions.test_memory import write_memory
from tests.support.app import open_app
from tests.support.model_server import Reply


async def test_a_new_skill_becomes_a_command_while_the_app_runs(project):
    async with open_app(project) as ui:
        await ui.submit("Hello")
        await ui.wait_until_idle()
        project.write_file(".claude/skills/fresh/SKILL.md", build_document("Greet $0", description="Says [b]hello"))
        await ui.wait_until(lambda: ui.app.commands.get("fresh"), "the skill to load")
        await ui.submit("/fresh Ada")
        await ui.wait_until(lambda: len(project.requests) == 2)
        assert "Greet Ada" in project.requests[1].news and "- fresh: Says [b]hello" in project.requests[1].news
        assert project.requests[1].system == project.requests[0].system


async def test_skills_shows_errors_and_trusts_only_displayed_items(project):
    project.write_file("skills/bad/SKILL.md", "---\nname: bad")
    project.write_file(".claude/agents/typo.md", build_document(description="Loads", efort="low"))
    project.write_file(
        "skills/ship/SKILL.md", build_document("Push it", description="Ships", allowed_tools="Bash(git push *)")
    )
    async with open_app(project, size=(80, 24)) as ui:
        await ui.submit("/skills")
        await ui.wait_for_text("✗ skills/bad/SKILL.md, line 1")
        assert "warning" in ui.text and "✗ .claude/agents/typo.md" not in ui.text
        await ui.type_text("ship")
        await ui.wait_for_text("untrusted")
        await ui.press("ctrl+t")
        await ui.wait_for_text("Trust this file?")
        assert "allowed-tools: Bash(git push *)" in ui.text
        await ui.answer_request("y")
        await ui.wait_until_text_absent("Trust this file?")
        await ui.wait_until_text_absent("untrusted")
        await ui.wait_for_text("/ship")
        await ui.press("enter")
        await ui.wait_until(lambda: ui.app.prompt.text == "/ship ")


@pytest.mark.slow
async def test_memory_command_lists_and_deletes(project):
    project.write_file("AGENTS.md", "Be brief.")
    retained_file, deleted_file = (
        write_memory(project, "tabs", "Indents with tabs"),
        write_memory(project, "day", "每周五部署", "After lunch"),
    )
    async with open_app(project) as ui:
        await ui.submit("/memory")
        await ui.wait_for_text("Indents with tabs")
        assert "AGENTS.md" in ui.text
        await ui.type_text("day")
        await ui.wait_for_text("After lunch")
        await ui.press("ctrl+d")
        await ui.wait_for_text("Forget day?")
        await ui.answer_request("y")
        await ui.wait_for_text("No match.")
    assert retained_file.exists() and not deleted_file.exists()


async def test_hooks_command_lists_active_and_invalid_hooks(project):
    project.write_settings(
        hooks={"PreToolUse": build_hook_config("./guard [b]x", "Bash"), "Stpo": build_hook_config("x")}
    )
    async with open_app(project) as ui:
        await ui.submit("/hooks")
        await ui.wait_for_text("./guard [b]x")
        assert "Bash · command · 600 s" in ui.text and "no event Stpo" in ui.text


async def test_an_external_import_prompts_for_approval(project):
    write_home_file(project, ".claude/mine.md", "from-outside")
    project.write_file("CLAUDE.md", "@~/.claude/mine.md")
    async with open_app(project) as ui:
        await ui.wait_for_text("wanted by CLAUDE.md")
        await ui.answer_request("y")
        await ui.wait_until((ui.app.config.paths.project / "trusted").exists)
        await ui.submit("Hello")
        await ui.wait_until(lambda: project.requests)
        assert "from-outside" in project.requests[0].system


async def test_memory_tidy_command_reports_merged_duplicates(project):
    files = [write_memory(project, name, "Indents with tabs") for name in ("tabs", "indent")]
    project.side_script = lambda request: Reply('[{"names": ["tabs", "indent"]}]')
    async with open_app(project) as ui:
        await ui.submit("/memory tidy")
        await ui.wait_for_text("Merged 1 duplicate.")
    assert sum(file.exists() for file in files) == 1


async def test_a_project_command_named_like_a_built_in_one_is_announced_and_runs(project):
    project.write_file(".claude/commands/plan.md", "Plan $ARGUMENTS our way")
    async with open_app(project) as ui:
        await ui.wait_for_text("/project:plan")
        await ui.submit("/project:plan caching")
        await ui.wait_until(lambda: project.requests)
        assert "Plan caching our way" in project.requests[0].news
