"""Three-way merges of snapshots that write no file, and the search for unresolved conflict markers."""

import re
from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from harness_tui.core.host.local.git import tree_objects
from harness_tui.core.host.local.git.client import Git, encode_nul_separated
from harness_tui.core.host.local.git.trees import TreeChange, add_to_index, diff_trees, may_add_text, read_blob
from harness_tui.core.worktrees.legacy_merge import ConflictMessage, merge_in_scratch_directory

_MARKER_PATTERN = r"^(<{3,}|>{3,}|={7}|\|{7})"
_MARKER_SIZE = 7
_MERGE_TREE_VERSION = (2, 38)


class ThreeWayMergeResult(Struct, frozen=True):
    tree: str  # with markers where there are conflicts
    conflicts: dict[str, TreeChange]  # by path: from our version to theirs
    conflict_messages: tuple[ConflictMessage, ...]  # the kind, paths and text of git's conflict messages
    unmergeable_changes: tuple[TreeChange, ...] = ()  # conflicts without markers: binary files and symlinks

    @property
    def conflicted_paths(self) -> list[str]:
        return list(dict.fromkeys([*self.conflicts, *(paths[0] for _, paths, _ in self.conflict_messages)]))


async def merge_commits(git: Git, ours: str, theirs: str) -> ThreeWayMergeResult:
    """Merge the commits `ours` and `theirs`."""
    run_merge = _run_merge_tree if await git.get_version() >= _MERGE_TREE_VERSION else merge_in_scratch_directory
    tree, entries, notes = await run_merge(git, ours, theirs)
    conflicts = dict[str, TreeChange]()
    for entry in entries:
        header, _, path = entry.partition("\t")
        version, _, stage = header.rpartition(" ")
        _, old, new = conflicts.get(path) or TreeChange(path, "", "")
        conflicts[path] = TreeChange(path, version if stage == "2" else old, version if stage == "3" else new)
    modified_on_both_sides = [
        each
        for each in conflicts.values()
        if each.old_version and each.new_version and each.old_version[7:] != each.new_version[7:]
    ]
    merged = (
        {each.path: each.new_version for each in await diff_trees(git, ours, tree)} if modified_on_both_sides else {}
    )
    unmarked = (
        each for each in modified_on_both_sides if merged.get(each.path, each.old_version)[7:] == each.old_version[7:]
    )
    return ThreeWayMergeResult(tree, conflicts, tuple(notes), tuple(unmarked))


async def _run_merge_tree(git: Git, ours: str, theirs: str) -> tuple[str, list[str], list[ConflictMessage]]:
    fields = iter(await git.read_fields("merge-tree", "--write-tree", "-z", ours, theirs, ok_exit_codes=(0, 1)))
    tree, notes = next(fields), list[ConflictMessage]()
    entries = list(iter(lambda: next(fields, ""), ""))
    for count in fields:
        if not count.isdigit():
            break
        paths = tuple(next(fields) for _ in range(int(count)))
        kind, text = next(fields), next(fields)
        if kind.startswith("CONFLICT"):
            notes.append((kind, paths, text.strip()))
    return tree, entries, notes


async def merge_trees(git: Git, base: str, ours: str, theirs: str) -> ThreeWayMergeResult:
    """Merge the trees `ours` and `theirs`, with the common ancestor `base`.

    Git before 2.40 finds the ancestor only through history, so temporary commits are created.
    """
    if git.objects:
        base, ours, theirs = [await tree_objects.resolve_tree(git.objects, each) for each in (base, ours, theirs)]
        if tree := await tree_objects.merge_disjoint_trees(git.objects, base, ours, theirs):
            return ThreeWayMergeResult(tree, {}, ())
    root = await git.create_commit(base, (), "Base")
    return await merge_commits(
        git, await git.create_commit(ours, [root], "Ours"), await git.create_commit(theirs, [root], "Theirs")
    )


async def resolve_with_theirs(git: Git, tree: str, changes: Collection[TreeChange]) -> str:
    """Return `tree` with the new version of each of `changes`."""
    if not changes:
        return tree
    with git.use_temporary_index() as scratch:
        await scratch.run("read-tree", tree)
        await add_to_index(scratch, {change.path: change.new_version for change in changes})
        return await scratch.read_output("write-tree", "--missing-ok")


async def find_conflict_markers(git: Git, old_tree: str, new_tree: str, conflicted_paths: Collection[str]) -> list[str]:
    """Return `PATH:FIRST-LAST` for each span of conflict markers that `new_tree` adds to `old_tree`.

    A line of equals signs also underlines headings, so alone it counts only in `conflicted_paths`.
    """
    pattern = re.compile(_MARKER_PATTERN.encode(), re.MULTILINE)
    if not await may_add_text(git, await diff_trees(git, old_tree, new_tree), pattern):
        return []
    fields = await git.read_fields(
        "diff-tree", "-r", "-z", "-M", "--name-status", f"-G{_MARKER_PATTERN}", old_tree, new_tree
    )
    found, pairs, names = list[str](), [], iter(fields)
    for status in names:
        old = next(names)
        new = next(names) if status.startswith("R") else old
        if status != "D":
            pairs.append(("" if status == "A" else f"- {old_tree}:{old}", new))
    if not pairs:
        return []
    path_list = encode_nul_separated(path for _, path in pairs)
    query = ("check-attr", "-z", "--stdin", "conflict-marker-size")
    merge_sizes = (await git.read_fields(*query, stdin=path_list))[2::3]  # with which a merge writes markers
    with git.use_temporary_index() as scratch:
        await scratch.run("read-tree", new_tree)
        sizes = (await scratch.read_fields(*query, "--cached", stdin=path_list))[2::3]
    for (old, path), size, merge_size in zip(pairs, sizes, merge_sizes, strict=True):
        old_content, new_content = await read_blob(git, old), await read_blob(git, f"- {new_tree}:{path}")
        is_conflicted = path in conflicted_paths
        marker_sizes = {int(x) if x.isdigit() else _MARKER_SIZE for x in (size, merge_size if is_conflicted else size)}
        spans = sorted(
            span for each in marker_sizes for span in _find_marker_spans(old_content, new_content, each, is_conflicted)
        )
        found += (f"{path}:{first}" + f"-{last}" * (last > first) for first, last in spans)
    return found


def _find_marker_spans(
    old_content: bytes, new_content: bytes, marker_size: int, is_conflicted: bool
) -> list[tuple[int, int]]:
    pattern = re.compile(rb"^(?:<{%d}|>{%d}|={%d})(?: [^\r\n]*)?(?=\r?$)" % ((marker_size,) * 3), re.MULTILINE)
    allowed = Counter(pattern.findall(old_content))
    spans: list[tuple[int, int]] = []
    in_conflict = False
    line, offset = 1, 0
    for match in pattern.finditer(new_content):
        line, offset = line + new_content.count(b"\n", offset, match.start()), match.start()
        allowed[match[0]] -= 1
        if allowed[match[0]] < 0 and (not match[0].startswith(b"=") or is_conflicted):
            spans.append((spans.pop()[0] if in_conflict else line, line))
            in_conflict = not match[0].startswith(b">")
    return spans
