"""The host's operations on checks. Paths of type `str` are relative to the repository's root."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from harness_tui.core.host.commands import ShellResult


class CheckCommand(Struct, frozen=True):
    """A bash command that the engine has authorised."""

    text: str
    agent: str  # whose sandbox policy applies; the lead's, if that agent has left
    timeout: float
    is_sandboxed: bool = True
    max_output_chars: int = 8000


class WorktreeInputs(Struct, frozen=True):
    """The files of a task's worktree that are not in its tree. A check gets only the declared packages among them."""

    root: Path
    provisioned_ns_by_path: Mapping[str, int]  # when provisioning or the setup command last wrote each path
    generated_paths: tuple[str, ...]  # dependencies, caches and build output
    unmerged_paths: tuple[str, ...]  # the rest


class TreeCheck(Struct, frozen=True):
    command: CheckCommand
    tree: str
    base: str  # the commit that the changes under check are relative to
    worktrees: tuple[WorktreeInputs, ...] = ()
    setup: CheckCommand | None = None  # runs on the tree before `command`
    copy_patterns: tuple[str, ...] = ()  # ignored files of the main checkout that are declared as inputs
    output_paths: tuple[str, ...] | None = None  # files whose edits are kept; None selects those that `tree` changes
    directory: str | None = None  # the working directory; None selects the workspace
    expected_paths: tuple[str, ...] = ()  # the result names those that are missing when `command` starts


class CheckStarted(Struct, frozen=True):
    """The tree is ready, and the first command starts. It is sent again if the check has to run again."""


class CheckResult(Struct, frozen=True):
    process_result: ShellResult
    tree: str = ""  # the checked tree with the edits that are kept
    created_paths: tuple[str, ...] = ()  # what else the check created, edited or deleted; all discarded
    excluded_paths: tuple[str, ...] = ()  # files of the worktrees that the check did not get
    modified_dependencies: tuple[str, ...] = ()  # directories of the worktrees that differ from the workspace's
    worker_name: str = ""
    # `CheckRunner` makes the following paths relative to the workspace.
    emptied_paths: tuple[str, ...] = ()  # files of the tree whose content the worker did not get
    missing_inputs: tuple[str, ...] = ()  # of the `expected_paths`
    local_only_inputs: tuple[str, ...] = ()  # the check ran on the engine's machine, since the workers lack these

    @property
    def failure(self) -> str:
        """A phrase that says how the check failed, or "" if it passed."""
        return describe_failure(self.process_result)

    @property
    def has_passed(self) -> bool:
        return not self.failure

    @property
    def output(self) -> str:
        return self.process_result.text


CheckListener = Callable[[str | CheckStarted], object]
"""Receives redacted output as it arrives."""


class CheckOperations(Protocol):
    """See `core/host/interface.py` for the rules that every operation follows.

    Any number of checks may run at once. Each has its own sandbox, and no process of it outlives the call.
    """

    async def run_on_tree(self, check: TreeCheck, *, listener: CheckListener | None = None) -> CheckResult:
        """Run `check` on a private copy of its tree. The result's tree is written to the private store."""

    async def run_in_directory(
        self, command: CheckCommand, directory: Path, env: Mapping[str, str], *, listener: CheckListener | None = None
    ) -> CheckResult:
        """Run `command` on the existing files of `directory`, with the environment overrides `env`."""


def describe_failure(process_result: ShellResult) -> str:
    """Return a phrase that says how the check or setup command failed, or "" if it succeeded."""
    if process_result.timed_out:
        return "was stopped at the time limit (the setting worktrees.timeout)"
    return f"failed with status {process_result.exit_code}" if process_result.exit_code else ""
