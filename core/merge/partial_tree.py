"""Computes the tree that remains of a change when a reviewer drops hunks or files."""

import io
import os
from collections.abc import Collection, Iterable, Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.trees import diff_trees, read_blob, write_version
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.patches import HunkRange
from harness_tui.core.merge.review_feedback import DroppedChange, format_patch_path
from harness_tui.core.text import format_list


class InvalidDropError(HarnessError):
    """A dropped change is not part of the patch, or cannot be separated from a change that is kept."""

    code = "invalid_argument"


def revert_hunks(old: bytes, new: bytes, hunks: Iterable[HunkRange]) -> bytes:
    """Return `new` with the lines of each of `hunks` taken from `old`.

    Only line numbers are used, so the result is exact even if the reviewed patch was redacted or not valid UTF-8.
    """
    old_lines = io.BytesIO(old).readlines()  # unlike splitlines, this splits only at LF, as git does
    lines = io.BytesIO(new).readlines()
    for hunk in sorted(set(hunks), reverse=True):
        old_start, new_start = hunk.old_start - 1, hunk.new_start - 1
        lines[new_start : new_start + hunk.new_count] = old_lines[old_start : old_start + hunk.old_count]
    return b"".join(lines)


async def build_remaining_tree(git: Git, old_tree: str, new_tree: str, dropped: Sequence[DroppedChange]) -> str:
    """Return `new_tree` without the `dropped` parts of the patch from `old_tree` to `new_tree`.

    Dropping a hunk keeps the file's rename and mode change; dropping the file reverts those too.
    Raises `InvalidDropError`.
    """
    if not dropped:
        return new_tree
    changes = {change.path: change for change in await diff_trees(git, old_tree, new_tree)}
    versions: dict[str, str] = {}
    hunks_by_paths: dict[tuple[str, str], list[HunkRange]] = {}
    for each in dropped:
        old_path, path = _find_changed_path(each.old_path, changes), _find_changed_path(each.path, changes)
        if each.hunk:
            hunks_by_paths.setdefault((old_path, path), []).append(each.hunk)
        else:
            versions |= {path: changes[path].old_version, old_path: changes[old_path].old_version}
    for (old_path, path), hunks in hunks_by_paths.items():
        if path not in versions:
            change = TreeChange(path, changes[old_path].old_version, changes[path].new_version)
            versions[path] = await _write_partial_version(git, change, hunks)
    tree = await replace_versions(git, new_tree, versions)
    # git resolves a clash between a file and a directory of the same name by silently removing one of them.
    actual = {change.path: change.new_version for change in await diff_trees(git, new_tree, tree)}
    expected = {path: version for path, version in versions.items() if version != changes[path].new_version}
    if clashes := sorted({format_patch_path(path) for path, _ in actual.items() ^ expected.items()}):
        raise InvalidDropError(
            f"A dropped file and a kept one need the same path; drop {format_list(clashes)} too, or keep both."
        )
    return tree


def _find_changed_path(patch_path: str, changed_paths: Collection[str]) -> str:
    """Return the path that a patch spells `patch_path`, in which bytes that are not UTF-8 may have been replaced."""
    if patch_path in changed_paths:
        return patch_path
    matches = [path for path in changed_paths if os.fsencode(path).decode(errors="replace") == patch_path]
    if len(matches) != 1:
        raise InvalidDropError(f"Cannot drop {format_patch_path(patch_path)}: it names {len(matches)} changed files.")
    return matches[0]


async def _write_partial_version(git: Git, change: TreeChange, hunks: list[HunkRange]) -> str:
    if not change.old_version or not change.new_version:
        return change.old_version  # an addition or a deletion is one hunk
    data = revert_hunks(await read_blob(git, change.old_version), await read_blob(git, change.new_version), hunks)
    return await write_version(git, change.new_version, data)


async def replace_versions(git: Git, tree: str, versions: dict[str, str]) -> str:
    """Return `tree` with `versions` at their paths. An empty version removes the file."""
    removal = f"0 {'0' * len(tree)}"
    records = (f"{version or removal}\t{path}" for path, version in sorted(versions.items(), key=lambda item: item[1]))
    with git.use_temporary_index() as scratch:
        await scratch.run("read-tree", tree)
        await scratch.run("update-index", "-z", "--index-info", stdin=encode_nul_separated(records))
        return await scratch.read_output("write-tree", "--missing-ok")
