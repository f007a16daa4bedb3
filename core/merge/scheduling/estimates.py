"""What the scheduler expects from past results: how long a check takes, and how often a task fails."""

import math
import statistics
from collections import deque

from harness_tui.core.merge.scheduling.model import CheckKey, Run

UNKNOWN_OVERTAKE_SECONDS = 20.0
MIN_OVERTAKE_SECONDS = 10.0  # the duration of a quick check depends mostly on the machine's load
MAX_GATHER_SECONDS = 2.0
DURATION_SAMPLE_COUNT = 5
_OVERTAKE_FACTOR = 3
_FAILURE_OVERTAKE_FACTOR = 2
_GATHER_FRACTION = 0.1
_PRIOR_TASK_COUNT = 10
_PRIOR_FAILURE_RATE = 0.01
_DECAY = 0.98
_MIN_PASS_PROBABILITY = 0.7


class DurationEstimator:
    def __init__(self) -> None:
        self._samples: dict[CheckKey, deque[float]] = {}
        self._failure_seconds: dict[CheckKey, float] = {}  # of the longest failed run since the latest pass

    def record_duration(self, check: CheckKey, seconds: float) -> None:
        self._samples.setdefault(check, deque(maxlen=DURATION_SAMPLE_COUNT)).append(seconds)
        self._failure_seconds.pop(check, None)

    def record_failure_duration(self, check: CheckKey, seconds: float) -> None:
        """Record that `check` failed after `seconds`, so a run of that duration is not taken for a hung one."""
        self._failure_seconds[check] = max(seconds, self._failure_seconds.get(check, 0))

    def get_usual_seconds(self, check: CheckKey) -> float | None:
        """Return the median duration of the latest passing runs of `check`, or None if there were none."""
        return statistics.median(self._samples[check]) if check in self._samples else None

    def get_overtake_time(self, run: Run) -> float:
        """Return the time from which other entries may overtake those of `run`."""
        if run.started_at is None:
            return math.inf
        usual = self.get_usual_seconds(run.check)
        limit = UNKNOWN_OVERTAKE_SECONDS if usual is None else max(MIN_OVERTAKE_SECONDS, _OVERTAKE_FACTOR * usual)
        limit = max(limit, _FAILURE_OVERTAKE_FACTOR * self._failure_seconds.get(run.check, 0))
        owner_limits = (entry.min_overtake_seconds for entry in run.candidate.list_owners(run.check))
        return run.started_at + max(limit, max(owner_limits, default=0))

    def get_slot_release_time(self, run: Run, check: CheckKey) -> float:
        """Return the time from which a run of `check` may take the slot of `run`.

        The first run of a long suite looks hung. The backoff keeps it from being started again every few seconds.
        """
        release_time = self.get_overtake_time(run)
        if check == run.check and check not in self._samples and run.started_at is not None:
            return max(release_time, run.started_at + run.backoff_seconds)
        return release_time

    def get_gather_seconds(self, check: CheckKey) -> float:
        """Return how long a run of `check` may wait for more entries."""
        usual = self.get_usual_seconds(check)
        return MAX_GATHER_SECONDS if usual is None else min(MAX_GATHER_SECONDS, _GATHER_FRACTION * usual)

    def is_about_to_finish(self, run: Run, now: float) -> bool:
        usual = self.get_usual_seconds(run.check)
        if usual is None or run.started_at is None:
            return False
        return abs(run.started_at + usual - now) < self.get_gather_seconds(run.check) / 2


class FailureRateEstimator:
    """An exponentially weighted share of the tasks that fail their checks."""

    def __init__(self) -> None:
        self._task_count = self._failure_count = 0.0

    def record_task(self, has_failed: bool) -> None:
        self._task_count = self._task_count * _DECAY + 1
        self._failure_count = self._failure_count * _DECAY + has_failed

    def get_max_unchecked_count(self) -> int:
        """Return how many unchecked entries one candidate can hold, and still probably pass."""
        rate = (self._failure_count + _PRIOR_FAILURE_RATE * _PRIOR_TASK_COUNT) / (self._task_count + _PRIOR_TASK_COUNT)
        return max(1, int(math.log(_MIN_PASS_PROBABILITY) / math.log(1 - rate)))
