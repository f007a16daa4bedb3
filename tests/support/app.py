"""The real app on a scratch project: in this process through Pilot, or as the installed command in a terminal."""

import asyncio
import inspect
from contextlib import asynccontextmanager

from rich.cells import cell_len
from textual import events

from harness_tui.tui.app import HarnessApp
from harness_tui.tui.dialogs.debounced import INPUT_GRACE_SECONDS, DebouncedDialog
from tests.support.fork_server import ForkedProcess
from tests.support.project import COMMAND
from tests.support.terminal import Terminal

_CHARACTERS = {"plus": "+", "minus": "-", "space": " ", "enter": "\r", "tab": "\t"}
_BLOCKED_ENGINE_TIMEOUT_SECONDS = 2  # some tests block the engine's thread
_SET_TITLE_SEQUENCE = b"\x1b]2;"


def open_app(project, size=(160, 48), mode="bypass", prompt="", resume=None, extras=(), wait=True, **flags):
    return run_app(HarnessApp(project.load_config(permission_mode=mode, **flags), prompt, resume, extras), size, wait)


@asynccontextmanager
async def run_app(app, size, wait=True):
    """Run `app` and yield its `UiDriver`. Pass `wait=False` if a first-run dialog keeps the session from opening."""
    try:
        async with app.run_test(size=size) as pilot:
            ui = UiDriver(app, pilot)
            if wait:
                await ui.wait_until(app.session_ready.is_set, "a conversation to open")
            yield ui
    finally:
        await app.engine.close()


def open_terminal(project, *args, size=(120, 40), rate=0):
    options = {"popen": ForkedProcess} if project.should_fork else {}
    return Terminal([COMMAND, *args], project.env, project.root, *size, rate, **options)


def answer_terminal_dialog(terminal, key):
    """Send `key` to the dialog that `terminal` displays, once its input grace period has ended.

    The period starts when the terminal acknowledges the dialog's frame, and the app writes nothing else until then.
    """
    terminal.drain_output()
    offset = len(terminal.output)
    terminal.send_keys("\x0c")  # a redraw writes the title again
    terminal.wait_for_output(_SET_TITLE_SEQUENCE, offset)
    terminal.dump_screen(delay_seconds=INPUT_GRACE_SECONDS + 0.2)
    terminal.send_keys(key)


class UiDriver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    def call_engine(self, operation):
        """Start `operation(engine)` on the engine's thread, bypassing the API. Returns an awaitable."""
        runner = self.app.engine._runner

        async def run_operation():
            result = operation(runner.engine)
            return await result if inspect.isawaitable(result) else result

        return runner.submit(run_operation())

    def post_to_engine(self, operation):
        self.app.spawn_task(self.call_engine(operation))

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self._render_strips())

    async def type_text(self, text):
        await self.press(*("space" if character == " " else character for character in text))

    async def press(self, *keys):
        """Post `keys` without delay between them, and wait until they are handled."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else _CHARACTERS.get(key)))
        await self._wait_for_input_handled()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self._wait_for_input_handled()

    async def drag(self, start, end):
        for kind, (x, y) in ((events.MouseDown, start), (events.MouseMove, end), (events.MouseUp, end)):
            self.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))
            await self.pilot.pause()

    async def submit(self, text):
        await self.type_text(text)
        await self.press("enter")

    async def answer_request(self, key):
        """Open the oldest pending request unless a dialog is open, and press `key` once it accepts input."""
        app = self.app
        await self.wait_until(
            lambda: isinstance(app.screen, DebouncedDialog) or app.pending_requests.requests_by_id,
            "a pending request",
        )
        if not isinstance(app.screen, DebouncedDialog):
            app.pending_requests.open_request(min(app.pending_requests.requests_by_id))
        dialog = app.screen
        await self.wait_until(lambda: dialog.accepts_input, "the dialog to accept input")
        await self.press(key)
        await self.wait_until(lambda: dialog.accepts_input or dialog.result_future.done(), "the answer to be handled")

    async def wait_for_text(self, text, timeout=30):
        await self.wait_until(lambda: text in self.text, f"{text!r} to appear", timeout)
        await self._wait_for_engine_results()

    async def wait_until_text_absent(self, text, timeout=30):
        await self.wait_until(lambda: text not in self.text, f"{text!r} to disappear", timeout)
        await self._wait_for_engine_results()

    async def wait_until_idle(self):
        """Wait until all agents are idle and the panes show it."""
        await self.app.session_ready.wait()
        await self.call_engine(lambda engine: engine.session.settled())
        await self.wait_until(lambda: not self.app.repaint_scheduler._is_scheduled, "the panes to be repainted")
        await self.pilot.pause(0.06)

    async def wait_until(self, condition, description="a condition", timeout=30):
        deadline = asyncio.get_running_loop().time() + timeout
        while not condition():
            if self.app.failure:
                raise self.app.failure
            assert asyncio.get_running_loop().time() < deadline, f"Timed out waiting for {description}:\n{self.text}"
            await asyncio.sleep(0.02)

    def find_text(self, text):
        """Return the (x, y) cell of the first occurrence of `text`."""
        y, line = next((y, line) for y, line in enumerate(self.text.split("\n")) if text in line)
        return cell_len(line[: line.index(text)]), y

    def take_screenshot(self):
        from tests.support.screenshot import render_screenshot

        return render_screenshot(self._render_strips(), self.app.size, self.app.palette.hex_colours)

    def save_screenshot(self, path):
        self.take_screenshot().save(path)

    async def _wait_for_input_handled(self):
        done = asyncio.Event()
        if self.app.call_later(done.set):
            await self.wait_until(lambda: done.is_set() or not self.app.is_running, "the keys to be handled")

    async def _wait_for_engine_results(self):
        """Wait for the results of finished operations, which arrive after their events and may close a dialog."""
        round_trip = self.app.engine._runner.submit(asyncio.sleep(0))
        await asyncio.wait([round_trip], timeout=_BLOCKED_ENGINE_TIMEOUT_SECONDS)

    def _render_strips(self):
        from textual._context import visible_screen_stack

        token = visible_screen_stack.set(self.app._background_screens)
        try:
            with self.app._context():
                return self.app.screen._compositor.render_strips()
        finally:
            visible_screen_stack.reset(token)
