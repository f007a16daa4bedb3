"""`harness-tui acp`: the engine behind the Agent Client Protocol."""

import argparse
import asyncio
import os
import stat

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.modes import parse_mode
from harness_tui.core.settings.paths import get_current_directory
from harness_tui.process.installation import pin_installation


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="harness-tui acp", description="Serve an editor over the Agent Client Protocol, on stdin and stdout."
    )
    add = parser.add_argument
    add("--model", default="", metavar="[PROVIDER:]ID", help="the model to use")
    add("--permission-mode", default="", metavar="MODE", help="the mode that each conversation starts in")
    add("--allowedTools", nargs="+", action="extend", default=[], metavar="RULE", help="allow, e.g. 'Bash(npm test)'")
    add("--trust", action="store_true", help="agree to what every project that the editor opens brings")
    add("--login", action="store_true", help="set up a provider and its key on this terminal, and exit")
    args = parser.parse_args(arguments)
    if args.login:
        from harness_tui.acp.login import run_login

        return run_login(Config.load(get_current_directory(), os.environ, Flags()))
    parse_mode(args.permission_mode or "auto")
    if not all(stat.S_IFMT(os.fstat(stream).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise SettingsError("`harness-tui acp` is for an editor to start, with pipes as stdin and stdout.")
    flags = Flags(
        model=args.model, permission_mode=args.permission_mode, allowed_tools=tuple(args.allowedTools), trust=args.trust
    )

    pin_installation()
    from harness_tui.acp.server import serve_editor

    return asyncio.run(serve_editor(flags, args.trust))
