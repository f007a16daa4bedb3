"""Snapshots that include the ignored files which cannot be regenerated, such as notes, local settings or data."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from harness_tui.core.checkpoints.build_artifacts import BuildArtifactMatcher
from harness_tui.core.checkpoints.ignored_selection import (
    TRANSIENT_SUFFIXES,
    FileQuota,
    IgnoredFileSelection,
    IgnoredFileSelector,
    select_largest_paths,
)
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import (
    FileSignature,
    Snapshotter,
    SnapshotTooLargeError,
    WorkingTreeFiles,
)
from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.safety.permissions.path_rules import escape_path_pattern
from harness_tui.core.safety.secrets.names import has_secret_name

NEW_FILE_QUOTA = FileQuota(10_000, 200 * 10**6)  # of a workspace that has exceeded the snapshot's limits


class IgnoredFileSnapshotter(Snapshotter):
    """Includes the selected ignored files, and any other ignored file that a file tool writes."""

    selection = IgnoredFileSelection()  # at the last snapshot
    _ignored_paths: tuple[str, ...] = ()
    secret_paths: tuple[str, ...] = ()  # at the last snapshot, which leaves them out
    _tracked_secrets: tuple[FileSignature | None, tuple[str, ...]] = (None, ())  # the seed signature, and the paths
    nested_repositories: frozenset[str] = frozenset()  # the `.git` of each that is not ignored and had a change
    has_new_nested_files = False  # at the last snapshot
    _data_set_rules: tuple[str, ...] = ()  # git's options that exclude data sets which the user does not ignore
    _has_copied_ignored = False  # whether any snapshot has taken an ignored file

    @cached_property
    def _included_paths(self) -> set[str]:
        return set()

    @cached_property
    def _file_tool_paths(self) -> set[str]:
        return set()

    async def take_snapshot(self, only_paths: Sequence[str] | None = None) -> str:
        """Past the limits, treat the largest new paths as ignored, so that the snapshot still covers the others."""
        try:
            return await super().take_snapshot(only_paths)
        except SnapshotTooLargeError:
            new_paths = await self.git.read_fields("ls-files", "-z", "--others", *self._build_ignore_options())
            self._data_set_rules += await asyncio.to_thread(self._build_data_set_rules, new_paths)
            return await super().take_snapshot(only_paths)

    def _build_ignore_options(self) -> list[str]:
        return [*super()._build_ignore_options(), *self._data_set_rules]

    async def find_program_managed_changes(self, changes: Sequence[TreeChange]) -> set[TreeChange]:
        """Return the `changes` that a command wrote in an ignored directory.

        They may belong to a running database, which a partial rewind would corrupt. Dependencies hold none.
        """
        directory_by_change = {
            each: each.path.rpartition("/")[0]
            for each in changes
            if each.new_version and each.path not in self._file_tool_paths
        }
        ignored = await self.git.filter_ignored_paths(set(directory_by_change.values()) - {""})
        matcher = BuildArtifactMatcher(self.git.root)
        ignored -= await asyncio.to_thread(set, filter(matcher.is_in_dependencies, ignored))
        return {change for change, directory in directory_by_change.items() if directory in ignored}

    def include_path(self, path: str) -> bool:
        """Include `path`, which a file tool is about to write. Return whether earlier snapshots may lack it."""
        self._file_tool_paths.add(path)
        was_excluded = path not in self._included_paths and (
            path.startswith(self._ignored_paths) or path.endswith(TRANSIENT_SUFFIXES)
        )
        if was_excluded:
            self._included_paths.add(path)
        return was_excluded or has_secret_name(path)

    async def list_changed_paths(self, rules: Sequence[str]) -> list[str]:
        listing = ("ls-files", "-z", "--others", "--ignored", "--directory", *rules)
        changed_paths, *lists = await asyncio.gather(
            super().list_changed_paths(rules), *(git.read_fields(*listing) for git in self._list_git_clients())
        )
        self._ignored_paths = tuple(dict.fromkeys(chain(*lists, self.environment_prefixes)))
        self.selection = await asyncio.to_thread(self._select_ignored_files, self._ignored_paths, changed_paths)
        self._has_copied_ignored |= bool(self.selection.copied_paths)
        nested_repositories = await asyncio.to_thread(self._find_nested_repositories, changed_paths)
        self.nested_repositories |= nested_repositories
        self.has_new_nested_files = bool(nested_repositories)
        if self._seed_signature != self._tracked_secrets[0]:
            tracked = await self.git.read_fields("ls-files", "-z")
            self._tracked_secrets = self._seed_signature, await asyncio.to_thread(_filter_secrets, tracked)
        candidates = chain(self._ignored_paths, changed_paths, self.selection.copied_paths, self._tracked_secrets[1])
        self.secret_paths = await asyncio.to_thread(_filter_secrets, candidates)
        return [*changed_paths, *self._included_paths, *self.selection.copied_paths]

    def _build_data_set_rules(self, new_paths: Sequence[str]) -> tuple[str, ...]:
        files = WorkingTreeFiles(self.git.root)
        sizes = ((status.st_size, path) for path in new_paths if (status := files.stat_file(path)))
        largest_paths = select_largest_paths(
            [each for each in sizes if each[0] <= self._max_file_bytes], NEW_FILE_QUOTA
        )
        return tuple(f"--exclude=/{escape_path_pattern(path)}" for path in largest_paths)

    def _find_nested_repositories(self, paths: Sequence[str]) -> set[str]:
        directories = {
            parent for each in {path.rpartition("/")[0] for path in paths} for parent in Path(each, "_").parents
        }
        return {f"{each}/.git" for each in directories if each.name and os.path.lexists(self.git.root / each / ".git")}

    def _list_git_clients(self) -> list[Git]:
        """Return the clients with which to list ignored paths.

        Git stops listing an ignored directory once the private index has a file in it, so another index is used too.
        """
        if not self._source:
            without_index = replace(self.git, index=self.index.with_name("no-index"))
            return [self.git, without_index] if self.index.exists() else [self.git]
        user_git = replace(self.git, directory=self._source.directory, index=None)
        return [self.git, user_git] if self._has_copied_ignored or self._included_paths else [self.git]

    def _select_ignored_files(self, ignored_paths: Sequence[str], changed_paths: Sequence[str]) -> IgnoredFileSelection:
        files = WorkingTreeFiles(self.git.root)
        sizes = ((status.st_size, path) for path in changed_paths if (status := files.stat_file(path)))
        oversized_files = [each for each in sizes if each[0] > self._max_file_bytes]
        prefix = self._source.prefix if self._source else ""
        return IgnoredFileSelector(self.git.root, prefix, self.is_excluded, self._max_file_bytes).select_files(
            ignored_paths, oversized_files
        )


def _filter_secrets(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(has_secret_name, paths))
