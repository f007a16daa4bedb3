"""Interprets failed and slow runs: which entries are suspects, and whether a lone suspect is at fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from harness_tui.core.merge.scheduling.model import Candidate, CheckKey, Entry, FailureCause

MAX_BASELINE_RUNS = 4  # in search of a flaky workspace

Verdict = FailureCause | Literal["needs_rerun", "needs_baseline", "workspace_flaky", "outdated"]
"""The cause of a failure, the run that is still needed to find it, or the reason to dismiss the failure."""


@dataclass(frozen=True, eq=False)
class Failure:
    """`check` has failed on `candidate`, or with `is_slow`, is still running past its overtake time."""

    candidate: Candidate
    check: CheckKey
    is_slow: bool

    def list_suspects(self) -> list[Entry]:
        """Return the entries that may be the cause. None means that only a combination fails.

        An entry answers only for its own checks.
        """
        owners = self.candidate.list_owners(self.check)
        if len(self.candidate.entries) == 1:
            return owners
        return [entry for entry in owners if self.check not in entry.passed_checks]


def select_unexplained(failures: Sequence[Failure]) -> dict[Failure, list[Entry]]:
    """Return the suspects of each failure that no failure with fewer suspects or entries explains."""
    suspects_by_failure = {failure: failure.list_suspects() for failure in failures}
    unexplained: dict[Failure, list[Entry]] = {}
    for failure in sorted(failures, key=lambda each: (len(suspects_by_failure[each]), len(each.candidate.entries))):
        suspects = suspects_by_failure[failure]
        if len(failure.candidate.entries) == 1 or not any(
            other.check == failure.check and others and set(others).issubset(suspects)
            for other, others in unexplained.items()
        ):
            unexplained[failure] = suspects
    return unexplained


def judge_failure(
    failure: Failure,
    all_failures: Sequence[Failure],
    baseline: Candidate,
    is_shared: bool,
    is_overdue: Callable[[Candidate, CheckKey], bool],
) -> list[Verdict]:
    """Return the verdict on the only entry of `failure`, or else each run that is still needed.

    `baseline` is the current workspace. `is_shared` means that the workspace alone is expected to pass the check.
    `is_overdue` tells whether a run on a candidate is past its overtake time, after which it is not waited for.
    """
    candidate, check = failure.candidate, failure.check
    (entry,), outcomes = candidate.entries, candidate.get_outcomes(check)

    def is_fresh(workspace: Candidate) -> bool:
        return workspace.finished_at.get(check, -1) >= entry.queued_at

    if "passed" in outcomes:
        candidate.baseline = candidate.baseline or baseline
        return [_judge_flaky_failure(candidate.baseline, check, is_overdue)]
    is_comparable = is_shared and "failed" in outcomes
    if is_comparable and candidate.may_have_broken_base and check not in entry.dismissed_checks:
        return ["outdated"]
    if candidate.baseline is None or is_fresh(baseline):
        candidate.baseline = baseline
    baseline_outcomes = candidate.baseline.get_outcomes(check)
    if is_shared and outcomes == ["aborted"] and not candidate.baseline.has_passed(check):
        if not is_fresh(candidate.baseline):
            return ["needs_baseline"]  # only its end tells a hung workspace from a slow one
        if baseline_outcomes[-1] == "aborted":
            return ["workspace"]
    is_workspace_broken = is_shared and baseline_outcomes[-1:] == ["failed"]
    is_confirmed = (
        check in entry.dismissed_checks
        or (is_workspace_broken and baseline_outcomes.count("failed") == len(baseline_outcomes) > 1)
        or any(_is_repetition(failure, other) for other in all_failures)
    )
    needed_runs: list[Verdict] = []
    if outcomes == ["failed"] and not is_confirmed and not is_overdue(candidate, check):
        needed_runs.append("needs_rerun")
    if is_comparable and not is_fresh(candidate.baseline) and not is_overdue(candidate.baseline, check):
        needed_runs.append("needs_baseline")
    return needed_runs or ["workspace" if is_workspace_broken else "task"]


def _is_repetition(failure: Failure, other: Failure) -> bool:
    """Return whether `other` shows the suspect of `failure` failing on another tree, which makes a rerun needless."""
    return (
        other.candidate is not failure.candidate
        and other.check == failure.check
        and set(other.candidate.get_outcomes(other.check)) == {"failed"}
        and other.list_suspects() == failure.list_suspects()
    )


def _judge_flaky_failure(
    baseline: Candidate, check: CheckKey, is_overdue: Callable[[Candidate, CheckKey], bool]
) -> Verdict:
    outcomes = baseline.get_outcomes(check)
    if {"passed", "failed"}.issubset(outcomes):
        return "workspace_flaky"
    if len(outcomes) >= MAX_BASELINE_RUNS or "aborted" in outcomes or is_overdue(baseline, check):
        return "flaky"
    return "needs_baseline"
