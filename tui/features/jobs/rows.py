"""Formats jobs and schedules as list rows."""

import time
from collections.abc import Sequence

from harness_tui.core.api.jobs import Job, Schedule
from harness_tui.tui.rendering.text import Line, Span, format_duration

_STATE_ICONS = {
    "running": ("● ", "accent"),
    "done": ("✓ ", "success"),
    "failed": ("✗ ", "error"),
    "stopped": ("■ ", "muted"),
    "lost": ("! ", "warning"),
}


def sort_entries(jobs: Sequence[Job], schedules: Sequence[Schedule]) -> list[Job | Schedule]:
    """Return running jobs, then schedules, then ended jobs with the latest first."""
    ended = sorted((job for job in jobs if job.state != "running"), key=lambda job: -(job.ended_at or 0))
    return [*(job for job in jobs if job.state == "running"), *schedules, *ended]


def format_job_row(entry: Job | Schedule) -> tuple[Line, Line]:
    if isinstance(entry, Schedule):
        marker = ("◷ ", "muted" if entry.paused else "info")
        return [marker, (f"{entry.id} ", "muted"), (entry.prompt_summary, "")], [format_countdown(entry)]
    owner = [] if entry.agent == "lead" else [(f"{entry.agent} ", "muted")]
    command = (entry.command_summary, "" if entry.state == "running" else "muted")
    return [_STATE_ICONS[entry.state], (f"{entry.id} ", "muted"), *owner, command], [format_job_status(entry)]


def format_timing(schedule: Schedule) -> Line:
    return [(f"  {schedule.frequency_text[0].lower()}{schedule.frequency_text[1:]}", "muted")]


def format_job_status(job: Job) -> Span:
    if job.state in ("running", "done"):
        return format_duration(job.elapsed_seconds), "" if job.state == "running" else "muted"
    return f"exit {job.exit_status}" if job.state == "failed" else job.state, _STATE_ICONS[job.state][1]


def format_countdown(schedule: Schedule) -> Span:
    if schedule.claiming_session:
        return "due", "accent"
    if schedule.paused:
        return "paused", "muted"
    remaining_seconds = max(schedule.due_at - time.time(), 0)
    sizes = (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1))
    text = next(
        (
            f"{remaining_seconds / size:.0f} {unit}"
            for unit, size, threshold in sizes
            if remaining_seconds >= threshold * size
        ),
        f"{remaining_seconds:.0f} s",
    )
    return (f"retry in {text}", "warning") if schedule.failure_count else (f"in {text}", "")
