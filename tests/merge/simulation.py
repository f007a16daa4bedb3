"""Drives the scheduler with a simulated clock, simulated checks and a workspace that is a set of tasks."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from harness_tui.core.merge.scheduling.model import Entry
from harness_tui.core.merge.scheduling.scheduler import Scheduler

TIMEOUT_SECONDS = 1800
PREPARATION_SECONDS = 0.2
SHARED = "shared"


@dataclass(eq=False)
class SimulatedTask:
    name: str
    checks: tuple = (SHARED,)
    is_broken: bool = False  # its checks fail on any tree that contains it
    check_seconds: float = 0  # its checks take at least this long on any tree that contains it
    incompatible_with: set = field(default_factory=set)  # its checks fail on a tree that has one of these too
    paths: frozenset = frozenset()  # two tasks conflict if they share one, until the later one has resolved it
    needs_approval: bool = False
    resolve_seconds: float = 5
    position: float | None = None
    known_tasks: frozenset = frozenset()
    submitted_at: float = 0
    finished_at: float | None = None
    result: str = ""
    conflict_count: int = 0


class Simulation:
    def __init__(self, slot_count, check_seconds=10, seed=0, jitter=0.02):
        self.now, self.random, self.jitter, self.check_seconds = 0.0, random.Random(seed), jitter, check_seconds
        self.scheduler = Scheduler(lambda: self.now, slot_count)
        self.scheduler.shared_checks.add(SHARED)
        self.workspace = frozenset()
        self.tasks, self.trees, self.passes = {}, {}, set()
        self.run_count = self.max_running_count = self.arrival_count = 0
        self.on_finished = lambda task: None
        self.override_outcome = lambda check, tree: None
        self._events, self._serial = [], itertools.count()

    def call_later(self, delay_seconds, callback, *args):
        heapq.heappush(self._events, (self.now + delay_seconds, next(self._serial), callback, args))

    def submit(self, task, delay_seconds=0.0, preparation_seconds=PREPARATION_SECONDS):
        def begin():
            task.submitted_at, task.known_tasks = self.now, self.workspace
            self.arrival_count += 1
            self.call_later(preparation_seconds, arrive)

        def arrive():
            self.arrival_count -= 1
            task.position = next(self._serial)
            self._add_entry(task)

        self.call_later(delay_seconds, begin)
        return task

    def withdraw(self, task):
        for entry in self.scheduler.entries:
            if self.tasks[entry] is task:
                self.scheduler.remove_entry(entry)
                self._finish(task, "withdrawn")

    def land_from_another_process(self):
        self.workspace |= {SimulatedTask("foreign", (), result="landed")}
        self.scheduler.invalidate_candidates()

    def run(self, until=math.inf):
        while self.now < until:
            wake_time = self.scheduler.get_wake_time()
            if self._events and self._events[0][0] <= wake_time:
                self.now, _, callback, args = heapq.heappop(self._events)
                callback(*args)
            elif wake_time < math.inf:
                self.now = wake_time
            else:
                return
            self._apply_decisions()

    def _add_entry(self, task):
        reserved_paths = task.paths if task.conflict_count else frozenset()
        entry = Entry(task.name, task.position, task.checks, task.paths, reserved_paths, task.needs_approval)
        self.tasks[entry] = task
        self.scheduler.add_entry(entry)

    def _finish(self, task, result):
        assert not task.result, f"{task.name} finished twice"
        task.result, task.finished_at = result, self.now
        self.on_finished(task)

    def _apply_decisions(self):
        scheduler = self.scheduler
        while True:
            scheduler.is_arrival_expected = self.arrival_count > 0
            decisions = scheduler.decide()
            for rejection in decisions.rejections:
                self._finish(self.tasks[rejection.entry], rejection.cause)
            for entry in decisions.released_entries:
                self.tasks[entry].needs_approval = False
                self.call_later(self.random.choice([1, 5000]), self._return_entry, self.tasks[entry])
            for run in decisions.started_runs:
                self.call_later(PREPARATION_SECONDS, self._start_run, run)
            on_time_count = sum(not scheduler.is_overdue(run) for run in scheduler.runs)
            assert not decisions.started_runs or on_time_count <= scheduler.max_parallel_checks
            self.max_running_count = max(self.max_running_count, len(scheduler.runs))
            if not (batches := scheduler.list_landable_batches()):
                return
            if self._build_tree(batches[-1].candidate) is not None:
                self._land(batches)

    def _return_entry(self, task):
        task.submitted_at = self.now
        self._add_entry(task)

    def _build_tree(self, candidate):
        """Return the tasks in the tree of `candidate`, or report a conflict to the scheduler and return None."""
        if candidate not in self.trees:
            for index, entry in enumerate(candidate.entries):
                task = self.tasks[entry]
                if others := [each for each in candidate.entries[:index] if each.paths & task.paths]:
                    return self.scheduler.record_conflict(entry, others, task.paths)
                if any(each.paths & task.paths for each in self.workspace - task.known_tasks):
                    self.scheduler.remove_entry(entry)
                    self.scheduler.reserve_paths(task.name, task.position, task.paths, task.conflict_count)
                    task.known_tasks, task.conflict_count = self.workspace, task.conflict_count + 1
                    return self.call_later(task.resolve_seconds, self._return_entry, task)
            self.trees[candidate] = self.workspace | {self.tasks[entry] for entry in candidate.entries}
        return self.trees[candidate]

    def _start_run(self, run):
        if run not in self.scheduler.runs or (tree := self._build_tree(run.candidate)) is None:
            return
        self.run_count += 1
        self.scheduler.record_run_start(run)
        owners = [task for task in tree if run.check in task.checks]
        seconds = max([self.check_seconds, *(task.check_seconds for task in owners if not task.result)])
        outcome = "failed" if any(task.is_broken or task.incompatible_with & tree for task in owners) else "passed"
        outcome = "aborted" if seconds > TIMEOUT_SECONDS else self.override_outcome(run.check, tree) or outcome
        seconds = min(seconds, TIMEOUT_SECONDS) * (1 + self.random.uniform(0, self.jitter))
        self.call_later(seconds, self._end_run, run, tree, outcome)

    def _end_run(self, run, tree, outcome):
        if outcome == "passed" and run in self.scheduler.runs:
            self.passes.add((run.check, tree))
        self.scheduler.record_run_end(run, outcome)

    def _land(self, batches):
        """Land `batches`, and assert that each task has passed on a state that the workspace goes through."""
        tasks = [self.tasks[entry] for batch in batches for entry in batch.entries]
        states = list(itertools.accumulate(({task} for task in tasks), frozenset.union, initial=self.workspace))[1:]
        unverified = []
        for task, state in zip(tasks, states, strict=True):
            unverified.append(task)
            if all((check, state) in self.passes for each in unverified for check in each.checks):
                unverified.clear()
        assert not unverified, f"{unverified[0].name} lands on a tree on which its checks did not pass"
        assert self.trees[batches[-1].candidate] == states[-1]
        self.workspace = states[-1]
        self.scheduler.record_landing(batches)
        for task in tasks:
            self._finish(task, "landed")


def simulate_steady_state(seed, slot_count=8, failure_rate=0.1, has_own_checks=False, seconds=600):
    """Return the landings for each check duration, of 32 teammates whose tasks take twice that duration."""
    simulation, numbers, tasks = Simulation(slot_count, seed=seed), itertools.count(), []

    def start_task(_=None):
        name = f"task_{next(numbers)}"
        task = SimulatedTask(name, (name,) if has_own_checks else (SHARED,), simulation.random.random() < failure_rate)
        tasks.append(simulation.submit(task, 20 + simulation.random.uniform(0, 1)))

    simulation.on_finished = start_task
    for _ in range(32):
        start_task()
    simulation.run(until=seconds + 20)
    return sum(task.result == "landed" for task in tasks) / (seconds / 10)
