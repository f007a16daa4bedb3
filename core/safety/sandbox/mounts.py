"""Translates a `FilesystemPolicy` into bubblewrap options."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness_tui.core.safety.permissions.path_classifier import get_top_level_entry, is_within, is_within_any
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.masks import get_mask_path

MountOptions = tuple[str, ...]
"""The options for one mount, of which the last is its path."""


def build_mounts(
    filesystem_policy: FilesystemPolicy, required_paths: Sequence[str], private_tmp: Path, mask_directory: Path
) -> Iterator[MountOptions]:
    """Yield the mounts for `filesystem_policy`. `required_paths` stay visible despite `private_tmp`."""
    yield "--ro-bind", "/", "/"
    # No mount point can be renamed. Later mounts cover these, so that files still move in and out of them.
    for directory in sorted(filesystem_policy.pinned_directories - filesystem_policy.access_by_path.keys()):
        yield "--ro-bind-try", directory, directory
    if filesystem_policy.access_by_path.get("/") == "write":
        yield from (("--bind", "/", "/"), ("--remount-ro", "/proc"))
    yield "--dev", "/dev"
    visible_roots = ["/"]
    if filesystem_policy.get_access("/tmp") == "read" and "/tmp" not in required_paths:
        yield "--bind", str(private_tmp), "/tmp"
        visible_roots = sorted(
            filter(os.path.exists, {get_top_level_entry(path) for path in required_paths if is_within(path, "/tmp")})
        )
        yield from (("--ro-bind-try", top, top) for top in visible_roots)
    tmpfs_paths = []
    for path, access in filesystem_policy.list_sorted_entries():
        if path == "/" or (access == "hide" and is_within(path, "/tmp") and not is_within_any(path, visible_roots)):
            continue
        if access == "ephemeral_write":
            yield filesystem_policy.overlay_options.get(path) or ("--overlay-src", path, "--tmp-overlay", path)
        elif access != "hide":
            yield "--bind" if access == "write" else "--ro-bind-try", path, path
        elif os.path.isdir(path):  # noqa: PTH112
            tmpfs_paths.append(path)
            yield "--tmpfs", path
        else:
            yield "--ro-bind", get_mask_path(mask_directory, path), path
    yield from (("--ro-bind", substitute, path) for path, substitute in filesystem_policy.substitute_files.items())
    yield from (("--remount-ro", path) for path in tmpfs_paths)  # last, since nested mounts need mount points
