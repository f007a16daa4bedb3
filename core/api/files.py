"""File operations that need no engine. They block, so front ends call them on a worker thread."""

import base64
import threading
from collections.abc import Iterator
from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.core.host.local.files.images import prepare_image
from harness_tui.core.host.local.files.unicode_paths import resolve_spelling
from harness_tui.core.host.local.search import gitignore
from harness_tui.core.host.local.search.walker import DirectoryWalker
from harness_tui.core.models.messages import Image
from harness_tui.core.settings.paths import Paths

__all__ = ["decode_image", "iter_workspace_paths", "resolve_pasted_path"]


def decode_image(base64_text: str) -> Image:
    """Return the image in `base64_text`, prepared for a model. Raises `HarnessError` if it is invalid."""
    try:
        return prepare_image(base64.b64decode(base64_text))
    except ValueError:
        raise SettingsError("An image in the prompt is not valid base64.", "invalid_argument") from None


def resolve_pasted_path(paths: Paths, raw_path: str) -> Path:
    """Return the path that a terminal quoted, escaped or wrote as a URL. It need not exist."""
    return paths.expand_path(resolve_spelling(raw_path, paths.workspace, paths), paths.workspace)


def iter_workspace_paths(paths: Paths, stop: threading.Event) -> Iterator[str]:
    """Yield each relative path that git would not ignore, until `stop` is set. A directory's ends in a slash."""
    walk = DirectoryWalker(paths.workspace, gitignore.find_ignore_root(paths.workspace, paths.workspace), paths.home)
    walk.stop_event = stop
    for path, entry in walk.iter_entries():
        yield f"{path}/" if entry.is_dir(follow_symlinks=False) else path
