"""The loaded part of an agent's history as blocks. An item is rendered again only when it changes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from harness_tui.core.events import Entry, Notice
from harness_tui.core.models.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult, UserMessage
from harness_tui.tui.rendering.blocks import Block, make_spacer
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.transcript import renderers


class _TimelineItem:
    def __init__(
        self, entry_id: int, renderer: Callable[[bool], list[Block]], call_id: str = "", is_collapsible: bool = True
    ) -> None:
        self.id = entry_id
        self.renderer = renderer
        self.call_id = call_id
        self.is_collapsible = is_collapsible
        self.is_toggled = False  # set by a click; inverts the timeline's `is_expanded`
        self.blocks: list[Block] | None = None
        self.spacer = make_spacer()


class Timeline:
    def __init__(self, get_call_output: Callable[[str], str | None], on_change: Callable[[], object]) -> None:
        """`get_call_output` returns the output of a running call, or None."""
        self._get_call_output = get_call_output
        self._on_change = on_change
        self.is_expanded = False
        self.clear()

    def __len__(self) -> int:
        return len(self._items)

    def clear(self) -> None:
        self.oldest_id: int | None = None
        self.newest_id = 0
        self._items: list[_TimelineItem] = []
        self._calls: dict[str, _TimelineItem] = {}
        self._results: dict[str, ToolResult] = {}
        self._blocks: list[Block] | None = None

    def append(self, entry_id: int, entry: Entry) -> None:
        """Append `entry` unless it is already loaded. `entry_id` is 0 if it is not stored."""
        if entry_id and entry_id <= self.newest_id:
            return
        self.newest_id = max(self.newest_id, entry_id)
        self.oldest_id = self.oldest_id or entry_id or None
        self._items += self._create_items(entry_id, entry)
        self._blocks = None

    def prepend(self, entries: Sequence[tuple[int, Entry]]) -> None:
        if entries:
            self._items[:0] = [item for entry_id, entry in entries for item in self._create_items(entry_id, entry)]
            self.oldest_id = entries[0][0]
            self.newest_id = max(self.newest_id, entries[-1][0])
            self._blocks = None

    def keep_last(self, count: int) -> None:
        """Drop all but about the last `count` items, keeping the items of one entry together."""
        first = next((item.id for item in self._items[-count:] if item.id), self.newest_id + 1)
        start = next((index for index, item in enumerate(self._items) if item.id == first), -count)
        for item in self._items[:start]:
            self._calls.pop(item.call_id, None)
            self._results.pop(item.call_id, None)
            item.blocks = None  # break the reference cycle, which only a full collection would free
        self._items = self._items[start:]
        self.oldest_id = first
        self._blocks = None

    def invalidate_call(self, call_id: str) -> None:
        if item := self._calls.get(call_id):
            item.blocks = self._blocks = None

    def toggle_block_expansion(self) -> None:
        self.is_expanded = not self.is_expanded
        self._blocks = None
        for item in self._items:
            item.is_toggled = False
            item.blocks = None if item.is_collapsible else item.blocks

    def get_blocks(self) -> list[Block]:
        if self._blocks is None:
            self._blocks = []
            omit_spacer = False
            for item in self._items:
                item_blocks = item.blocks = self._render_item(item) if item.blocks is None else item.blocks
                if item_blocks and self._blocks and not (omit_spacer and item.call_id):
                    self._blocks.append(item.spacer)
                self._blocks += item_blocks
                omit_spacer = bool(item.call_id) and len(item_blocks) == 1
        return self._blocks

    def _render_item(self, item: _TimelineItem) -> list[Block]:
        blocks = item.renderer(self.is_expanded != item.is_toggled)
        body_handler = partial(self._on_click, item, False)
        for n, block in enumerate(blocks if item.is_collapsible else ()):
            block.on_click = body_handler if n else partial(self._on_click, item, True)
        return blocks

    def _on_click(self, item: _TimelineItem, is_header: bool, row: Line) -> None:
        """Toggle `item` on a click on its header or on a row such as `… 9 more lines`, but not on selectable text."""
        if is_header or not any(text and "gutter" not in style for text, style in row):
            item.is_toggled = not item.is_toggled
            item.blocks = None
            self._blocks = None
            self._on_change()

    def _create_items(self, entry_id: int, entry: Entry) -> Iterator[_TimelineItem]:
        match entry:
            case Notice():
                yield _TimelineItem(
                    entry_id, lambda _: renderers.render_notice(entry.text, entry.level), is_collapsible=False
                )
            case UserMessage() if entry.origin != "note":
                yield _TimelineItem(entry_id, partial(renderers.render_user_message, entry))
            case ToolResult():
                self._results[entry.call_id] = entry
                self.invalidate_call(entry.call_id)
            case AssistantMessage():
                for part in entry.parts:
                    if isinstance(part, ToolCall):
                        self._calls[part.id] = _TimelineItem(entry_id, partial(self._render_tool_call, part), part.id)
                        yield self._calls[part.id]
                    elif isinstance(part, Thinking) and part.text.strip():
                        yield _TimelineItem(entry_id, partial(renderers.render_thinking, part.text))
                    elif isinstance(part, Text):
                        yield _TimelineItem(entry_id, partial(_render_reply, part.text), is_collapsible=False)

    def _render_tool_call(self, call: ToolCall, expanded: bool) -> list[Block]:
        return renderers.render_tool_call(call, self._results.get(call.id), self._get_call_output(call.id), expanded)


def _render_reply(text: str, expanded: bool) -> list[Block]:
    return render_markdown(text)
