"""Renders the repository settings that need trust, without truncation."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from harness_tui.core.settings.trust import TrustItem
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.rendering.blocks import DocumentPart, render_table
from harness_tui.tui.widgets.layout import render_with_marker

_SETTING_LABELS = {"hooks": "Hook", "mcp_servers": "MCP server", "providers": "Provider"}


def render_trust_items(trust_items: Iterable[TrustItem], redact: Callable[[str], str]) -> list[DocumentPart]:
    parts: list[DocumentPart] = []
    for trust_item in trust_items:
        if (value := _parse_json_object(trust_item.value)) is None:
            inner: list[DocumentPart] = [
                [
                    (escape_control_chars(f"{trust_item.setting}: "), "muted"),
                    (escape_control_chars(redact(trust_item.value)), ""),
                ]
            ]
        else:
            kind, _, name = trust_item.setting.partition(".")
            heading = f"{_SETTING_LABELS[kind]} {name}" if kind in _SETTING_LABELS else trust_item.setting
            rows = [
                ([(escape_control_chars(redact(key)), "muted")], escape_control_chars(redact(leaf)))
                for key, leaf in _iter_leaves("", value)
            ]
            inner = [[(escape_control_chars(heading), "bold")], render_table(rows, header=False)]
        parts.append(render_with_marker("• ", "muted", inner))
    return parts


def _parse_json_object(text: str) -> object:
    """Parse `text` only if it round-trips: a command may look like JSON and hide content in a duplicate key."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict) and value and json.dumps(value, ensure_ascii=False) == text:
            return value
    return None


def _iter_leaves(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            # Skip a `type` that repeats a sibling key.
            if (key, inner) not in (("type", "command"), ("type", "prompt")) or inner not in value:
                yield from _iter_leaves(name if key == "hooks" else f"{name} {key}".strip(), inner)
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield name, shlex.join(value)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(name, item)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)
