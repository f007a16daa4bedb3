"""A running shell command: its process, its captured output and its confinement."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from harness_tui.core.host.commands import ShellResult
from harness_tui.core.host.confinement import Confinement, PausingConfinement
from harness_tui.core.host.local.processes.output_capture import OutputCapture
from harness_tui.core.host.local.processes.output_gate import OutputGate
from harness_tui.core.host.local.processes.process import Process

__all__ = ["ShellCommand", "ShellResult"]

# Time for a `tee` or a sandbox helper to exit after the command, on a loaded machine.
_DESCENDANT_WAIT_SECONDS = 0.25
_MIN_EXTENSION_SECONDS = 0.1
INITIAL_POLL_SECONDS = 3  # doubles after each poll; Vim pauses for 2 s at startup
NO_KEYBOARD_NOTICE = "[It opened an editor, which has no keyboard here, so it was stopped.]"

OutputReviewer = Callable[[bytes, float], Awaitable[None]]
"""Called when a command has ended, with its unredacted output and its start time."""


class ShellCommand:
    """A shell command that has started."""

    def __init__(
        self,
        text: str,
        process: Process,
        output: OutputCapture,
        confinement: Confinement | None,
        reviewers: Sequence[OutputReviewer],
        gate: OutputGate | None = None,
    ) -> None:
        self._gate = gate
        self._reviewers = reviewers
        self.text = text
        self.process = process
        self.output = output
        self._confinement = confinement
        self.start_time = time.time()
        self._is_cancelled = self._needed_keyboard = False
        self.has_running_descendants = False  # the shell has exited, but a descendant is still running

    async def wait(self, timeout: float | None) -> int | None:
        """Like `Process.wait`, but stop the command if it is waiting for keyboard input.

        Time in which the sandbox holds the command for the user's decision is added to `timeout`.
        """
        confinement, start_time = self._confinement, time.monotonic()
        exit_code = await self._wait_once(timeout)
        while exit_code is None and timeout and isinstance(confinement, PausingConfinement):
            if (remaining_seconds := timeout + confinement.paused_seconds - (time.monotonic() - start_time)) <= 0:
                break
            exit_code = await self._wait_once(max(remaining_seconds, _MIN_EXTENSION_SECONDS))
        return exit_code

    async def _wait_once(self, timeout: float | None) -> int | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                poll_seconds = INITIAL_POLL_SECONDS
                while await self.process.wait(poll_seconds) is None:
                    if self.process.is_waiting_for_keyboard():
                        self._needed_keyboard = True
                        self.process.stop()
                    poll_seconds *= 2
        return self.process.exit_code

    async def wait_for_result(self, timeout: float | None, max_chars: int) -> ShellResult:
        """Wait for the result. The command is stopped after `timeout` seconds, or if the caller is cancelled."""
        try:
            if timed_out := await self.wait(timeout) is None:
                self.process.stop()
                await self.process.wait()
            notice = await self.finalize_output()
        except asyncio.CancelledError:
            self.cancel()
            raise
        notice = NO_KEYBOARD_NOTICE if self._needed_keyboard else notice
        self.output.set_listener(None)
        text = self.output.get_text(max_chars - len(notice) - 1)
        text = f"{text.rstrip()}\n{notice}" if notice else text
        return ShellResult(self.process.exit_code or 0, text, timed_out, self.has_running_descendants)

    async def finalize_output(self, is_job: bool = False) -> str:
        """After exit, wait briefly for descendants and flush the output. Return the confinement's notice, if any."""
        try:
            async with asyncio.timeout(_DESCENDANT_WAIT_SECONDS):
                await self.process.wait_for_descendants()
        except TimeoutError:  # they may have exited while the event loop was blocked
            self.has_running_descendants = not self.process.is_stopping and bool(self.process.list_descendants())
        await self.flush_output()
        notice = await self._review_confinement(is_job)
        for review_output in self._reviewers:
            await review_output(self.output.buffered_bytes, self.start_time)
        return notice

    async def flush_output(self) -> None:
        if self._gate:
            await self._gate.drain()
        self.output.flush()

    def cancel(self) -> None:
        self.process.stop()
        self.output.flush()
        self.output.set_listener(None)
        self._is_cancelled = True

    async def wait_until_output_closed(self) -> None:
        """Wait until the output pipes close. The confinement reviews the result even if the command was cancelled."""
        await self.process.wait()
        if self._is_cancelled:
            await self._review_confinement()
        await self.process.output_closed.wait()
        if self._gate:
            await self._gate.close()
        self.output.close()

    async def _review_confinement(self, is_job: bool = False) -> str:
        confinement = self._confinement
        self._confinement = None
        return (
            await confinement.review_result(self.process.exit_code, self.output.get_tail(8000), is_job)
            if confinement
            else ""
        )
