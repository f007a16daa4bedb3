"""Maps arbitrary server and tool names to names that every model API accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable

MAX_TOOL_NAME_LENGTH = 64
_MAX_SERVER_NAME_LENGTH = 48
_DIGEST_LENGTH = 6


def build_server_prefixes(servers: Iterable[str]) -> dict[str, str]:
    """Map each server to its `mcp__SERVER__` prefix. No prefix starts another, so a tool name identifies its server."""
    slugs = _build_unique_slugs(
        servers, _MAX_SERVER_NAME_LENGTH, lambda name: re.sub("_+", "_", _sanitize_name(name)).strip("_")
    )
    return {name: f"mcp__{slug}__" for name, slug in slugs.items()}


def build_tool_names(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    return {
        name: prefix + slug
        for name, slug in _build_unique_slugs(tools, MAX_TOOL_NAME_LENGTH - len(prefix), _sanitize_name).items()
    }


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _build_unique_slugs(names: Iterable[str], max_length: int, sanitize: Callable[[str], str]) -> dict[str, str]:
    """Map each name to a unique slug. A valid name is unchanged.

    Others get Claude Code's spelling, which users' permission rules contain, or a digest suffix on a collision. The
    result is independent of the order of `names`, so calls in a stored conversation resolve to the same tools.
    """
    slugs = {name: sanitize(name) for name in sorted(set(names))}
    count = Counter(slugs.values())
    assigned_slugs = {
        name: slug for name, slug in slugs.items() if 0 < len(slug) <= max_length and (slug == name or count[slug] == 1)
    }
    used_slugs = set(assigned_slugs.values())
    for name, slug in slugs.items():
        seed = name
        while name not in assigned_slugs:
            seed = hashlib.sha256(seed.encode(errors="backslashreplace")).hexdigest()
            candidate = f"{slug[: max_length - _DIGEST_LENGTH - 1].rstrip('_')}_{seed[:_DIGEST_LENGTH]}".lstrip("_")
            if candidate not in used_slugs:
                assigned_slugs[name] = candidate
                used_slugs.add(candidate)
    return assigned_slugs
