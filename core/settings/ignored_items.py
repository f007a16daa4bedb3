"""The record of a configuration item that has no effect."""

from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.paths import Paths


class IgnoredItem(Struct, frozen=True):
    """A key, hook, rule, entry or file that has no effect. `doctor` prints it, and so does each start."""

    source: Path  # the file that contains it
    name: str  # for example `statusLine` or `hooks.FileChanged`; empty for the whole file
    reason: str  # a clause without a final period, for example "not supported"


def create_ignored_file_item(path: Path, error: SettingsError) -> IgnoredItem:
    """Return the item for the file `path`, which could not be read because of `error`."""
    reason = str(error).removeprefix(str(path))
    return IgnoredItem(path, "", f"it{reason}" if reason.startswith(" ") else reason.lstrip(",: "))


def format_ignored_items(items: list[IgnoredItem], paths: Paths) -> list[str]:
    """Return one sentence for each distinct pair of source and reason in `items`."""
    groups: dict[tuple[Path, str], dict[str, None]] = {}
    for item in items:
        groups.setdefault((item.source, item.reason), {})[item.name] = None
    sentences = []
    for (source, reason), names in groups.items():
        formatted_names = ", ".join(f"`{name}`" for name in names if name)
        subject = f"{formatted_names} in {paths.format_path(source)}" if formatted_names else paths.format_path(source)
        sentences.append(f"Ignored {subject}: {reason.rstrip('.')}.")
    return [sentence.replace(f" {paths.workspace}/", " ") for sentence in sentences]
