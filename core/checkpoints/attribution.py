"""Attributes file changes to agents or to others by ctime, since a shell command does not report what it wrote."""

import time
from collections.abc import Sequence
from pathlib import Path

from harness_tui.core.agent.agent import Agent
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.git.snapshots import WorkingTreeFiles
from harness_tui.core.host.local.git.trees import TreeChange

TimeInterval = tuple[float, float]
"""From the start of an agent's call to its end, in seconds of the epoch."""

_COARSE_CLOCK_LAG_SECONDS = 2.0  # on a file system that keeps whole seconds


class CallIntervals:
    """When agents' calls ran in the workspace."""

    def __init__(self) -> None:
        self.start_times: dict[Agent, float] = {}  # of the running calls
        self.completed: list[TimeInterval] = []  # in this process
        self.unrecorded: list[TimeInterval] = []  # completed since the latest complete snapshot began

    def start_call(self, agent: Agent) -> None:
        self.start_times[agent] = time.time()

    def end_call(self, agent: Agent) -> None:
        if (start := self.start_times.pop(agent, None)) is not None:
            self.unrecorded.append((start, time.time()))
            self.completed.append(self.unrecorded[-1])

    def list_unrecorded(self) -> list[TimeInterval]:
        """Return `unrecorded`, and the running calls up to now."""
        return [*self.unrecorded, *((start, time.time()) for start in self.start_times.values())]

    def discard_before(self, snapshot_time: float) -> None:
        self.unrecorded = [interval for interval in self.unrecorded if interval[1] > snapshot_time]


def attribute_changes(
    root: Path, changes: Sequence[TreeChange], snapshot_time: float, call_intervals: Sequence[TimeInterval]
) -> tuple[list[TreeChange], list[TreeChange]]:
    """Split `changes` since `snapshot_time` into those made during `call_intervals`, and the others.

    A file that only entered or left the snapshots, as after an edit to .gitignore, is in neither list.
    """
    files, agent_changes, external_changes = WorkingTreeFiles(root), list[TreeChange](), list[TreeChange]()
    removed_versions = {change.old_version for change in changes if not change.new_version}
    for change in changes:
        status = files.stat_file(change.path)
        if status is None:
            (agent_changes if call_intervals else external_changes).append(change)
        elif change.new_version:
            change_time = status.st_ctime
            lag_seconds = CLOCK_LAG_SECONDS if change_time % 1 else _COARSE_CLOCK_LAG_SECONDS
            is_unmodified = change_time < snapshot_time - lag_seconds  # it already existed, or its directory was moved
            if is_unmodified and not change.old_version and change.new_version not in removed_versions:
                continue
            is_during_call = any(start - lag_seconds <= change_time <= end for start, end in call_intervals)
            (agent_changes if is_during_call or (is_unmodified and call_intervals) else external_changes).append(change)
    return agent_changes, external_changes
