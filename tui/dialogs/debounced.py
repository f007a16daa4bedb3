"""Distinguishes a choice key from a letter of a word that the user is typing."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from harness_tui.tui.dialogs.base import Dialog, KeyHints
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.terminal.driver import FlushAcknowledgement
from harness_tui.tui.terminal.keys import TYPING_IDLE_SECONDS

T = TypeVar("T")

INPUT_GRACE_SECONDS = 0.4
"""Keys are not accepted as choices for this long after the dialog appears."""
DEBOUNCE_SECONDS = 0.35
"""A choice is committed once no other key has followed it for this long."""


class Choice(NamedTuple):
    key: str
    label: str
    callback: Callable[[], object]


class _PendingChoice(NamedTuple):
    text: str
    choice: Choice | None  # None if the key arrived during the grace period
    timer: asyncio.TimerHandle


class DebouncedDialog(Dialog[T]):
    _flush_ack: FlushAcknowledgement | None = None  # on a slow link the dialog appears long after it is drawn
    _ignore_input_until = _last_typed_at = 0.0
    _pending_choice: _PendingChoice | None = None

    @property
    def accepts_input(self) -> bool:
        if self._flush_ack is None or self._pending_choice or self.is_user_typing:
            return False
        return time.monotonic() >= max(self._flush_ack.acknowledged_at + INPUT_GRACE_SECONDS, self._ignore_input_until)

    @property
    def is_user_typing(self) -> bool:
        return time.monotonic() < self._last_typed_at + TYPING_IDLE_SECONDS

    def mark_displayed(self) -> None:
        """Start the grace period once the terminal has received the frame being drawn."""
        if self._flush_ack is None:
            self._flush_ack = self.harness_app.request_flush_ack()

    def debounce_choice(self, text: str, choice: Choice) -> None:
        self._pending_choice = _PendingChoice(
            text,
            choice if self.accepts_input else None,
            call_later(self.harness_app, DEBOUNCE_SECONDS, self._schedule_commit),
        )

    def cancel_pending_choice(self) -> str:
        """Cancel the pending choice and record that the user is typing. Returns the character that was held back."""
        pending = self._pending_choice
        self._pending_choice = None
        self._last_typed_at = time.monotonic()
        if pending:
            pending.timer.cancel()
        return pending.text if pending else ""

    def get_pending_choice_hints(self) -> KeyHints:
        """Return the hint for the choice that is about to be committed, if any."""
        return (
            [(choice.key, f"{choice.label} ✓")]
            if self._pending_choice and (choice := self._pending_choice.choice)
            else []
        )

    def on_screen_resume(self) -> None:
        """Restart the grace period, so that a key repeated from a closed dialog is not accepted here."""
        self._ignore_input_until = time.monotonic() + INPUT_GRACE_SECONDS

    def handle_terminal_change(self) -> None:
        """Restart the grace period, since the dialog has not been seen on this terminal."""
        self._flush_ack = None
        self.repaint()

    def _schedule_commit(self) -> None:
        """Queue the commit behind the keys that arrived while the event loop was blocked, since they cancel it."""
        app, pending = self.harness_app, self._pending_choice

        async def post_commit() -> None:  # the input thread also posts each key from a new task
            app.call_later(app.run_callback_safely, lambda: self._commit_pending_choice(pending))

        app.spawn_task(post_commit())

    def _commit_pending_choice(self, pending: _PendingChoice | None) -> None:
        if pending is not self._pending_choice:
            return
        self._pending_choice = None
        if pending and pending.choice and not self.result_future.done():
            pending.choice.callback()
            self.repaint()
