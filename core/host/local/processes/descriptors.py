"""The limit on open file descriptors. Its default on macOS, 256, is too low for a full team."""

import resource
from contextlib import suppress
from functools import cache

_TARGET_LIMIT = 10_240  # OPEN_MAX, the highest soft limit that every version of macOS accepts
_RESERVED_DESCRIPTORS = 96  # for the lead, the database, git and checks
_DESCRIPTORS_PER_TEAMMATE = 5
_DESCRIPTORS_PER_SANDBOX = 7


@cache
def raise_descriptor_limit() -> int | None:
    """Raise this process's soft limit, once. Return the original limit, or None if it was not changed."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _TARGET_LIMIT if hard_limit == resource.RLIM_INFINITY else min(_TARGET_LIMIT, hard_limit)
    if 0 <= soft_limit < target:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))
            return soft_limit
    return None


def get_limit_prefix() -> str:
    """Return shell code that restores the original soft limit, so that a command behaves as in the user's terminal."""
    original_limit = raise_descriptor_limit()
    return "" if original_limit is None else f"ulimit -Sn {original_limit}; "


def get_max_teammates(sandboxed: bool) -> int:
    """Return how many teammates can run a command at the same time within the descriptor limit."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    available = (_TARGET_LIMIT if limit == resource.RLIM_INFINITY else limit) - _RESERVED_DESCRIPTORS
    return max(1, available // (_DESCRIPTORS_PER_TEAMMATE + _DESCRIPTORS_PER_SANDBOX * sandboxed))
