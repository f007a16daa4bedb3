import re
import sys
from pathlib import Path
from typing import get_args, get_origin

import msgspec
import pytest
import yaml

from harness_tui.core.settings.schema import Settings
from harness_tui.core.settings.section import Section, normalise_keys
from tests.project.test_install import ROOT, run_checked
from tests.support.project import call_tool

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def iter_setting_names(section, prefix=""):
    for field in msgspec.structs.fields(section):
        inner = [k for k in (field.type, *get_args(field.type)) if isinstance(k, type) and issubclass(k, Section)]
        if inner:
            keyed = "NAME." if get_origin(field.type) is dict else ""
            yield from [prefix + field.name] if str in get_args(field.type) and not keyed else []
            yield from iter_setting_names(inner[0], f"{prefix}{field.name}.{keyed}")
        else:
            yield prefix + field.name


def test_the_settings_page_lists_exactly_the_settings():
    documented_names = re.findall(
        r"^\| `([a-z_]+(?:\.\w+)*)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    assert set(documented_names) == set(iter_setting_names(Settings))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_settings_examples_are_valid(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
        assert (page.parent / Path(target)).exists()
    for example in extract_code_blocks(page, "yaml"):
        msgspec.convert(normalise_keys(yaml.safe_load(example), Settings), Settings, strict=False)


def test_the_embedding_example_runs(project):
    project.api = "chat"
    (example,) = extract_code_blocks(ROOT / "docs/headless.md", "python")
    assert run_checked(sys.executable, "-c", example, cwd=project.root, env=project.env) == "Done."


async def test_the_example_tool_works(project):
    scope = {}
    exec(extract_code_blocks(ROOT / "docs/architecture.md", "python")[0], scope)
    project.write_file("a.txt", "12345")
    project.set_replies(call_tool("file_size", path="a.txt"))
    await (await project.open_engine(mode="ask", extras=[lambda session: session.add_tools(scope["TOOL"])])).run_turn()
    assert project.results == ["5 bytes"]
