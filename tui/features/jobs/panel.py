"""The Jobs panel: background commands and schedules."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import ClassVar

from harness_tui.core.api.jobs import Job, JobsChanged, Schedule, SchedulesChanged
from harness_tui.core.events import SessionOpened
from harness_tui.core.text import pluralize
from harness_tui.tui.features.jobs import dialogs
from harness_tui.tui.features.jobs.rows import format_job_row, format_timing, sort_entries
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, join_lines
from harness_tui.tui.widgets.panel import Panel, PanelRow

_SLOW_TICK_SECONDS = 20  # while every countdown is in minutes


class JobsPanel(Panel):
    heading = "Jobs"
    order = 3
    empty_message = "Commands in the background and scheduled prompts show here. Try /loop 5m check CI."
    shortcut_labels: ClassVar[Mapping[str, str]] = {"x": "stop", "p": "pause", "r": "run"}

    def __init__(self) -> None:
        super().__init__()
        self._jobs: tuple[Job, ...] = ()
        self._schedules: tuple[Schedule, ...] = ()
        self._slow_tick_timer: asyncio.TimerHandle | None = None

    def on_mount(self) -> None:
        subscribe = self.harness_app.event_bus.subscribe
        subscribe(self, SessionOpened, lambda _: self._set_entries((), ()))
        subscribe(self, JobsChanged, lambda event: self._set_entries(event.jobs, self._schedules))
        subscribe(self, SchedulesChanged, lambda event: self._set_entries(self._jobs, event.schedules))

    def on_unmount(self) -> None:
        if self._slow_tick_timer:
            self._slow_tick_timer.cancel()

    def build_rows(self) -> Sequence[PanelRow]:
        rows = []
        for entry in sort_entries(self._jobs, self._schedules):
            rows.append(PanelRow(*format_job_row(entry), entry.id))
            if isinstance(entry, Schedule):
                rows.append(PanelRow(format_timing(entry), (), entry.id))
        return rows

    def get_caption(self) -> str:
        return f"{running} running" if (running := self._count_running()) else ""

    def get_summary(self) -> Line:
        running, scheduled = self._count_running(), len(self._schedules)
        return join_lines(
            [
                [("● ", "accent"), (pluralize(running, "job"), "")] if running else [],
                [("◷ ", "info"), (pluralize(scheduled, "schedule"), "")] if scheduled else [],
            ]
        )

    def has_running_timer(self) -> bool:
        threshold_time = time.time() + 60 + _SLOW_TICK_SECONDS
        return bool(self._count_running()) or any(
            each.due_at < threshold_time and not each.paused for each in self._schedules
        )

    async def open_row(self, value: str) -> None:
        await dialogs.show_job(self.harness_app, value)

    async def run_row_action(self, key: str, value: str) -> None:
        await dialogs.run_job_action(self.harness_app, self.shortcut_labels[key], value)

    def _count_running(self) -> int:
        return sum(job.state == "running" for job in self._jobs)

    def _set_entries(self, current_jobs: tuple[Job, ...], schedules: tuple[Schedule, ...]) -> None:
        self._jobs = current_jobs
        self._schedules = schedules
        self.on_unmount()
        if any(not each.paused for each in schedules):
            self._slow_tick_timer = call_later(
                self.harness_app, _SLOW_TICK_SECONDS, lambda: self._set_entries(self._jobs, self._schedules)
            )
        self.notify_changed()
