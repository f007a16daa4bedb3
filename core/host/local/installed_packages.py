"""Reads which packages are installed in the user's checkout, which is on the engine's machine, and since when."""

import os
import re
from contextlib import suppress
from pathlib import Path

from harness_tui.core.host.local.node_layout import STATE_FILE_NAMES
from harness_tui.core.host.local.worktrees.provisioning import python

_PYTHON_REQUIREMENT_PATTERN = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*(?:(?P<operator>[=~>]=)\s*(?P<version>[\d.]+)|(?=[<>!@#]|$))"
)


def read_install_time(target: Path) -> int:
    """Return when a package manager last wrote to `target`, or 0. Caches in it do not count."""
    files = [target / name for name in STATE_FILE_NAMES]
    files += (info for site in python.list_site_packages(target) for info in site.glob("*.dist-info"))
    changed_ns = 0
    for file in files:
        with suppress(OSError):
            changed_ns = max(changed_ns, file.stat().st_mtime_ns)
    return changed_ns


def has_requirement(target: Path, manifest_path: Path, requirement: str) -> bool:
    """Return False if `target` is known to lack `requirement`, which is an entry of the file `manifest_path`."""
    if manifest_path.name == "package.json":
        name = requirement[: requirement.index("@", 1)] if "@" in requirement[1:] else ""
        directories = (each for each in manifest_path.parents if each.is_relative_to(target.parent))
        is_plug_and_play = (target.parent / ".pnp.cjs").exists()
        return is_plug_and_play or any(os.path.lexists(each / "node_modules" / name) for each in directories)
    if manifest_path.suffix not in (".txt", ".toml") or ";" in requirement:  # a marker may exclude this platform
        return True
    if not (match := _PYTHON_REQUIREMENT_PATTERN.match(requirement)):
        return True
    required_release = _parse_release(match["version"] or "")
    for info in (info for site in python.list_site_packages(target) for info in site.glob("*.dist-info")):
        name, _, version = info.stem.rpartition("-")
        if _normalize_name(name) == _normalize_name(match["name"]):
            release = (*_parse_release(version), 0, 0, 0)[: len(required_release)]
            return release == required_release if match["operator"] == "==" else release >= required_release
    return False


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _parse_release(version: str) -> tuple[int, ...]:
    """Return the leading numbers of `version`, as (1, 2) for `1.2rc1`."""
    return tuple(map(int, re.findall(r"\d{1,18}", re.split(r"[^\d.]", version)[0])))
