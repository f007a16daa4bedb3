"""Finds the files whose content a git command would print from the repository."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from harness_tui.core.host.local.git.client import Git, GitError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.permissions.command_paths import CommandPathResolver, is_in_checkout_repository
from harness_tui.core.safety.shell import git, read_only_commands
from harness_tui.core.safety.shell.options import has_option
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript
from harness_tui.core.settings.paths import find_repository_root

TIMEOUT_SECONDS = 20
_NAME_OPTIONS = ("--name-only", "-z", "--no-renames", "--no-relative", "--no-ext-diff", "--ignore-submodules")
_LOG_OPTIONS = (*_NAME_OPTIONS, "--format=", "--no-show-signature", "--no-notes", "--diff-merges=dense-combined")
_PATCH_BY_DEFAULT = ("show", "diff", "format-patch", "range-diff", "fast-export")
_PATCH_ON_REQUEST = ("log", "whatchanged", "reflog", "stash", "diff-tree", "diff-index", "diff-files")
_TREE_READERS = ("grep", "archive", "checkout-index")
_PATCH_OPTION_PATTERN = re.compile(r"-[mc]*[pu]\w*|-[UL].*|-c|--(patch.*|unified.*|cc|dd|word-diff.*|color-words.*)")
_SUMMARY_OPTION_PATTERN = re.compile(r"-s|--(no-patch|quiet|raw|summary|name-only|name-status|(num|short|dir)?stat.*)")
_SELECTION_OPTION_PATTERN = re.compile(
    r"-n?\d+|-[gmR]|--(all|branches|tags|remotes|reflog|not|cached|staged|merge-base|follow|full-diff|first-parent"
    r"|no-merges|(max-count|skip|since|after|until|before|branches|tags|remotes|glob)=.*)"
)
"""The options that choose commits or files. No other option is passed on, since the queries run unsandboxed."""


class _GitCommand(Struct, frozen=True):
    name: str
    options: list[str]
    operands: list[str]  # revisions, pathspecs and the values of options
    pathspecs: list[str]  # after `--`
    is_static: bool  # False if a word is known only at run time; `operands` is then empty


class GitReadFinder:
    """Queries the repository that contains `working_directory`."""

    def __init__(self, executor: Executor, working_directory: Path, home: Path, is_sandboxed: bool) -> None:
        self._executor = executor
        self._resolver = CommandPathResolver(working_directory, home)
        self._working_directory = working_directory
        self._is_sandboxed = is_sandboxed

    async def list_printed_files(self, script: ParsedScript) -> list[str]:
        """Return the absolute paths that the git commands in `script` may print. Raises `TimeoutError`."""
        paths: dict[str, None] = {}
        if not (root := find_repository_root(self._working_directory)):
            return []
        async with asyncio.timeout(TIMEOUT_SECONDS):
            for part in (part for part in script.parts if part.program == "git"):
                command = _parse_git_command(part)
                for directory in self._list_directories(part, root):
                    client = Git(self._executor, directory, offline=True)
                    names = await self._list_names(client, command, root)
                    paths |= dict.fromkeys(f"{root}/{name}" for name in set(names) if name)
        return list(paths)

    def _list_directories(self, part: CommandPart, root: Path) -> Iterator[Path]:
        options = [word.text for word in git.split_global_options(part)[0]]
        changes = [options[index + 1] for index, option in enumerate(options[:-1]) if option == "-C"]
        for start in self._resolver.resolve_directories(part.directories) or [root]:
            directory = start.joinpath(*changes)
            if not directory.is_dir():
                yield root
            elif is_in_checkout_repository(directory, root):  # another repository's configuration can run programs
                yield directory

    async def _list_names(self, client: Git, command: _GitCommand, root: Path) -> list[str]:
        names = []
        revisions = []
        if command.name not in (*_PATCH_BY_DEFAULT, *_PATCH_ON_REQUEST, *_TREE_READERS, "cat-file", "blame"):
            return []
        for operand in command.operands:
            if command.name in ("show", "diff", "cat-file") and await _is_blob(client, operand):
                names += await _list_blob_names(client, operand, root)
            else:
                revisions.append(operand)
        if command.name == "blame":
            return [os.path.relpath(client.root / name, root) for name in (*command.operands, *command.pathspecs)]
        if not _prints_content(command) or (names and not revisions):
            return names
        with suppress(GitError):
            if command.is_static:
                return names + await self._query_names(client, command, revisions)
        with suppress(GitError):  # the selection is unknown, so any version of any file may be printed
            names += await client.read_fields("log", "--all", *_LOG_OPTIONS, "--", *command.pathspecs)
        return names

    async def _query_names(self, client: Git, command: _GitCommand, revisions: list[str]) -> list[str]:
        """Return the names that `command` selects. Raises `GitError` if they cannot be determined."""
        selection = list(filter(_SELECTION_OPTION_PATTERN.fullmatch, command.options))
        pathspecs = ["--", *command.pathspecs] if command.pathspecs else []
        match command.name:
            case "diff" | "diff-index" | "diff-files":
                if self._is_sandboxed and not revisions and not selection:
                    return []  # the sandbox marks hidden files as unchanged
                return await client.read_fields("diff", *_NAME_OPTIONS, *selection, *revisions, *pathspecs)
            case "log" | "whatchanged" | "show" if not has_option(command.options, "L"):
                return await client.read_fields(command.name, *_LOG_OPTIONS, *selection, *revisions, *pathspecs)
            case "format-patch" if len(revisions) < 2:
                if revisions and not selection and ".." not in revisions[0] and "--root" not in command.options:
                    revisions = [f"{revisions[0]}.."]
                return await client.read_fields("log", *_LOG_OPTIONS, *selection, *revisions, *pathspecs)
            case "stash":
                return await client.read_fields("log", "-g", *_LOG_OPTIONS, "-m", "refs/stash")
            case "grep" | "archive" | "checkout-index":
                return await self._list_tree_names(client, command)
        raise GitError(f"git {command.name} has no query for its file names.")

    async def _list_tree_names(self, client: Git, command: _GitCommand) -> list[str]:
        trees: list[str] = []
        pathspecs = list(command.pathspecs)
        has_pattern_operand = command.name == "grep" and not has_option(command.options, "ef")
        for operand in command.operands[has_pattern_operand:]:
            if (name := await _resolve_object(client, operand)) and await _resolve_object(client, f"{name}^{{tree}}"):
                revision, _, prefix = operand.partition(":")
                trees.append(revision)
                pathspecs += [prefix if prefix.startswith(".") else f":/{prefix}"] if prefix else []
            elif trees:
                pathspecs.append(operand)
        pathspecs = pathspecs or ["."]
        names = []
        if not trees and (command.name != "grep" or "--cached" in command.options or not self._is_sandboxed):
            names += await client.read_fields("ls-files", "-z", "--full-name", "--", *pathspecs)
        for tree in trees:
            empty_tree = await client.read_output("hash-object", "-t", "tree", "--stdin")
            names += await client.read_fields("diff", *_NAME_OPTIONS, empty_tree, tree, "--", *pathspecs)
        return names


def is_fully_inspected(script: ParsedScript) -> bool:
    """Return whether `script` runs git, only in its own repository, and no program that could run git unseen."""
    git_parts = [part for part in script.parts if part.program == "git"]
    return (
        bool(git_parts)
        and not (script.opaque_reason or script.altered_reason)
        and all(part.program != "cd" and read_only_commands.is_read_only(part) for part in script.parts)
        and all(word.text == "--no-pager" for part in git_parts for word in git.split_global_options(part)[0])
    )


def _parse_git_command(part: CommandPart) -> _GitCommand:
    words = git.split_global_options(part)[1]
    name, *args = [word.text for word in words] or [""]
    end = args.index("--") if "--" in args else len(args)
    is_static = all(word.is_static for word in words)
    has_static_pathspecs = all(word.is_static for word in words[end + 1 :])
    joined = _join_count_options(args[:end])
    return _GitCommand(
        name,
        [arg for arg in joined if arg.startswith("-")],
        [arg for arg in joined if is_static and not arg.startswith("-")],
        args[end + 1 :] if has_static_pathspecs else [],
        is_static,
    )


def _join_count_options(args: Sequence[str]) -> list[str]:
    """Return `args` with `-n 3` as `-n3`."""
    joined: list[str] = []
    for arg in args:
        if joined[-1:] == ["-n"] and arg.isdigit():
            joined[-1] += arg
        else:
            joined.append(arg)
    return joined


def _prints_content(command: _GitCommand) -> bool:
    if command.name == "cat-file":
        return not command.is_static or any(re.fullmatch(r"--batch(-command)?(=.*)?", each) for each in command.options)
    if command.name in _TREE_READERS or any(map(_PATCH_OPTION_PATTERN.fullmatch, command.options)):
        return True
    return command.name in _PATCH_BY_DEFAULT and not any(map(_SUMMARY_OPTION_PATTERN.fullmatch, command.options))


async def _resolve_object(client: Git, name: str) -> str:
    with suppress(GitError):
        return (await client.resolve_object(name)).partition("\n")[0].lstrip("^")
    return ""


async def _is_blob(client: Git, operand: str) -> bool:
    if not re.fullmatch(r"[0-9a-f]{4,64}|[^:]*:[^/!^(].*", operand):
        return False
    name = await _resolve_object(client, operand)
    return bool(name and await _resolve_object(client, f"{name}^{{blob}}"))


async def _list_blob_names(client: Git, operand: str, root: Path) -> list[str]:
    """Return the repository-relative names of the blob `operand`, which is `REVISION:PATH` or an object id."""
    if ":" not in operand:
        return await client.read_fields("log", "--all", f"--find-object={operand}", *_LOG_OPTIONS)
    path = re.sub(r"^(:[0-3](?=:)|[^:]*):", "", operand)
    return [os.path.relpath(client.root / path, root) if path.startswith(("./", "../")) else path]
