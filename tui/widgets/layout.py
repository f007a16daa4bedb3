"""Layout helpers shared by dialogs."""

from collections.abc import Mapping, Sequence

from harness_tui.tui.rendering.blocks import Block, DocumentPart, DocumentParts, indent_blocks, render_table, to_blocks
from harness_tui.tui.rendering.text import Line, fit, get_plain_text, pad_line, to_line, wrap_line


def wrap_and_truncate(line: Line, width: int, max_rows: int) -> list[Line]:
    """Wrap `line` to at most `max_rows` rows, ending with an ellipsis if it was truncated."""
    wrapped = wrap_line(line, width)
    if len(wrapped) <= max_rows:
        return wrapped
    return [*wrapped[: max_rows - 1], fit([*wrapped[max_rows - 1], ("…", "muted")], width)] if max_rows > 0 else []


def fit_to_column(line: Line, width: int) -> Line:
    return pad_line(fit(line, width), width)


def highlight_selected_row(line: Line, width: int) -> Line:
    """Apply the selection background to `line`, and remove `muted`, which has too little contrast on it."""
    return [(text, f"{style.replace('muted', '')} selected") for text, style in pad_line(line, width)]


def render_properties(properties: Mapping[str, str | Line]) -> list[Block]:
    """Render `properties` as two columns, omitting empty values."""
    nonempty = {name: value for name, value in properties.items() if get_plain_text(to_line(value))}
    table_blocks = render_table([([(name, "muted")], value) for name, value in nonempty.items()], header=False)
    table_blocks[0].source = "\n".join(f"{name}: {get_plain_text(to_line(value))}" for name, value in nonempty.items())
    return table_blocks


def render_key_table(rows: Sequence[tuple[str, ...]]) -> list[Block]:
    """Render `rows`, each a key, its description, and optionally a muted suffix."""
    cells = [
        ([(key, "accent")], [(description, ""), *((f"  {text}", "muted") for text in suffixes)])
        for key, description, *suffixes in rows
    ]
    return render_table(cells, header=False)


def render_section(heading: str, parts: DocumentParts) -> list[DocumentPart]:
    return ["", [(heading, "bold accent")], *parts] if parts else []


def render_with_marker(marker: str, style: str, parts: DocumentParts) -> list[Block]:
    return indent_blocks(to_blocks(parts), [(marker, f"{style} gutter")])


def render_quote(parts: DocumentParts) -> list[Block]:
    bar = [("│ ", "faint gutter")]
    return indent_blocks(to_blocks(parts), bar, bar)
