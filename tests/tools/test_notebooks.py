"""A notebook is shown as its cells, without base64, and stays valid when it is edited."""

import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.host.local.files import splices
from tests.support.project import call_tool
from tests.support.strategies import CHARACTERS

IMAGE_BASE64 = base64.b64encode(random.Random(1).randbytes(60_000)).decode()


def build_cell(index):
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": [f"loss {index}\n", *["progress\n"] * 3000]},
        {
            "output_type": "display_data",
            "data": {"image/png": IMAGE_BASE64, "text/plain": ["<Figure>"]},
            "metadata": {},
        },
    ]
    source = [f"import plot_{index}\n", f'title = "é {index}"\n', "show()"]
    return {"cell_type": "code", "execution_count": index, "metadata": {}, "outputs": outputs, "source": source}


def build_notebook():
    markdown = {
        "cell_type": "markdown",
        "metadata": {},
        "source": f"# Report\n![](data:image/png;base64,{IMAGE_BASE64})",
    }
    cells = [markdown, *map(build_cell, range(12))]
    return {"cells": cells, "metadata": {"nan": float("nan")}, "nbformat": 4, "nbformat_minor": 5}


@pytest.fixture
def notebook(project):
    return project.write_file("plots.ipynb", json.dumps(build_notebook(), indent=1, ensure_ascii=False) + "\n")


def assert_all_source_and_no_base64(text):
    assert all(f'title = "é {index}"' in text and f"loss {index}" in text for index in range(12))
    assert IMAGE_BASE64[:40] not in text


def test_reading_a_notebook_gives_all_source_and_no_base64(project, notebook):
    project.set_replies(call_tool("read_file", path="plots.ipynb"))
    project.run_cli("-p", "Go")
    assert_all_source_and_no_base64(project.results[0])


async def test_mentioning_a_notebook_attaches_all_source_and_no_base64(tool_caller, project, notebook):
    await tool_caller.driver.run_turn("Explain @plots.ipynb")
    assert_all_source_and_no_base64(project.requests[-1].news)


@pytest.mark.slow
async def test_grep_searches_the_cells_with_the_line_numbers_of_a_read(tool_caller, project, notebook):
    lines = dict(
        line.split("\t", 1)[::-1] for line in (await tool_caller("read_file", path="plots.ipynb")).text.split("\n")
    )
    number = int(lines["import plot_3"])
    expected = (
        f"plots.ipynb-{number - 1}-[cell 5: code]\nplots.ipynb:{number}:import plot_3\n"
        f'plots.ipynb-{number + 1}-title = "é 3"'
    )
    for scope in ({}, {"path": "plots.ipynb"}, {"glob": "*.ipynb"}):
        assert (await tool_caller("grep", pattern="^import plot_3$", context=1, **scope)).text == expected
        assert (await tool_caller("grep", pattern=IMAGE_BASE64[:8].replace("+", "."), **scope)).text.startswith(
            "No matches"
        )
    assert (await tool_caller("grep", pattern="import plot_3", context=1)).text == expected
    assert (await tool_caller("grep", pattern="import", glob="*.py")).text.startswith("No matches")


@pytest.mark.slow
async def test_an_edit_changes_only_the_source_that_it_quotes(tool_caller, notebook):
    before = notebook.read_text()
    await tool_caller(
        "edit_file", path="plots.ipynb", old_text='plot_3\ntitle = "é 3"', new_text='plot_3\ntitle = "\\n"'
    )
    assert notebook.read_text() == before.replace('\\"é 3\\"', '\\"\\\\n\\"')
    assert "12 times" in (await tool_caller("edit_file", path="plots.ipynb", old_text="show()", new_text="x")).text
    await tool_caller("edit_file", path="plots.ipynb", old_text="show()", new_text="a\nb", replace_all=True)
    assert [cell["source"][2:] for cell in json.loads(notebook.read_text())["cells"][1:]] == [["a\n", "b"]] * 12


async def test_no_change_leaves_an_invalid_notebook(tool_caller, notebook):
    before = notebook.read_bytes()
    output_text = (await tool_caller("read_file", path="plots.ipynb")).text
    assert (await tool_caller("write_file", path="plots.ipynb", content=output_text)).is_error
    assert (await tool_caller("edit_file", path="plots.ipynb", old_text='"nbformat": 4,', new_text="oops")).is_error
    assert notebook.read_bytes() == before


async def test_a_notebook_with_a_merge_conflict_is_shown_as_text_and_can_be_repaired(tool_caller, notebook):
    valid = notebook.read_text()
    notebook.write_text(f"<<<<<<< HEAD\n{valid}")
    output_text = (await tool_caller("read_file", path="plots.ipynb")).text
    assert "<<<<<<< HEAD" in output_text and IMAGE_BASE64[:40] not in output_text
    await tool_caller("edit_file", path="plots.ipynb", old_text="<<<<<<< HEAD\n", new_text="")
    assert notebook.read_text() == valid


@given(
    st.text(CHARACTERS, max_size=20), st.sampled_from([None, 1, "\t"]), st.booleans(), st.sampled_from(["\n", "\r\n"])
)
def test_any_replacement_round_trips(new_text, indent, ensure_ascii, line_end):
    from harness_tui.core.host.local.files.notebooks import edit_notebook

    cells = [{"source": ["é\n", "<target>\n", "end"], "cell_type": "code"}, {"source": "中"}]
    data = json.dumps({"cells": cells}, indent=indent, ensure_ascii=ensure_ascii).replace("\n", line_end).encode()
    new_text = new_text.replace("\r", "")
    edited = json.loads(splices.apply_splices(data, edit_notebook(data, "<target>", new_text, False, "n.ipynb")))
    assert ["".join(cell["source"]) for cell in edited["cells"]] == [f"é\n{new_text}\nend", "中"]
