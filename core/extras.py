"""Reports a missing optional dependency, with a command that installs it from this installation's own source."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from harness_tui.core.errors import SettingsError


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to a `SettingsError` that says how to install `extra`."""
    try:
        yield
    except ImportError as error:
        raise SettingsError(
            f"{feature} needs the `{extra}` extra ({error}). Install it with: {format_install_command(extra)}",
            "unavailable",
        ) from None


def format_install_command(extra: str) -> str:
    """Return the command that adds `extra`. It never uses the bare project name, which is not ours on PyPI."""
    from importlib import metadata, util

    try:
        origin = json.loads(metadata.distribution("harness-tui").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    python = sys.executable
    installer = [python, "-m", "pip", "install"] if util.find_spec("pip") else ["uv", "pip", "install", "-p", python]
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        requirement = f"harness-tui[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url and not url.startswith("file:"):
        requirement = f"harness-tui[{extra}] @ {url}"
    else:
        from urllib.parse import unquote, urlsplit

        requirement = f"{unquote(urlsplit(url).path) or 'PATH/TO/CLONE'}[{extra}]"
    return shlex.join([*installer, *(["-e"] if origin.get("dir_info", {}).get("editable") else []), requirement])
