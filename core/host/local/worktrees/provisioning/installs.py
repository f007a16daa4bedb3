"""Makes a tree's linked dependencies look installed, so that a package manager changes only what is new.

npm replaces every package that is a symlink, and uv ignores packages that come from another environment. So before an
install, each linked package becomes a stub: a directory with its own `package.json`, whose other entries are links.
"""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.node_layout import STATE_FILE_NAMES
from harness_tui.core.host.local.worktrees.provisioning import node, python
from harness_tui.core.host.local.worktrees.provisioning.path_mapper import WorktreePathMapper

_MANIFEST_NAME = "package.json"
_NPM_STATE_NAME = ".package-lock.json"
_PNPM_STORE_NAME = ".pnpm"
_STUB_MARKER_NAME = ".harness-stubs"  # in a `node_modules` that has stubs; as old as the last install that was handled
_INSTALL_PATTERN = r"(npm|yarn|bun|NPM[)}]|YARN[)}])( +-[^ ]+)* +(install|i|add|update|up|upgrade)([^a-z:-]|$)"
_SCRIPT_PATHSPECS = ("*[Mm]akefile", "*.mk", "*[Jj]ustfile", "*.sh", "*package.json", "bin", "script", "scripts")


class _Stub(NamedTuple):
    name: str
    dependencies: set[str]
    links: list[Path]


def create_package_stubs(main_root: Path, tree_root: Path, paths: Iterable[str]) -> None:
    """Convert the links in those of `paths`, relative to `tree_root`, that are dependency directories."""
    mapper = WorktreePathMapper(main_root, tree_root)
    for source, target in _list_directory_pairs(mapper, paths):
        if target.name != "node_modules":
            _link_distribution_metadata(source, target)
        elif not os.path.lexists(target / _STUB_MARKER_NAME):
            for name, package in list(node.list_packages(target)):
                if package.parent.resolve() == package.parent:
                    _replace_link(mapper, source / name, package)
            with suppress(FileNotFoundError):  # npm distrusts it if a package directory is newer
                os.utime(target / _NPM_STATE_NAME, ns=(time.time_ns(),) * 2, follow_symlinks=False)
            (target / _STUB_MARKER_NAME).touch(exist_ok=False)


def copy_stale_dependents(main_root: Path, tree_root: Path, paths: Iterable[str]) -> None:
    """Copy each stub that depends on a package which an install has changed.

    Node resolves imports from a file's real path, so a stub would still import the main checkout's version.
    """
    mapper = WorktreePathMapper(main_root, tree_root)
    targets = _list_directories_with_stubs(mapper, paths)
    if any(map(_has_new_install, targets)):
        _copy_dependents(mapper, targets, *_classify_packages(mapper, targets))


def copy_upgrade_dependents(main_root: Path, tree_root: Path, paths: Iterable[str], names: Iterable[str]) -> None:
    """Like `copy_stale_dependents`, but before the install, for a command that goes on to load the packages.

    The install may change `names`, where `*` is every package, those edited in `package.json`, and their dependencies.
    """
    mapper = WorktreePathMapper(main_root, tree_root)
    targets = _list_directories_with_stubs(mapper, paths)
    stubs, changed_names = _classify_packages(mapper, targets)
    upgraded_names = set(names)
    for project in (target.parent for target in targets):
        old_ranges = node.read_version_ranges(main_root / project.relative_to(tree_root))
        upgraded_names |= {name for name, _ in node.read_version_ranges(project) - old_ranges}
    if "*" in upgraded_names:
        upgraded_names = {stub.name for stub in stubs}
    while added_names := {
        name for stub in stubs if stub.name in upgraded_names for name in stub.dependencies - upgraded_names
    }:
        upgraded_names |= added_names
    _copy_dependents(mapper, targets, stubs, changed_names | upgraded_names)


async def has_install_script(git: Git) -> bool:
    """Return whether a script under `git.root` that is not ignored installs Node packages."""
    arguments = ("grep", "--untracked", "-lIE", _INSTALL_PATTERN, "--", *_SCRIPT_PATHSPECS)
    return bool(await git.read_output(*arguments, ok_exit_codes=(0, 1, 128)))


def _list_directories_with_stubs(mapper: WorktreePathMapper, paths: Iterable[str]) -> list[Path]:
    return [target for _, target in _list_directory_pairs(mapper, paths) if (target / _STUB_MARKER_NAME).is_file()]


def _classify_packages(mapper: WorktreePathMapper, targets: Iterable[Path]) -> tuple[list[_Stub], set[str]]:
    """Return the stubs in `targets`, and the names of the packages that differ from the main checkout's."""
    stubs, changed_names = [], set()
    for name, package in (each for target in targets for each in _walk_packages(target)):
        source = mapper.main_root / package.relative_to(mapper.worktree_root)
        if links := _list_stub_links(source, package):
            stubs.append(_Stub(name, node.read_dependencies(package), links))
        elif node.read_manifest(package) != node.read_manifest(source):
            changed_names.add(name)
    return stubs, changed_names


def _copy_dependents(mapper: WorktreePathMapper, targets: Iterable[Path], stubs: list[_Stub], names: set[str]) -> None:
    """Copy the `stubs` that depend on `names`, directly or not, and mark `targets` as handled."""
    while dependents := [stub for stub in stubs if not stub.dependencies.isdisjoint(names)]:
        stubs = [stub for stub in stubs if stub.dependencies.isdisjoint(names)]
        names = names | {stub.name for stub in dependents}
        for link in (link for stub in dependents for link in stub.links):
            source = link.readlink()
            link.unlink()
            mapper.copy_path(source, link)
    for target in targets:
        os.utime(target / _STUB_MARKER_NAME, follow_symlinks=False)


def _list_directory_pairs(mapper: WorktreePathMapper, paths: Iterable[str]) -> Iterator[tuple[Path, Path]]:
    """Yield the source and the target of each of `paths`. A command may have replaced a target by a link."""
    for path in paths:
        source, target = mapper.main_root / path, mapper.worktree_root / path
        if _is_real_directory(target) and source.is_dir():
            yield source, target


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _has_new_install(modules: Path) -> bool:
    """A package manager writes its state file last, so one that is still running is not disturbed."""
    marker_ns = (modules / _STUB_MARKER_NAME).lstat().st_mtime_ns
    state_files = (modules / name for name in STATE_FILE_NAMES)
    return any(file.is_file() and file.stat().st_mtime_ns > marker_ns for file in state_files)


def _replace_link(mapper: WorktreePathMapper, source: Path, target: Path) -> None:
    """Replace `target` if it still is the link that provisioning made for `source`."""
    if not target.is_symlink() or not source.is_dir() or target.readlink() not in (source, source.resolve()):
        return
    target.unlink()
    if source.is_symlink():
        mapper.copy_symlink(source, target)
    elif source.name == _PNPM_STORE_NAME:
        _mirror_directory(mapper, source, target, holds_packages=False)
    else:
        _create_stub(mapper, source, target)


def _create_stub(mapper: WorktreePathMapper, source: Path, target: Path) -> None:
    target.mkdir()
    with os.scandir(source) as entries:
        for entry in entries:
            if entry.name == _MANIFEST_NAME:
                shutil.copyfile(entry.path, f"{target}/{entry.name}")
            elif entry.name == "node_modules" and entry.is_dir(follow_symlinks=False):
                _mirror_directory(mapper, source / entry.name, target / entry.name, holds_packages=True)
            else:
                os.symlink(entry.path, f"{target}/{entry.name}")  # noqa: PTH211  # a `Path` doubles the cost


def _mirror_directory(mapper: WorktreePathMapper, source: Path, target: Path, holds_packages: bool) -> None:
    """Copy a directory that a package manager writes, with a stub for each package in it."""
    target.mkdir()
    for entry in source.iterdir():
        copy = target / entry.name
        if entry.is_symlink() and not (destination := entry.readlink()).is_absolute():
            copy.symlink_to(destination)
        elif entry.is_symlink():
            mapper.copy_symlink(entry, copy)
        elif entry.is_file():
            mapper.copy_script(entry, copy)
        elif holds_packages and not entry.name.startswith(("@", ".")):
            _create_stub(mapper, entry, copy)
        elif entry.is_dir():
            has_packages = entry.name == "node_modules" or (holds_packages and entry.name.startswith("@"))
            _mirror_directory(mapper, entry, copy, has_packages)


def _walk_packages(modules: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and directory of each package at any depth of the real directory `modules`, except links."""
    for name, package in node.list_packages(modules):
        if package.is_symlink() or not package.is_dir():
            continue
        if name != _PNPM_STORE_NAME:
            yield name, package
        for nested in package.glob("*/node_modules") if name == _PNPM_STORE_NAME else [package / "node_modules"]:
            if _is_real_directory(nested):
                yield from _walk_packages(nested)


def _list_stub_links(source: Path, package: Path) -> list[Path]:
    with os.scandir(package) as entries:
        links = [entry for entry in entries if entry.is_symlink()]
    return [Path(link) for link in links if os.readlink(link) == f"{source}/{link.name}"]  # noqa: PTH115


def _link_distribution_metadata(source_environment: Path, overlay: Path) -> None:
    """Give `overlay` a `dist-info` for each distribution of `source_environment`. An uninstall removes only that."""
    for site in filter(_is_real_directory, python.list_site_packages(overlay)):
        if not (site / python.ORIGINAL_POINTER_NAME).is_file() or os.path.lexists(site / _STUB_MARKER_NAME):
            continue
        own_names = {info.name.partition("-")[0].lower() for info in site.glob("*.dist-info")}
        for info in (source_environment / site.relative_to(overlay)).glob("*.dist-info"):
            if info.name.partition("-")[0].lower() not in own_names:
                (site / info.name).mkdir()
                for file in info.iterdir():
                    (site / info.name / file.name).symlink_to(file)
        (site / _STUB_MARKER_NAME).touch(exist_ok=False)
