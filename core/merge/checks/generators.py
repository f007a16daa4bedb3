"""Decides whether the changes under check may affect a program that generates ignored data."""

import asyncio
import os
import posixpath
import re
from collections.abc import Collection

from harness_tui.core.host.checks import TreeCheck
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import diff_trees
from harness_tui.core.merge.checks import references
from harness_tui.core.worktrees.workspace import Workspace

_MAX_DIFF_BYTES = 8 * 10**6
_MAX_MATCHED_FILES = 200
_CONTEXT_LINE_COUNT = 10**6
_FILE_WRITE_PATTERN = re.compile(
    r"""(?i)\.write|write_?file|dump\(|\.save\w*\(|\.to_[a-z]+\(|\.copy(2|file|tree)|\b(?:cp|mv|tee|touch) """
    r"""| -o |--out|[(, =]["'][wax][bt+]*["']|(?<![-=])> *["']?(?!/dev/)(?:\$|[\w-]*[./][a-z_/$])"""
)
_WRITE_WORD_PATTERN = re.compile(r"(?i)write|dump|save|create|export_|copy|mkdir|makedirs")


async def has_changed_generator(workspace: Workspace, check: TreeCheck, data_paths: Collection[str]) -> bool:
    """Return whether `check.tree` edits or deletes a possible generator of `data_paths`, its caller or an input."""
    names = references.build_alternation(name for path in data_paths for name in path.split("/")[-2:])
    # A bare word such as `data` is usually a variable, so a name counts only in a path, a string or with its suffix.
    name_pattern = re.compile(rf"""["'/](?:{names})["'\s]|\b(?:{names})/|\b(?=[\w-]+\.)(?:{names})(?![\w.])""")
    options = ("-p", f"-U{_CONTEXT_LINE_COUNT}", "--diff-filter=MDT", "--no-renames")
    git = workspace.git
    diff = await git.run("diff-tree", *options, check.base, check.tree, max_output_bytes=_MAX_DIFF_BYTES)
    if not diff.stdout:
        return False
    if len(diff.stdout) >= _MAX_DIFF_BYTES or await asyncio.to_thread(
        _includes_generator, os.fsdecode(diff.stdout), check.command.text, name_pattern
    ):
        return True
    file_names = [name for path in data_paths if "." in (name := posixpath.basename(path))]
    coarse_pattern = rf"""["'/]({names})|({names})/|{references.build_alternation(file_names or data_paths)}"""
    matches = await references.list_matching_files(git, check.base, coarse_pattern)
    graph = await references.ReferenceGraph.load(git, check.base)
    naming_paths = [path for path in matches[:_MAX_MATCHED_FILES] if name_pattern.search(await graph.read_text(path))]
    root_paths = await _list_generator_roots(git, check.base, graph, naming_paths)
    if name_pattern.search(check.command.text):  # it may pass the path to a program
        command_paths = graph.resolve_references(check.command.text, workspace.repository.prefix.rstrip("/"))
        root_paths |= command_paths if await _writes_files(graph, command_paths) else set()
    input_paths = await graph.find_dependencies(root_paths)
    return len(matches) > _MAX_MATCHED_FILES or any(
        change.path in input_paths and not references.is_document(change.path)
        for change in await diff_trees(git, check.base, check.tree)
    )


def _includes_generator(diff: str, command: str, name_pattern: re.Pattern[str]) -> bool:
    """Return whether the base version of a changed file may write files, and it or `command` names the data."""
    for file_diff in diff.split("\ndiff --git "):
        base_text = "\n".join(re.findall(r"(?m)^[- ](.*)", file_diff.partition("\n@@")[2]))
        may_write = _WRITE_WORD_PATTERN.search(base_text) or _FILE_WRITE_PATTERN.search(base_text)
        if may_write and name_pattern.search(f"{command}\n{base_text}"):
            return True
    return False


async def _list_generator_roots(
    git: Git, tree: str, graph: references.ReferenceGraph, naming_paths: Collection[str]
) -> set[str]:
    """Return the generators and their callers. The file that names the data and the one that writes may differ."""
    generators = set[str]()
    for path in naming_paths:
        if await _writes_files(graph, [path, *await graph.list_references(path)]):
            generators.add(path)
    for path in await _list_referrers(git, tree, graph, set(naming_paths) - generators):
        if await _writes_files(graph, [path]):
            generators.add(path)
    return generators | await _list_referrers(git, tree, graph, generators)


async def _list_referrers(git: Git, tree: str, graph: references.ReferenceGraph, paths: set[str]) -> set[str]:
    if not paths:
        return set()
    pattern = references.build_alternation(posixpath.basename(references.get_module_path(path)) for path in paths)
    matches = (await references.list_matching_files(git, tree, pattern))[:_MAX_MATCHED_FILES]
    return {path for path in matches if not paths.isdisjoint(await graph.list_references(path))}


async def _writes_files(graph: references.ReferenceGraph, paths: Collection[str]) -> bool:
    texts = [await graph.read_text(path) for path in paths if not references.is_document(path)]
    return await asyncio.to_thread(any, map(_FILE_WRITE_PATTERN.search, texts))
