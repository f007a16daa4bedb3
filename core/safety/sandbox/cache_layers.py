"""Keeps what a sandboxed command downloads, without writing the user's caches.

A cache is an overlay of the user's directory above a layer of the project. The writes of a package manager go to a
scratch directory of that command. If it used the network, they are then copied into the layer.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness_tui.core.safety.sandbox.caches import CARGO_CACHES, GO_CHECKSUM_CACHE

_CACHES_BY_PROGRAM = {"cargo": CARGO_CACHES, "go": ("GOMODCACHE", GO_CHECKSUM_CACHE), "npm": ("npm_config_cache",)}
_UPPER_LAYER_FILESYSTEMS = ("ext4", "xfs", "btrfs", "f2fs", "tmpfs")  # not a container's own overlay


class CacheLayers:
    """The layers for one command."""

    def __init__(self, layers_directory: Path, scratch_parent: Path) -> None:
        self._layers_directory = layers_directory
        self._scratch_parent = scratch_parent
        self._scratch_by_layer: dict[Path, Path] = {}

    @property
    def has_scratch_directories(self) -> bool:
        return bool(self._scratch_by_layer)

    def build_overlay_options(
        self, overlay_caches: Mapping[str, str], programs: Collection[str]
    ) -> dict[str, tuple[str, ...]]:
        """Return bubblewrap's options by the real path of each cache that has a layer, or that `programs` write."""
        options_by_path = {}
        for program, names in _CACHES_BY_PROGRAM.items():
            for name in filter(overlay_caches.__contains__, names):
                layer = self._layers_directory / name.replace("/", "-").strip(".").lower()
                lower_options = ("--overlay-src", str(layer)) if layer.is_dir() else ()
                upper_options: tuple[str, ...] = ("--tmp-overlay",)
                if program in programs and _supports_upper_layer(self._scratch_parent.parent):
                    scratch = self._scratch_by_layer[layer] = Path(tempfile.mkdtemp(dir=self._scratch_parent))
                    for directory in (scratch / "upper", scratch / "work"):
                        directory.mkdir()
                    upper_options = ("--overlay", f"{scratch}/upper", f"{scratch}/work")
                elif not lower_options:
                    continue
                path = os.path.realpath(overlay_caches[name])
                options_by_path[path] = (*lower_options, "--overlay-src", path, *upper_options, path)
        return options_by_path

    def save_downloads(self) -> None:
        """No process of the sandbox may be running, since it could replace a file by a link during the copy."""
        for layer, scratch in self._scratch_by_layer.items():
            with suppress(OSError):  # without them, the next command downloads again
                layer.mkdir(parents=True, exist_ok=True)
                _merge_directory(scratch / "upper", layer, self._layers_directory)

    def remove_scratch_directories(self) -> None:
        for scratch in self._scratch_by_layer.values():
            remove_read_only_tree(scratch)


def remove_read_only_tree(root: Path) -> None:
    """Remove `root` although directories in it are read-only, as Go makes them."""
    for parent, names, _ in os.walk(root):
        for directory in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not directory.is_symlink():
                    directory.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def _merge_directory(source: Path, target: Path, staging_parent: Path) -> None:
    """Add the entries of `source` to `target`. Each appears whole, since other sandboxes read `target`."""
    for entry in source.iterdir():
        mode = entry.lstat().st_mode
        if stat.S_ISDIR(mode) and (target / entry.name).is_dir():
            _merge_directory(entry, target / entry.name, staging_parent)
        elif (stat.S_ISDIR(mode) or stat.S_ISREG(mode)) and entry.name != "_logs":
            with tempfile.TemporaryDirectory(dir=staging_parent) as staging_directory:
                _copy_regular_files(entry, Path(staging_directory, "entry"))
                Path(staging_directory, "entry").replace(target / entry.name)


def _copy_regular_files(source: Path, target: Path) -> None:
    """Copy `source` without links, whiteouts or the extended attributes that an overlay would interpret."""
    mode = source.lstat().st_mode
    if stat.S_ISDIR(mode):
        target.mkdir()
        for entry in source.iterdir():
            _copy_regular_files(entry, target / entry.name)
    elif stat.S_ISREG(mode):
        shutil.copyfile(source, target)
        target.chmod(mode & 0o755)


@cache
def _supports_upper_layer(directory: Path) -> bool:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines())
    types_by_path = {fields[1]: fields[2] for fields in mounts if directory.is_relative_to(fields[1])}
    return types_by_path.get(max(types_by_path, key=len, default="")) in _UPPER_LAYER_FILESYSTEMS
