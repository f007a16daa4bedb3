"""Turns a worktree into a commit that may be merged, and hands a conflict back to the worktree's author."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.writing import write_bytes
from harness_tui.core.host.local.git.trees import SYMLINK_MODE, diff_trees, format_git_path, may_add_text, read_blob
from harness_tui.core.host.worktrees import TreeChange, WorktreeSnapshot
from harness_tui.core.locks import run_concurrently
from harness_tui.core.text import format_list
from harness_tui.core.worktrees import recovery, revert_guard, three_way_merge
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.workspace import Workspace

_RETRY_INSTRUCTION = "then call complete_task again."
_STASH_WARNING = "; warning: changes that the author left in `git stash` did not land"
_WORKTREE_PATH_WARNING = "; warning: the temporary worktree path {} is written into {}, and will not exist"
_MAX_PATHSPECS = 500


class Submission(Struct, frozen=True):
    """A task's work, as objects that the private store owns."""

    base: str
    head: str
    base_tree: str
    tree: str
    changes: tuple[TreeChange, ...]  # from `base_tree` to `tree`
    notes: str  # clauses for the summary of the landing, about what does not land
    unmerged_paths: tuple[str, ...]


class Conflict(Struct, frozen=True):
    paths: tuple[str, ...]  # formatted for display
    message: str  # the instructions for the author


class WorkSubmitter:
    """The caller holds the lock of `checkout`."""

    def __init__(self, workspace: Workspace, checkout: TaskCheckout) -> None:
        self._workspace = workspace
        self._checkout = checkout
        self._git = workspace.git

    async def submit_work(self) -> Submission:
        """Commit the worktree. Raises `HarnessError` if its author has to resolve something first."""
        checkout = self._checkout
        await self._workspace.store.synchronize()
        await recovery.recover_worktree(checkout)
        previous_tree = checkout.record.backup_tree or await checkout.get_commit_tree(checkout.record.head)
        head, tree = await checkout.commit(f"Work of {checkout.task}")
        snapshot, base = checkout.latest_snapshot, checkout.record.base
        assert snapshot
        base_tree = await checkout.get_commit_tree(base)
        await self._reject_omitted_files(snapshot)
        await self._reject_conflict_markers(base_tree, tree)
        await recovery.reject_suspect_files(checkout)
        changes = await diff_trees(self._git, base_tree, tree)
        await revert_guard.reject_reverts(checkout, changes, previous_tree)
        new_paths = [change.path for change in changes if not change.old_version]
        ignored_paths, untracked = await run_concurrently(
            self._git.filter_ignored_paths(new_paths), checkout.list_untracked_files()
        )
        if ignored_paths or any(change.path.endswith(".gitignore") for change in changes):
            head, tree = await self._exclude_ignored_files(new_paths, is_ignored_in_workspace=bool(ignored_paths))
            base = checkout.record.base
            base_tree = await checkout.get_commit_tree(base)
            changes, untracked = await diff_trees(self._git, base_tree, tree), await checkout.list_untracked_files()
        notes = await self._build_notes(tree, changes, snapshot.secret_paths, untracked.files)
        return Submission(base, head, base_tree, tree, tuple(changes), notes, untracked.files)

    async def merge_into_worktree(self, tree: str, get_output_path: Callable[[str], Path]) -> Conflict | None:
        """Merge the workspace's `tree` into the worktree, and return the conflict if there is one.

        The author's version of a file that cannot hold markers is written to a path from `get_output_path`.
        """
        checkout = self._checkout
        await recovery.recover_worktree(checkout)
        ours, _ = await checkout.commit(f"Work of {checkout.task}")
        merge = await checkout.merge_snapshot(tree)
        if not (merge and merge.conflicted_paths):
            return None
        sides = {ours: "your work", checkout.record.base: "the workspace"}
        await checkout.host.relabel_conflicts(checkout.spec, list(merge.conflicts), sides)
        paths = tuple(map(self._workspace.format_path, merge.conflicted_paths))
        lines = [f"Nothing landed: the workspace has changed, and conflicts with your work in {format_list(paths)}."]
        for change in merge.unmergeable_changes:
            copy = get_output_path(f"yours-{change.old_version[7:19]}").with_suffix(".bin")
            content = await self._git.run("cat-file", "--filters", f"--path={change.path}", change.old_version[7:])
            await asyncio.to_thread(write_bytes, copy, content.stdout)
            path = self._workspace.format_path(change.path)
            lines.append(f"{path} cannot be merged: it is now the workspace's version. Yours is {copy}.")
        for kind, _, text in merge.conflict_messages[:20]:
            if kind not in ("CONFLICT (contents)", "CONFLICT (binary)"):
                lines.append(format_git_path(re.sub(f"(?<= )({'|'.join(sides)})", lambda side: sides[side[0]], text)))
        if spans := await three_way_merge.find_conflict_markers(self._git, ours, merge.tree, merge.conflicted_paths):
            lines.append(f"Read the conflict markers at {self._format_paths(spans)}.")
        lines.append(
            "Everything else is merged into your worktree. "
            f"Edit the files so that both intentions hold (no git command is needed), {_RETRY_INSTRUCTION}"
        )
        return Conflict(paths, "\n".join(lines))

    def _format_paths(self, paths: Sequence[str], *max_count: int) -> str:
        return format_list(map(self._workspace.format_path, paths), *max_count)

    async def _exclude_ignored_files(self, new_paths: Sequence[str], is_ignored_in_workspace: bool) -> tuple[str, str]:
        """Commit without those `new_paths` that were indexed before a rule of either side ignored them."""
        checkout = self._checkout
        if is_ignored_in_workspace:
            await checkout.merge_snapshot(await self._workspace.snapshots.take_snapshot(), abort_on_conflict=True)
        await checkout.host.remove_from_index(
            checkout.spec, await checkout.host.filter_ignored_paths(checkout.spec, new_paths)
        )
        return await checkout.commit("Leave out what git ignores")

    async def _reject_omitted_files(self, snapshot: WorktreeSnapshot) -> None:
        """Raise `HarnessError` if `snapshot` lacks a file that git does not ignore."""
        checkout = self._checkout
        if snapshot.unreadable_paths:
            raise HarnessError(
                f"Nothing landed: {self._format_paths(snapshot.unreadable_paths)} is not readable. "
                f"Fix its permissions, {_RETRY_INSTRUCTION}",
                "unsupported_file",
            )
        if not snapshot.secret_paths:
            return
        paths = await checkout.host.filter_differing(checkout.spec, snapshot.secret_paths)
        if existing_paths := [path for path in paths if os.path.lexists(self._git.root / path)]:
            raise HarnessError(
                f"Nothing landed: the workspace already has {self._format_paths(existing_paths)}, which is "
                "secret or under a Read deny rule, and is never overwritten. Tell the lead, or rename or delete your "
                f"file, {_RETRY_INSTRUCTION}",
                "denied",
            )
        if new_paths := [path for path in paths if path not in checkout.reported_secret_paths]:
            checkout.reported_secret_paths.update(new_paths)
            raise HarnessError(
                f"Nothing landed: {self._format_paths(new_paths)} cannot land, since it is secret or under "
                f"a Read deny rule. If it is part of the work, rename it (as in .env.example), {_RETRY_INSTRUCTION} "
                "If not, call complete_task again as it is.",
                "denied",
            )

    async def _reject_conflict_markers(self, base_tree: str, tree: str) -> None:
        conflicts = self._checkout.record.conflicts
        if found := await three_way_merge.find_conflict_markers(self._git, base_tree, tree, conflicts):
            raise HarnessError(
                f"Nothing landed: conflict markers remain at {self._format_paths(found)}. "
                f"Edit them out, {_RETRY_INSTRUCTION} "
                "(A file that must hold such lines needs `conflict-marker-size=32` in .gitattributes.)",
                "conflict_markers",
            )
        renamed_paths = list(filter(_is_conflict_renamed_path, conflicts))
        if renamed_paths and (states := await self._checkout.host.stat_files(self._checkout.spec, renamed_paths)):
            raise HarnessError(
                f"Nothing landed: rename or delete {self._format_paths(list(states))} of the conflict, "
                f"{_RETRY_INSTRUCTION}",
                "merge_conflict",
            )

    async def _build_notes(
        self, tree: str, changes: Sequence[TreeChange], secret_paths: Sequence[str], unmerged_paths: Sequence[str]
    ) -> str:
        paths_by_reason = {
            "secret or under a Read deny rule; see `harness-tui rescue`": secret_paths,
            "ignored by git": [path for path in unmerged_paths if path not in secret_paths],
        }
        notes = "".join(
            f" (not {self._format_paths(paths, 5)}: {reason})" for reason, paths in paths_by_reason.items() if paths
        )
        if (await self._checkout.get_status()).has_stash:
            notes += _STASH_WARNING
        if paths := await self._find_worktree_references(tree, changes):
            notes += _WORKTREE_PATH_WARNING.format(self._checkout.root, self._format_paths(paths, 5))
        return notes

    async def _find_worktree_references(self, tree: str, changes: Sequence[TreeChange]) -> list[str]:
        """Return the changed files of `tree` whose content or link target has the worktree's path."""
        git, root = self._git, self._checkout.root
        suffix = f"{root.parent.name}/{root.name}"  # also matches `~/...` and other spellings of the parent
        if not await may_add_text(git, changes, re.compile(re.escape(suffix.encode()))):
            return []
        written = [change for change in changes if change.new_version]
        pattern = rf"/{re.escape(suffix)}([^[:alnum:]_-]|$)".replace("\\-", "-")
        found = [
            each.path
            for each in written
            if each.new_version.startswith(SYMLINK_MODE) and suffix.encode() in await read_blob(git, each.new_version)
        ]
        for start in range(0, len(written), _MAX_PATHSPECS):
            pathspecs = (f":(literal){change.path}" for change in written[start : start + _MAX_PATHSPECS])
            matches = await git.read_fields("grep", "-lzE", "-e", pattern, tree, "--", *pathspecs, ok_exit_codes=(0, 1))
            found += (match.removeprefix(f"{tree}:") for match in matches)
        return list(dict.fromkeys(found))


def _is_conflict_renamed_path(path: str) -> bool:
    """Return whether `path` is `NAME~COMMIT`, git's name for a file that conflicts with a directory."""
    return len(path.rpartition("~")[2]) in (40, 64) and "~" in path
