"""Decides which process runs a command: this one, a fork of this one, or a fork of the preloader."""

from __future__ import annotations

import os
import sys

from harness_tui.process import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness_tui.process.client import Client, Outcome
    from harness_tui.process.session_process import CommandRunner, LaunchMode


def launch(argv: list[str], run_command: CommandRunner, is_subcommand: bool) -> int:
    """Have `run_command` run `argv` in the right process, and return the exit status, or exit with it."""
    has_terminal = os.isatty(0) and os.isatty(1)
    mode = None if is_subcommand else detect_launch_mode(argv, has_terminal)
    use_preloader = bool(mode and sockets.list_sockets(sockets.PRELOADER_PREFIX))
    status = None
    if argv[:1] == ["attach"] and has_terminal:
        status = _try_attach(argv[1:])
    elif mode and (mode != "headless" or use_preloader):
        status = _run_client(argv, mode, run_command, use_preloader)
    if status is None:
        return run_command(argv, None)
    os._exit(status)  # a client has nothing to flush, and finalization would take a tenth of its time


def detect_launch_mode(argv: list[str], has_terminal: bool) -> LaunchMode | None:
    """Classify `argv` without importing argparse. None is for a command that runs in this process."""
    options = argv[: argv.index("--")] if "--" in argv else argv
    options = [f"-{each[1:].lstrip('c')}" if each.startswith("-c") else each for each in options]  # `-cp` is `-c -p`
    if {"-h", "--help", "-v", "--version"}.intersection(options):
        return None
    has_stream_input = ("--input-format", "stream-json") in zip(options, options[1:], strict=False)  # noqa: RUF007
    if has_stream_input or {"-p", "-pc", "-pr", "--print", "--input-format=stream-json"}.intersection(options):
        return "headless"
    if {"--bg", "--background"}.intersection(options):
        return "background"
    return "interactive" if has_terminal else None


def attach_terminal(path: str) -> int | None:
    """Attach this terminal to the session at `path`, and return the exit status, or None if it has ended."""
    from harness_tui.process.client import Client
    from harness_tui.process.client_terminal import ClientTerminal

    with Client(ClientTerminal()) as client:
        outcome = client.attach(path)
    return outcome if isinstance(outcome, int) else None


def _try_attach(arguments: list[str]) -> int | None:
    """Handle the usual forms of `attach` without argparse. For None, the subcommand shows its help or the error."""
    from harness_tui.process.live_sessions import list_attach_candidates

    if len(arguments) > 1 or "".join(arguments).startswith("-"):
        return None
    try:
        paths = list_attach_candidates("".join(arguments))
    except FileNotFoundError:  # the current directory was deleted
        return None
    return attach_terminal(paths[0]) if len(paths) == 1 else None


def _run_client(argv: list[str], mode: LaunchMode, run_command: CommandRunner, use_preloader: bool) -> int | None:
    """Return the session's exit status, or None if a headless run must stay in this process."""
    from harness_tui.process.client import Client
    from harness_tui.process.client_terminal import ClientTerminal

    with Client(ClientTerminal() if mode == "interactive" else None) as client:
        while True:
            if use_preloader:
                from harness_tui.process.preloader_client import launch_preloaded_session

                outcome = launch_preloaded_session(client, argv, mode)
            elif mode == "headless":
                return None
            else:
                outcome = _fork_session(client, argv, mode, run_command)
            if isinstance(outcome, int):
                return outcome
            use_preloader = use_preloader and outcome != "refused"


def _fork_session(client: Client, argv: list[str], mode: LaunchMode, run_command: CommandRunner) -> Outcome:
    """Fork before any library is imported, which is safe on macOS too."""
    from harness_tui.process.channel import create_channel_pair
    from harness_tui.process.session_process import ClientLink, run_session_process

    for fd in range(3):
        if not (sys.stdin, sys.stdout, sys.stderr)[fd]:  # closed, so that a socket would get its number
            os.open(os.devnull, os.O_RDWR)
    client_end, session_end = create_channel_pair()
    if (pid := os.fork()) == 0:
        client.restore_signal_handlers()
        client_end.close()
        os.setsid()
        run_session_process(run_command, argv, ClientLink(session_end, mode, is_preloaded=False))
    session_end.close()
    return client.serve_launched_session(client_end, pid)
