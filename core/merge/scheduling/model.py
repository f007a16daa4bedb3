"""The data of the scheduler: entries, candidate trees, check runs and the decisions that it returns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal

CheckKey = Hashable
"""Identifies a check. Entries with an equal key share its runs."""

RunOutcome = Literal["passed", "failed", "aborted"]
"""A run is aborted by a timeout or an error, so repeating it would give no information."""

RunPurpose = Literal["batch", "probe", "rerun", "baseline"]
"""`batch` decides a landing, `probe` tests a subset of entries, and the other two confirm a failure."""

FailureCause = Literal["task", "workspace", "flaky"]


@dataclass(eq=False)
class Entry:
    task: str
    position: float  # the lowest goes first
    checks: tuple[CheckKey, ...]
    paths: frozenset[str] = frozenset()  # the files that it changes
    reserved_paths: frozenset[str] = frozenset()  # it has had conflicts there, so later entries leave them to it
    needs_approval: bool = False  # once its checks have passed, it leaves the queue instead of landing
    is_isolated: bool = False  # it lands in a batch of its own
    passed_checks: set[CheckKey] = field(default_factory=set)  # those that passed on any candidate that contains it
    doubted_checks: set[CheckKey] = field(default_factory=set)  # since that pass, a batch with it has failed them
    conflicts_with: set[Entry] = field(default_factory=set)
    failed_with: set[Entry] = field(default_factory=set)  # on a tree with these, a check that they lack has failed
    min_overtake_seconds: float = 0  # set when a slow run has finished, so that its rerun is not overtaken
    dismissed_checks: set[CheckKey] = field(default_factory=set)  # they failed on a workspace that has since changed
    queued_at: float = 0

    def record_pass(self, check: CheckKey) -> None:
        self.passed_checks.add(check)
        self.doubted_checks.discard(check)

    def record_batch_failure(self, check: CheckKey) -> None:
        """A second failure revokes an earlier pass: the entry may fail with something that has landed since."""
        if check in self.doubted_checks:
            self.passed_checks.discard(check)
        self.doubted_checks.add(check)

    def record_failure_with(self, others: Sequence[Entry]) -> None:
        """Add `others` to `failed_with`, except those that would close a cycle, in which all would wait forever."""
        self.failed_with.update(other for other in others if not other._has_path_to(self, set()))

    def _has_path_to(self, target: Entry, visited: set[Entry]) -> bool:
        visited.add(self)
        return self is target or any(
            each not in visited and each._has_path_to(target, visited) for each in self.failed_with
        )

    @property
    def has_passed(self) -> bool:
        return self.passed_checks.issuperset(self.checks)

    @property
    def has_failed_before(self) -> bool:
        return not self.dismissed_checks.issubset(self.passed_checks)


@dataclass(eq=False)
class Candidate:
    """A tree: the workspace with `entries` merged in that order. Entries are dropped from it as they land."""

    entries: tuple[Entry, ...]
    is_base_verified: bool = False  # its workspace is known to pass the shared check
    is_current: bool = True  # every landing since its creation is part of it
    is_base_edited: bool = False  # the user has changed the workspace since
    was_overtaken: bool = False
    outcomes: dict[CheckKey, list[RunOutcome]] = field(default_factory=dict)
    finished_at: dict[CheckKey, float] = field(default_factory=dict)  # of the latest run
    baseline: Candidate | None = None  # the workspace alone, against which its failure is judged

    @property
    def may_have_broken_base(self) -> bool:
        """Whether its workspace may have failed the shared check, and have been repaired since."""
        return not self.is_base_verified and (self.is_base_edited or not self.is_current)

    def get_outcomes(self, check: CheckKey) -> list[RunOutcome]:
        return self.outcomes.get(check, [])

    def has_passed(self, check: CheckKey) -> bool:
        return set(self.get_outcomes(check)) == {"passed"}

    def has_failed(self, check: CheckKey) -> bool:
        return bool(set(self.get_outcomes(check)) - {"passed"})

    def list_owners(self, check: CheckKey) -> list[Entry]:
        """Return the entries that have to pass `check`."""
        return [entry for entry in self.entries if check in entry.checks]


@dataclass(eq=False)
class Batch:
    """Entries that land together. Its candidate also contains those of the batches ahead of it."""

    number: int
    entries: tuple[Entry, ...]
    candidate: Candidate


@dataclass(eq=False)
class Run:
    candidate: Candidate
    check: CheckKey
    purpose: RunPurpose
    started_at: float | None = None  # None while its tree is being prepared
    backoff_seconds: float = 0  # with no usual duration: how long it keeps its slot from runs of the same check


@dataclass(frozen=True)
class Rejection:
    entry: Entry
    check: CheckKey
    candidate: Candidate  # on which `check` failed
    cause: FailureCause


@dataclass
class Decisions:
    """What the caller has to do. Rejected and released entries have already left the scheduler."""

    started_runs: list[Run] = field(default_factory=list)
    cancelled_runs: list[Run] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    released_entries: list[Entry] = field(default_factory=list)  # they have passed, and need approval
    flaky_failures: list[tuple[Entry, CheckKey]] = field(default_factory=list)  # dismissed: the workspace is flaky too


def list_checks(entries: tuple[Entry, ...] | list[Entry]) -> list[CheckKey]:
    return list(dict.fromkeys(check for entry in entries for check in entry.checks))
