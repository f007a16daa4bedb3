"""A dialog with one agent's live transcript."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.events import Key

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import Dialog
from harness_tui.tui.transcript.pane import Transcript


async def show_transcript(app: BaseApp, name: str) -> None:
    await app.show_dialog(_TranscriptDialog(name))


class _TranscriptDialog(Dialog[None]):
    DEFAULT_CSS = "_TranscriptDialog > Transcript { width: 100%; max-width: 140; height: 90%; }"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._pane = Transcript(name)
        self._pane.active = True
        self._pane.hints = [("↑↓", "scroll"), ("ctrl+o", "expand"), ("esc", "close")]

    def compose(self) -> ComposeResult:
        yield self._pane

    def process_key(self, key: Key) -> bool:
        if key.key == "ctrl+o":
            self._pane.toggle_block_expansion()
            return True
        return self._pane.scroll_by_key(key.key)
