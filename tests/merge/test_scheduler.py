"""The scheduling policy, in simulated time. `Simulation` asserts that each landing's tree has passed."""

import itertools
import math
import random

import pytest

from harness_tui.core.merge.scheduling.estimates import UNKNOWN_OVERTAKE_SECONDS
from harness_tui.core.merge.scheduling.scheduler import RESERVATION_SECONDS
from tests.merge.simulation import SHARED, TIMEOUT_SECONDS, SimulatedTask, Simulation, simulate_steady_state

HUNG = math.inf


def submit_burst(simulation, count, gap_seconds=0.1, broken=(), **fields):
    return [
        simulation.submit(SimulatedTask(f"task_{n}", is_broken=n in broken, **fields), n * gap_seconds, 0.5)
        for n in range(count)
    ]


def get_finish_time(tasks):
    return max(task.finished_at for task in tasks)


@pytest.mark.parametrize(("gap_seconds", "max_run_count"), [(0, 1), (0.1, 1), (0.3, 3), (0.8, 4)])
def test_tasks_that_complete_together_share_their_check(gap_seconds, max_run_count):
    tasks = submit_burst(simulation := Simulation(2), 16, gap_seconds)
    simulation.run()
    assert {task.result for task in tasks} == {"landed"}
    assert get_finish_time(tasks) < 25 and simulation.run_count <= max_run_count


@pytest.mark.parametrize("gap_seconds", [0, 0.3])
def test_two_culprits_among_sixteen_are_found_within_six_check_durations(gap_seconds):
    for broken in list(itertools.combinations(range(16), 2))[::11]:
        tasks = submit_burst(simulation := Simulation(4), 16, gap_seconds, broken)
        simulation.run()
        assert [task.result for task in tasks] == ["task" if n in broken else "landed" for n in range(16)]
        assert get_finish_time(tasks) < 68


def test_steady_state_lands_five_times_as_much_as_one_check_at_a_time():
    assert simulate_steady_state(seed=0, seconds=200) > 5 * 0.9


def test_a_batch_starts_on_top_of_the_one_in_flight():
    simulation = Simulation(2)
    tasks = [simulation.submit(SimulatedTask(name), delay) for name, delay in (("first", 0), ("second", 4))]
    simulation.run()
    assert simulation.run_count == 2 and get_finish_time(tasks) < 17


@pytest.mark.parametrize("slot_count", [1, 4])
@pytest.mark.parametrize("checks", [(), ("other",), (SHARED,)])
def test_a_hung_check_is_overtaken(slot_count, checks):
    simulation = Simulation(slot_count, check_seconds=2)
    hung = simulation.submit(SimulatedTask("hung", check_seconds=HUNG))
    other = simulation.submit(SimulatedTask("other", checks), 1)
    simulation.run()
    assert other.result == "landed" and other.finished_at < UNKNOWN_OVERTAKE_SECONDS + 5
    assert hung.result == "task" and hung.finished_at < TIMEOUT_SECONDS * 1.1


def test_a_slow_check_is_overtaken_only_until_it_first_finishes():
    simulation = Simulation(2)
    slow = simulation.submit(SimulatedTask("slow", ("slow",), check_seconds=100))
    for number in range(100):
        simulation.submit(SimulatedTask(f"task_{number}", ()), 1 + number * 5)
    simulation.run()
    assert slow.result == "landed" and slow.finished_at < 210 and simulation.run_count == 2


def test_the_first_run_of_a_long_suite_is_not_multiplied():
    tasks = submit_burst(simulation := Simulation(2, check_seconds=300), 16, gap_seconds=15)
    simulation.run()
    assert get_finish_time(tasks) < 620 and simulation.max_running_count <= 5


@pytest.mark.parametrize("resolve_seconds", [1, 20, 45])
def test_a_conflicted_task_keeps_its_position(resolve_seconds):
    tasks = submit_burst(simulation := Simulation(4), 8, paths=frozenset({"lock"}), resolve_seconds=resolve_seconds)
    simulation.run()
    assert {task.result for task in tasks} == {"landed"}
    assert resolve_seconds > RESERVATION_SECONDS or sorted(tasks, key=lambda task: task.finished_at) == tasks
    assert sum(task.conflict_count for task in tasks) <= (7 if resolve_seconds < RESERVATION_SECONDS else 16)


@pytest.mark.parametrize("slot_count", [1, 2, 4])
@pytest.mark.parametrize("order", [1, -1])
def test_a_task_does_not_land_after_one_whose_check_failed_with_it(slot_count, order):
    for own_seconds, other_seconds, bystander_count in itertools.product([1, 15], [1, 7], [0, 2]):
        other = SimulatedTask("other", ("other", SHARED), check_seconds=other_seconds)
        task = SimulatedTask("task", ("own", SHARED), check_seconds=own_seconds)
        simulation = Simulation(slot_count, check_seconds=1)
        simulation.override_outcome = lambda check, tree, other=other: check == "own" and other in tree and "failed"
        for each in [task, other][::order] + [SimulatedTask(f"task_{n}", ("other",)) for n in range(bystander_count)]:
            simulation.submit(each)
        simulation.run(until=1000)
        assert (task.result, other.result) == ("task", "landed")


@pytest.mark.parametrize("usual_seconds", [None, 1])
@pytest.mark.parametrize("check_seconds", [60, 300])
@pytest.mark.parametrize(("task_count", "slot_count"), [(1, 2), (4, 1), (4, 2), (6, 8)])
def test_a_long_check_that_always_fails_is_attributed_to_the_workspace(
    task_count, slot_count, check_seconds, usual_seconds
):
    tasks = submit_burst(simulation := Simulation(slot_count, check_seconds), task_count)
    if usual_seconds:
        simulation.scheduler.durations.record_duration(SHARED, usual_seconds)
    simulation.override_outcome = lambda check, tree: "failed"
    simulation.run(until=20 * check_seconds)
    assert {task.result for task in tasks} == {"workspace"}


@pytest.mark.parametrize(("task_count", "slot_count"), [(1, 1), (4, 2), (16, 4)])
def test_a_check_that_always_hangs_is_attributed_to_the_workspace(task_count, slot_count):
    tasks = submit_burst(simulation := Simulation(slot_count, HUNG), task_count)
    simulation.run(until=4 * TIMEOUT_SECONDS)
    assert {task.result for task in tasks} == {"workspace"}


@pytest.mark.parametrize("check_seconds", [10, 300])
@pytest.mark.parametrize(
    ("outcomes_with_task", "outcomes_alone", "expected"),
    [
        (["failed"], ["passed"], "task"),
        (["failed"], ["failed"], "workspace"),
        (["aborted"], ["passed"], "task"),
        (["aborted"], ["aborted"], "workspace"),
        (["failed", "passed"], ["passed"], "flaky"),
        (["failed", "passed"], ["failed"], "flaky"),
        (["failed", "passed"], ["passed", "passed", "failed"], "landed"),
        (["failed", "passed"], ["failed", "passed"], "landed"),
    ],
)
def test_a_failure_is_attributed(outcomes_with_task, outcomes_alone, expected, check_seconds):
    simulation = Simulation(1, check_seconds)
    with_task, alone = itertools.cycle(outcomes_with_task), itertools.cycle(outcomes_alone)
    simulation.override_outcome = lambda check, tree: next(with_task if tree else alone)
    task = simulation.submit(SimulatedTask("task"))
    simulation.run()
    assert task.result == expected


@pytest.mark.parametrize("repair_index", range(3))
def test_a_task_that_repairs_the_workspace_lands_and_nobody_is_blamed(repair_index):
    tasks = submit_burst(simulation := Simulation(2), 4, gap_seconds=3, broken=[3])
    simulation.override_outcome = lambda check, tree: None if tasks[repair_index] in tree else "failed"
    simulation.run()
    assert tasks[repair_index].result == "landed"
    assert {task.result for task in tasks[:3]} <= {"landed", "workspace"}


def run_random_scenario(seed):
    """Submit every kind of task at random, while a stream of quick tasks competes with them."""
    rng = random.Random(seed)
    simulation = Simulation(rng.choice([1, 2, 4, 8]), seed=seed, jitter=0.3)
    tasks = []
    for number in range(rng.randint(2, 12)):
        task = SimulatedTask(
            f"task_{number}",
            rng.choice([(SHARED,), (SHARED,), (f"own_{number}",), (f"own_{number}", SHARED), ()]),
            is_broken=rng.random() < 0.15,
            check_seconds=rng.choice([0] * 8 + [90, HUNG]),
            paths=frozenset(rng.sample("abcdefgh", rng.choice([0, 0, 1]))),
            needs_approval=rng.random() < 0.1,
            resolve_seconds=rng.choice([2, 100]),
        )
        if tasks and task.checks and (other := rng.choice(tasks)).checks and rng.random() < 0.2:
            task.incompatible_with.add(other)
            other.incompatible_with.add(task)
        tasks.append(simulation.submit(task, rng.choice([0, rng.uniform(0, 60)])))
        if rng.random() < 0.1:
            simulation.call_later(rng.uniform(0, 100), simulation.withdraw, task)
    for _ in range(rng.randint(0, 2)):
        simulation.call_later(rng.uniform(0, 100), simulation.land_from_another_process)

    def submit_competitor():
        if any(not task.result and task.check_seconds < HUNG for task in tasks) and simulation.now < 1500:
            simulation.submit(SimulatedTask(f"stream_{simulation.now}", rng.choice([(), (SHARED,)])))
            simulation.call_later(rng.uniform(10, 40), submit_competitor)

    submit_competitor()
    simulation.run(until=100_000)
    return simulation, tasks


def assert_invariants(seed):
    simulation, tasks = run_random_scenario(seed)
    assert not simulation.scheduler.entries and not simulation.scheduler.runs
    hung_count = sum(task.check_seconds == HUNG for task in tasks)
    slow_count = sum(0 < task.check_seconds < HUNG for task in tasks)
    # A slow task raises the usual duration, and each halving of a batch with a hung task takes three times that.
    max_delay_seconds = 60 * len(tasks) + 400 * (slow_count + hung_count * (4 if slow_count else 1))
    # Each task of an incompatible pair costs a further run, which a slow task prolongs.
    max_delay_seconds += 90 * bool(slow_count) * sum(bool(task.incompatible_with) for task in tasks)
    for task in simulation.tasks.values():
        if task.result == "withdrawn":
            continue
        must_fail = bool(task.checks) and (task.is_broken or task.check_seconds == HUNG)
        if task.incompatible_with & simulation.workspace:
            assert task.result != "landed", f"{task.name} has landed with a task that it fails with"
        else:
            assert (task.result == "landed") != must_fail, f"{task.name} ended as {task.result}"
        if task.check_seconds < HUNG or not task.checks:
            delay_seconds = task.finished_at - task.submitted_at
            assert delay_seconds < max_delay_seconds, f"{task.name} waited {delay_seconds:.0f} s"


def test_invariants_hold_in_random_scenarios():
    for seed in (*range(22), 1021, 1237, 1260):  # in those three, a task fails with one that landed after its probe
        assert_invariants(seed)


@pytest.mark.campaign
@pytest.mark.parametrize("first_seed", range(1000, 6000, 500))
def test_invariants_hold_in_many_random_scenarios(first_seed):
    for seed in range(first_seed, first_seed + 500):
        assert_invariants(seed)
