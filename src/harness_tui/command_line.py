"""The command line. It imports only what the chosen entry point needs."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.errors import HarnessError, SettingsError, format_os_error
from harness_tui.core.lazy_imports import end_startup
from harness_tui.options.parser import parse_arguments
from harness_tui.subcommands import SUBCOMMANDS
from harness_tui.worktree_option import enter_worktree, redirect_environment, report_worktree, split_worktree_options

if TYPE_CHECKING:
    from harness_tui.core.settings.config import Config
    from harness_tui.process.session_process import ClientLink


def _dispatch_command(argv: list[str], link: ClientLink | None) -> int:
    worktree_options, argv = split_worktree_options(argv)
    if argv[:1] and argv[0] in SUBCOMMANDS:
        if worktree_options:
            enter_worktree(worktree_options, may_create=argv[:2] == ["tasks", "add"] or argv[0] == "acp")
        subcommand = importlib.import_module(f"harness_tui.subcommands.{argv[0].replace('-', '_')}")
        end_startup()
        status: int = subcommand.main(argv[1:])
        return status
    args = parse_arguments(argv)
    if args.demo and worktree_options:
        raise SettingsError("--demo has its own repository, so it cannot be combined with --worktree.")

    from harness_tui.core.settings.config import Config
    from harness_tui.core.settings.paths import get_current_directory
    from harness_tui.options.conversion import build_flags

    flags = build_flags(args, _print_error)
    if args.demo:
        from harness_tui.demo import run_demo

        return run_demo(flags, args.output_format, link)
    config = Config.load(get_current_directory(), os.environ, flags)
    if link and link.is_preloaded and not config.settings.session.preload:
        from harness_tui.process.preloaders import stop_preloaders

        stop_preloaders()
        link.dismiss("refused")  # the client cannot read settings, and now starts cold
        return 0
    prompt, resume = " ".join(args.prompt), "latest" if args.latest else args.resume
    if worktree_options:
        enter_worktree(worktree_options, may_create=resume is None)
    elif config.paths.origin:  # launched inside such a worktree
        redirect_environment(config.paths)
    if worktree_options or config.paths.origin:
        config = Config.load(get_current_directory(), os.environ, flags)
    try:
        config = config.grant_trust() if args.trust else config
        return _run_conversation(config, prompt, resume, args.output_format, link)
    finally:
        if config.paths.origin:
            report_worktree(config.paths.origin)


def _run_conversation(
    config: Config, prompt: str, resume: str | None, output_format: str, link: ClientLink | None
) -> int:
    if not (link and link.is_preloaded):
        from harness_tui.process.installation import pin_installation

        pin_installation()
    flags = config.flags
    if flags.has_client and (prompt or resume == ""):
        raise SettingsError("With --input-format stream-json, prompts come from stdin, and --resume needs an ID.")
    if flags.session_id or (resume and (flags.fork_session or flags.resume_session_at)):
        from harness_tui.local_project import open_project

        with closing(open_project(config.paths)) as project:
            resume = project.prepare_session(config, resume or "") or resume
    is_prompt_piped = False
    if link and link.mode == "background":
        from harness_tui.headless.stdin import join_prompt, read_piped_input

        piped_input = read_piped_input(wait_for_eof=False)
        prompt, is_prompt_piped = join_prompt(prompt, piped_input), bool(piped_input.strip())
    if resume and (link or not flags.interactive):
        from harness_tui.live_conversation import join_live_conversation

        if join_live_conversation(config, resume, prompt, link):
            return 0
    if flags.has_client:
        from harness_tui.headless.protocol.server import serve_protocol

        return serve_protocol(config, resume or "")
    if not flags.interactive:
        from harness_tui.headless.run import run_headless

        return run_headless(config, prompt, resume, output_format)
    if not link:
        raise SettingsError("The app needs a terminal; for a script or a pipe, use `harness-tui -p PROMPT`.")
    if link.mode == "background":
        from harness_tui.headless.report import warn_about_untrusted_items

        warn_about_untrusted_items(config)
    from harness_tui.tui.launch import run_app

    return run_app(config, prompt, resume, link, is_prompt_piped=is_prompt_piped)


def _print_error(text: str) -> None:
    from harness_tui.core.text import strip_control_chars

    print(f"harness-tui: {strip_control_chars(text)}", file=sys.stderr)


def run_command_line(argv: list[str], link: ClientLink | None = None) -> int:
    """Run the command in `argv` and return the exit status. An error is printed as one line on stderr.

    `link` is the connection to the client, if this is a session process.
    """
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = _dispatch_command(argv, link)
        sys.stdout.flush()
    except HarnessError as error:
        if link and link.mode == "interactive" and sys.stderr.isatty():
            print(end="\r\x1b[K", file=sys.stderr)  # the client may have echoed keys on this line
        _print_error(str(error))
        status = error.exit_status
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit fails again
        status = 141 if isinstance(error, BrokenPipeError) else 1
        if status == 1:
            _print_error(format_os_error(error))
    gc.freeze()  # skips the full garbage collection at exit
    return status
