"""Builds a `node_modules` of symlinks, in which the project's own packages resolve to the worktree."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness_tui.core.host.local.node_layout import CACHE_NAMES
from harness_tui.core.host.local.worktrees.layout import RESOLUTION_BARRIER_NAME, hide_from_git
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper

_DEPENDENCY_SECTIONS = ("dependencies", "peerDependencies", "optionalDependencies")


def mirror_node_modules(path_mapper: WorktreePathMapper, source_directories: Sequence[Path]) -> None:
    packages = [
        (name, path) for source_directory in source_directories for name, path in list_packages(source_directory)
    ]
    workspace_packages = {
        name for name, path in packages if path.is_symlink() and _is_workspace_package(path_mapper, path)
    }
    dependents = _find_dependents(workspace_packages, packages)
    for name in workspace_packages:
        _block_parent_resolution(path_mapper.worktree_root.parent / RESOLUTION_BARRIER_NAME / name)
    for source_directory in source_directories:
        worktree_modules = path_mapper.worktree_root / source_directory.relative_to(path_mapper.main_root)
        (worktree_modules / ".bin").mkdir(parents=True)
        hide_from_git(worktree_modules)
        for program in source_directory.glob(".bin/*"):
            (path_mapper.copy_symlink if program.is_symlink() else path_mapper.copy_script)(
                program, worktree_modules / ".bin" / program.name
            )
    for name, path in packages:
        target = path_mapper.worktree_root / path.relative_to(path_mapper.main_root)
        target.parent.mkdir(exist_ok=True)
        if path.is_symlink() and not _is_workspace_package(path_mapper, path):
            target.symlink_to(path.resolve())
        elif path.is_symlink() or path.is_file() or name in dependents:
            path_mapper.copy_path(path, target)
        else:
            target.symlink_to(path)


def list_packages(directory: Path) -> Iterator[tuple[str, Path]]:
    for entry in directory.iterdir():
        if entry.name.startswith("@") and entry.is_dir() and not entry.is_symlink():
            yield from ((f"{entry.name}/{each.name}", each) for each in entry.iterdir())
        elif entry.name not in (*CACHE_NAMES, ".bin"):
            yield entry.name, entry


def _is_workspace_package(path_mapper: WorktreePathMapper, link: Path) -> bool:
    """Return whether `link` points to one of the project's own packages."""
    mapped_path = path_mapper.map_path(link.resolve())
    return (
        mapped_path is not None
        and "node_modules" not in mapped_path.relative_to(path_mapper.worktree_root).parts
        and mapped_path.exists()
    )


def _block_parent_resolution(package: Path) -> None:
    """Stop Node from resolving `package` in a parent directory.

    The main checkout is such a parent, and may still have a file that the task deleted.
    """
    package.mkdir(parents=True, exist_ok=True)
    if not (package / "package.json").exists():
        (package / "package.json").write_text('{"exports": {}}\n')


def _find_dependents(workspace_packages: set[str], packages: Sequence[tuple[str, Path]]) -> set[str]:
    """Return the `packages` that depend on `workspace_packages`.

    Node resolves imports from a file's real path, so a symlinked dependent would import from the main checkout.
    """
    found = set(workspace_packages)
    if not found:
        return found
    dependencies = [(name, read_dependencies(path)) for name, path in packages if not path.is_symlink()]
    while new_dependents := {
        name for name, dependency_names in dependencies if name not in found and not dependency_names.isdisjoint(found)
    }:
        found |= new_dependents
    return found


def read_manifest(package: Path) -> dict[str, Any]:
    """Return the `package.json` of `package`, or an empty mapping if it is missing or invalid."""
    try:
        manifest = json.loads((package / "package.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def read_dependencies(package: Path) -> set[str]:
    manifest = read_manifest(package)
    try:
        return {name for section in _DEPENDENCY_SECTIONS for name in manifest.get(section) or ()}
    except TypeError:
        return set()


def read_version_ranges(package: Path) -> set[tuple[str, str]]:
    """Return the name and the version range of each dependency of `package`, including those for development."""
    sections = map(read_manifest(package).get, (*_DEPENDENCY_SECTIONS, "devDependencies"))
    return {(name, str(value)) for each in sections if isinstance(each, dict) for name, value in each.items()}
