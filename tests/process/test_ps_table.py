import pytest
from rich.cells import cell_len

from harness_tui.subcommands.ps import format_table


@pytest.mark.parametrize("text", ["word" * 30, "漢字" * 30])
@pytest.mark.parametrize("max_width", [60, 80, 160])
def test_each_row_fits_the_terminal_and_keeps_the_end_of_its_directory(text, max_width):
    status = {"id": "e24971f0", "state": "working", "attached": True, "cost_usd": 1.5, "tasks_done": 3}
    status |= {"tasks_total": 8, "directory": f"/srv/{text}/parser", "title": text, "waiting_for": text}
    lines = format_table([status], max_width).split("\n")
    assert max(map(cell_len, lines)) <= max_width
    assert "/parser  " in lines[1]
