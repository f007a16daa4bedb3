"""Secrets that lie outside the project and the home directory's dot entries. They are looked for once."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from harness_tui.core.credentials.files import has_credential_name
from harness_tui.core.safety.permissions.path_classifier import PathClassifier
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.safety.shell.effects import GENERATED_DIRECTORIES

MAX_EXTERNAL_SECRETS = 100
_MAX_ENTRIES, _MAX_ENTRIES_PER_DIRECTORY = 10_000, 1000


def find_external_secrets(path_classifier: PathClassifier) -> list[str]:
    """Return the credential files of the nearest other projects, dotenv files first."""
    found: list[str] = []
    for root in dict.fromkeys(map(os.path.realpath, (f"{path_classifier.root}/..", str(path_classifier.paths.home)))):
        found += _scan_breadth_first(root, path_classifier)
    return sorted(dict.fromkeys(found), key=has_secret_name, reverse=True)[:MAX_EXTERNAL_SECRETS]


def _scan_breadth_first(root: str, path_classifier: PathClassifier) -> Iterator[str]:
    skipped = (path_classifier.root, f"{path_classifier.paths.home}/Library", f"{path_classifier.paths.home}/go/pkg")
    queue, remaining_count = deque([] if root in ("/", "/tmp", path_classifier.root) else [root]), _MAX_ENTRIES
    while queue and remaining_count > 0:
        with suppress(OSError), os.scandir(queue.popleft()) as listing:
            for entry in islice(listing, _MAX_ENTRIES_PER_DIRECTORY):
                remaining_count -= 1
                if entry.is_file(follow_symlinks=False):
                    has_name = has_credential_name(entry.name)
                    if has_secret_name(entry.name) or (has_name and path_classifier.secret_files.is_hidden(entry.path)):
                        yield entry.path
                elif (
                    entry.is_dir(follow_symlinks=False)
                    and entry.name[0] != "."
                    and entry.name not in GENERATED_DIRECTORIES
                ):
                    queue += [entry.path] if entry.path not in skipped else []
