"""Chooses how git presents a task's changes, so that the check's own git command lists them."""

import re
from collections.abc import Iterable
from typing import Literal

ChangeView = Literal["committed", "staged", "unstaged"]

_ARGUMENTS = r"[^|;&\n]*"
_PATTERN_BY_VIEW: dict[ChangeView, re.Pattern[str]] = {
    "committed": re.compile(
        rf"\bgit\b{_ARGUMENTS} (diff|log(?={_ARGUMENTS} --name-))\b{_ARGUMENTS}"
        r"""([\w})^~]\.\.\.?(HEAD\b|@|(?=[\s"')]|$))|(?<!-filter) [^\s-]\S+ HEAD(?![\w~^]))"""
        rf"|\bgit\b{_ARGUMENTS} (diff-tree\b|show\b{_ARGUMENTS} --name-)"
    ),
    "unstaged": re.compile(
        rf"\bgit\b{_ARGUMENTS} (diff(?![\w-])(?![^|;&)\n]*(HEAD|--cached|--staged|--exit-code|--quiet))"
        rf"|ls-files\b{_ARGUMENTS} (-m|--mod))"
    ),
    "staged": re.compile(rf"\bgit\b{_ARGUMENTS} (diff|status)\b"),
}


def select_change_view(command: str, scripts: Iterable[str]) -> ChangeView:
    """Return the view that `command` reads, or else the one on which the `scripts` that it runs agree.

    The default is "staged", in which `git diff HEAD` lists the changes and `git diff --exit-code` is usable.
    """
    if view := _find_view(command):
        return view
    views = {view for script in scripts for line in script.splitlines() if (view := _find_view(line))}
    return views.pop() if len(views) == 1 else "staged"


def _find_view(text: str) -> ChangeView | None:
    if "git" not in text:
        return None
    return next((view for view, pattern in _PATTERN_BY_VIEW.items() if pattern.search(text)), None)
