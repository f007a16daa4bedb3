"""Writes a prepared tree as a commit of the user's repository, through `git commit`, so that hooks and signing apply.

The commit is made from a temporary index, as `git commit PATH` does. No working file is written.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git, Repository
from harness_tui.core.host.local.git.trees import TreeChange, diff_trees
from harness_tui.core.locks import run_shielded
from harness_tui.core.merge.commits.changes import ChangeApplier, FileChange
from harness_tui.core.merge.commits.scratch import FileVersions, ScratchObjects, encode_index_info
from harness_tui.core.merge.commits.user_commands import UserCommands

_OPERATIONS_BY_MARKER = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_PER_WORKTREE_FILES = ("config.worktree", "git-crypt")
_INDEX_LOCK_POLL_COUNT, _INDEX_LOCK_POLL_SECONDS = 20, 0.05
_NO_HOOKS_ENV = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": os.devnull}


class CommitWriter:
    def __init__(
        self, git: Git, repository: Repository, commands: UserCommands, objects: ScratchObjects, applier: ChangeApplier
    ) -> None:
        """`git` runs on the user's own git directory and index."""
        self._git = git
        self._repository = repository
        self._commands = commands
        self._objects = objects
        self._applier = applier

    def require_no_operation(self) -> None:
        """Raise `HarnessError` during a merge or rebase, which a commit on the current branch would become part of."""
        for marker, operation in _OPERATIONS_BY_MARKER.items():
            if (self._repository.directory / marker).exists():
                raise HarnessError(f"A {operation} is in progress; finish or abort it, then commit again.", "busy")

    async def commit_to_head(self, parent: str, tree: str, message: str) -> str:
        """Commit `tree` on the current branch, whose tip is `parent`, and return the commit.

        The change is staged first, beside whatever the user has staged. After a kill it is then staged but
        uncommitted; in the other order, the index would revert the commit.
        """
        changes = await self._import_changes(parent, tree)
        previous_versions = await self._stage_changes(changes, len(tree))
        try:
            commit = await self._run_commit(self._git, parent, tree, changes, message)
        finally:
            if await run_shielded(self._resolve_head(self._git)) == parent:
                await run_shielded(self._update_index(self._git, previous_versions, len(tree)))
        await self._stage_changes(await diff_trees(self._objects.git, tree, commit), len(tree))
        return commit

    async def commit_to_branch(self, branch: str, parents: Sequence[str], tree: str, message: str) -> str:
        """Commit `tree` on `branch`, which is at `parents[0]` or is created there. HEAD and the index stay."""
        changes = await self._import_changes(parents[0], tree)
        reference = f"refs/heads/{branch}"
        is_new = not await self._git.resolve_object(reference) and bool(
            await self._git.resolve_object(f"{parents[0]}^{{commit}}")
        )
        # Inside the user's git directory, so that `includeIf "gitdir:..."` selects the same identity.
        with tempfile.TemporaryDirectory(dir=self._repository.directory, prefix="harness-commit-") as directory:
            git = await self._create_git_directory(Path(directory), reference, parents[1:])
            if is_new:
                await self._commands.run_git("branch", "--no-track", branch, parents[0])
            try:
                return await self._run_commit(git, parents[0], tree, changes, message)
            finally:
                if is_new and await run_shielded(self._resolve_head(git)) == parents[0]:
                    await run_shielded(self._git.run("update-ref", "-d", reference, parents[0]))

    async def _create_git_directory(self, directory: Path, reference: str, merged_commits: Sequence[str]) -> Git:
        """Lay out `directory` like that of a linked worktree whose HEAD is `reference`."""
        (directory / "commondir").write_bytes(os.fsencode(self._repository.common_directory))
        (directory / "HEAD").write_text("ref: refs/heads/.invalid\n")
        (directory / "reftable").mkdir()
        for name in _PER_WORKTREE_FILES:
            if (source := self._repository.directory / name).exists():
                (directory / name).symlink_to(source)
        if not (self._repository.common_directory / "reftable").exists():
            (directory / "HEAD").write_bytes(os.fsencode(f"ref: {reference}\n"))
        git = replace(self._git, directory=directory)
        await git.run("symbolic-ref", "HEAD", reference)
        if merged_commits:
            (directory / "MERGE_HEAD").write_text("".join(f"{commit}\n" for commit in merged_commits))
        return git

    async def _import_changes(self, parent: str, tree: str) -> list[TreeChange]:
        """Copy the files in which `tree` differs from `parent` into the user's repository, and nothing else."""
        changes = await diff_trees(self._objects.git, parent, tree)
        blob_ids = "".join(f"{change.new_version[7:]}\n" for change in changes if change.new_version)
        pack = await self._objects.git.run("pack-objects", "-q", "--stdout", stdin=blob_ids.encode())
        await self._git.run("unpack-objects", "-q", stdin=pack.stdout)
        return changes

    async def _stage_changes(self, changes: Sequence[TreeChange], id_length: int) -> FileVersions:
        """Merge `changes` into the user's index, and return the versions that they replace there."""
        if not changes:
            return {}
        entries = (entry.split("\t", 1) for entry in await self._git.read_fields("ls-files", "-z", "--stage"))
        staged = {path: header.rpartition(" ")[0] for header, path in entries}
        for path in await self._git.read_fields("diff-files", "-z", "--name-only", "--diff-filter=A"):
            staged.pop(path, None)  # `git add -N` staged no content
        files = [FileChange(path, path, old_version, new_version) for path, old_version, new_version in changes]
        result = await self._applier.apply_files(staged, files)
        for path, version in result.versions.items():
            if version and not any(version == change.new_version for change in changes if change.path == path):
                content = await self._objects.read_blob(version[7:])
                await self._git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        await self._wait_for_index_lock()
        await self._update_index(self._git, result.versions, id_length)
        return {path: staged.get(path, "") for path in result.versions}

    async def _wait_for_index_lock(self) -> None:
        """Wait while another process, such as an editor, holds the index lock. Raises `HarnessError` on timeout."""
        path = self._repository.directory / "index.lock"
        for _ in range(_INDEX_LOCK_POLL_COUNT):
            if not path.exists():
                return
            await asyncio.sleep(_INDEX_LOCK_POLL_SECONDS)
        raise HarnessError(f"{path} exists. Wait for the git command that holds it, or delete it if none runs.", "busy")

    async def _run_commit(self, git: Git, parent: str, tree: str, changes: Sequence[TreeChange], message: str) -> str:
        if await self._resolve_head(git) != parent:
            raise HarnessError("The branch moved while its commits were being prepared; commit again.", "busy")
        with self._git.use_temporary_index() as index_git:
            assert index_git.index
            if (user_index := self._repository.directory / "index").exists():
                await asyncio.to_thread(shutil.copy2, user_index, index_git.index)  # so that git reads no file again
            await index_git.run("read-tree", "--reset", parent)
            await self._update_index(index_git, {change.path: change.new_version for change in changes}, len(tree))
            entries = await index_git.read_fields("status", "--porcelain", "-z", "--no-renames", "-uall")
            edited_paths = {entry[3:] for entry in entries if entry[1] != " "}
            env = {"GIT_INDEX_FILE": str(index_git.index)}
            if git is not self._git:
                env |= {"GIT_DIR": str(git.directory), "GIT_WORK_TREE": str(git.root)}
            await self._commands.run_git("commit", "-q", "--cleanup=whitespace", "-F", "-", stdin=message, env=env)
            hook_changes = await diff_trees(self._objects.git, tree, await self._resolve_head(git))
            # A hook's `git add` also stages the file's other edits, which belong to the user or to another task.
            if versions := {each.path: each.old_version for each in hook_changes if each.path in edited_paths}:
                await self._update_index(index_git, versions, len(tree))
                await self._commands.run_git("commit", "-q", "--amend", "--no-edit", env=env | _NO_HOOKS_ENV)
        return await self._resolve_head(git)

    async def _resolve_head(self, git: Git) -> str:
        return await git.resolve_object("HEAD") or await read_empty_tree_id(git)

    async def _update_index(self, git: Git, versions: FileVersions, id_length: int) -> None:
        if versions:
            await git.run("update-index", "-z", "--index-info", stdin=encode_index_info(versions, id_length))


async def read_empty_tree_id(git: Git) -> str:
    """Return the id that stands for the tip of a branch without commits."""
    return await git.read_output("hash-object", "-t", "tree", "--stdin")
