"""The differences between snapshots, as data and as text."""

import asyncio
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from harness_tui.core.host.local.git import tree_objects
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.worktrees import TreeChange as TreeChange
from harness_tui.core.text import escape_control_chars

SYMLINK_MODE, SUBMODULE_MODE, EXECUTABLE_MODE = "120000", "160000", "100755"
_PATCH_OPTIONS = ("-r", "-p", "-M", "--no-ext-diff", "--no-textconv")
_MAX_PATCH_BYTES = 5_000_000
_MAX_SEARCHED_FILES, _MAX_SEARCHED_BYTES = 200, 2 * 10**6
_BIG_FILE_SETTING = "core.bigFileThreshold=50m"


async def resolve_tree(git: Git, revision: str) -> str:
    """Return the id of the tree of `revision`, or raise `GitError`."""
    if git.objects:
        return await tree_objects.resolve_tree(git.objects, revision)
    return await git.read_output("rev-parse", "--verify", f"{revision}^{{tree}}")


async def diff_trees(git: Git, old_tree: str, new_tree: str) -> list[TreeChange]:
    if old_tree == new_tree:
        return []
    if git.objects:
        return [TreeChange(*row) for row in await tree_objects.list_differences(git.objects, old_tree, new_tree)]
    fields = await git.read_fields("diff-tree", "-r", "-z", "--no-renames", old_tree, new_tree)
    changes = []
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split()
        change = TreeChange(path, _format_version(old_mode, old), _format_version(new_mode, new))
        if change.old_version != change.new_version:
            changes.append(change)
    return changes


def _format_version(mode: str, id_: str) -> str:
    """Return `MODE OBJECT`, or "" for a missing file or a submodule that is not checked out."""
    return "" if mode in ("000000", SUBMODULE_MODE) else f"{mode} {id_}"


async def add_to_index(git: Git, files: Mapping[str, str]) -> None:
    """Add `files`, a mapping from path to version, to the index. Empty versions are skipped."""
    if records := [f"{version}\t{path}" for path, version in files.items() if version]:
        await git.run("update-index", "-z", "--index-info", stdin=encode_nul_separated(records))


async def make_tree(git: Git, files: Mapping[str, str]) -> str:
    with git.use_temporary_index() as scratch:
        await add_to_index(scratch, files)
        return await scratch.read_output("write-tree", "--missing-ok")


async def get_object_types(git: Git, object_ids: Iterable[str]) -> dict[str, str]:
    """Return the type of each of `object_ids` that exists."""
    found = await git.read_output(
        "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin="\n".join(object_ids).encode()
    )
    return {id_: kind for id_, _, kind in (line.partition(" ") for line in found.splitlines()) if kind != "missing"}


async def create_retention_tree(git: Git, object_ids: Iterable[str]) -> str:
    """Return a tree that references the existing `object_ids`, to protect them from garbage collection."""
    present = await get_object_types(git, object_ids)
    modes = {"tree": "040000", "blob": "100644"}
    lines = (f"{modes[kind]} {kind} {id_}\t{number}\n" for number, (id_, kind) in enumerate(present.items()))
    return await git.read_output("mktree", stdin="".join(lines).encode())


async def format_tree_patch(git: Git, old_tree: str, new_tree: str) -> str:
    """Return the unified diff from `old_tree` to `new_tree`, truncated at `_MAX_PATCH_BYTES`."""
    result = await replace(git, settings=(_BIG_FILE_SETTING,)).run(
        "diff-tree", *_PATCH_OPTIONS, old_tree, new_tree, max_output_bytes=_MAX_PATCH_BYTES
    )
    return result.stdout.decode(errors="replace") + "\n[Further changes are not shown.]\n" * result.is_truncated


async def format_binary_patch(git: Git, old_tree: str, new_tree: str) -> bytes:
    """Return the complete patch from `old_tree` to `new_tree`, which `git apply` reproduces byte for byte."""
    return (await git.run("diff-tree", *_PATCH_OPTIONS, "--binary", old_tree, new_tree)).stdout


async def format_changes_patch(git: Git, changes: Sequence[TreeChange]) -> str:
    if not changes:
        return ""
    old_files = {f"old/{change.path}": change.old_version for change in changes if change.old_version}
    new_files = {f"new/{change.path}": change.new_version for change in changes if change.new_version}
    tree = await make_tree(git, old_files | new_files)  # one tree for both sides saves two processes
    old_tree = f"{tree}:old" if old_files else await make_tree(git, {})
    new_tree = f"{tree}:new" if new_files else await make_tree(git, {})
    return await format_tree_patch(git, old_tree, new_tree)


async def read_blob(git: Git, version: str) -> bytes:
    return (await git.run("cat-file", "blob", version.partition(" ")[2])).stdout if version else b""


async def write_version(git: Git, version: str, content: bytes) -> str:
    """Return a version with the mode of `version`, and `content`."""
    object_id = await git.read_output("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
    return f"{version.partition(' ')[0]} {object_id}"


async def may_add_text(git: Git, changes: Sequence[TreeChange], pattern: re.Pattern[bytes]) -> bool:
    """Return False if no new version of `changes` matches `pattern`, which spares the caller a search by git.

    A large change is not read, and gives True.
    """
    object_ids = [change.new_version[7:] for change in changes if change.new_version]
    if not git.objects or len(object_ids) > _MAX_SEARCHED_FILES:
        return True
    if sum(size or 0 for size in await asyncio.gather(*map(git.objects.read_size, object_ids))) > _MAX_SEARCHED_BYTES:
        return True
    blobs = await asyncio.gather(*map(git.objects.read_object, object_ids))
    return any(blob is None or pattern.search(blob.content) for blob in blobs)


def format_git_path(path: str, prefix: str = "") -> str:
    """Return `path` relative to the directory `prefix`, with control characters escaped."""
    name = os.path.relpath(f"/{path}", f"/{prefix}") if prefix else path
    return escape_control_chars(name).replace("\n", "\\n")
