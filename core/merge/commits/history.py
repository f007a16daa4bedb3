"""Tells whether a branch already has a change, however it was committed, amended or rebased."""

from collections import defaultdict

from harness_tui.core.merge.commits.changes import ChangeApplier, FileChange, LandedChange
from harness_tui.core.merge.commits.scratch import ScratchObjects

_MAX_MERGED_VERSIONS = 10


class BranchHistory:
    def __init__(self, applier: ChangeApplier, tip: str, files: dict[str, str]) -> None:
        self._applier = applier
        self.tip = tip  # the empty tree for a branch without commits
        self.files = files
        self._versions_by_path: dict[str, list[tuple[int, str]]] = defaultdict(list)

    @classmethod
    async def load(
        cls, objects: ScratchObjects, applier: ChangeApplier, tip: str, start_time: float, excluded_commit: str = ""
    ) -> "BranchHistory":
        """Read the files of `tip`, and the versions that were committed since `start_time`, after `excluded_commit`."""
        history = cls(applier, tip, await objects.list_files(tip))
        revisions = (tip, f"^{excluded_commit}") if excluded_commit else (tip,)
        options = ("--raw", "-z", "--no-abbrev", "--no-renames", "--reverse", "--root", "--no-show-signature")
        output = await objects.git.read_fields(
            "log", *options, "--format=%ct", f"--max-age={int(start_time)}", *revisions, "--"
        )
        fields, commit_time = iter(output), 0
        for entry in map(str.strip, fields):
            if entry.startswith(":"):
                _, mode, _, blob_id, status = entry.split()
                history._versions_by_path[next(fields)].append((commit_time, f"{mode} {blob_id}" * (status != "D")))
            elif entry:
                commit_time = int(entry)
        return history

    def list_later_versions(self, change: LandedChange, path: str) -> list[str]:
        """Return the versions of `path` that were committed since the task of `change` was created, oldest first."""
        start_time = int(change.landing.task.created_at)
        return [version for commit_time, version in self._versions_by_path[path] if commit_time >= start_time]

    async def contains_file_change(self, change: LandedChange, file: FileChange) -> bool:
        versions = self.list_later_versions(change, file.new_path)
        if file.new_version in versions:
            return True
        for version in (self.files.get(file.new_path, ""), *versions[:_MAX_MERGED_VERSIONS]):
            for candidate in {version, await self._revert_reworks(change, file.new_path, version)}:
                if await self._applier.contains_change(candidate, file):
                    return True
        return False

    async def _revert_reworks(self, change: LandedChange, path: str, version: str) -> str:
        """Return `version` of `path` without the reworks of `change`, which may have joined its commit."""
        paths = {path for each in change.rework_files for path in (each.old_path, each.new_path)}
        if path not in paths:
            return version
        versions = {each: self.files.get(each, "") for each in paths} | {path: version}
        for rework in reversed(change.rework_files):
            if await self._applier.contains_change(versions[rework.new_path], rework):
                versions |= (await self._applier.apply_files(versions, [rework.invert()])).versions
        return versions[path]
