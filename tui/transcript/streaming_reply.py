"""The blocks below an agent's history: the partial reply and the queued messages."""

from harness_tui.core.models.messages import UserMessage
from harness_tui.tui.rendering.blocks import Block, make_spacer
from harness_tui.tui.rendering.markdown import MarkdownStream
from harness_tui.tui.state import AgentState
from harness_tui.tui.transcript import renderers


class StreamingReplyView:
    """One instance per reply. A frame processes only the deltas since the previous frame."""

    def __init__(self) -> None:
        self._stream = MarkdownStream()
        self._reply_blocks: list[Block] = []
        self._thinking_blocks: list[Block] = []
        self._thinking_text = ""
        self._text_delta_count = self._thinking_delta_count = 0
        self._thinking_render_key = (False, False)
        self._spacers = [make_spacer() for _ in range(5)]

    def get_blocks(self, state: AgentState, expanded: bool) -> list[Block]:
        """Return the blocks for `state`, with a spacer before each section."""
        self._consume_deltas(state, expanded)
        retrying = state.retry if state.activity.state == "retrying" else None
        parts = (
            renderers.render_notice(retrying.reason, "warning") if retrying else [],
            renderers.render_inbox_message(UserMessage(state.shell_output, "shell"), expanded)
            if state.shell_output
            else [],
            self._thinking_blocks,
            self._reply_blocks,
            renderers.render_queued_messages(state.queued_messages) if state.queued_messages else [],
        )
        found: list[Block] = []
        for spacer, part in zip(self._spacers, parts, strict=True):
            if part:
                found.append(spacer)
                found += part
        return found

    def _consume_deltas(self, state: AgentState, expanded: bool) -> None:
        if text := "".join(state.text_deltas[self._text_delta_count :]):
            self._stream.feed(text)
            self._reply_blocks = self._stream.get_blocks()
            self._text_delta_count = len(state.text_deltas)
        thinking = "".join(state.thinking_deltas[self._thinking_delta_count :])
        render_key = (expanded, not state.text_deltas)
        if thinking or (self._thinking_text and render_key != self._thinking_render_key):
            self._thinking_text += thinking
            self._thinking_delta_count = len(state.thinking_deltas)
            self._thinking_render_key = render_key
            self._thinking_blocks = renderers.render_thinking(self._thinking_text, *render_key)
