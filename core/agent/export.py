"""Exports a conversation as Markdown."""

import json
import re
from collections.abc import Iterator
from typing import assert_never

from harness_tui.core.agent import agent_store, session_store
from harness_tui.core.agent.conversation import read_entries
from harness_tui.core.events import Entry, Notice
from harness_tui.core.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from harness_tui.core.store.database import Store
from harness_tui.core.text import format_code_block, pluralize, strip_control_chars

_FENCE = re.compile(r"^( *)(`{3,}(?=[^`\n]*$)|~{3,})(.*)", re.MULTILINE)


def export_markdown(store: Store, session_id: str) -> str:
    """Return the lead's transcript, then each other agent's. Thinking and internal notes are omitted."""
    blocks = [f"# {session_store.read_title(store, session_id) or 'Conversation'}"]
    for id_, name in agent_store.list_agents(store, session_id):
        if agent_blocks := [block for _, entry in read_entries(store, id_) for block in _format_entry(entry, name)]:
            blocks += [f"## {name}", *agent_blocks]
    return "\n\n".join(map(strip_control_chars, blocks)) + "\n"


def _format_entry(entry: Entry, agent: str) -> Iterator[str]:
    match entry:
        case UserMessage(origin="note"):
            pass
        case UserMessage():
            author = "You" if entry.origin == "user" else f"{entry.origin} {entry.sender}".strip()
            yield f"**{author}:**"
            if entry.origin in ("shell", "job"):
                yield format_code_block(entry.text, "text")
            elif entry.origin == "user" and entry.display_text:  # a paste's label, or a slash command as typed
                yield from (_close_code_fence(entry.display_text), format_code_block(entry.text, "text"))
            else:
                yield _close_code_fence(entry.text)
            if entry.images:
                yield f"[{pluralize(len(entry.images), 'image')}]"
        case AssistantMessage():
            for part in entry.parts:
                if isinstance(part, Text):
                    yield f"**{agent}:**\n\n{_close_code_fence(part.text)}"
                elif isinstance(part, ToolCall):
                    yield f"**{agent}** calls `{part.name}`:"
                    yield format_code_block(json.dumps(part.arguments, indent=2, ensure_ascii=False), "json")
        case ToolResult():
            yield f"`{entry.name}` {'failed' if entry.is_error else 'returned'}:"
            yield format_code_block(entry.diff, "diff") if entry.diff else format_code_block(entry.text, "text")
        case Notice():
            yield "> " + entry.text.replace("\n", "\n> ")
        case _:
            assert_never(entry)


def _close_code_fence(text: str) -> str:
    """Close an unterminated code fence, which would otherwise enclose the rest of the export."""
    opening = None
    for fence in _FENCE.finditer(text):
        if not opening:
            opening = fence
        elif fence[2].startswith(opening[2]) and not fence[3].strip():
            opening = None
    return f"{text}\n{opening[1]}{opening[2]}" if opening else text
