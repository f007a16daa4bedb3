"""Parses options in the getopt style: bundled, abbreviated, and ended by `--`."""

from collections.abc import Sequence


def has_option(args: Sequence[str], short_options: str, *long_options: str) -> bool:
    for arg in args:
        if arg == "--":
            return False
        if arg.startswith("--"):
            if any(name.startswith(arg.partition("=")[0]) for name in long_options):
                return True
        elif arg.startswith("-") and any(letter in arg for letter in short_options):
            return True
    return False


def list_operands(args: Sequence[str]) -> list[str]:
    end = args.index("--") if "--" in args else len(args)
    return [arg for arg in args[:end] if not arg.startswith("-")] + list(args[end + 1 :])
