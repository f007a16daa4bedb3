"""Decides which candidate trees to check, and which entries to land or reject.

Batches form a pipeline: each is checked on top of those ahead of it. Entries that are likely to fail it, as suspects of
a failure or because tasks often fail, are first probed in groups beside the pipeline. Free slots go to the work that
serves the earliest entry, so none starves.

The caller reports each event through a method, and then calls `decide`.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence

from harness_tui.core.merge.scheduling.diagnosis import judge_failure
from harness_tui.core.merge.scheduling.model import (
    Batch,
    Candidate,
    CheckKey,
    Decisions,
    Entry,
    Rejection,
    Run,
    RunOutcome,
    list_checks,
)
from harness_tui.core.merge.scheduling.planner import Planner, Proposal
from harness_tui.core.merge.scheduling.state import Reservation, SchedulerState

RESERVATION_SECONDS = 30.0
_MAX_RESERVATION_DOUBLINGS = 4
_BACKOFF_FACTOR = 4
_MAX_BACKOFF_SECONDS = 240.0
_HOLD_FACTOR = 2
_BURST_GAP_SECONDS = 1.0


class Scheduler(SchedulerState):
    def __init__(self, clock: Callable[[], float], max_parallel_checks: int) -> None:
        super().__init__(clock(), max_parallel_checks)
        self._planner = Planner(self)
        self._clock = clock
        self.is_arrival_expected = False  # an entry is being prepared, so a new run should wait for it briefly
        self._batch_numbers = itertools.count(1)
        self._gather_deadline: float | None = None
        self._last_arrival_time = -math.inf

    def add_entry(self, entry: Entry) -> None:
        self.reservations.pop(entry.task, None)
        self.entries.append(entry)
        entry.queued_at = self._last_arrival_time = self._clock()

    def remove_entry(self, entry: Entry) -> None:
        """Remove `entry` without landing it, with every candidate and batch that contains it."""
        self.entries.remove(entry)
        self._dissolve_batches(lambda batch: entry in batch.entries)
        self.candidates = [candidate for candidate in self.candidates if entry not in candidate.entries]

    def reserve_paths(self, task: str, position: float, paths: Iterable[str], earlier_conflict_count: int) -> None:
        """Make later entries that change `paths` wait, while `task` is away to resolve a conflict there.

        The wait doubles with each conflict, so that a slow author lands too.
        """
        seconds = RESERVATION_SECONDS * 2 ** min(earlier_conflict_count, _MAX_RESERVATION_DOUBLINGS)
        self.reservations[task] = Reservation(position, frozenset(paths), self._clock() + seconds)

    def release_paths(self, task: str) -> None:
        self.reservations.pop(task, None)

    def record_conflict(self, entry: Entry, others: Collection[Entry], paths: Iterable[str]) -> None:
        """Record that `entry` cannot be merged with the entries `others`, since they conflict in `paths`."""
        entry.conflicts_with.update(others)
        entry.reserved_paths = entry.reserved_paths.union(paths)
        for other in others:
            other.conflicts_with.add(entry)
        self.candidates = [
            candidate
            for candidate in self.candidates
            if entry not in candidate.entries or entry.conflicts_with.isdisjoint(candidate.entries)
        ]
        self._dissolve_batches(lambda batch: batch.candidate not in self.candidates)

    def discard_candidate(self, candidate: Candidate) -> None:
        """Forget `candidate` and its results, so that its entries are checked again."""
        self.candidates = [each for each in self.candidates if each is not candidate]
        self._dissolve_batches(lambda batch: batch.candidate is candidate)

    def record_run_start(self, run: Run) -> None:
        """Start the clock of `run`, whose command has started."""
        if run.started_at is None:
            run.started_at = now = self._clock()
            ages = (
                now - each.started_at for each in self.runs if each.check == run.check and each.started_at is not None
            )
            run.backoff_seconds = min(_BACKOFF_FACTOR * max(ages, default=0), _MAX_BACKOFF_SECONDS)

    def record_run_end(self, run: Run, outcome: RunOutcome) -> None:
        """Record the outcome of `run`, unless it was cancelled."""
        if run not in self.runs:
            return
        self.runs.remove(run)
        candidate, check, now = run.candidate, run.check, self._clock()
        candidate.outcomes.setdefault(check, []).append(outcome)
        candidate.finished_at[check] = now
        if outcome == "failed" and run.started_at is not None:
            self.durations.record_failure_duration(check, now - run.started_at)
            for entry in candidate.list_owners(check):
                entry.record_failure_with([each for each in candidate.entries if check not in each.checks])
        if outcome != "passed":
            for entry in candidate.entries if run.purpose == "batch" else ():
                entry.record_batch_failure(check)
            return
        if run.started_at is not None:
            if now >= self.durations.get_overtake_time(run):
                for entry in candidate.list_owners(check):
                    entry.min_overtake_seconds = max(entry.min_overtake_seconds, _HOLD_FACTOR * (now - run.started_at))
                if self.durations.get_usual_seconds(check) is None:  # it was not hung, so nothing has to be found
                    probed = [each.candidate for each in self.runs if (each.check, each.purpose) == (check, "probe")]
                    self.candidates = [each for each in self.candidates if each not in probed or self.is_batched(each)]
            self.durations.record_duration(check, now - run.started_at)
        if candidate.has_passed(check):
            for entry in candidate.entries:
                entry.record_pass(check)

    def record_workspace_edit(self, has_tree: Callable[[Candidate], bool]) -> None:
        """Record that the user has changed the workspace. The candidates that satisfy `has_tree` lack that change."""
        for candidate in self.candidates:
            if has_tree(candidate):
                candidate.is_base_edited = True
            else:
                candidate.is_base_verified = False
        if has_tree(self.baseline):
            self.baseline = Candidate(())

    def invalidate_candidates(self) -> None:
        """Record a landing or undo that no candidate includes. None of them can land after that."""
        self.batches.clear()
        self.baseline = Candidate(())
        for candidate in self.candidates:
            candidate.is_current = False

    def record_landing(self, batches: Sequence[Batch]) -> None:
        """Make the entries of `batches`, a result of `list_landable_batches`, part of the workspace."""
        self.baseline = batches[-1].candidate
        landed = self.baseline.entries
        del self.batches[: len(batches)]
        for candidate in self.candidates:
            candidate.is_current &= candidate.entries[: len(landed)] == landed
            candidate.is_base_verified |= candidate.is_current
            candidate.entries = tuple(entry for entry in candidate.entries if entry not in landed)
        self.candidates = [candidate for candidate in self.candidates if candidate.entries]
        for entry in landed:
            self.entries.remove(entry)
            if entry.checks:
                self.failure_rate.record_task(has_failed=False)

    def decide(self) -> Decisions:
        """Advance the state to the current time, and return what the caller has to do."""
        self.now, decisions = self._clock(), Decisions()
        self.entries.sort(key=lambda entry: entry.position)
        self.reservations = {task: each for task, each in self.reservations.items() if each.expires_at > self.now}
        self._dissolve_blocking_batches()
        confirmations = self._judge_failures(decisions)
        for entry in [each for each in self.entries if each.needs_approval and each.has_passed]:
            self.remove_entry(entry)
            decisions.released_entries.append(entry)
        self._cancel_useless_runs(confirmations, decisions)
        self._adopt_passed_candidate()
        self._start_runs(confirmations, decisions)
        self._cancel_useless_runs(confirmations, decisions)
        self.candidates = list(filter(self._is_candidate_useful, self.candidates))
        return decisions

    def get_wake_time(self) -> float:
        """Return the time at which to call `decide` if no event comes first."""
        times = [
            *(self.durations.get_overtake_time(run) for run in self.runs),
            *(self.durations.get_slot_release_time(run, run.check) for run in self.runs),
            *(reservation.expires_at for reservation in self.reservations.values()),
            self._gather_deadline or math.inf,
        ]
        return min((time for time in times if time > self.now), default=math.inf)

    def list_ready_entries(self) -> list[Entry]:
        """Return the entries of the next batch, which wait only for a slot or for another process."""
        return self._planner.select_batch_entries(self.find_failures())

    def _dissolve_batches(self, predicate: Callable[[Batch], bool]) -> None:
        """Dissolve the first batch that satisfies `predicate`, and those that are checked on top of it."""
        self.batches = list(itertools.takewhile(lambda batch: not predicate(batch), self.batches))

    def _dissolve_blocking_batches(self) -> None:
        """Dissolve the batches from the first that has failed or may be overtaken."""
        for run in filter(self.is_overdue, self.runs):
            run.candidate.was_overtaken = True
        landable = self.list_landable_batches()
        self._dissolve_batches(
            lambda batch: (
                batch not in landable
                and any(
                    batch.candidate.has_failed(check) or self.has_overdue_run(batch.candidate, check)
                    for check in list_checks(batch.entries)
                )
            )
        )

    def _judge_failures(self, decisions: Decisions) -> list[Proposal]:
        """Reject or acquit each entry that has failed alone, and return the runs that the other verdicts need."""
        proposals: dict[Entry, list[Proposal]] = {}
        failures = sorted(self.list_failures(), key=lambda failure: failure.candidate.may_have_broken_base)
        for failure in failures:
            candidate, check = failure.candidate, failure.check
            if failure.is_slow or len(candidate.entries) > 1 or candidate not in self.candidates:
                continue
            if (entry := candidate.entries[0]) in proposals:
                continue
            is_shared = check in self.shared_checks
            for verdict in judge_failure(failure, failures, self.baseline, is_shared, self.has_overdue_run):
                match verdict:
                    case "needs_rerun":
                        proposals.setdefault(entry, []).append(Proposal(entry.position, "rerun", check, (), candidate))
                    case "needs_baseline":
                        proposal = Proposal(entry.position, "baseline", check, (), candidate.baseline)
                        proposals.setdefault(entry, []).append(proposal)
                    case "workspace_flaky":
                        candidate.outcomes[check] = ["passed"]
                        entry.record_pass(check)
                        decisions.flaky_failures.append((entry, check))
                    case "outdated":
                        entry.dismissed_checks.add(check)
                        entry.passed_checks.discard(check)
                        self.discard_candidate(candidate)
                    case _:
                        self.remove_entry(entry)
                        self.failure_rate.record_task(has_failed=True)
                        decisions.rejections.append(Rejection(entry, check, candidate, verdict))
        return [proposal for each in proposals.values() for proposal in each]

    def _cancel_useless_runs(self, confirmations: Sequence[Proposal], decisions: Decisions) -> None:
        unexplained = {(failure.candidate, failure.check) for failure in self.find_failures()}
        needed = {(proposal.candidate, proposal.check) for proposal in confirmations}

        def is_run_needed(run: Run) -> bool:
            candidate, check = run.candidate, run.check
            if run.purpose in ("rerun", "baseline"):
                return (candidate, check) in needed
            if candidate not in self.candidates or not candidate.list_owners(check):
                return False
            if self.is_overdue(run):  # the oldest run of a check with no usual duration has to measure one
                is_oldest = run is next(each for each in self.runs if each.check == check)
                is_measuring = is_oldest and self.durations.get_usual_seconds(check) is None
                return is_measuring or (candidate, check) in unexplained
            if run.purpose == "probe":
                return any(check not in entry.passed_checks for entry in candidate.list_owners(check))
            return self.is_batched(candidate) or any(self.has_overdue_run(candidate, each.check) for each in self.runs)

        for run in [each for each in self.runs if not is_run_needed(each)]:
            self.runs.remove(run)
            decisions.cancelled_runs.append(run)

    def _is_candidate_useful(self, candidate: Candidate) -> bool:
        return (
            self.is_batched(candidate)
            or any(run.candidate is candidate for run in self.runs)
            or any(map(candidate.has_failed, candidate.outcomes))
            or (candidate.is_current and bool(candidate.outcomes))
        )

    def _adopt_passed_candidate(self) -> None:
        """Land a candidate that has passed outside the pipeline.

        One that was overtaken replaces the pipeline, since its rerun would take longer than that of the batches.
        """
        passed = [
            candidate
            for candidate in self.candidates
            if candidate.is_current
            and (candidate.was_overtaken or not self.batches)
            and all(map(candidate.has_passed, list_checks(candidate.entries)))
            and not any(entry.needs_approval for entry in candidate.entries)
            and not any(self.must_yield(entry, candidate.entries) for entry in candidate.entries)
        ]
        if not passed or self.list_landable_batches():
            return
        candidate = max(passed, key=lambda each: len(each.entries))
        unreserved = self._planner.select_compatible(self.entries, (), set(candidate.entries).__contains__)
        if len(unreserved) == len(candidate.entries) and unreserved[0].position < self.barrier_position:
            self.batches = [Batch(next(self._batch_numbers), candidate.entries, candidate)]

    def _get_candidate(self, entries: tuple[Entry, ...]) -> Candidate:
        """Return the current candidate of `entries`, which is created if there is none."""
        for candidate in self.candidates:
            if candidate.is_current and candidate.entries == entries and not candidate.is_base_edited:
                return candidate
        self.candidates.append(Candidate(entries, any(map(self.baseline.has_passed, self.shared_checks))))
        return self.candidates[-1]

    def _append_batch(self, entries: Sequence[Entry]) -> Candidate:
        candidate = self._get_candidate((*self.list_batched_entries(), *entries))
        self.batches.append(Batch(next(self._batch_numbers), tuple(entries), candidate))
        return candidate

    def _start_runs(self, confirmations: Sequence[Proposal], decisions: Decisions) -> None:
        while True:
            failures = self.find_failures()
            entries = self._planner.select_batch_entries(failures)
            may_start_batch = bool(entries) and entries[0].position < self.barrier_position
            if may_start_batch and not entries[0].checks:
                self._append_batch(entries)
                continue
            proposals = [
                *self._planner.propose_missing_runs(confirmations),
                *self._planner.propose_probes(failures, entries),
            ]
            if may_start_batch:
                priority = -math.inf if all(entry.has_passed for entry in entries) else entries[0].position
                proposals.append(Proposal(priority, "batch", entries[0].checks[0], tuple(entries)))
            proposals = [proposal for proposal in proposals if self.count_free_slots(proposal.check) > 0]
            if not proposals:
                self._gather_deadline = None
                return
            proposal = min(proposals, key=lambda each: each.priority)
            if (candidate := proposal.candidate) is None:
                if self._should_gather(proposal.check):
                    return
                is_batch = proposal.purpose == "batch"
                candidate = (self._append_batch if is_batch else self._get_candidate)(proposal.entries)
                if candidate.get_outcomes(proposal.check) or self.find_run(candidate, proposal.check):
                    if is_batch:
                        continue
                    self.candidates.append(candidate := Candidate(proposal.entries))
            self.runs.append(Run(candidate, proposal.check, proposal.purpose))
            decisions.started_runs.append(self.runs[-1])

    def _should_gather(self, check: CheckKey) -> bool:
        """Return whether a new candidate should wait for an entry or a result that is about to arrive."""
        is_burst = bool(self.batches) and self.now < self._last_arrival_time + _BURST_GAP_SECONDS
        is_result_expected = any(self.durations.is_about_to_finish(run, self.now) for run in self.runs)
        if not (self.is_arrival_expected or is_burst or is_result_expected):
            return False
        if self._gather_deadline is None:
            self._gather_deadline = self.now + self.durations.get_gather_seconds(check)
        return self.now < self._gather_deadline
