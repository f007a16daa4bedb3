"""Protects the user's uncommitted changes and untracked files from commands that reset a worktree.

A worktree starts with those changes. `git restore --source=main .` or `git clean` discards them, also from inside a
script, and a merge would then treat that as the task's work. So a revert is recognised by its effect, and stands only
if the agent has named the file.
"""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.tree_objects import read_versions
from harness_tui.core.host.local.git.trees import make_tree, write_version
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.worktrees.checkout import TaskCheckout
from harness_tui.core.worktrees.partial_reverts import FORMATTING_BYTES, restore_reverted_lines
from harness_tui.core.worktrees.three_way_merge import merge_trees

_REVERTING_SUBCOMMANDS = frozenset({"apply", "checkout", "read-tree", "reset", "restore", "revert", "stash"})
_LOCK_FILE_PATTERN = re.compile(r"[.-]lock(\.(json|yaml))?$|\bgo\.sum$")  # only a program edits these
_PERL_IN_PLACE_PATTERN = re.compile(r"-[\dalnpw]*i")
_MAX_COMPARED_BYTES = 2 * 10**6
_MAX_COMPARED_LINES = 200


async def find_reverts(checkout: TaskCheckout, changes: Sequence[TreeChange]) -> dict[TreeChange, str]:
    """Return those `changes` to the task's base that discard all uncommitted changes to a file.

    Each maps to the file's version in the user's HEAD. The agent's confirmed reverts are left out, and so is a file
    whose content moves to another path.
    """
    moved_ids = {change.new_version[7:] for change in changes if not change.old_version}
    changes = [
        change
        for change in changes
        if change.path not in checkout.confirmed_reverts
        and (change.new_version or change.old_version[7:] not in moved_ids)
    ]
    if not changes:
        return {}
    store = checkout.workspace.store
    committed = await read_versions(store.database, (await store.read_user_refs()).head, (x.path for x in changes))
    return {
        change: committed[change.path]
        for change in changes
        if change.new_version == committed[change.path]
        or await _is_edited_revert(checkout, change, committed[change.path])
    }


async def _is_edited_revert(checkout: TaskCheckout, change: TreeChange, committed_version: str) -> bool:
    """Return whether `change` is an edit of `committed_version`, rather than of the user's uncommitted version."""
    versions = (committed_version, change.old_version, change.new_version)
    if len({version[7:] for version in versions}) < len(versions) or change.path in checkout.record.conflicts:
        return False
    contents = await _read_contents(checkout, versions)
    return bool(contents) and await asyncio.to_thread(lacks_uncommitted_changes, *contents)


async def _read_contents(checkout: TaskCheckout, versions: Sequence[str]) -> list[bytes]:
    """Return the content of each of `versions`, or nothing if one is missing or too large."""
    objects, object_ids = checkout.workspace.store.database, [version[7:] for version in versions]
    if not all(object_ids):
        return []
    if any(size is None or size > _MAX_COMPARED_BYTES for size in [await objects.read_size(x) for x in object_ids]):
        return []
    return [blob.content if blob else b"" for blob in await asyncio.gather(*map(objects.read_object, object_ids))]


async def _find_partial_repairs(
    checkout: TaskCheckout, changes: Sequence[TreeChange], previous_tree: str, is_exempt: Callable[[TreeChange], bool]
) -> list[TreeChange]:
    """Return the changes that restore the uncommitted lines which `changes` have reverted since `previous_tree`."""
    changes = [x for x in changes if x.old_version and x.new_version and not _LOCK_FILE_PATTERN.search(x.path)]
    if not changes:
        return []
    store, repairs = checkout.workspace.store, []
    committed = await read_versions(store.database, (await store.read_user_refs()).head, (x.path for x in changes))
    changes = [change for change in changes if committed[change.path] not in ("", change.old_version)]
    previous = await read_versions(store.database, previous_tree, (x.path for x in changes)) if changes else {}
    for change in (each for each in changes if previous[each.path] != each.new_version and not is_exempt(each)):
        previous_version = previous[change.path] or change.old_version
        versions = (committed[change.path], change.old_version, previous_version, change.new_version)
        if not (contents := await _read_contents(checkout, versions)):
            continue
        restore_lines = partial(restore_reverted_lines, *contents)
        content = await asyncio.to_thread(restore_lines)
        if content != contents[-1] and (landings := await _read_landings(checkout, change.path)):
            content = await asyncio.to_thread(restore_lines, landings=landings)
        if content != contents[-1]:
            version = await write_version(checkout.workspace.git, change.new_version, content)
            repairs.append(TreeChange(change.path, change.new_version, version))
    return repairs


async def _read_landings(checkout: TaskCheckout, path: str) -> list[list[bytes]]:
    """Return the content of `path` before and after each undoable landing that edited it."""
    objects, landings = checkout.workspace.store.database, []
    for record in checkout.list_undoable_merges():
        with suppress(GitError):  # the store may lack the trees of an old landing
            trees = (record.tree_before, record.tree_after)
            before, after = [(await read_versions(objects, tree, [path]))[path] for tree in trees]
            if before != after and (contents := await _read_contents(checkout, (before, after))):
                landings.append(contents)
    return landings


def lacks_uncommitted_changes(committed: bytes, uncommitted: bytes, edited: bytes) -> bool:
    """Return whether `edited` has none of the lines that `uncommitted` adds to `committed`, and all that it removes.

    Formatting is disregarded. A binary file gives False.
    """
    if b"\0" in uncommitted:
        return False
    old_lines, new_lines = Counter(committed.splitlines()), Counter(uncommitted.splitlines())
    changed_lines = (
        line.translate(None, FORMATTING_BYTES) for line in (new_lines - old_lines) + (old_lines - new_lines)
    )
    texts = [text.translate(None, FORMATTING_BYTES) for text in (committed, uncommitted, edited)]
    has_reverted_line = False
    for line in islice(filter(None, changed_lines), _MAX_COMPARED_LINES):
        committed_count, uncommitted_count, edited_count = (text.count(line) for text in texts)
        if (uncommitted_count - committed_count) * (edited_count - committed_count) > 0:
            return False
        has_reverted_line |= uncommitted_count != committed_count
    return has_reverted_line


async def undo_unnamed_reverts(
    checkout: TaskCheckout, changes: Sequence[TreeChange], previous_tree: str, patterns: Sequence[Path]
) -> str:
    """Undo the reverts among `changes`, except at or under `patterns`. Return the notice for the agent, or "".

    `previous_tree` is the last snapshot that was examined.
    """

    def is_named(change: TreeChange) -> bool:
        path = checkout.root / change.path
        return any(each == x or each.match(str(x)) for x in patterns for each in (path, *path.parents))

    reverts = await find_reverts(checkout, changes)
    checkout.confirmed_reverts.update(change.path for change in filter(is_named, reverts))
    repairs = await _find_partial_repairs(checkout, changes, previous_tree, lambda x: x in reverts or is_named(x))
    unnamed_reverts = {change: version for change, version in reverts.items() if not is_named(change)}
    if not (unnamed_reverts or repairs):
        return ""
    notice = await _undo_reverts(checkout, unnamed_reverts, repairs)
    return f"{notice} If the task requires that, name each file in an `rm` command or edit it with a file tool."


async def reject_reverts(checkout: TaskCheckout, changes: Sequence[TreeChange], previous_tree: str) -> None:
    """Undo the reverts among `changes` and raise `HarnessError`. If the agent repeats one after that, it stands."""
    reverts = await find_reverts(checkout, changes)
    repairs = await _find_partial_repairs(
        checkout, changes, previous_tree, lambda change: change in reverts or change.path in checkout.confirmed_reverts
    )
    if reverts or repairs:
        notice = await _undo_reverts(checkout, reverts, repairs)
        checkout.confirmed_reverts.update(change.path for change in (*reverts, *repairs))
        raise HarnessError(
            f"Nothing landed. {notice} If the task requires that, edit or delete those files without git. "
            "Then call complete_task again.",
            "denied",
        )


async def _undo_reverts(
    checkout: TaskCheckout, reverts: Mapping[TreeChange, str], repairs: Sequence[TreeChange]
) -> str:
    """Write `repairs`, undo `reverts` but keep the agent's edits where they merge cleanly, and return the notice."""
    edited = {change: version for change, version in reverts.items() if change.new_version != version}
    merged = await _merge_edits(checkout, edited) if edited else {}
    writes = [TreeChange(each.path, each.new_version, merged.get(each.path) or each.old_version) for each in reverts]
    await checkout.write_changes([*writes, *repairs])
    checkout.update_record(backup_tree=await checkout.snapshot_tree())
    paths = checkout.format_paths([change.path for change in (*reverts, *repairs)])
    notice = f"You discarded the user's uncommitted changes to {paths}; they are restored in your worktree."
    if conflicted_paths := [change.path for change in edited if change.path not in merged]:
        notice += f" Your edits to {checkout.format_paths(conflicted_paths)} overlap them and are undone; repeat those."
    return notice


async def _merge_edits(checkout: TaskCheckout, reverts: Mapping[TreeChange, str]) -> dict[str, str]:
    """Return, by path, the version that has both the user's changes and the agent's, unless they conflict."""
    workspace = checkout.workspace
    merge = await merge_trees(
        workspace.git,
        await make_tree(workspace.git, {change.path: version for change, version in reverts.items()}),
        await make_tree(workspace.git, {change.path: change.new_version for change in reverts}),
        await make_tree(workspace.git, {change.path: change.old_version for change in reverts}),
    )
    clean_paths = {change.path for change in reverts}.difference(merge.conflicted_paths)
    return await read_versions(workspace.store.database, merge.tree, clean_paths)


def list_named_patterns(command: str, working_directory: Path) -> list[Path]:
    """Return the paths and globs that the bash `command` itself removes, renames or overwrites.

    An append removes no line, so it names no file. Nor does an edit beside a git command that may revert the file.
    """
    script = parse_command(command)
    may_revert = any(
        part.program == "git" and not _REVERTING_SUBCOMMANDS.isdisjoint(part.args) for part in script.parts
    )
    words = [
        (each.target, each.directories)
        for each in script.redirects
        if each.is_write and not may_revert and not re.search(rf">>\s*{re.escape(each.target.source)}", command)
    ]
    programs = ("rm", "unlink", "mv") if may_revert else ("rm", "unlink", "mv", "sed")
    for part in script.parts:
        is_perl_edit = part.program == "perl" and not may_revert and any(map(_PERL_IN_PLACE_PATTERN.match, part.args))
        if part.program in programs or is_perl_edit or (part.program == "git" and part.args[:1] in (["rm"], ["mv"])):
            words += ((word, part.directories) for word in part.words[1:])
    patterns = (
        Path(os.path.normpath(working_directory / directory / word.text))
        for word, directories in words
        for directory in directories
        if directory is not None and word.is_static and word.text
    )
    return [pattern for pattern in patterns if not working_directory.is_relative_to(pattern)]
