"""The outermost frame of a session process, whether the client or the preloader forked it."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Literal, NoReturn

    from harness_tui.process.channel import Channel

    LaunchMode = Literal["interactive", "background", "headless"]
    CommandRunner = Callable[[list[str], "ClientLink | None"], int]


class ClientLink:
    """A session process's connection to its current client."""

    def __init__(self, channel: Channel, mode: LaunchMode, is_preloaded: bool) -> None:
        self.channel: Channel | None = channel  # None while the session is detached
        self.mode = mode
        self.is_preloaded = is_preloaded
        self.reset_terminal = False  # the app could not leave its screen, so the client must

    def dismiss(self, kind: str, **fields: object) -> None:
        """Send the current client its last message."""
        if self.channel:
            self.channel.send(kind, **fields)
            self.channel = None


def run_session_process(run_command: CommandRunner, argv: list[str], link: ClientLink) -> NoReturn:
    """Run the command, report its exit status to the client, and exit.

    Modules are not torn down, since that would copy most of the pages shared with the preloader.
    """
    status = 1
    try:
        try:
            status = run_command(argv, link)
        except KeyboardInterrupt:
            status = 130
        except SystemExit as request:
            status = request.code if isinstance(request.code, int) else int(request.code is not None)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    finally:
        if link.channel:
            link.channel.send("exit", status=status, exiting_pid=os.getpid(), reset_terminal=link.reset_terminal)
        os._exit(status)
