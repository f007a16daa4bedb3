"""The entry point. It imports nothing that the client does not need, and catches Ctrl+C from the start."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from harness_tui.process.session_process import ClientLink


def main() -> None:
    try:
        from harness_tui.process.launcher import launch
        from harness_tui.subcommands import FLAG_COMMANDS, SUBCOMMANDS

        argv = sys.argv[1:]
        if len(argv) == 1 and argv[0] in FLAG_COMMANDS:  # otherwise a billed, one-word prompt
            argv = [f"--{argv[0]}"]
        command = argv
        if argv and argv[0].startswith(("--worktree", "--base")):
            from harness_tui.worktree_option import split_worktree_options

            command = split_worktree_options(argv)[1]
        status = launch(argv, run_command, is_subcommand=bool(command) and command[0] in SUBCOMMANDS)
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def run_command(argv: list[str], link: "ClientLink | None") -> int:
    """Run `argv` in this process, with lazy imports enabled before anything else is imported."""
    from harness_tui.core.lazy_imports import begin_startup

    begin_startup()
    from harness_tui.command_line import run_command_line

    return run_command_line(argv, link)
