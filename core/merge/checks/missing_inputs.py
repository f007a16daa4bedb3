"""Finds the inputs that a check gets on this machine but not on a worker, and decides which can affect its result."""

import asyncio
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from harness_tui.core.host.checks import CheckResult, TreeCheck
from harness_tui.core.host.local.worktrees.provisioning.provision import IN_PLACE_BUILD_PATTERNS
from harness_tui.core.merge.checks import references
from harness_tui.core.merge.checks.inputs import classify_main_files
from harness_tui.core.merge.checks.paths import PathRedirector
from harness_tui.core.worktrees.workspace import Workspace

_SKIP_REPORT_PATTERN = re.compile(
    r"(?i)(?<!\b0 )(?<!\bno )\b(skip(ped|ping|s)?|pending|xfailed)\b(?![ :=]+0\b)|\bnot (installed|found|available)\b"
)
_OPTIONAL_IMPORT_PATTERN = r"ImportError|ModuleNotFoundError|importorskip|find_spec|MODULE_NOT_FOUND|require\.resolve"
_TEST_SCRIPT_PATHSPECS = (
    *(f":(icase)*{word}*" for word in ("test", "spec", "check", "verify")),
    *("*.sh", "*Makefile", ":(exclude)*.json", ":(exclude)*.toml", ":(exclude)*.ini", ":(exclude)*.config.*"),
)


@dataclass(frozen=True)
class LocalInputs:
    """Ignored paths of the main checkout that may matter to a check, relative to the repository's root."""

    data: Sequence[str]  # a worker's result counts only if its setup command has provided these
    modules: Sequence[str]  # compiled; the check itself may build them too
    dependencies: Sequence[str]  # without these, a check normally fails rather than passes

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.data, *self.modules, *self.dependencies)


async def find_local_inputs(workspace: Workspace, redirector: PathRedirector, check: TreeCheck) -> LocalInputs:
    untracked_paths = [path.rstrip("/") for path in await workspace.snapshots.list_untracked_paths()]
    referenced_paths = list(redirector.list_referenced_paths(_get_commands_text(check)))
    files = await asyncio.to_thread(
        classify_main_files, workspace.repository.root, None, untracked_paths, referenced_paths, (), False
    )
    data_paths = (*files.small_data, *files.large_data, *files.static_inputs)
    modules = [path for path in untracked_paths if path.endswith(".so")]
    used_paths = await select_used_paths(workspace, check, (*data_paths, *modules))
    declared_paths = await workspace.snapshots.list_matching_files(check.copy_patterns)
    metadata = [path for path in untracked_paths if any(map(PurePosixPath(path).match, IN_PLACE_BUILD_PATTERNS))]
    return LocalInputs(
        list(dict.fromkeys([*declared_paths, *filter(used_paths.__contains__, data_paths)])),
        list(filter(used_paths.__contains__, modules)),
        [*files.dependencies, *(() if check.setup else metadata)],
    )


async def select_used_paths(workspace: Workspace, check: TreeCheck, paths: Collection[str]) -> set[str]:
    """Return those `paths` whose name, suffix or directory occurs in the commands or the tree of `check`."""
    words_by_path = {path: _list_identifying_words(PurePosixPath(path)) for path in paths}
    words, commands_text = set[str]().union(*words_by_path.values()), _get_commands_text(check)
    mentioned_words = {word for word in words if word in commands_text}
    mentioned_words |= await references.select_mentioned_words(workspace.git, check.tree, words - mentioned_words)
    return {path for path, words in words_by_path.items() if not mentioned_words.isdisjoint(words)}


async def may_have_skipped_tests(
    workspace: Workspace, check: TreeCheck, result: CheckResult, dependencies: Collection[str]
) -> bool:
    """Return whether the passing `result` reports a skip, or a test can detect that `dependencies` are missing."""
    names = references.build_alternation(PurePosixPath(path).name for path in dependencies)
    pattern = f"{_OPTIONAL_IMPORT_PATTERN}|{names}"
    return bool(
        _SKIP_REPORT_PATTERN.search(result.output)
        or re.search(pattern, check.command.text)
        or await references.list_matching_files(workspace.git, check.tree, pattern, _TEST_SCRIPT_PATHSPECS)
    )


def _list_identifying_words(path: PurePosixPath) -> set[str]:
    if any(part.startswith(".") for part in path.parts):  # a tool's own file, which no code finds by a pattern
        return {path.name}
    suffix_words = (f"*{path.suffix}", f'"{path.suffix}', f"'{path.suffix}") if path.suffix else ()
    return {path.name.partition(".")[0], path.parent.name, *suffix_words} - {""}


def _get_commands_text(check: TreeCheck) -> str:
    return "\n".join(each.text for each in (check.setup, check.command) if each)
