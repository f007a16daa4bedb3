"""Renders each kind of history entry, collapsed or expanded."""

import json
import re
from collections.abc import Sequence
from functools import partial

from harness_tui.core.events import NoticeLevel
from harness_tui.core.models.messages import ToolCall, ToolResult, UserMessage, decode_json_list
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.rendering.blocks import Block, indent_blocks, render_app_message, render_text
from harness_tui.tui.rendering.code import render_code
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.rendering.text import (
    Line,
    Span,
    fill_background,
    fit,
    is_continuation_row,
    join_lines,
    measure_line,
    style_inline_code,
)

TODO_STYLES = {  # icon, icon style, text style
    "pending": ("□", "muted", ""),
    "in_progress": ("▸", "accent", "bold"),
    "completed": ("✓", "success", "muted"),
}
_LEVEL_ICONS = {
    "info": ("· ", "muted"),
    "success": ("✓ ", "success"),
    "warning": ("! ", "warning"),
    "error": ("✗ ", "error"),
}
_ORIGIN_ICONS = {"mail": "✉", "job": "●", "cron": "◷", "shell": "!", "summary": "≡", "parent": "›"}
_SECONDARY_ARGUMENTS = {
    "task": "description",
    "spawn_teammate": "role",
    "send_message": "content",
    "review_plan": "feedback",
}
"""The argument that a call's row shows after its subject."""
_GUTTER_BAR = [("  │ ", "faint gutter")]
_ERROR_LINE = re.compile(r"^.+?:\d+:\d+: .+", re.MULTILINE)  # an error that an edit introduced
_DIFF_HEADER_LINES = 3
_MAX_OUTLINE_DEPTH = 6  # deeper values are shown as JSON
_PREVIEW_LINES = 4
_LIVE_PREVIEW_LINES = 6
_DIFF_PREVIEW_LINES = 16
_MESSAGE_PREVIEW_LINES = 12


def render_notice(content: str, level: NoticeLevel) -> list[Block]:
    icon, style = _LEVEL_ICONS[level]
    return indent_blocks(render_app_message(content, "" if level == "success" else style), [(icon, f"{style} gutter")])


def render_user_message(message: UserMessage, expanded: bool) -> list[Block]:
    if message.origin != "user":
        return render_inbox_message(message, expanded)
    message_text = message.text if expanded else message.display_text or message.text
    has_labels = bool(message.images) and "[image #" in message_text
    message_text += f"\n[{pluralize(len(message.images), 'image')}]" if message.images and not has_labels else ""
    body = (
        render_text(message_text.strip(), "bold")
        if expanded
        else _render_excerpt(message_text.strip(), _MESSAGE_PREVIEW_LINES, "bold", wrap_lines=True)
    )
    return [_add_surface_background(block) for block in indent_blocks(body, [("› ", "bold accent gutter")])]


def render_queued_messages(messages: Sequence[UserMessage]) -> list[Block]:
    """Render one row per queued user message. More than two messages of other origins share one row."""
    rows = [("›", message.display_text or message.text) for message in messages if message.origin == "user"][
        -_PREVIEW_LINES:
    ]
    others = [message for message in messages if message.origin != "user"]
    if len(others) > 2:
        senders = ", ".join(dict.fromkeys(message.sender or message.origin for message in others))
        rows.insert(0, ("✉", f"{len(others)} from {senders}"))
    else:
        rows[:0] = [
            (_ORIGIN_ICONS[each.origin] + (each.sender and f" {each.sender}:"), each.display_text or each.text)
            for each in others
        ]
    lines = (
        [(f"{sender_label} ", "accent gutter"), (one_line(message_text, 400), "muted")]
        for sender_label, message_text in rows
    )
    marks = ["queued"] * (len(rows) - 1) + ["queued · ↑ edits it" if len(others) < len(messages) else "queued"]
    return [_render_header(line, [(marker, "muted italic gutter")]) for line, marker in zip(lines, marks, strict=False)]


def render_thinking(content: str, expanded: bool, is_streaming: bool = False) -> list[Block]:
    content = content.strip()
    title = [("∴ ", "keyword gutter"), ("Thinking" if is_streaming else "Thought", "muted italic")]
    if expanded:
        return [_render_header(title), *indent_blocks(render_text(content, "muted italic"), _GUTTER_BAR, _GUTTER_BAR)]
    if is_streaming:
        tail = render_text(" ".join(content[-1000:].split()), "muted italic")[0]
        return [
            _render_header(title),
            *indent_blocks([Block(lambda width: tail.get_lines(width)[-3:])], _GUTTER_BAR, _GUTTER_BAR),
        ]
    return [_render_header([*title, ("  " + one_line(content, 300), "muted italic")])]


def render_tool_call(call: ToolCall, result: ToolResult | None, output: str | None, expanded: bool) -> list[Block]:
    """Render `call` and its `result`. `output` is the live output of a running call, otherwise None."""
    icon, style = _get_call_icon(call, result, running=output is not None)
    command = call.arguments.get("command")
    command = command.strip() if isinstance(command, str) else ""
    subject = one_line(command[:2000].replace("\n", " ↵ "), 300) or call.subject
    if todos := _parse_todos(call):
        subject = next((one_line(content, 300) for status, content in todos if status == "in_progress"), "")
    head = [(icon, f"{style} gutter"), (call.name, "bold"), (f" {subject}".rstrip(), "")]
    if (secondary_text := one_line(str(call.arguments.get(_SECONDARY_ARGUMENTS.get(call.name, ""), "")), 300))[
        :200
    ] not in subject:
        head.append((f"  {secondary_text}", "muted"))
    if result and result.diff:
        preview_block = Block(partial(_layout_diff_preview, result.diff), result.diff)
        body = render_diff(result.diff, show_file_names=False) if expanded else [preview_block]
        if errors := "\n".join(_ERROR_LINE.findall(result.text)):
            body += render_text(errors, "error") if expanded else _render_excerpt(errors, _PREVIEW_LINES, "error")
        return [_render_header(head, _format_result_summary(result)), *indent_blocks(body, [("  ", "gutter")])]
    body = _render_arguments(call) if expanded else []
    content = (result.text if result else output or "").rstrip()
    style = "error" if result and result.is_error and call.name != "bash" else "muted"
    if content and expanded:
        body += render_text(content, style)
    elif (not result or result.is_error or _should_preview_result(call)) and (
        content := _strip_model_only_text(content, result)
    ):
        body += _render_excerpt(
            content, _PREVIEW_LINES if result else _LIVE_PREVIEW_LINES, style, call.name == "bash", style == "error"
        )
    return [
        _render_header(head, _format_result_summary(result) if result else [], command or None),
        *indent_blocks(body, _GUTTER_BAR, _GUTTER_BAR),
    ]


def render_inbox_message(message: UserMessage, expanded: bool) -> list[Block]:
    """Render a teammate message, job result, scheduled prompt, summary or `!` command."""
    icon, style = ("✗", "error") if message.failed else (_ORIGIN_ICONS[message.origin], "info")
    content = (message.text if expanded else message.display_text or message.text).strip()
    title = f"from {message.sender}" if message.origin == "mail" else message.sender or message.origin
    if is_command_output := message.origin in ("shell", "job"):
        title, _, content = content.removeprefix("$ ").partition("\n")
    max_lines = _MESSAGE_PREVIEW_LINES if message.origin in ("shell", "mail") else _PREVIEW_LINES
    body = (
        render_text(content, "muted")
        if expanded
        else _render_excerpt(content, max_lines, "muted", is_command_output, wrap_lines=not is_command_output)
    )
    head = indent_blocks(
        (render_app_message if message.origin == "job" else render_text)(title[:2000], style),
        [(f"{icon} ", f"bold {style} gutter")],
    )
    return [*head, *indent_blocks(body if content else [], _GUTTER_BAR, _GUTTER_BAR)]


def _strip_model_only_text(content: str, result: ToolResult | None) -> str:
    """Return `content` without the `model_only_text` of `result`."""
    if result and (model_only_text := result.model_only_text.strip()):
        before, _, after = content.rpartition(model_only_text)
        content = before.rstrip("\n") + after
    return content.strip("\n")


def _get_call_icon(call: ToolCall, result: ToolResult | None, running: bool) -> Span:
    if not result:
        return ("● ", "accent") if running else ("○ ", "faint")
    if result.is_error:
        return "✗ ", "error"
    return ("→ ", "info") if call.name == "bash" and result.summary.startswith("job_") else ("✓ ", "success")


def _should_preview_result(call: ToolCall) -> bool:
    """Return whether the collapsed view of `call` shows an excerpt of its result."""
    return call.name in ("bash", "task", "check_background") and not call.arguments.get("run_in_background")


def _parse_todos(call: ToolCall) -> list[tuple[str, str]]:
    """Return the status and content of each todo; empty unless `call` is a valid `todo_write`."""
    try:
        todos = decode_json_list(call.arguments["todos"]) if call.name == "todo_write" else ()
        found = [(todo["status"], str(todo["content"])) for todo in todos]
        return found if all(status in TODO_STYLES for status, _ in found) else []
    except (KeyError, TypeError):
        return []


def _render_todo(status: str, content: str) -> list[Block]:
    marker, mark_style, style = TODO_STYLES[status]
    return indent_blocks(render_text(content, style), [(f"{marker} ", mark_style)])


def _render_arguments(call: ToolCall) -> list[Block]:
    if todos := _parse_todos(call):
        return [block for todo in todos for block in _render_todo(*todo)]
    found = []
    for name, value in call.arguments.items():
        if name == "command" and isinstance(value, str):
            found += indent_blocks(render_code(value, "bash"), [("$ ", "accent gutter")])
        elif name == "plan" and isinstance(value, str):
            found += render_markdown(value)
        else:
            found += indent_blocks(render_text(_format_outline(value)), [(f"{name[:20]}: ", "accent")])
    return found


def _format_outline(value: object, depth: int = 0) -> str:
    """Format `value` with one line per list item and object field."""
    if not (value and isinstance(value, list | dict) and depth < _MAX_OUTLINE_DEPTH):
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    items = ((f"{k}: ", v) for k, v in value.items()) if isinstance(value, dict) else (("• ", v) for v in value)
    return "\n".join(
        marker + _format_outline(item, depth + 1).replace("\n", "\n" + " " * len(marker)) for marker, item in items
    )


def _format_result_summary(result: ToolResult) -> Line:
    if result.is_error:
        return style_inline_code(result.summary, "error")
    if "`" in result.summary:
        return style_inline_code(one_line(result.summary, 300), "muted")
    signs = {"+": "success", "−": "error"}
    return join_lines(([(word, signs.get(word[0], "muted"))] for word in result.summary.split()), (" ", ""))


def _render_header(left: Line, suffix: Line | None = None, source: str | None = None) -> Block:
    tail = [("  ", ""), *suffix] if suffix else []
    return Block(lambda width: [fit(fit(left, max(width - measure_line(tail), width // 2)) + tail, width)], source)


def _format_hidden_count(line_count: int) -> Line:
    return [(f"… {pluralize(line_count, 'more line')}" if line_count > 0 else "… more", "muted gutter")]


def _render_excerpt(
    content: str, max_lines: int, style: str, from_end: bool = False, wrap_lines: bool = False
) -> list[Block]:
    """Render `max_lines` from the start or the end of `content`, and the count of hidden lines."""
    hidden_count = content.count("\n") + 1 - max_lines
    max_lines += hidden_count == 1  # a count of one hidden line would take as much space as the line
    lines = content.rsplit("\n", max_lines)[-max_lines:] if from_end else content.split("\n", max_lines)[:max_lines]
    if wrap_lines:
        visible_blocks = render_text(
            "\n".join(line if len(line) <= 2000 else line[:2000] + "…" for line in lines), style
        )
    else:
        # A progress bar redraws its line after each carriage return.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
        visible_blocks = [_render_header([(line[:1000], style)], source=line) for line in lines]
    more = [_render_header(_format_hidden_count(hidden_count))] if hidden_count > 1 else []
    return more + visible_blocks if from_end else visible_blocks + more


def _layout_diff_preview(unified_diff: str, width: int) -> list[Line]:
    start, rows = "\n".join(unified_diff.split("\n", 2 * _DIFF_PREVIEW_LINES)[: 2 * _DIFF_PREVIEW_LINES]), list[Line]()
    for block in render_diff(start, show_file_names=False):
        rows += block.get_lines(width)
        if len(rows) > _DIFF_PREVIEW_LINES + 1:
            complete_line_count = sum(not is_continuation_row(row) for row in rows[1 : _DIFF_PREVIEW_LINES + 1])
            return [
                *rows[:_DIFF_PREVIEW_LINES],
                _format_hidden_count(unified_diff.count("\n") - _DIFF_HEADER_LINES - complete_line_count),
            ]
    return rows


def _add_surface_background(block: Block) -> Block:
    return block.with_layout(lambda width: [fill_background(row, "surface") for row in block.get_lines(width)])
