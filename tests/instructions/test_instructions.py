import pytest

from harness_tui.core.events import RequestOpened
from harness_tui.core.instructions.include_policy import ExternalFilesRequest
from harness_tui.core.instructions.loader import InstructionLoader
from tests.instructions.support import build_document, get_alert_text, write_home_file
from tests.support.model_server import Call, Reply
from tests.support.project import KEY, call_tool


async def capture_system_prompt(project, **flags):
    driver = await project.open_engine(**flags)
    await driver.run_turn()
    return driver, project.requests[-1].system


async def test_files_are_ordered_from_global_to_local(project):
    write_home_file(project, ".claude/CLAUDE.md", "rule-0")
    write_home_file(project, "harness/AGENTS.md", "rule-1")
    project.write_file("../CLAUDE.md", "rule-2")
    names = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/deep/style.md"]
    for number, name in enumerate(names, 3):
        project.write_file(name, f"\ufeffrule-{number}\r\n")
    _, text = await capture_system_prompt(project)
    indexes = [text.index(f"\nrule-{number}") for number in range(8)]
    assert indexes == sorted(indexes)


@pytest.mark.parametrize("duplicate_kind", ["link", "copy", "import"])
async def test_a_duplicate_file_is_included_once(project, duplicate_kind):
    project.write_file("AGENTS.md", "Use tabs.")
    if duplicate_kind == "link":
        (project.root / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        project.write_file("CLAUDE.md", "Use tabs.\n" if duplicate_kind == "copy" else "@AGENTS.md")
    assert (await capture_system_prompt(project))[1].count("Use tabs.") == 1


async def test_imports_stop_at_depth_four_and_skip_code_and_comments(project):
    project.write_file(
        "CLAUDE.md", "See @docs/1.md.\n`@span.md`\n```\n@fence.md\n<!-- kept -->\n```\n<!-- private\n@c.md -->\n"
    )
    for number in range(1, 6):
        project.write_file(f"docs/{number}.md", f"hop-{number} @{number + 1}.md @../CLAUDE.md me@span.md")
    for name in ("span", "fence", "c"):
        project.write_file(f"{name}.md", "unwanted")
    _, text = await capture_system_prompt(project)
    assert "hop-4" in text and "<!-- kept -->" in text
    assert not any(word in text for word in ("hop-5", "unwanted", "private"))


async def test_no_import_or_symlink_includes_a_secret(project):
    project.write_file(".env", "DATABASE=hunter2")
    key = write_home_file(project, ".ssh/id_ed25519", "hunter3")
    project.write_file("AGENTS.md", f"@.env @~/.ssh/id_ed25519 and {KEY}")
    (project.root / "CLAUDE.md").symlink_to(key)
    driver = await project.open_engine()
    await driver.run_turn()
    assert "hunter" not in str(project.requests[-1].body) and KEY not in project.requests[-1].system
    assert "AGENTS.md leads to .env" in get_alert_text(driver) and not driver.get_events(RequestOpened)


async def test_an_external_import_needs_approval_once(project):
    write_home_file(project, "notes.md", "from-outside")
    project.write_file("AGENTS.md", "@~/notes.md")
    driver, text = await capture_system_prompt(project)
    assert "from-outside" not in text
    request = await driver.answer_request(True)
    assert isinstance(request, ExternalFilesRequest) and request.trust_items[0].value == str(project.home / "notes.md")
    await driver.run_turn()
    await driver.run_turn()
    assert "from-outside" in project.requests[-1].user_text
    second_driver, text = await capture_system_prompt(project)
    assert "from-outside" in text and not second_driver.get_events(RequestOpened)


async def test_headless_reports_a_skipped_external_import(project):
    write_home_file(project, "notes.md", "from-outside")
    write_home_file(project, "mine.md", "my-own-import")
    write_home_file(project, ".claude/CLAUDE.md", "@~/mine.md")
    project.write_file("AGENTS.md", "@../home/notes.md")
    driver, text = await capture_system_prompt(project, interactive=False)
    assert "my-own-import" in text and "from-outside" not in text and "--trust" in get_alert_text(driver)


async def test_scoped_instructions_are_sent_once_on_file_access(project):
    project.write_file("api/AGENTS.md", "api-rule")
    project.write_file("web/CLAUDE.md", "web-rule")
    project.write_file(".claude/rules/types.md", build_document("typed-rule", paths='\n  - "api/**/*.{py,pyi}"'))
    project.write_file(".claude/rules/css.md", build_document("css-rule", paths="**/*.css, **/*.scss"))
    project.write_file(".claude/rules/bad.md", build_document("bad-rule", paths='"[z-a]"'))
    project.write_file("api/v1/a.py", "a")
    project.write_file("api/v1/b.py", "b")
    reads = Reply(calls=[Call("read_file", {"path": f"api/v1/{name}.py"}) for name in "ab"])
    project.set_replies(
        reads, call_tool("read_file", path="./api/v1/a.py"), call_tool("write_file", path="x.scss", content="")
    )
    driver, text = await capture_system_prompt(project)
    assert "bad.md: `paths`" in get_alert_text(driver)
    user_text = project.requests[-1].user_text
    assert "-rule" not in text and "web-rule" not in user_text and "css-rule" not in project.requests[-2].user_text
    assert [user_text.count(f"{name}-rule") for name in ("api", "typed", "css")] == [1, 1, 1]


async def test_a_change_is_sent_as_a_note_without_changing_the_prompt(project):
    project.write_file("AGENTS.md", "old-rule")
    driver, before = await capture_system_prompt(project)
    project.write_file("AGENTS.md", "new-rule")
    driver.session.part(InstructionLoader).reload()
    await driver.run_turn()
    assert project.requests[-1].system == before and "new-rule" in project.requests[-1].news
    await driver.close()
    (project.root / "AGENTS.md").unlink()
    assert (await capture_system_prompt(project, resume="latest"))[1] == before
    assert "no longer holds" in project.requests[-1].news


async def test_a_large_file_is_truncated_and_an_invalid_one_reported(project):
    project.write_file("AGENTS.md", "A long line of advice.\n" * 50_000)
    project.write_file("CLAUDE.md", "short-rule")
    project.write_file("CLAUDE.local.md", "rule".encode("utf-16"))
    driver, text = await capture_system_prompt(project, context_window=32_000)
    assert len(text) < 36_000 and "short-rule" in text and "[Cut here" in text
    assert "Shorten AGENTS.md" in get_alert_text(driver) and "CLAUDE.local.md is not UTF-8" in get_alert_text(driver)


async def test_a_symlink_cycle_does_not_fail_the_turn(project):
    (project.root / "AGENTS.md").symlink_to("CLAUDE.md")
    (project.root / "CLAUDE.md").symlink_to("AGENTS.md")
    assert (await (await project.open_engine()).run_turn()).outcome == "done"


async def test_both_instruction_files_in_the_home_directory_are_loaded(project):
    write_home_file(project, "AGENTS.md", "rule-a")
    write_home_file(project, "CLAUDE.md", "rule-b")
    _, text = await capture_system_prompt(project)
    assert text.count("rule-a") == text.count("rule-b") == 1
