"""Protects the files that snapshots omit: by a copy, by an open descriptor, or by making them read-only."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from harness_tui.core.agent.session import Session
from harness_tui.core.checkpoints.attribution import TimeInterval
from harness_tui.core.checkpoints.build_artifacts import may_hold_manual_edits
from harness_tui.core.checkpoints.file_backup import FileBackup
from harness_tui.core.checkpoints.ignored_selection import IgnoredFileSelection, merge_into_parents
from harness_tui.core.checkpoints.open_file_backup import OpenFileBackup
from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.checkpoints.uncovered_paths import UncoveredChanges
from harness_tui.core.host.local.git.trees import TreeChange
from harness_tui.core.safety.permissions.file_policy import FilePolicy


class StoredChanges(NamedTuple):
    changes: list[TreeChange]  # of the snapshot and of omitted files
    outdated_paths: list[str]  # whose copy differs from the file
    lost_paths: list[str]  # changed, and not restorable


class OmittedFiles:
    def __init__(self, session: Session, file_policy: FilePolicy) -> None:
        self._session = session
        self._file_policy = file_policy
        self._open_files = OpenFileBackup()
        self._backup: FileBackup | None = None
        self.selection = IgnoredFileSelection()  # of the latest complete snapshot
        self.uncovered = UncoveredChanges(session)

    def protect_workspace(self) -> None:
        """Make everything read-only until `protect_files`. Without a snapshot, a command could destroy any file."""
        if not self._session.paths.workspace_contains_home:  # there, each command needs approval
            self._file_policy.unrestorable_paths = [str(self._session.config.directories.root)]

    async def protect_files(self, repository: CheckpointRepository, call_intervals: Sequence[TimeInterval]) -> None:
        """Back up the files that `selection` omits, and have the sandbox protect the rest."""
        root, selection = repository.git.root, self.selection
        self._open_files.open_files(repository, selection.open_paths)
        paths = [*selection.backup_paths, *sorted(repository.snapshots.nested_repositories)]
        gaps = await asyncio.to_thread(self._get_backup(repository).save_files, paths, call_intervals)
        self._open_files.close_files(repository, except_paths={*selection.open_paths, *gaps.large_build_files})
        self._open_files.open_files(repository, [*selection.open_paths, *gaps.large_build_files])
        read_only_paths = [*selection.unrecoverable_paths, *merge_into_parents(gaps.data_paths)]
        self._file_policy.unrestorable_paths = [
            str(root / path) for path in read_only_paths if not selection.is_workspace_ignored
        ]
        uncovered_paths = [*selection.unrecoverable_paths, *gaps.data_paths, *gaps.build_paths]
        await self.uncovered.watch_paths(root, [*uncovered_paths, *filter(may_hold_manual_edits, gaps.cache_paths)])

    async def store_changes(
        self,
        repository: CheckpointRepository,
        changes: list[TreeChange],
        only_paths: Sequence[str] | None,
        includes_overwrites: bool,
    ) -> StoredChanges:
        """Store the changes to omitted files, or to those of `only_paths`, and add them to the snapshot's `changes`.

        Without `includes_overwrites`, only small deletions from the backup are stored.
        """
        backup = self._get_backup(repository)
        if only_paths is None:
            created_paths = [change.path for change in changes if not change.old_version]
            changes = [*changes, *await self._open_files.store_deleted_files(repository, created_paths)]
        stored_paths = outdated_paths = await asyncio.to_thread(backup.list_changed_paths, only_paths)
        if not includes_overwrites:
            stored_paths = await asyncio.to_thread(backup.filter_small_deletions, outdated_paths)
        backup_changes, lost_paths = await backup.store_changes(repository.git, stored_paths)
        changes = [each for each in changes if each.old_version or each.path not in backup]  # the others are not new
        changes_by_path = {change.path: change for change in (*changes, *backup_changes)}
        return StoredChanges(list(changes_by_path.values()), outdated_paths, lost_paths)

    async def release_files(
        self, repository: CheckpointRepository, stored: StoredChanges, only_paths: Sequence[str] | None
    ) -> None:
        """Release the earlier versions, once `stored` is recorded. Snapshots cover `only_paths` from now on."""
        backup = self._get_backup(repository)
        self._open_files.release_files(change.path for change in stored.changes if not change.new_version)
        if paths := [*stored.outdated_paths, *filter(backup.__contains__, only_paths or ())]:
            await asyncio.to_thread(backup.release_files, paths)

    def close_open_files(self, repository: CheckpointRepository) -> None:
        self._open_files.close_files(repository)

    def mark_unknown_versions(self, changes: Sequence[TreeChange]) -> list[TreeChange]:
        """Give a nonexistent old version to each change of a file that the previous snapshot omitted.

        Such a file looks new or outdated, and a rewind must neither delete nor replace it.
        """
        return [
            each._replace(old_version=f"100644 {'f' * len(each.new_version.partition(' ')[2])}")
            if each.new_version and self.selection.lacks_old_version(each)
            else each
            for each in changes
        ]

    async def close(self, keeps_backup: bool) -> None:
        self._open_files.close()
        if self._backup and not keeps_backup:
            await asyncio.to_thread(self._backup.discard)

    def _get_backup(self, repository: CheckpointRepository) -> FileBackup:
        if self._backup is None:
            self._backup = FileBackup(repository.git.root, repository.directory / "backups" / self._session.id)
        return self._backup
