"""`harness-tui rescue`: list, restore and delete task work that has not landed. It works beside a running app."""

import argparse
import asyncio
import os
from pathlib import Path

from harness_tui.core.api.rescue import delete_work, list_saved_work, restore_work
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.text import strip_control_chars
from harness_tui.local_project import find_local_paths


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="harness-tui rescue", description="List task work that has not landed.")
    parser.add_argument("--git-dir", action="store_true", help="print the path of the private git store")
    actions = parser.add_subparsers(dest="action")
    restore = actions.add_parser("restore", help="write all its files into a new directory")
    restore.add_argument("name", metavar="NAME")
    restore.add_argument("output_directory", metavar="DIRECTORY", type=Path)
    actions.add_parser("delete", help="delete saved work").add_argument("name", metavar="NAME")
    args, paths = parser.parse_args(arguments), find_local_paths()
    if args.git_dir:
        print(paths.git_store)
    elif args.action == "restore":
        config = Config.load(paths.workspace, os.environ, Flags(interactive=False))
        asyncio.run(restore_work(config, args.name, args.output_directory.absolute()))
    elif args.action == "delete":
        delete_work(paths, args.name)
    else:
        rows = [f"{work.name}\t{work.location}" for work in list_saved_work(paths)]
        empty_text = f"No work is saved for {paths.workspace}. Each directory that the app starts in has its own."
        print(strip_control_chars("\n".join(rows) or empty_text))
    return 0
