"""Task work that has not landed: saved refs, task branches and saved files. It works beside a running app."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.driver_overrides import GitDriverOverrides
from harness_tui.core.host.local.git.files import list_loose_refs
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.worktrees.saved_files import get_saved_directory
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.paths import Paths
from harness_tui.core.worktrees.git_store.repository import SAVED_REFS


class SavedWork(Struct, frozen=True):
    name: str
    location: str  # the ref in the private store, or the directory of saved files


def list_saved_work(paths: Paths) -> tuple[SavedWork, ...]:
    return tuple(SavedWork(name, _describe_work(paths, path)) for name, path in _list_work(paths))


def _list_work(paths: Paths) -> list[tuple[str, Path]]:
    """Return the name of each saved ref, task branch and directory of saved files, with its ref file or directory."""
    refs = [
        (ref.removeprefix(f"{prefix}/"), paths.git_store / ref)
        for prefix in (SAVED_REFS, "refs/heads")
        for ref in list_loose_refs(paths.git_store, prefix)
    ]
    return [*refs, *((path.name, path) for path in sorted(get_saved_directory(paths).glob("*")))]


def _describe_work(paths: Paths, path: Path) -> str:
    return f"files in {path}" if path.is_dir() else str(path.relative_to(paths.git_store))


def _find_work(paths: Paths, name: str) -> Path:
    for each, path in _list_work(paths):
        if name in (each, _describe_work(paths, path)):
            return path
    raise HarnessError(f"No saved work is named {name!r}; `harness-tui rescue` lists the names.", "not_found")


async def restore_work(config: Config, name: str, output_directory: Path) -> None:
    """Write the files of `name` into `output_directory`, which must not exist."""
    paths = config.paths
    source = _find_work(paths, name)
    if os.path.lexists(output_directory):
        raise HarnessError(f"{output_directory} already exists; name a new directory.", "already_exists")
    if source.is_dir():
        shutil.copytree(source, output_directory, symlinks=True)
        return
    executor = Executor(config)
    try:
        output_directory.mkdir(parents=True)
        git = Git(executor, output_directory, paths.git_store)
        with replace(git, get_config_overrides=GitDriverOverrides(git, paths.home)).use_temporary_index() as scratch:
            await scratch.run("read-tree", "--reset", "-u", str(source.relative_to(paths.git_store)))
    finally:
        await executor.close()


def delete_work(paths: Paths, name: str) -> None:
    """Raises `HarnessError` if `name` is the branch of a worktree."""
    path = _find_work(paths, name)
    if path.is_dir():
        shutil.rmtree(path)
    elif path.is_relative_to(paths.git_store / SAVED_REFS):
        path.unlink()
    else:
        raise HarnessError(
            f"{_describe_work(paths, path)} is a worktree's branch; remove it with /worktrees.", "invalid_argument"
        )
