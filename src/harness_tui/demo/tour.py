"""Operates the app for a viewer who only watches: it opens the team view, reviews a task and commits.

It sends ordinary keys to the real dialogs. Any input of the viewer stops that, and leaves the dialog to the viewer.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from textual.events import Key

from harness_tui.core.api.review import ReviewRequest
from harness_tui.core.merge.events import MergeQueueChanged
from harness_tui.core.worktrees.events import WorktreeEvent
from harness_tui.demo import script
from harness_tui.demo.script_runner import DemoScriptRunner
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.debounced import DebouncedDialog
from harness_tui.tui.features.commits.commit_dialog import CommitDialog
from harness_tui.tui.features.review.request_dialogs import ReviewRequestDialog
from harness_tui.tui.features.review.screen import ReviewScreen

_POLL_SECONDS = 0.05
_KEY_DELAY_SECONDS = 0.04
_STEP_DELAY_SECONDS = 1.0
_READING_DELAY_SECONDS = 4.0
_VIEWER_IDLE_SECONDS = 12.0  # after the viewer's last input, before the tour continues


class _TourInterruptedError(Exception):
    """The viewer gave input, or the dialog that the tour was operating has closed."""


class DemoTour:
    def __init__(self, script_runner: DemoScriptRunner, delay_scale: float = 1) -> None:
        """`delay_scale` multiplies every delay."""
        self._script_runner = script_runner
        self._delay_scale = delay_scale
        self._shown_captions: set[str] = set()
        self._scene_started_at = 0.0

    async def run(self, app: BaseApp) -> None:
        self._app = app
        app.event_bus.subscribe(None, WorktreeEvent, self._on_worktree_event)
        app.event_bus.subscribe(None, MergeQueueChanged, self._on_queue_changed)
        await self._wait_until(lambda: len(app.state.teammates) == len(script.TEAMMATES))
        await self._sleep_scaled(_STEP_DELAY_SECONDS)
        await self._set_team_view(is_open=True)
        await self._sleep_scaled(_STEP_DELAY_SECONDS)
        self._show_caption(script.TEAM_CAPTION)
        await self._wait_until(lambda: self._find_review() is not None or self._script_runner.is_finished)
        await self._set_team_view(is_open=False)
        while not self._script_runner.is_finished:
            if self._find_review() is None:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self._show_caption(script.REVIEW_CAPTION)
                await self._play_scene(self._review_task)
        while self._script_runner.has_succeeded and not await self._play_scene(self._commit_tasks):
            pass
        app.show_notice(script.CLOSING_HINT)

    async def _play_scene(self, scene: Callable[[], Awaitable[None]]) -> bool:
        """Run `scene` once the viewer is idle. Return False if it was interrupted."""
        await self._wait_until(self._is_viewer_idle)
        self._scene_started_at = time.monotonic()
        with suppress(_TourInterruptedError):
            await self._pause(_READING_DELAY_SECONDS)
            await scene()
            return True
        return False

    async def _review_task(self) -> None:
        """Request changes with a line comment at the first review, and approve at any later one."""
        if (request_id := self._find_review()) is None:
            return
        self._app.pending_requests.open_request(request_id)
        await self._wait_for_scene(lambda: isinstance(self._app.screen, ReviewScreen))
        screen = self._app.screen
        assert isinstance(screen, ReviewScreen)
        await self._wait_for_scene(lambda: bool(screen.view or screen.error_message) or screen.result_future.done())
        await self._pause(_READING_DELAY_SECONDS / 2)
        if screen.request.incremental_patch is None:
            await self._press_keys(screen, "/", *script.COMMENTED_TEXT, "enter", "escape")
            await self._press_keys(screen, "c", *script.REVIEW_COMMENT)
            await self._press_keys(screen, "enter")
            await self._press_keys(screen, "r")
            await self._press_keys(screen, "enter")
        else:
            await self._press_choice_key(screen, "y")
        await self._wait_for_scene(screen.result_future.done)

    async def _commit_tasks(self) -> None:
        """Commit through `/commit`. If the viewer has done so, it only reports that nothing is left."""
        command = asyncio.ensure_future(self._app.run_command("commit"))
        self._app.spawn_task(command)
        await self._wait_until(lambda: command.done() or isinstance(self._app.screen, CommitDialog))
        if isinstance(dialog := self._app.screen, CommitDialog):
            with suppress(_TourInterruptedError):  # the viewer then commits or cancels
                await self._pause(_STEP_DELAY_SECONDS)
                for _ in range(len(script.STEPS_BY_TASK) - 1):
                    await self._press_keys(dialog, "down")
                await self._press_choice_key(dialog, "enter")
        await asyncio.wait([command])

    async def _set_team_view(self, is_open: bool) -> None:
        if (self._app.team_container.widget is not None) != is_open and self._app.prompt.is_empty:
            await self._app.run_command("grid")

    async def _press_keys(self, dialog: DebouncedDialog[Any], *keys: str) -> None:
        for key in keys:
            await self._pause(_KEY_DELAY_SECONDS)
            if self._app.screen is not dialog:
                raise _TourInterruptedError
            dialog.receive_key(Key("space" if key == " " else key, key if len(key) == 1 else None))
        await self._sleep_scaled(_STEP_DELAY_SECONDS)

    async def _press_choice_key(self, dialog: DebouncedDialog[Any], key: str) -> None:
        await self._pause(_STEP_DELAY_SECONDS)
        await self._wait_for_scene(lambda: dialog.accepts_input or dialog.result_future.done())
        await self._press_keys(dialog, key)

    def _find_review(self) -> int | None:
        requests = self._app.pending_requests.requests_by_id
        return next((id_ for id_, opened in requests.items() if isinstance(opened.request, ReviewRequest)), None)

    def _is_viewer_idle(self) -> bool:
        app = self._app
        idle_seconds = time.monotonic() - app.pending_requests.last_input_time
        is_in_no_dialog = app.is_main_screen_active or isinstance(app.screen, ReviewRequestDialog)
        return is_in_no_dialog and app.prompt.is_empty and idle_seconds >= _VIEWER_IDLE_SECONDS * self._delay_scale

    def _raise_if_interrupted(self) -> None:
        if self._app.pending_requests.last_input_time > self._scene_started_at:
            raise _TourInterruptedError

    async def _pause(self, seconds: float) -> None:
        await self._sleep_scaled(seconds)
        self._raise_if_interrupted()

    async def _wait_for_scene(self, condition: Callable[[], bool]) -> None:
        await self._wait_until(partial(self._check_scene, condition))

    def _check_scene(self, condition: Callable[[], bool]) -> bool:
        self._raise_if_interrupted()
        return condition()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():  # screens and dialogs emit no event to wait for
            await asyncio.sleep(_POLL_SECONDS)

    async def _sleep_scaled(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self._delay_scale)

    def _on_worktree_event(self, event: WorktreeEvent) -> None:
        if event.kind == "check_failed":
            self._show_caption(script.FAILED_CHECK_CAPTION.format(task=event.task))

    def _on_queue_changed(self, event: MergeQueueChanged) -> None:
        batches = [entry.batch for entry in event.entries if entry.batch is not None]
        if len(set(batches)) < len(batches):
            self._show_caption(script.BATCH_CAPTION)

    def _show_caption(self, text: str) -> None:
        if text not in self._shown_captions:
            self._shown_captions.add(text)
            self._app.show_notice(text)
