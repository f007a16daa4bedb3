"""Recognizes a mistyped or misplaced command, which would otherwise be sent to the model as a prompt."""

import re
import shlex
from collections.abc import Sequence
from itertools import groupby

from harness_tui.core.errors import SettingsError
from harness_tui.core.text import measure_common_prefix
from harness_tui.subcommands import FLAG_COMMANDS, SUBCOMMANDS

_ACTIONS = {
    "tasks": ("add", "commit", "diff", "approve", "reject"),
    "sessions": ("export", "fork", "delete"),
    "rescue": ("restore", "delete"),
    "preloader": ("stop",),
    "cluster": ("up", "down", "status", "init", "scheduler", "worker"),
}
_LISTING_COMMANDS = ("tasks", "sessions", "rescue", "ps")
_SESSION_ID_COMMANDS = ("attach", "send", "stop")
_SESSION_ID_PATTERN = r"(?=.*\d|.{7})[0-9a-f][0-9a-f-]{2,}"
_MIN_EDITED_NAME_LENGTH = 4  # most short words are one edit from `ps` or `acp`
_ENGLISH_WORDS = frozenset(
    """asks basks casks masks tacks talks tanks tusks attack attache rescued rescuer reloader bluster fluster luster
    clustery bend end fend lend mend pend rend tend vend wend sand seed sent spend atop shop slop sop step stomp stoop
    stow strop top demon memo held hell helm heap hemp kelp whelp yelp aversion cap""".split()  # noqa: SIM905
)
"""The words that are one edit from a command's name, and are more likely to be meant as written."""


def reject_mistyped_command(words: Sequence[str]) -> None:
    """Raise `SettingsError` if `words` are a command's name, or a typo of it, and arguments that the command takes."""
    if not words or not (name := _find_command(words[0].lower())):
        return
    arguments = list(words[1:])
    if name in _LISTING_COMMANDS and arguments[:1] in (["list"], ["ls"]):
        del arguments[0]
    if arguments and not _is_first_argument(name, arguments[0]):
        return
    problem = f"The command `{name}` must come first" if words[0] == name else f"`{words[0]}` is not a command"
    raise SettingsError(
        f"{problem}. Did you mean `harness-tui {shlex.join([name, *arguments])}`?\n"
        f"To send it as a prompt, run `harness-tui -- {shlex.join(words)}`."
    )


def _find_command(word: str) -> str:
    """Return the command that the lower-case `word` names or misspells, or an empty string."""
    if word in _ENGLISH_WORDS or not re.fullmatch(r"[a-z_-]+", word):
        return ""
    names = (*SUBCOMMANDS, *FLAG_COMMANDS)
    return next((name for name in names if _normalize_name(word) == _normalize_name(name) or _is_typo(word, name)), "")


def _normalize_name(name: str) -> str:
    """Remove separators, doubled letters and a plural's `s`."""
    letters = "".join(letter for letter, _ in groupby(name) if letter not in "-_")
    return letters.removesuffix("s") if len(letters) > 2 else letters


def _is_typo(word: str, name: str) -> bool:
    """Return whether one transposition, or for a longer `name` one edit of any kind, turns `word` into `name`."""
    prefix_length = measure_common_prefix(word, name)
    word_rest, name_rest = word[prefix_length:], name[prefix_length:]
    if word_rest[1::-1] + word_rest[2:] == name_rest:
        return True
    is_one_edit = word_rest[1:] in (name_rest, name_rest[1:]) or word_rest == name_rest[1:]
    return is_one_edit and len(name) >= _MIN_EDITED_NAME_LENGTH


def _is_first_argument(name: str, argument: str) -> bool:
    if name in _SESSION_ID_COMMANDS and re.fullmatch(_SESSION_ID_PATTERN, argument):
        return True
    return (argument.startswith("-") and name in SUBCOMMANDS) or argument in _ACTIONS.get(name, ())
