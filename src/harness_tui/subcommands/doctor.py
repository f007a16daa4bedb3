"""`harness-tui doctor`: checks the app's dependencies, and prints how to fix each failure."""

import argparse
import asyncio
import os
from pathlib import Path

from harness_tui import __version__
from harness_tui.core.api.doctor import DoctorCheckResult, run_checks
from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.paths import get_current_directory
from harness_tui.core.text import strip_control_chars
from harness_tui.process.preloaders import describe_preloader

_STATE_ICONS = {"good": "✓", "warning": "!", "bad": "✗"}


def main(arguments: list[str]) -> int:
    description = (
        "Check provider, model, git, sandbox, settings, storage and MCP servers, with one small model request."
    )
    parser = argparse.ArgumentParser(prog="harness-tui doctor", description=description)
    parser.add_argument("--model", default="", metavar="[PROVIDER:]ID", help="the model to try")
    parser.add_argument("--trust", action="store_true", help="first agree to what this repository brings")
    parser.add_argument("--plugin-dir", action="append", default=[], metavar="DIR", help="also check this plugin")
    args = parser.parse_args(arguments)
    print(f"harness-tui {__version__}", flush=True)
    try:
        plugin_directories = tuple(Path(each).expanduser().absolute() for each in args.plugin_dir)
        flags = Flags(model=args.model, interactive=False, trust=args.trust, plugin_directories=plugin_directories)
        config = Config.load(get_current_directory(), os.environ, flags)
    except HarnessError as error:
        _print_result(DoctorCheckResult("settings", "bad", f"{error} The other checks need the settings."))
        return error.exit_status
    return asyncio.run(_print_check_results(config.grant_trust() if args.trust else config))


async def _print_check_results(config: Config) -> int:
    status = 0
    async for result in run_checks(config):
        _print_result(result)
        status = max(status, result.exit_status)
    _print_result(DoctorCheckResult("start-up", "good", describe_preloader(config.settings.session.preload)))
    return status


def _print_result(result: DoctorCheckResult) -> None:
    print(
        f"{_STATE_ICONS[result.state]} {result.subject:<9} {' '.join(strip_control_chars(result.text).split())}",
        flush=True,
    )
