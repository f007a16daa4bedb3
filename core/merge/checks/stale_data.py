"""Rejects a pass that rests on ignored data which the check generated before the changes, and no longer does."""

import os
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

import msgspec

from harness_tui.core.host.checks import CheckResult, TreeCheck
from harness_tui.core.merge.checks.environment import InputOptions
from harness_tui.core.merge.checks.generators import has_changed_generator
from harness_tui.core.merge.checks.tree_run import RunOutcome, append_hint
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.workspace import Workspace

_STALE_DATA_HINT = "The check no longer creates {}. It did before your changes."
_MAX_CACHED_CHECKS = 256

RunFunction = Callable[[TreeCheck, InputOptions], Awaitable[RunOutcome]]


class StaleDataDetector:
    """A data directory may hold output too, so the check runs on the base to see which files it writes.

    That costs up to three more runs, so it happens only if the changes edit or delete a possible generator,
    its caller or what they depend on, or if an earlier run of the command wrote data that this one did not.
    """

    def __init__(self) -> None:
        self._input_only_checks: dict[tuple[str, frozenset[str]], None] = {}  # commands that generate none of that data
        self._written_data: dict[str, frozenset[str]] = {}  # by command, in its earlier runs

    async def verify_pass(
        self, workspace: Workspace, check: TreeCheck, options: InputOptions, outcome: RunOutcome, run_once: RunFunction
    ) -> CheckResult:
        """Return the result of `outcome`, or a failure if `check` passes only with stale data."""
        key = (check.command.text, outcome.unwritten_data)
        earlier_data = self._written_data.get(check.command.text, frozenset())
        if outcome.written_data and (earlier_data or len(self._written_data) < _MAX_CACHED_CHECKS):
            self._written_data[check.command.text] = earlier_data | outcome.written_data
        if not outcome.unwritten_data or key in self._input_only_checks:
            return outcome.result
        has_stopped_writing = not earlier_data.isdisjoint(outcome.unwritten_data)
        if not has_stopped_writing and not await has_changed_generator(workspace, check, outcome.unwritten_data):
            return outcome.result
        base_check = msgspec.structs.replace(check, tree=check.base)
        before = await run_once(base_check, replace(options, omitted_paths=outcome.data_paths))
        needs_no_data, generated_files = before.result.has_passed, before.written_data
        if not needs_no_data:  # it may generate some data from the rest
            before = await run_once(base_check, options)
            generated_files |= before.written_data
        stale_files = {file for file in generated_files if os.path.lexists(workspace.repository.root / file)}
        if not (omitted_paths := _select_containing(outcome.unwritten_data, stale_files)):
            if before.result.has_passed:
                self._input_only_checks = dict.fromkeys([*self._input_only_checks, key][-_MAX_CACHED_CHECKS:])
            return outcome.result
        after = await run_once(check, replace(options, omitted_paths=omitted_paths))
        missing_files = stale_files - after.written_data
        if after.result.has_passed or not (missing_files or needs_no_data):
            return outcome.result
        names = format_list(map(workspace.format_path, sorted(missing_files or stale_files)), 3)
        return append_hint(after.result, _STALE_DATA_HINT.format(names))


def _select_containing(paths: Collection[str], files: Collection[str]) -> frozenset[str]:
    """Return those `paths` that are one of `files`, or a directory above one."""
    segments = (file.split("/") for file in files)
    return frozenset(paths) & {"/".join(each[: count + 1]) for each in segments for count in range(len(each))}
