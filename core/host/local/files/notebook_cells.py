"""Adds, removes, moves and retypes a notebook's cells, by an edit of the text that `read_file` shows."""

import hashlib
import json
import re
from typing import Any, NamedTuple

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files import edits, notebooks, splices
from harness_tui.core.host.local.files.encoding import decode_lossless, encode_lossless
from harness_tui.core.host.local.files.splices import Splice

_HEADER = re.compile(r"^\[(?:cell(?: (\d+))?: (code|markdown|raw)|output of cell (\d+))\]\r?$\n?", re.MULTILINE)
_MISTYPED_HEADER = re.compile(r"^\[cell(?: ?\d+|\b[^\]\n]*: ?\w+)?\][ \t\r]*$", re.MULTILINE | re.IGNORECASE)
_FIRST_MINOR_VERSION_WITH_IDS = 5


class _ShownCell(NamedTuple):
    number: int  # 0 if its header has none
    cell_type: str
    source: str


def has_cell_header(text: str) -> bool:
    return bool(_HEADER.search(text) or _MISTYPED_HEADER.search(text)) or notebooks.NO_CELLS_TEXT in text


def edit_cells(data: bytes, old_text: str, new_text: str, replace_all: bool, name: str) -> list[Splice]:
    """Apply the replacement to the rendering of the valid notebook `data`, and return the change to its JSON.

    A cell that remains keeps its id, metadata and outputs. Raises `HarnessError` if the result is not a list of cells.
    """
    if mistyped := _MISTYPED_HEADER.search(_HEADER.sub("", new_text)):
        headers = "[cell: code], [cell: markdown] or [cell: raw]"
        raise _build_error(name, f"{mistyped[0]!r} is not a cell header; write exactly {headers}")
    view = notebooks.render_notebook(data)
    edited = splices.apply_splices(view, edits.plan_replacement(view, old_text, new_text, replace_all, name))
    old_cells, old_outputs = _parse_view(decode_lossless(view), name)
    new_cells, new_outputs = _parse_view(decode_lossless(edited), name)
    text = decode_lossless(data)
    root = {member.key: member for member in notebooks.list_members(text, text.index("{"))}
    array = root["cells"]
    members = list(notebooks.list_members(text, array.start))
    if len(members) != len(old_cells):
        raise _build_error(name, "its text has lines that look like [cell] headers; use a Python script")
    if not set(new_outputs) <= set(old_outputs):
        raise _build_error(name, "outputs cannot be edited, and a cell starts with a line such as [cell: markdown]")
    needs_ids = "nbformat_minor" in root and root["nbformat_minor"].value in range(_FIRST_MINOR_VERSION_WITH_IDS, 100)
    indent = match[1] if (match := re.match(r'\s*\{\r?\n([ \t]*)"', text.removeprefix("\ufeff"))) else None
    newline = "" if indent is None else "\r\n" if "\r\n" in text else "\n"
    margin = newline + 2 * (indent or "")
    items = []
    for position, (cell, index) in enumerate(zip(new_cells, _match_cells(old_cells, new_cells), strict=True)):
        if index is not None and old_cells[index][1:] == cell[1:]:
            items.append(text[members[index].start : members[index].end])
            continue
        original = {} if index is None else members[index].value
        if index is not None and old_cells[index].source == cell.source:
            source = original.get("source", [])
        elif notebooks.BASE64_PLACEHOLDER in cell.source:
            raise _build_error(name, "that cell has omitted base64 data; edit its source without a [cell] line")
        else:
            source = notebooks.split_source(cell.source)
        # The preview and the write must produce the same id.
        cell_id = hashlib.sha256(b"%d %b" % (position, data)).hexdigest()[:8] if needs_ids and not original else ""
        value = _build_cell(original, cell.cell_type, source, cell_id)
        items.append(json.dumps(value, indent=indent, ensure_ascii=False, sort_keys=True).replace("\n", margin))
    body = f"[{margin}{f',{margin}'.join(items)}{newline}{indent or ''}]" if items else "[]"
    start = len(encode_lossless(text[: array.start]))
    return [Splice(start, start + len(encode_lossless(text[array.start : array.end])), encode_lossless(body))]


def _parse_view(view: str, name: str) -> tuple[list[_ShownCell], list[str]]:
    """Return the cells of a rendering, and the text of its output sections."""
    preamble, *parts = _HEADER.split(view)
    if preamble.strip() not in ("", notebooks.NO_CELLS_TEXT):
        raise _build_error(name, "text would precede the first [cell] line")
    cells = []
    outputs = []
    for number, cell_type, _, body in zip(*(parts[offset::4] for offset in range(4)), strict=True):
        if cell_type:
            cells.append(_ShownCell(int(number or 0), cell_type, body.rstrip("\n")))
        else:
            outputs.append(body.rstrip("\n"))
    return cells, outputs


def _match_cells(old_cells: list[_ShownCell], new_cells: list[_ShownCell]) -> list[int | None]:
    """Return the index in `old_cells` of each new cell. The source decides before the number, which may be a guess."""
    indexes: list[int | None] = [None] * len(new_cells)
    unmatched = dict(enumerate(old_cells))
    for key_slice in (slice(0, 3), slice(1, 3), slice(0, 1)):
        candidates = {cell[key_slice]: index for index, cell in reversed(unmatched.items())}
        for position, cell in enumerate(new_cells):
            if indexes[position] is None and (index := candidates.pop(cell[key_slice], None)) is not None:
                indexes[position] = index
                del unmatched[index]
    return indexes


def _build_cell(original: dict[str, Any], cell_type: str, source: object, new_id: str) -> dict[str, Any]:
    cell = {"metadata": {}, **original, "cell_type": cell_type, "source": source} | ({"id": new_id} if new_id else {})
    invalid_keys = ("attachments",) if cell_type == "code" else ("execution_count", "outputs")
    required: dict[str, Any] = {"execution_count": None, "outputs": []} if cell_type == "code" else {}
    return {key: value for key, value in (required | cell).items() if key not in invalid_keys}


def _build_error(name: str, reason: str) -> HarnessError:
    return HarnessError(f"Nothing was changed in {name}: {reason}.", "invalid_argument")
