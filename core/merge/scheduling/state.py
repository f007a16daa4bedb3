"""The state of the scheduler, and the queries on it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from harness_tui.core.merge.scheduling.diagnosis import Failure, select_unexplained
from harness_tui.core.merge.scheduling.estimates import DurationEstimator, FailureRateEstimator
from harness_tui.core.merge.scheduling.model import (
    Batch,
    Candidate,
    CheckKey,
    Entry,
    Run,
    list_checks,
)


@dataclass(frozen=True)
class Reservation:
    position: float
    paths: frozenset[str]
    expires_at: float


class SchedulerState:
    def __init__(self, now: float, max_parallel_checks: int) -> None:
        self.max_parallel_checks = max_parallel_checks
        self.shared_checks: set[CheckKey] = set()  # those that the workspace alone is expected to pass
        self.barrier_position = math.inf  # a batch starts only if it has an earlier entry; set for another process
        self.durations = DurationEstimator()
        self.entries: list[Entry] = []
        self.batches: list[Batch] = []
        self.runs: list[Run] = []
        self.baseline = Candidate(())
        self.candidates: list[Candidate] = []  # those with entries
        self.failure_rate = FailureRateEstimator()
        self.reservations: dict[str, Reservation] = {}
        self.now = now  # of the latest decision

    def is_overdue(self, run: Run) -> bool:
        return self.now >= self.durations.get_overtake_time(run)

    def find_run(self, candidate: Candidate, check: CheckKey) -> Run | None:
        return next((run for run in self.runs if run.candidate is candidate and run.check == check), None)

    def has_overdue_run(self, candidate: Candidate, check: CheckKey) -> bool:
        run = self.find_run(candidate, check)
        return run is not None and self.is_overdue(run)

    def list_batched_entries(self) -> tuple[Entry, ...]:
        return self.batches[-1].candidate.entries if self.batches else ()

    def is_batched(self, candidate: Candidate) -> bool:
        return any(batch.candidate is candidate for batch in self.batches)

    def list_slow_entries(self) -> set[Entry]:
        return {entry for run in self.runs if self.is_overdue(run) for entry in run.candidate.entries}

    def must_yield(self, entry: Entry, merged: Collection[Entry]) -> bool:
        """Return whether `entry` waits for an entry that may break its check, and that is not among `merged`.

        That entry does not run the check, so it would land unnoticed afterwards. An entry that reserves paths does not
        wait, since the other one may be waiting for those.
        """
        return not entry.reserved_paths and any(
            other in self.entries
            and other not in merged
            and not other.needs_approval
            and other not in self.list_slow_entries()
            for other in entry.failed_with
        )

    def list_failures(self) -> list[Failure]:
        batched = self.list_batched_entries()
        failures = [
            Failure(candidate, check, is_slow=False)
            for candidate in self.candidates
            for check in candidate.outcomes
            if candidate.has_failed(check)
        ]
        failures += [
            Failure(run.candidate, run.check, is_slow=True)
            for run in self.runs
            if run.candidate in self.candidates and run.purpose != "rerun" and self.is_overdue(run)
        ]
        return [each for each in failures if not set(each.candidate.list_owners(each.check)).issubset(batched)]

    def find_failures(self) -> dict[Failure, list[Entry]]:
        return select_unexplained(self.list_failures())

    def count_free_slots(self, check: CheckKey) -> int:
        busy_count = sum(self.now < self.durations.get_slot_release_time(run, check) for run in self.runs)
        return self.max_parallel_checks - busy_count

    def list_landable_batches(self) -> list[Batch]:
        """Return the leading batches whose entries have all passed their checks.

        A pass on a later batch's candidate also counts for the entries ahead of it, which then land with it.
        """
        landable_count = 0
        for index, batch in enumerate(self.batches):
            entries = [entry for each in self.batches[landable_count : index + 1] for entry in each.entries]
            if all(map(batch.candidate.has_passed, list_checks(entries))):
                landable_count = index + 1
        return self.batches[:landable_count]
