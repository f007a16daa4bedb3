"""Chooses the name of a new worktree and the prefix of its branch."""

import itertools
import re
from collections.abc import Callable, Iterable

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.worktrees.layout import RESOLUTION_BARRIER_NAME

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")
_MAX_NAME_LENGTH = 64


def validate_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name) or len(name) > _MAX_NAME_LENGTH or name.endswith(".lock"):
        raise HarnessError(
            f"A worktree's name is up to {_MAX_NAME_LENGTH} letters, digits, `-`, `_` and inner dots.",
            "invalid_argument",
        )


def choose_name(
    task: str, requested_name: str, user_branches: Iterable[str], is_in_use: Callable[[str], bool]
) -> tuple[str, str]:
    """Return the name and the branch prefix. Raises `HarnessError` if `requested_name` is taken."""
    branches = [branch.lower() for branch in user_branches]
    prefix = "wt-" if "wt" in branches else "wt/"  # git cannot have both a branch `wt` and branches under `wt/`
    reserved_names = {RESOLUTION_BARRIER_NAME} | {
        branch.removeprefix(prefix).partition("/")[0] for branch in branches if branch.startswith(prefix)
    }

    def is_taken(name: str) -> bool:
        return name.lower() in reserved_names or is_in_use(name)

    if requested_name and is_taken(requested_name):
        raise HarnessError(
            f"The name {requested_name} is taken by a worktree or the branch {prefix}{requested_name}; choose another.",
            "already_exists",
        )
    names = itertools.chain([task], (f"{task}-{number}" for number in itertools.count(2)))
    return requested_name or next(itertools.filterfalse(is_taken, names)), prefix
