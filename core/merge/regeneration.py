"""Resolves a conflict in generated files, such as lock files, by running the command that generates them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.trees import diff_trees, read_blob
from harness_tui.core.host.local.search.globs import compile_globs, expand_braces
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.pending_merge import MergeRequest
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.submission import Submission
from harness_tui.core.worktrees.task_commands import abbreviate_command
from harness_tui.core.worktrees.three_way_merge import merge_trees, resolve_with_theirs
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.merge.checks.runner import CheckRunner

DEFAULT_COMMANDS = {
    "uv.lock": "uv lock",
    "poetry.lock": "poetry lock",
    "pdm.lock": "pdm lock --update-reuse",
    "package-lock.json": "npm install --package-lock-only --ignore-scripts --no-audit",
    "pnpm-lock.yaml": "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts",
    "bun.lock": "bun install --lockfile-only --ignore-scripts",
    "yarn.lock": "yarn install",
    "Cargo.lock": "cargo update --workspace",
    "go.sum": "go mod tidy",
    "Gemfile.lock": "bundle lock",
}
"""By file name. Each runs in the directory of its file, and adds what the manifest needs without upgrading the rest."""
_MAX_OUTPUT_CHARS = 1500
_TOKEN = re.compile(rb"[^\s,]+")


@dataclass(frozen=True)
class Generator:
    command: str
    directory: str | None  # relative to the repository's root; None is the workspace


class RegenerationError(HarnessError):
    """A command was refused, failed or would discard a change, so the author has to resolve the conflict."""


class Regenerator:
    def __init__(
        self,
        workspace: Workspace,
        load_runner: Callable[[], Awaitable[CheckRunner]],
        commands_by_pattern: Mapping[str, str],
    ) -> None:
        self._workspace = workspace
        self._load_runner = load_runner
        self._commands_by_pattern = commands_by_pattern

    def find_generator(self, path: str) -> Generator | None:
        """Return how to regenerate `path`. The last matching pattern counts; one without a slash matches any name."""
        directory, name = posixpath.split(path)
        relative_path = posixpath.relpath(f"/{path}", f"/{self._workspace.repository.prefix}")
        for pattern, command in reversed(list(self._commands_by_pattern.items())):
            subject = relative_path if "/" in pattern else name
            if compile_globs(expand_braces(pattern.removeprefix("./").lstrip("/"))).fullmatch(subject):
                return Generator(command.strip(), None) if command.strip() else None
        return Generator(DEFAULT_COMMANDS[name], directory) if name in DEFAULT_COMMANDS else None

    def describe_generators(self, paths: Sequence[str]) -> str:
        """Return sentences that tell the author which of the conflicted `paths` to regenerate."""
        return " ".join(
            f"Regenerate {self._format_paths(group)} with `{generator.command}` instead of editing it."
            for generator, group in self._group_paths(paths).items()
            if generator
        )

    def describe_regeneration(self, paths: Sequence[str]) -> str:
        return f"; {self._format_paths(paths)} regenerated after a conflict"

    async def regenerate(self, request: MergeRequest, submission: Submission, workspace_tree: str) -> Submission | None:
        """Return `submission` on top of `workspace_tree`, with the conflicted files generated anew.

        Returns None if the conflict is not confined to such files. Raises `RegenerationError`.
        """
        git = self._workspace.git
        merge = await merge_trees(git, submission.base_tree, submission.tree, workspace_tree)
        groups = self._group_paths(merge.conflicted_paths)
        conflicts = [each for each in merge.conflicts.values() if each.old_version and each.new_version]
        if None in groups or len(conflicts) < len(merge.conflicted_paths):
            return None
        has_source_changes = any(not self.find_generator(change.path) for change in submission.changes)
        if not has_source_changes and any(each and each.directory is not None for each in groups):
            return None  # the work is an upgrade inside the lock file, which a default command would discard
        tree = await resolve_with_theirs(git, merge.tree, conflicts)
        base = await git.create_commit(workspace_tree, [submission.base], "The workspace")
        for generator, paths in groups.items():
            assert generator
            input_tree, tree = tree, await self._run_generator(request, generator, tree, base, paths)
            written_paths = {change.path for change in await diff_trees(git, input_tree, tree)}
            if unchanged := [each for each in conflicts if each.path in paths and each.path not in written_paths]:
                await self._verify_generator(request, generator, tree, base, unchanged)
            if generator.directory is not None:
                await self._verify_removals(submission, generator, tree, paths)
        changes = tuple(await diff_trees(git, workspace_tree, tree))
        return replace(submission, base=base, base_tree=workspace_tree, tree=tree, changes=changes)

    async def _verify_generator(
        self, request: MergeRequest, generator: Generator, tree: str, base: str, conflicts: Sequence[TreeChange]
    ) -> None:
        """Raise `RegenerationError` if `generator` leaves the task's version of one of `conflicts` unchanged too.

        It then accepts any content, as when it runs in the wrong directory, and the task's change would be discarded.
        """
        git, paths = self._workspace.git, [each.path for each in conflicts]
        task_versions = [each._replace(new_version=each.old_version) for each in conflicts]
        input_tree = await resolve_with_theirs(git, tree, task_versions)
        output_tree = await self._run_generator(request, generator, input_tree, base, paths)
        written_paths = {change.path for change in await diff_trees(git, input_tree, output_tree)}
        if unwritten_paths := [path for path in paths if path not in written_paths]:
            command = abbreviate_command(generator.command)
            raise RegenerationError(f"`{command}` did not regenerate {self._format_paths(unwritten_paths)}.")

    async def _verify_removals(
        self, submission: Submission, generator: Generator, tree: str, paths: Sequence[str]
    ) -> None:
        """Raise `RegenerationError` if `tree` restores a token, such as a version or hash, that the task removed.

        An upgrade that no manifest requires exists only in the lock file, so `generator` cannot reproduce it.
        """
        git = self._workspace.git
        for change in (each for each in submission.changes if each.path in paths):
            versions = (change.old_version, change.new_version, f"- {tree}:{change.path}")
            original, submitted, generated = [set(_TOKEN.findall(await read_blob(git, each))) for each in versions]
            if (original - submitted) & generated:
                raise RegenerationError(
                    f"`{abbreviate_command(generator.command)}` alone would revert an upgrade or removal that you made "
                    f"in {self._format_paths([change.path])}. Take the workspace's version, and repeat your command."
                )

    async def _run_generator(
        self, request: MergeRequest, generator: Generator, tree: str, base: str, paths: Sequence[str]
    ) -> str:
        runner = await self._load_runner()
        from harness_tui.core.merge.checks.runner import CheckCandidate

        candidate = CheckCandidate(tree, base, (request.task,))
        subject = f"`{abbreviate_command(generator.command)}`, which regenerates {self._format_paths(paths)},"
        try:
            check = await runner.authorize(request.agent, generator.command, request.task, call=request.call)
        except HarnessError as error:
            raise RegenerationError(f"{subject} did not run. {error}", error.code) from None
        on_output = request.call.stream_output if request.call else None
        result = await runner.regenerate(check, candidate, paths, on_output, generator.directory)
        if not result.has_passed:
            raise RegenerationError(f"{subject} {result.failure}:\n{result.output[-_MAX_OUTPUT_CHARS:]}".rstrip())
        return result.tree

    def _group_paths(self, paths: Sequence[str]) -> dict[Generator | None, list[str]]:
        groups: dict[Generator | None, list[str]] = {}
        for path in paths:
            groups.setdefault(self.find_generator(path), []).append(path)
        return groups

    def _format_paths(self, paths: Sequence[str]) -> str:
        return format_list(map(self._workspace.format_path, paths), 5)
