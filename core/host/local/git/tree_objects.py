"""Compares and merges tree objects. Only the directories that differ are read, so the cost follows the change."""

import asyncio
import os
import re
import stat
from collections.abc import Iterable

from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.object_database import ObjectDatabase

_Entry = tuple[bytes, bytes]  # the mode in octal, and the binary object id
_Entries = dict[bytes, _Entry]
"""By name, with a slash after that of a directory. Sorted keys are then in git's order."""

_DIRECTORY_MODES = (b"40000", b"040000")
_MAX_CACHED_TREES = 50_000
_subtrees_by_id: dict[str, tuple[tuple[str, str], ...]] = {}  # the name, with a slash, and the id of each


async def resolve_tree(objects: ObjectDatabase, revision: str) -> str:
    """Return the id of the tree of `revision`. Raises `GitError` if it is missing."""
    return (await _read_tree(objects, revision))[0]


async def list_differences(
    objects: ObjectDatabase, old_tree: str, new_tree: str, prefix: bytes = b""
) -> list[tuple[str, str, str]]:
    """Return the path, old version and new version of each file that differs. An empty tree name has no files."""
    old, new = await _read_entries(objects, old_tree), await _read_entries(objects, new_tree)
    names = sorted({name for name, _ in old.items() ^ new.items()})
    directories = [name for name in names if name.endswith(b"/")]
    nested = await asyncio.gather(
        *(
            list_differences(objects, _get_id(old.get(name)), _get_id(new.get(name)), prefix + name)
            for name in directories
        )
    )
    rows_by_directory, rows = dict(zip(directories, nested, strict=True)), list[tuple[str, str, str]]()
    for name in names:
        if name in rows_by_directory:
            rows += rows_by_directory[name]
        elif (old_version := _format_version(old.get(name))) != (new_version := _format_version(new.get(name))):
            rows.append((os.fsdecode(prefix + name), old_version, new_version))
    return rows


async def read_versions(objects: ObjectDatabase, tree: str, paths: Iterable[str]) -> dict[str, str]:
    """Return the version that `tree` has of each of `paths`, or "" where it has no file."""
    entries_by_directory = {b"": await _read_entries(objects, tree)}

    async def read_directory(directory: bytes) -> _Entries:
        if directory not in entries_by_directory:
            parent, _, name = directory.rpartition(b"/")
            entry = (await read_directory(parent)).get(name + b"/")
            entries_by_directory[directory] = await _read_entries(objects, _get_id(entry))
        return entries_by_directory[directory]

    versions = {}
    for path in paths:
        directory, _, name = os.fsencode(path).rpartition(b"/")
        versions[path] = _format_version((await read_directory(directory)).get(name))
    return versions


async def list_directories(objects: ObjectDatabase, revision: str) -> dict[str, str]:
    """Return the id of the tree of `revision` and of each tree below it, by path prefix. Each is read only once."""
    if len(_subtrees_by_id) > _MAX_CACHED_TREES:
        _subtrees_by_id.clear()
    trees_by_prefix: dict[str, str] = {}
    level = {"": await resolve_tree(objects, revision)}
    while level:
        trees_by_prefix |= level
        subtrees = {tree: _subtrees_by_id[tree] for tree in level.values() if tree in _subtrees_by_id}
        unread_trees = list(set(level.values()) - subtrees.keys())
        listings = await asyncio.gather(*(_read_entries(objects, tree) for tree in unread_trees))
        for tree, entries in zip(unread_trees, listings, strict=True):
            subtrees[tree] = _subtrees_by_id[tree] = tuple(
                (os.fsdecode(name), _get_id(entry)) for name, entry in entries.items() if name.endswith(b"/")
            )
        level = {prefix + name: subtree for prefix, tree in level.items() for name, subtree in subtrees[tree]}
    return trees_by_prefix


async def list_file_names(objects: ObjectDatabase, tree: str) -> list[str]:
    """Return the names of the files and symbolic links directly in `tree`."""
    return [os.fsdecode(name) for name, entry in (await _read_entries(objects, tree)).items() if _format_version(entry)]


async def merge_disjoint_trees(objects: ObjectDatabase, base: str, ours: str, theirs: str) -> str | None:
    """Return the merged tree, or None if git has to decide.

    That is the case if both sides changed one file, or one removed a directory that the other changed. It covers every
    conflict, since a rename deletes its old path.
    """
    base, ours, theirs = [await resolve_tree(objects, revision) for revision in (base, ours, theirs)]
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    merged = await _merge_entries(objects, base, ours, theirs)
    return None if merged is None else _write_tree(objects, merged)


async def _merge_entries(objects: ObjectDatabase, base_tree: str, our_tree: str, their_tree: str) -> _Entries | None:
    base, ours, merged = [await _read_entries(objects, tree) for tree in (base_tree, our_tree, their_tree)]
    for name in {name for name, _ in base.items() ^ ours.items()}:
        entry, their_entry = ours.get(name), merged.get(name)
        if their_entry != base.get(name):
            if not (name.endswith(b"/") and entry and their_entry):
                return None
            children = await _merge_entries(objects, _get_id(base.get(name)), _get_id(entry), _get_id(their_entry))
            if children is None:
                return None
            entry = (_DIRECTORY_MODES[0], bytes.fromhex(_write_tree(objects, children))) if children else None
        if entry:
            merged[name] = entry
        else:
            del merged[name]
    has_collision = any(name[:-1] in merged for name in merged if name.endswith(b"/"))  # of a file and a directory
    return None if has_collision else merged


async def _read_tree(objects: ObjectDatabase, revision: str) -> tuple[str, bytes]:
    if (tree := await objects.read_tree(revision)) is None:
        raise GitError(f"The tree of {revision} is missing or unreadable.")
    return tree.id, tree.content


async def _read_entries(objects: ObjectDatabase, revision: str) -> _Entries:
    if not revision:
        return {}
    tree_id, content = await _read_tree(objects, revision)
    rows = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(tree_id) // 2), content)
    return {name + b"/" if mode in _DIRECTORY_MODES else name: (mode, object_id) for mode, name, object_id in rows}


def _write_tree(objects: ObjectDatabase, entries: _Entries) -> str:
    rows = (b"%b %b\0%b" % (mode, name.rstrip(b"/"), object_id) for name, (mode, object_id) in sorted(entries.items()))
    return objects.write_object("tree", b"".join(rows))


def _get_id(entry: _Entry | None) -> str:
    return entry[1].hex() if entry else ""


def _format_version(entry: _Entry | None) -> str:
    """Return `MODE OBJECT` with git's canonical mode, or "" for a missing file or a submodule."""
    mode = int(entry[0], 8) if entry else 0
    if stat.S_ISREG(mode):
        return f"{'100755' if mode & stat.S_IXUSR else '100644'} {_get_id(entry)}"
    return f"120000 {_get_id(entry)}" if stat.S_ISLNK(mode) else ""
