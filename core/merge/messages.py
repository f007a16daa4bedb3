"""The texts that report a check or a landing to the author, the lead and the task's history."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from harness_tui.core.checkpoints.build_artifacts import BuildArtifactMatcher
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.review.change_report import describe_changes
from harness_tui.core.text import format_list, pluralize
from harness_tui.core.worktrees.task_commands import abbreviate_command

if TYPE_CHECKING:
    from harness_tui.core.host.worktrees import TreeChange
    from harness_tui.core.merge.checks.runner import AuthorizedCheck, CheckResult
    from harness_tui.core.merge.pending_merge import PendingMerge
    from harness_tui.core.merge.scheduling.model import FailureCause
    from harness_tui.core.worktrees.workspace import Workspace

_EXCLUDED_FILES_HINT = (
    " It ran without {}, since what git ignores and empty directories do not land. "
    "For what is part of the work, make an exception in .gitignore; declare a package in the project's manifest. "
    "If the check has to build or generate it, tell the lead."
)
_MODIFIED_DEPENDENCIES_NOTE = "; the check had the worktree's own {}, so the workspace may need an install or a build"
_INSTRUCTIONS: dict[FailureCause, str] = {
    "task": "Fix the cause, then call complete_task again.",
    "flaky": "Find the race, timing or random input in your work, fix it, then call complete_task again.",
    "workspace": (
        "The lead has been told. No task lands until the workspace passes: if the repair is not part of your task, "
        "wait for it, then call complete_task again."
    ),
}


def describe_worker_differences(result: CheckResult) -> str:
    """Return a clause that says why a cluster's check ran on this machine, or what its failure's worker lacked."""
    if result.local_only_inputs:
        return f"; the check ran on this machine, since the workers lack {format_list(result.local_only_inputs, 8)}"
    differences = []
    if result.emptied_paths:
        differences.append(f"with empty files for {format_list(result.emptied_paths, 8)} (secret or denied)")
    if result.missing_inputs:
        differences.append(f"without the workspace's {format_list(result.missing_inputs, 8)} (ignored by git)")
    if not differences or result.has_passed:
        return ""
    return f"; the check ran on {result.worker_name} {' and '.join(differences)}, which may be the cause"


def describe_pass(check: AuthorizedCheck, result: CheckResult) -> str:
    return f"The check `{abbreviate_command(check.command)}` passed{describe_worker_differences(result)}."


def describe_failure(check: AuthorizedCheck, result: CheckResult, cause: FailureCause = "task") -> str:
    name = f"The check `{abbreviate_command(check.command)}`"
    failure = result.failure + describe_worker_differences(result)
    match cause:
        case "task":
            return f"{name} {failure}."
        case "workspace":
            return f"{name} {failure}. The workspace is already broken: it fails without this task too."
        case "flaky":
            return (
                f"{name} is flaky: it {result.failure}, then passed on the same tree. "
                "Without this task, its result did not vary."
            )


def describe_flaky_workspace(check: AuthorizedCheck) -> str:
    return (
        f"The check `{abbreviate_command(check.command)}` is flaky: it failed, then passed on the same tree, "
        "and does the same without this task."
    )


def build_check_error(
    check: AuthorizedCheck,
    result: CheckResult,
    cause: FailureCause = "task",
    excluded_paths: Sequence[str] = (),
) -> HarnessError:
    hint = _EXCLUDED_FILES_HINT.format(format_list(excluded_paths, 8)) if excluded_paths and cause == "task" else ""
    text = f"{describe_failure(check, result, cause)} Nothing landed.{hint} {_INSTRUCTIONS[cause]}\n{result.output}"
    return HarnessError(text.rstrip(), "check_failed")


def describe_broken_check(check: AuthorizedCheck, result: CheckResult, landed_task: str) -> str:
    return (
        f"The check `{abbreviate_command(check.command)}` of {landed_task}, which has landed, {result.failure} "
        "with this task and passes without it."
    )


def build_broken_check_error(headline: str, result: CheckResult) -> HarnessError:
    instruction = (
        "Make it pass, then call complete_task again. If your task requires that it fails, call complete_task "
        "again as it is, and the lead decides."
    )
    return HarnessError(f"{headline} Nothing landed. {instruction}\n{result.output}".rstrip(), "check_failed")


def summarize_checks(checks: Iterable[AuthorizedCheck]) -> str:
    commands = dict.fromkeys(f"`{abbreviate_command(check.command)}`" for check in checks)
    return f"{' and '.join(commands)} passed" if commands else "no check"


def summarize_landing(
    workspace: Workspace, merge: PendingMerge, changes: Sequence[TreeChange], results: Collection[CheckResult]
) -> str:
    """Return the clauses that describe the landing of `merge` as `changes`, whose checks passed with `results`."""
    format_path = workspace.format_path
    summary = f"{summarize_checks(merge.checks.values())}, {pluralize(len(changes), 'file')} landed"
    is_build_artifact = BuildArtifactMatcher(workspace.repository.root)
    if created_paths := [
        path
        for path in dict.fromkeys(path for result in results for path in result.created_paths)
        if not is_build_artifact(path, True) and path not in merge.submission.unmerged_paths
    ]:
        summary += f" (not {format_list(map(format_path, created_paths), 5)}: made by the check)"
    summary += merge.submission.notes + "".join(dict.fromkeys(merge.notes))
    if dependencies := dict.fromkeys(path for result in results for path in result.modified_dependencies):
        summary += _MODIFIED_DEPENDENCIES_NOTE.format(format_list(map(format_path, dependencies), 5))
    summary += "".join(dict.fromkeys(map(describe_worker_differences, results)))
    return summary + describe_changes(changes, format_path)
