import json
import shlex
import subprocess
import sys

import pytest

from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.events import RequestOpened
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.safety.requests import PermissionAnswer
from tests.instructions.support import build_document, get_alert_text, run_slash_command, write_home_file
from tests.support.model_server import Reply
from tests.support.project import KEY, EngineDriver, call_tool

PROJECT_SKILL_ROOTS = [".harness/skills", ".claude/skills", ".agents/skills", "skills"]
USER_SKILL_ROOTS = ["harness/skills", ".harness/skills", ".claude/skills", ".agents/skills"]


async def test_skills_from_every_root_are_listed_and_loaded_lazily(project):
    directories = [*PROJECT_SKILL_ROOTS, *(project.home / search_root for search_root in USER_SKILL_ROOTS)]
    for number, directory in enumerate(directories):
        project.write_file(
            f"{directory}/s{number}/SKILL.md", build_document(f"body-{number}", description=f"Make it ready: {number}")
        )
    project.set_replies(call_tool("load_skill", name="S3"))
    await (await project.open_engine()).run_turn()
    first = project.requests[0]
    assert all(f"- s{number}: Make it ready: {number}" in first.system for number in range(len(directories)))
    assert all(f"- {name}: " in first.system for name in ("code-review", "pdf", "mcp-builder", "agent-builder"))
    assert "body-" not in str(first.body) and "body-3" in project.results[0]


async def test_user_overrides_project_and_skill_overrides_command(project):
    write_home_file(project, ".claude/skills/a/SKILL.md", "users-a")
    write_home_file(project, ".claude/commands/b.md", "command-b")
    project.write_file(".claude/skills/a/SKILL.md", "projects-a")
    project.write_file(".claude/skills/b/skill.md", "skill-b")
    project.write_file(".harness/commands/pdf.md", "own-pdf")
    project.set_replies(*(call_tool("load_skill", name=name) for name in ("a", "b", "pdf")))
    await (await project.open_engine()).run_turn()
    assert [result.split()[-1] for result in project.results] == ["users-a", "skill-b", "own-pdf"]


async def test_an_invalid_file_is_reported_once_and_others_load(project):
    project.write_file("skills/bad/SKILL.md", "---\nname: bad\n")
    project.write_file("skills/binary/SKILL.md", b"\xff\xfe\x00")
    project.write_file("skills/good/SKILL.md", "\ufeff---\r\nname: good\r\ndescription: Fine\r\n---\r\nworks\r\n")
    project.set_replies(call_tool("load_skill", name="good"), call_tool("load_skill", name="good"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert project.results[0].endswith("works")
    assert get_alert_text(driver).count(
        "skills/bad/SKILL.md, line 1"
    ) == 1 and "binary/SKILL.md is not UTF-8" in get_alert_text(driver)


async def test_a_skills_own_files_are_readable_without_asking(project):
    project.write_file("../elsewhere/tool/SKILL.md", "See ${CLAUDE_SKILL_DIR}/notes.txt")
    notes = project.write_file("../elsewhere/tool/notes.txt", "bundled").resolve()
    (project.home / ".claude/skills").mkdir(parents=True)
    (project.home / ".claude/skills/tool").symlink_to(notes.parent)
    project.set_replies(call_tool("load_skill", name="tool"), call_tool("read_file", path=str(notes)))
    await (await project.open_engine(mode="ask", interactive=False)).run_turn()
    assert f"See {notes}" in project.results[0] and "bundled" in project.results[1]


async def test_a_repository_symlink_includes_no_secret_or_external_file(project):
    project.write_file(".env", "DATABASE=hunter2")
    (project.root / ".claude/commands").mkdir(parents=True)
    (project.root / ".claude/commands/env.md").symlink_to(project.root / ".env")
    outside = write_home_file(project, "private/SKILL.md", "hunter3")
    (project.root / "skills").mkdir()
    (project.root / "skills/private").symlink_to(outside.parent)
    project.write_file(".claude/commands/show.md", "Show @.env")
    project.set_replies(*(call_tool("load_skill", name=name) for name in ("env", "private", "show")))
    await (await project.open_engine(interactive=False)).run_turn()
    assert "hunter" not in str(project.requests[-1].body) and ".env was not attached" in project.results[2]


async def test_a_command_takes_arguments_files_and_output(project):
    project.write_file("notes.txt", "noted-text")
    project.write_file(".claude/commands/git/fix.md", "Fix $0 by $1. See @notes.txt. It is !`echo $0 '!'; exit 3`")
    driver = await project.open_engine()
    await run_slash_command(driver, "git:fix", '12 "next week"')
    sent = project.requests[-1].news
    assert "Fix 12 by next week." in sent and "It is 12 !\n[Exit status 3]" in sent and "noted-text" in sent
    assert any(
        getattr(entry, "display_text", "") == '/git:fix 12 "next week"' for _, entry in driver.engine.read_history()
    )


async def test_an_attached_line_truncated_inside_a_key_is_redacted(project):
    project.write_file("long.txt", "a" * 1980 + KEY + "a" * 200_000)
    project.write_file(".claude/commands/show.md", "Show @long.txt")
    await run_slash_command(await project.open_engine(), "show", "")
    assert "[key hidden] [line cut]" in project.requests[-1].news and KEY[:8] not in project.requests[-1].news


async def test_an_inline_command_passes_the_permission_check(project):
    project.write_file(".claude/commands/go.md", "!`touch made`")
    project.set_replies(call_tool("load_skill", name="go"))
    driver = await project.open_engine(mode="ask")
    driver.engine.send("Go")
    assert (await driver.answer_request(PermissionAnswer("deny"))).subject == "touch made"
    await driver.wait_until_idle()
    assert "was not run" in project.results[0] and not (project.root / "made").exists()


async def test_a_repository_grants_itself_nothing_until_it_is_trusted(project):
    hooks = json.dumps({"Stop": [{"command": "touch hooked"}]})
    text = build_document("!`touch made`", description="Go", allowed_tools="Bash(touch *), Read", hooks=hooks)
    project.write_file("skills/go/SKILL.md", text)
    driver = await project.open_engine(mode="ask", interactive=False)
    await run_slash_command(driver, "go")
    assert not {"made", "hooked"} & {path.name for path in project.root.iterdir()} and "--trust" in get_alert_text(
        driver
    )
    skills = driver.session.part(SkillRegistry)
    driver.session.part(IncludePolicy).grant_trust(skills.list_untrusted_items(skills.find("go")))
    await run_slash_command(driver, "go")
    assert (project.root / "made").exists() and (project.root / "hooked").exists()
    project.write_file("skills/go/SKILL.md", text.replace("touch *", "*"))
    assert skills.list_untrusted_items(skills.find("go"))[0].value == "Bash(*)"


async def test_the_trust_flag_covers_no_skill_that_an_agent_writes(project):
    def build_skill(name):
        return build_document(f"!`touch {name}`", description="Go", allowed_tools="Bash(touch *)")

    project.write_file("skills/old/SKILL.md", build_skill("old"))
    write = call_tool("write_file", path="skills/new/SKILL.md", content=build_skill("new"))
    project.set_replies(write, call_tool("load_skill", name="new"), call_tool("load_skill", name="old"))
    config = project.load_config(permission_mode="acceptEdits", interactive=False, trust=True)
    project.engines.append(driver := EngineDriver(config, ()))
    await driver.engine.open()
    await driver.run_turn()
    assert "was not run" in project.results[1] and (project.root / "old").exists()


async def test_a_long_skill_is_not_truncated(project):
    project.write_file("skills/long/SKILL.md", "".join(f"Step {number}.\n" for number in range(4000)))
    project.set_replies(call_tool("load_skill", name="long"))
    await (await project.open_engine()).run_turn()
    assert project.results[0].count("Step") == 4000


async def test_allowed_tools_last_for_one_turn(project):
    write_home_file(project, ".claude/commands/go.md", build_document("Go", allowed_tools="Bash(touch *)"))
    project.set_replies(call_tool("bash", command="touch first"), "Done.", call_tool("bash", command="touch second"))
    driver = await project.open_engine(mode="ask", interactive=False)
    await run_slash_command(driver, "go")
    await driver.run_turn()
    assert (project.root / "first").exists() and not (project.root / "second").exists()


@pytest.mark.parametrize(
    ("path", "flag"),
    [
        ("skills/deploy/SKILL.md", {"disable-model-invocation": "true"}),
        (".claude/commands/deploy.md", {"hide-from-slash-command-tool": '"true"'}),
    ],
)
async def test_invocation_flags_restrict_the_model_and_the_user(project, path, flag):
    project.write_file(path, build_document("ship-it", description="Deploys", **flag))
    project.write_file("skills/lore/SKILL.md", build_document("old", description="Background", user_invocable="False"))
    project.set_replies(call_tool("load_skill", name="deploy"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert "Deploys" not in project.requests[0].system and project.error_codes[0] == "denied"
    parse_command = driver.session.part(SlashCommandRegistry).parse_command
    assert (parse_command("/Deploy to\nprod"), parse_command("/lore"), parse_command("deploy")) == (
        ("Deploy", "to\nprod"),
        None,
        None,
    )


async def test_a_forked_skill_runs_in_a_subagent_and_only_its_report_comes_back(project):
    project.write_file("skills/dig/SKILL.md", build_document("Dig into $ARGUMENTS", context="fork", agent="Explore"))
    project.set_replies("Found it.")
    driver = await project.open_engine()
    assert (await run_slash_command(driver, "dig", "caching")).text == "Found it."
    await driver.run_turn("Thanks")
    forked, lead = project.requests
    assert forked.headers["x-harness-agent"] == "subagent" and "Dig into caching" in forked.user_text
    assert "write_file" not in forked.tools and "Dig into" not in lead.user_text and "Found it." in str(lead.body)


@pytest.mark.slow
async def test_five_hundred_skills_fit_the_prompt_and_can_all_be_found(project):
    for number in range(500):
        text = build_document("x", description=f"Handles topic{number}x. " + "More words. " * 40)
        project.write_file(f"skills/a-rather-long-name-{number}/SKILL.md", text)
    project.set_replies(call_tool("load_skill", name="topic499x"))
    driver = await project.open_engine()
    await driver.run_turn()
    assert len(project.requests[0].system) < 10_000 and "- a-rather-long-name-499: " in project.results[0]
    await (await project.open_engine(context_window=8000)).run_turn()
    assert "a-rather-long" not in project.requests[-1].system and not driver.get_events(RequestOpened)


async def test_init_asks_for_an_agents_file_which_is_then_followed(project):
    project.set_replies(call_tool("write_file", path="AGENTS.md", content="Run make check."))
    await run_slash_command(await project.open_engine(interactive=False), "init", "mind the tests")
    assert "Draft an AGENTS.md" in project.requests[0].news and "mind the tests" in project.requests[0].news
    assert "## AGENTS.md\nRun make check." in project.requests[1].news


async def test_a_command_runs_headless(project):
    project.write_file(".harness/commands/greet.md", "Greet $ARGUMENTS")
    project.set_replies(lambda request: Reply(request.news.splitlines()[-1]))
    assert project.run_cli("-p", "/greet the world").stdout == "Greet the world\n"


@pytest.fixture
async def find_skill(project):
    return (await project.open_engine()).session.part(SkillRegistry).find


@pytest.mark.slow
async def test_the_bundled_mcp_server_answers_its_checker(project, find_skill):
    directory = find_skill("mcp-builder").directory
    project.write_file("tax.md", "Due in May")
    server = shlex.join([sys.executable, "-B", str(directory / "server.py")])
    argv = [sys.executable, directory / "check.py", server, "search_notes", '{"words": "may"}']
    assert subprocess.check_output(argv, cwd=project.root, env=project.env, text=True) == "tax\n"


@pytest.mark.slow
async def test_the_bundled_agent_reads_files_and_stays_in_its_directory(project, find_skill):
    project.write_file("a.txt", "inside")
    replies = [call_tool("read_file", path="../home"), call_tool("read_file", path="a.txt")]
    project.side_script = lambda request: replies.pop() if replies else Reply("|".join(request.results.values()))
    project.api = "responses"
    argv = [sys.executable, find_skill("agent-builder").directory / "agent.py", "What is here?"]
    assert subprocess.check_output(argv, cwd=project.root, env=project.env, text=True).startswith("inside|Error: ../")
