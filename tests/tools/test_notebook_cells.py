import json

import pytest

from harness_tui.core.host.local.files.notebook_cells import edit_cells
from harness_tui.core.host.local.files.splices import apply_splices
from tests.support.errors import raises_code
from tests.support.project import call_tool

OUTPUTS = [{"name": "stdout", "output_type": "stream", "text": ["1\n"]}]
CODE = {"cell_type": "code", "execution_count": 1, "metadata": {"tags": ["é"]}}
CELLS = [
    {"cell_type": "markdown", "id": "a", "metadata": {}, "source": ["# Title\n"]},
    {**CODE, "id": "b", "outputs": OUTPUTS, "source": ["x = 1\n", "print(x)"]},
    {**CODE, "id": "c", "outputs": [], "source": ["print(x)"]},
    {**CODE, "id": "d", "outputs": [], "source": []},
]


def encode_notebook(cells):
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    return (json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n").encode()


def apply_edit(old_text, new_text, data=None):
    data = data or encode_notebook(CELLS)
    return bytes(apply_splices(data, edit_cells(data, old_text, new_text, False, "a.ipynb")))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("[cell 3: code]\nprint(x)\n", "", [0, 1, 3]),
        ("[cell 2: code]\nx = 1\nprint(x)\n", "", [0, 2, 3]),
        ("[cell 3: code]\nprint(x)", "[cell 3: code]\ny", [0, 1, CELLS[2] | {"source": ["y"]}, 3]),
        ("[cell 4: code]\n", "[cell 4: code]\na\nb", [0, 1, 2, CELLS[3] | {"source": ["a\n", "b"]}]),
        ("[cell 3: code]\nprint(x)\n[cell 4: code]\n", "[cell 3: code]\n[cell 4: code]\nprint(x)", [0, 1, 3, 2]),
        (
            "[cell 2: code]",
            "[cell 2: raw]",
            [0, {"cell_type": "raw", "id": "b", "metadata": CODE["metadata"], "source": CELLS[1]["source"]}, 2, 3],
        ),
    ],
)
def test_cells_are_removed_moved_and_changed(old_text, new_text, expected):
    cells = [CELLS[each] if isinstance(each, int) else each for each in expected]
    assert apply_edit(old_text, new_text) == encode_notebook(cells)


@pytest.mark.parametrize("new_text", ["[cell: code]\ny\n[cell 2: code]", "[cell 2: code]\ny\n[cell 3: code]"])
@pytest.mark.parametrize(("bom", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_an_inserted_cell_has_its_own_id_and_no_output(new_text, bom, newline):
    data = apply_edit("[cell 2: code]", new_text, bom + encode_notebook(CELLS).replace(b"\n", newline))
    cells = json.loads(data)["cells"]
    assert data == bom + encode_notebook(cells).replace(b"\n", newline)
    inserted = cells.pop(1)
    assert cells == CELLS
    assert (inserted["source"], inserted["outputs"], len(inserted["id"])) == (["y"], [], 8)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("[cell 1: markdown]", "lost\n[cell 1: markdown]"),
        ("[cell 3: code]", "lost\n[cell 3: code]"),
        ("[cell 4: code]", "[cell 4: python]"),
        *(
            ("[cell 2: code]", f"{header}\nText\n[cell 2: code]")
            for header in ("[cell]", "[Cell: markdown]", "[cell:markdown]", "[cell: markdown] ", "[cell 2]")
        ),
    ],
)
def test_text_that_belongs_to_no_cell_is_refused(old_text, new_text):
    with raises_code("invalid_argument"):
        apply_edit(old_text, new_text)


async def test_edit_file_adds_cells(project):
    path = project.write_file("a.ipynb", encode_notebook([]))
    project.set_replies(
        call_tool("edit_file", path="a.ipynb", old_text="[notebook without cells]", new_text="[cell: code]\nx = 1"),
        call_tool("edit_file", path="a.ipynb", old_text="x = 1", new_text="x = 2\n[cell: markdown]\nDone"),
    )
    await (await project.open_engine()).run_turn()
    cells = json.loads(path.read_text())["cells"]
    assert [(cell["cell_type"], cell["source"]) for cell in cells] == [("code", ["x = 2"]), ("markdown", ["Done"])]
