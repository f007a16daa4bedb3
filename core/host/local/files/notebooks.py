"""Jupyter notebooks: a text view without base64 data, and edits to cell sources that keep the JSON valid."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files import edits, splices
from harness_tui.core.host.local.files.encoding import decode_lossless, encode_lossless, normalize_newlines
from harness_tui.core.host.local.files.splices import Splice
from harness_tui.core.text import replace_surrogates, strip_control_chars

MAX_OUTPUT_CHARS = 600
BASE64_PLACEHOLDER = "[base64 omitted]"
NO_CELLS_TEXT = "[notebook without cells]"
# The lookahead excludes DNA sequences.
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{100,}+|(?<![A-Za-z0-9+/])(?![ACGTUN]{100})[A-Za-z0-9+/]{1000,}+=*")
_SEPARATORS = re.compile(r"[\s,:]*")
_LIST_LAYOUT = re.compile(r"\[(\s*).*\S(\s*)\]", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class _JsonMember(NamedTuple):
    """A member of a JSON object or array, with the span of its value in the text."""

    key: str
    value: Any
    start: int
    end: int


def is_notebook(path: Path | str) -> bool:
    return str(path).lower().endswith(".ipynb")


def is_valid_notebook(data: bytes) -> bool:
    return _parse_cells(data) is not None


def split_source(source: str) -> list[str]:
    """Return the lines of a cell's `source`, as Jupyter stores them."""
    return _LINE.findall(source)


def render_notebook(data: bytes) -> bytes:
    """Return the cells of the notebook `data` as UTF-8 text. An invalid notebook keeps its lines, without base64."""
    cells = _parse_cells(data)
    if cells is None:
        return encode_lossless(_omit_base64(decode_lossless(data)))
    lines = []
    for number, cell in enumerate(cells, 1):
        lines += [f"[cell {number}: {cell.get('cell_type', 'code')}]", _omit_base64(_join_text(cell.get("source")))]
        if isinstance(outputs := cell.get("outputs"), list) and outputs:
            lines += [f"[output of cell {number}]", _render_outputs(outputs)]
    return replace_surrogates("".join(f"{normalize_newlines(line)}\n" for line in lines) or NO_CELLS_TEXT).encode()


def edit_notebook(data: bytes, old_text: str, new_text: str, replace_all: bool, name: str) -> list[Splice]:
    """Replace `old_text` in the cell sources of the notebook `data`, or in its JSON if no source contains it.

    Raises `HarnessError` if `old_text` is missing or ambiguous, or if the result would not be a valid notebook.
    """
    if _parse_cells(data) is None:
        return edits.plan_replacement(data, old_text, new_text, replace_all, name)
    text = decode_lossless(data)
    needle = normalize_newlines(old_text)
    counts = [(source, normalize_newlines(_join_text(source.value)).count(needle)) for source in _find_sources(text)]
    total = sum(count for _, count in counts) if needle else 0
    if total > 1 and not replace_all:
        raise HarnessError(
            f"old_text occurs {total} times in the cells of {name}, so nothing was changed. "
            "Add the text around it to make it unique, or set replace_all.",
            "ambiguous_match",
        )
    if total:
        return [_edit_source(text, source, old_text, new_text, replace_all, name) for source, count in counts if count]
    if needle not in normalize_newlines(text):
        raise HarnessError(
            f"old_text is not in the source of any one cell of {name}. Quote it as read_file shows it. "
            "To add or remove a cell, include its [cell N: code] line.",
            "no_match",
        )
    changes = edits.plan_replacement(data, old_text, new_text, replace_all, name)
    validate_changes(data, changes, name)
    return changes


def validate_changes(data: bytes, changes: list[Splice], name: str) -> None:
    """Raise `HarnessError` if `changes` would make the valid notebook `data` invalid."""
    if _parse_cells(splices.apply_splices(data, changes)) is None and _parse_cells(data) is not None:
        raise HarnessError(
            f"{name} is a notebook, stored as JSON, and this change would make it invalid, so nothing was written. "
            "Use edit_file on the cells, as read_file shows them.",
            "invalid_argument",
        )


def _parse_cells(data: bytes | bytearray) -> list[dict[str, Any]] | None:
    try:
        cells = json.loads(decode_lossless(data).removeprefix("\ufeff"))["cells"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return cells if isinstance(cells, list) and all(isinstance(cell, dict) for cell in cells) else None


def _join_text(value: Any) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _omit_base64(text: str) -> str:
    return _BASE64.sub(BASE64_PLACEHOLDER, text)


def _render_outputs(outputs: list[Any]) -> str:
    parts = []
    for output in (each for each in outputs if isinstance(each, dict)):
        bundle = output["data"] if isinstance(output.get("data"), dict) else {}
        error = f"{output['ename']}: {output.get('evalue', '')}" if "ename" in output else ""
        parts.append(error or _join_text(output.get("text") or bundle.get("text/plain")).rstrip())
        parts += [f"[{media_type} omitted]" for media_type in bundle if media_type != "text/plain"]
    text = strip_control_chars(_omit_base64(normalize_newlines("\n".join(filter(None, parts)))))
    if len(text) <= MAX_OUTPUT_CHARS:
        return text
    half = MAX_OUTPUT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters omitted; they are in the JSON]\n{text[-half:]}"


def list_members(text: str, start: int) -> Iterator[_JsonMember]:
    """Yield the members of the valid JSON object or array that opens at index `start` of `text`."""
    decoder = json.JSONDecoder()

    def skip_separators(index: int) -> int:
        match = _SEPARATORS.match(text, index)
        return match.end() if match else index

    position = skip_separators(start + 1)
    while text[position] not in "]}":
        key = ""
        if text[start] == "{":
            key, end = decoder.raw_decode(text, position)
            position = skip_separators(end)
        value, end = decoder.raw_decode(text, position)
        yield _JsonMember(key, value, position, end)
        position = skip_separators(end)


def _find_sources(text: str) -> Iterator[_JsonMember]:
    cells = {member.key: member for member in list_members(text, text.index("{"))}["cells"]
    for cell in list_members(text, cells.start):
        yield from (member for member in list_members(text, cell.start) if member.key == "source")


def _edit_source(text: str, source: _JsonMember, old_text: str, new_text: str, replace_all: bool, name: str) -> Splice:
    """Return the splice that rewrites one `source` value of `text` in its existing JSON layout."""
    before = _join_text(source.value).encode(errors="surrogatepass")
    after = decode_lossless(
        splices.apply_splices(before, edits.plan_replacement(before, old_text, new_text, replace_all, name))
    )
    raw_source = text[source.start : source.end]
    ensure_ascii = text.isascii() and "\\u" in raw_source
    if layout := _LIST_LAYOUT.fullmatch(raw_source):
        items = f",{layout[1]}".join(json.dumps(line, ensure_ascii=ensure_ascii) for line in split_source(after))
        replacement = f"[{layout[1]}{items}{layout[2]}]" if items else "[]"
    else:
        replacement = json.dumps(after, ensure_ascii=ensure_ascii)
    start = len(encode_lossless(text[: source.start]))
    return Splice(start, start + len(encode_lossless(raw_source)), encode_lossless(replacement))
