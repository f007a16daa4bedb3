"""Lists the repository settings that need trust, and records the exact values that the user has trusted."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from harness_tui.core.settings.files import read_text, write_private_file
from harness_tui.core.settings.layers import LayerData, SettingsLayer
from harness_tui.core.settings.modes import PERMISSIVENESS, parse_mode
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.schema import Settings

_TRUST_EXEMPT_KEYS = ("model", "small_model", "fallback_model", "effort", "context", "team")
_RESTRICTING_KEYS = {"permissions": ("deny", "ask"), "sandbox": ("denied_domains",)}


class TrustItem(Struct, frozen=True):
    """One setting that takes effect only with the user's trust."""

    source: str  # the file, relative to the workspace
    setting: str
    value: str
    owner: Paths | None = None  # the project that records the trust, if the file is not in the workspace
    owner_source: str = ""  # the file, relative to that project

    @property
    def digest(self) -> str:
        fields = [self.owner_source or self.source, self.setting, self.value]
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def create_trust_item(paths: Paths, projects: Mapping[Path, Paths], path: Path, setting: str, value: str) -> TrustItem:
    """Return the item for `setting` in the file `path`. The nearest of `projects` that contains the file owns it."""
    owner = next((projects[directory] for directory in path.parents if directory in projects), paths)
    if owner.workspace == paths.workspace:
        return TrustItem(paths.format_path(path), setting, value)
    return TrustItem(os.path.relpath(path, paths.workspace), setting, value, owner, owner.format_path(path))


def list_gated_settings(layer: SettingsLayer) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each setting in `layer` that needs trust."""
    if not layer.from_repository:
        return
    for section, content in _split_by_trust(layer.data)[1].items():
        for key, value in content.items():
            for item in value if isinstance(value, list) else [value]:
                yield f"{section}.{key}", _format_value(item)


def remove_gated_settings(layer: SettingsLayer, current_settings: Settings) -> SettingsLayer:
    """Return the part of `layer` that applies without trust, including values stricter than `current_settings`."""
    data, requested = _split_by_trust(layer.data)[0], layer.settings
    mode, current_mode = (parse_mode(each.permissions.default_mode) for each in (requested, current_settings))
    # `acceptEdits` is written to permit more than Claude Code's default, so it is not taken for a restriction.
    if mode in ("plan", "ask", "dontAsk") and PERMISSIVENESS[mode] < PERMISSIVENESS[current_mode]:
        data["permissions"]["default_mode"] = mode
    data["sandbox"] |= {
        key: value
        for key, value in (("enabled", True), ("network", False), ("unix_sockets", False))
        if key in layer.data.get("sandbox", {}) and getattr(requested.sandbox, key) == value
    }
    data["budget"] = {
        key: getattr(requested.budget, key)
        for key in layer.data.get("budget", {})
        if (limit := getattr(current_settings.budget, key)) is None or getattr(requested.budget, key) < limit
    }
    return layer.replace_data(data)


def _split_by_trust(data: LayerData) -> tuple[LayerData, LayerData]:
    exempt = {key: value for key, value in data.items() if key in _TRUST_EXEMPT_KEYS}
    gated = {key: value for key, value in data.items() if key not in _TRUST_EXEMPT_KEYS}
    for name, restricting_keys in _RESTRICTING_KEYS.items():
        section = gated.get(name, {})
        exempt[name] = {key: value for key, value in section.items() if key in restricting_keys}
        gated[name] = {key: value for key, value in section.items() if key not in restricting_keys}
    return exempt, gated


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _get_trust_file(paths: Paths) -> Path:
    return paths.project / "trusted"


def _read_digests(paths: Paths) -> set[str]:
    """A conversation's worktree also has the trust of its origin, since a digest covers a file's relative path."""
    digests = set((read_text(_get_trust_file(paths)) or "").split())
    return digests | _read_digests(paths.origin.paths) if paths.origin else digests


def filter_untrusted(paths: Paths, items: Iterable[TrustItem]) -> tuple[TrustItem, ...]:
    read_digests = cache(_read_digests)
    return tuple(item for item in items if item.digest not in read_digests(item.owner or paths))


def grant_trust(paths: Paths, items: Iterable[TrustItem]) -> None:
    """Record `items` as trusted. Earlier items are kept, so that returning to a branch does not ask again."""
    digests_by_owner: dict[Paths, set[str]] = {}
    for item in items:
        digests_by_owner.setdefault(item.owner or paths, set()).add(item.digest)
    for owner, digests in digests_by_owner.items():
        owner.create_directories()
        write_private_file(
            _get_trust_file(owner), "".join(f"{digest}\n" for digest in sorted(digests | _read_digests(owner)))
        )
