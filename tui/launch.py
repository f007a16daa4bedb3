"""Runs the app as a process: start-up, signal handling and exit status."""

from __future__ import annotations

import asyncio
import importlib
import logging
import os
import select
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError
from harness_tui.core.logs import LogFileHandler
from harness_tui.core.settings.config import Config

if TYPE_CHECKING:
    from harness_tui.core.api.client import SessionExtensions
    from harness_tui.process.session_process import ClientLink
    from harness_tui.tui.app import HarnessApp
    from harness_tui.tui.base_app import BaseApp

_BACKGROUND_SIZE = (120, 40)
_TEXTUAL_ENV_DEFAULTS = {"TEXTUAL_FPS": "240", "ESCDELAY": "30"}  # Textual reads these when its constants are imported


def run_app(
    config: Config,
    prompt: str,
    resume: str | None,
    link: ClientLink,
    extras: SessionExtensions = (),
    resumable: bool = True,
    run_tour: Callable[[BaseApp], Awaitable[None]] | None = None,
    is_prompt_piped: bool = False,
) -> int:
    """Run the app for the client of `link`, and return the exit status.

    `resume` is None for a new conversation, empty for the picker, otherwise `latest` or an id. Raises `HarnessError` if
    the app fails. `run_tour` runs beside the app from its first frame. With `is_prompt_piped`, `prompt` cannot be a
    shell or UI command.
    """
    sys.setswitchinterval(0.001)  # bounds how long the engine's thread can hold the GIL while a key waits
    configure_textual()
    from harness_tui.tui.app import HarnessApp

    logging.lastResort = LogFileHandler(config)
    app = HarnessApp(config, prompt, resume, extras, link, is_prompt_piped)
    if app.attachment.is_starting_in_background:
        app.use_true_colour()  # the driver converts them for a terminal that has fewer
    if not app.attachment.borrow_first_terminal():
        return 128 + signal.SIGHUP
    asyncio.run(_run_until_exit(app, link, run_tour))
    status = app.attachment.exit_status
    if isinstance(app.failure, HarnessError):
        raise app.failure
    if app.failure:
        logging.getLogger(__name__).error("The app crashed", exc_info=app.failure)
        raise HarnessError(
            f"The app crashed ({type(app.failure).__name__}). The conversation is kept: `harness-tui --continue` "
            f"goes on with it. Details are in {LogFileHandler(config).path}."
        )
    if resumable and app.state.title and status != 128 + signal.SIGHUP and _is_stdout_writable():
        option = f"--worktree {origin.name} " if (origin := config.paths.origin) else ""
        print(f"To go on with this conversation: harness-tui {option}--resume {app.state.session_id[:8]}")
    return status


def _is_stdout_writable() -> bool:
    return bool(select.select([], [sys.stdout], [], 0)[1])


def configure_textual() -> None:
    """Set the defaults that Textual reads on import, without changing the environment of commands."""
    unset_names = _TEXTUAL_ENV_DEFAULTS.keys() - os.environ.keys()
    os.environ.update({name: _TEXTUAL_ENV_DEFAULTS[name] for name in unset_names})
    importlib.import_module("textual.constants")
    for name in unset_names:
        del os.environ[name]


async def _run_until_exit(
    app: HarnessApp, link: ClientLink, run_tour: Callable[[BaseApp], Awaitable[None]] | None
) -> None:
    from harness_tui.tui.session_server import SessionServer

    server, attachment = SessionServer(app, app.attachment), app.attachment

    def start_services() -> None:
        server.start()
        if run_tour:
            app.spawn_task(run_tour(app))

    app.after_first_frame = start_services
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(signal_number, attachment.handle_signal, signal_number)
    size = _BACKGROUND_SIZE if attachment.is_starting_in_background else None
    try:
        await app.run_async(mouse=app.config.settings.ui.mouse, size=size)
        if not app.failure:
            attachment.request_preloader()
        link.reset_terminal |= not getattr(app.active_driver, "is_output_complete", True)
    finally:
        try:
            await app.engine.close()
        finally:
            server.close()
