"""Chooses the entries of the next batch and of each probe. It changes no state."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness_tui.core.merge.scheduling.diagnosis import Failure
from harness_tui.core.merge.scheduling.model import (
    Candidate,
    CheckKey,
    Entry,
    RunPurpose,
    list_checks,
)
from harness_tui.core.merge.scheduling.state import SchedulerState


@dataclass(frozen=True)
class Proposal:
    """A run that could take a free slot. Without `candidate`, one is created for `entries`."""

    priority: float
    purpose: RunPurpose
    check: CheckKey
    entries: tuple[Entry, ...] = ()
    candidate: Candidate | None = None


@dataclass(frozen=True)
class _ProbeGroup:
    check: CheckKey
    entries: Sequence[Entry]
    max_probe_size: int
    is_deferred: bool = False  # it gets only a slot that nothing else needs


class Planner:
    def __init__(self, state: SchedulerState) -> None:
        self._state = state

    def select_batch_entries(self, failures: dict[Failure, list[Entry]]) -> list[Entry]:
        """Return the entries for a batch at the end of the pipeline."""
        ahead = self._state.list_batched_entries()
        excluded = self._list_probed_entries().union(*failures.values())
        # If only a combination fails, half of it at a time goes ahead until a single entry remains.
        combinations = [set(failure.candidate.entries) for failure, suspects in failures.items() if not suspects]
        owner_counts = Counter(check for entry in self._state.entries for check in entry.checks)
        max_unchecked_count = self._state.failure_rate.get_max_unchecked_count()
        # A failure repeats every check of its batch, so unrelated checks share one only if they run at once.
        max_unrelated_count = max(1, min(self._state.max_parallel_checks, max_unchecked_count // 4))
        selected, checks = list[Entry](), set[CheckKey]()

        def is_risky(entry: Entry) -> bool:  # a probe for one entry costs as much as its batch, so it saves nothing
            return not entry.has_passed and any(owner_counts[check] > 1 for check in entry.checks)

        def accept_entry(entry: Entry) -> bool:
            merged = (*ahead, *selected)
            if entry in excluded or entry.needs_approval or self._state.must_yield(entry, merged):
                return False
            if merged and (entry.is_isolated or merged[-1].is_isolated):
                return False
            if selected and (entry.has_failed_before or selected[-1].has_failed_before):
                return False
            if any(entry in each and len(each.intersection(merged)) >= len(each) // 2 for each in combinations):
                return False
            if is_risky(entry) and sum(map(is_risky, merged)) >= max_unchecked_count:
                return False
            if entry.checks and checks.isdisjoint(entry.checks) and len(checks) >= max_unrelated_count:
                return False
            selected.append(entry)
            checks.update(entry.checks)
            return True

        # An entry without checks joins no checked batch, whose failure would delay it.
        entries = self.select_compatible(
            self._state.entries, ahead, lambda entry: not entry.checks and accept_entry(entry)
        )
        return entries or self.select_compatible(self._state.entries, ahead, accept_entry)

    def propose_missing_runs(self, confirmations: Sequence[Proposal]) -> Iterator[Proposal]:
        """Yield the runs that existing batches and verdicts still need."""
        for batch in self._state.batches[len(self._state.list_landable_batches()) :]:
            for check in list_checks(batch.entries):
                if not batch.candidate.get_outcomes(check) and not self._state.find_run(batch.candidate, check):
                    yield Proposal(-math.inf, "batch", check, (), batch.candidate)
        for proposal in confirmations:
            if proposal.candidate and not self._state.find_run(proposal.candidate, proposal.check):
                yield proposal

    def propose_probes(self, failures: dict[Failure, list[Entry]], next_batch: Sequence[Entry]) -> Iterator[Proposal]:
        """Yield a probe for each group of suspects, and for each check of the entries that no batch takes."""
        batched = self._state.list_batched_entries()
        # On top of a pipeline that will probably land, a probe that passes can land too.
        ahead = batched if all(entry.has_passed and not entry.is_isolated for entry in batched) else ()
        judged = [failure.candidate.entries[0] for failure in failures if len(failure.candidate.entries) == 1]
        groups = []
        for group in (*self._list_suspect_groups(failures), *self._list_unchecked_groups(failures)):
            untested = set(group.entries) - self._list_probed_entries(group.check).union(batched, next_batch, judged)
            if untested and (entries := self.select_compatible(self._state.entries, (), untested.__contains__)):
                groups.append(replace(group, entries=entries))
        for group in groups:
            slot_count = max(1, self._state.count_free_slots(group.check) // (len(groups) + bool(next_batch)))
            entries = list(group.entries[: min(group.max_probe_size, math.ceil(len(group.entries) / slot_count))])
            if any(entry.is_isolated for entry in entries):
                entries = entries[:1]
            is_independent = any(
                entry.needs_approval or not entry.conflicts_with.isdisjoint(ahead) for entry in entries
            )
            priority = math.inf if group.is_deferred else entries[0].position
            yield Proposal(priority, "probe", group.check, (*(() if is_independent else ahead), *entries))

    def select_compatible(
        self, entries: Iterable[Entry], ahead: Sequence[Entry], is_eligible: Callable[[Entry], bool]
    ) -> list[Entry]:
        """Return the eligible `entries` that can be merged after those `ahead`, and take no earlier entry's paths."""
        selected, merged, reserved_paths = list[Entry](), set(ahead), set[str]()
        slow_entries = self._state.list_slow_entries()
        for entry in entries:
            if entry in merged:
                continue
            is_blocked = not entry.paths.isdisjoint(reserved_paths) or any(
                each.position < entry.position and not entry.paths.isdisjoint(each.paths)
                for each in self._state.reservations.values()
            )
            if not is_blocked and entry.conflicts_with.isdisjoint(merged) and is_eligible(entry):
                selected.append(entry)
                merged.add(entry)
            elif entry not in slow_entries:
                reserved_paths |= entry.reserved_paths
        return selected

    def _list_probed_entries(self, check: CheckKey | None = None) -> set[Entry]:
        """Return the entries that await a probe of `check`, or of any check."""
        return {
            entry
            for run in self._state.runs
            if run.purpose == "probe" and check in (None, run.check) and not self._state.is_overdue(run)
            for entry in run.candidate.list_owners(run.check)
            if run.check not in entry.passed_checks
        }

    def _list_suspect_groups(self, failures: dict[Failure, list[Entry]]) -> Iterator[_ProbeGroup]:
        batched = self._state.list_batched_entries()
        for failure, suspects in failures.items():
            is_conclusive = failure.is_slow or failure.candidate.is_current
            if is_conclusive and set(failure.candidate.entries).issubset((*suspects[:1], *batched)):
                continue  # once the pipeline has landed, it is the result of its suspect alone
            # Until a run has passed, a slow probe may be a long suite, and the untested entries tell more.
            run = self._state.find_run(failure.candidate, failure.check)
            is_deferred = (
                bool(run and run.purpose == "probe") and self._state.durations.get_usual_seconds(failure.check) is None
            )
            yield _ProbeGroup(failure.check, suspects, math.ceil(len(suspects) / 2), is_deferred)

    def _list_unchecked_groups(self, failures: dict[Failure, list[Entry]]) -> Iterator[_ProbeGroup]:
        batched, suspects = self._state.list_batched_entries(), set[Entry]().union(*failures.values())
        for check, owner_count in Counter(check for entry in self._state.entries for check in entry.checks).items():
            saves_runs = owner_count > 1 and self._state.barrier_position == math.inf
            entries = [
                entry
                for entry in self._state.entries
                if check in entry.checks
                and check not in entry.passed_checks
                and entry not in suspects
                and (entry.needs_approval or (saves_runs and entry.conflicts_with.isdisjoint(batched)))
            ]
            if entries:
                yield _ProbeGroup(check, entries, 2 * self._state.failure_rate.get_max_unchecked_count())
