"""`harness-tui preloader`: shows or stops the process that makes launches fast."""

import argparse
import os

from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.paths import get_current_directory
from harness_tui.core.text import pluralize
from harness_tui.process import preloaders


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="harness-tui preloader", description="Show the preloader, or stop it.")
    parser.add_argument("action", nargs="?", choices=["stop"], help="stop every preloader; sessions keep running")
    if parser.parse_args(arguments).action:
        print(f"Stopped {pluralize(preloaders.stop_preloaders(), 'preloader')}.")
    else:
        config = Config.load(get_current_directory(), os.environ, Flags(interactive=False))
        print(preloaders.describe_preloader(config.settings.session.preload))
    return 0
