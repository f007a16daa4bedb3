"""A file is found under the spellings that people and models give it, and a failed mention is reported."""

import json
import unicodedata
from urllib.parse import quote

import pytest

from harness_tui.core.events import Alert
from tests.hooks.support import RECORD_INPUT_COMMAND, build_hook_config, read_recorded_inputs
from tests.support.project import call_tool
from tests.tools.conftest import ToolCaller

SCREENSHOT_NAME = "Screenshot 2027-01-02 at 9.41.07\u202fAM.txt"
ASCII_SCREENSHOT_NAME = SCREENSHOT_NAME.replace("\u202f", " ")
SPELLINGS = {
    SCREENSHOT_NAME: ASCII_SCREENSHOT_NAME,
    "my\xa0notes/a b.txt": "my notes/a\xa0b.txt",
    unicodedata.normalize("NFD", "résumé/한글.txt"): "résumé/한글.txt",
    "café.txt": unicodedata.normalize("NFD", "café.txt"),
    "Capture d’écran “1”.txt": 'Capture d\'écran "1".txt',
    "draft (2) & more.txt": r"draft\ \(2\)\ \&\ more.txt",
    "dragged\u202ffile.txt": "'{root}/dragged file.txt'",
    "url é.txt": "file://{root}/" + quote("url é.txt"),
}


def list_alerts(driver):
    return [alert.text for alert in driver.get_events(Alert) if "attached" in alert.text]


def test_a_name_with_a_narrow_space_is_found_with_a_plain_one(project):
    project.write_file(SCREENSHOT_NAME, "the content\n")
    project.set_replies(call_tool("read_file", path=ASCII_SCREENSHOT_NAME))
    project.run_cli("-p", "Go")
    assert project.results == ["1\tthe content"]


@pytest.mark.slow
async def test_every_spelling_reaches_the_file_in_every_tool(tool_caller, project):
    for index, (name, spelling) in enumerate(SPELLINGS.items()):
        file, path = project.write_file(name, f"content-{index}\n"), spelling.format(root=project.root)
        await tool_caller.driver.run_turn(f"See @{path}, please")
        assert f"content-{index}" in project.requests[-1].news, name
        assert f"content-{index}" in (await tool_caller("read_file", path=path)).text
        assert f"content-{index}" in (await tool_caller("grep", pattern="content", path=path)).text
        await tool_caller("edit_file", path=path, old_text="content", new_text="edited")
        assert file.read_text() == f"edited-{index}\n"
        await tool_caller("write_file", path=path, content="replaced")
        assert file.read_text() == "replaced"
    assert sum(path.is_file() for path in project.root.rglob("*")) == len(SPELLINGS)
    assert list_alerts(tool_caller.driver) == []


async def test_globs_match_other_spellings(tool_caller, project):
    for name, spelling in list(SPELLINGS.items())[:5]:
        project.write_file(name, "needle\n")
        pattern = spelling.replace(".txt", ".*")
        assert (await tool_caller("glob", pattern=pattern)).text == name
        assert (await tool_caller("grep", pattern="needle", glob=pattern)).text == f"{name}:1:needle"


async def test_an_exact_name_wins_and_an_ambiguous_one_is_not_guessed(tool_caller, project):
    for name in ("a b", "a\xa0b", "c\xa0d", "c\u202fd"):
        project.write_file(name, ascii(name))
    assert (await tool_caller("read_file", path="a b")).text == "1\t'a b'"
    assert (await tool_caller("read_file", path="c d")).is_error


async def test_rules_and_hooks_see_the_real_name(project):
    project.write_settings(
        permissions={"deny": ["Read(it’s.txt)"]}, hooks={"PreToolUse": build_hook_config(RECORD_INPUT_COMMAND)}
    )
    project.write_file("it’s.txt", "hidden thing")
    tool_caller = ToolCaller(project, await project.open_engine())
    assert (await tool_caller("read_file", path="it's.txt")).error_code == "denied"
    await tool_caller.driver.run_turn("See @it's.txt")
    assert "hidden thing" not in json.dumps(project.requests[-1].body)
    assert read_recorded_inputs(project)[0]["tool_input"]["file_path"] == str(project.root / "it’s.txt")


@pytest.mark.parametrize("mention", ["@missing.py", "@src/[id]/missing.tsx", '@"no such file"', "@Makefil"])
async def test_a_mention_that_attaches_nothing_is_reported(tool_caller, project, mention):
    project.write_file("src/app.py", "")
    await tool_caller.driver.run_turn(f"Fix {mention}.")
    (alert,) = list_alerts(tool_caller.driver)
    assert mention.strip('@"') in alert


async def test_code_addresses_and_pasted_text_are_not_reported(tool_caller):
    await tool_caller.driver.run_turn("Mail me@example.com @ noon about `use @property` and\n```\n@pytest.fixture\n```")
    tool_caller.driver.engine.send("Review\n@@ -1 +1 @@\n@app.route", display_text="Review")
    await tool_caller.driver.wait_until_idle()
    assert list_alerts(tool_caller.driver) == []
