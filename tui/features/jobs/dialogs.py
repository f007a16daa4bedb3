"""The job log and schedule dialogs, and the actions on jobs and schedules."""

from __future__ import annotations

from pathlib import Path

from harness_tui.core.api.jobs import Job, JobOutput, JobsChanged, Schedule, decode_terminal_output
from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import WIDE_WIDTH
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.features.jobs.rows import format_countdown, format_job_row, format_job_status
from harness_tui.tui.rendering.blocks import DocumentParts, render_text
from harness_tui.tui.rendering.pager import Pager
from harness_tui.tui.rendering.text import Line, justify_line, prefix_rows, truncate_start
from harness_tui.tui.widgets.layout import render_properties, wrap_and_truncate

JOB_ACTIONS = ("stop", "cancel", "pause", "resume", "run")
_MAX_LOG_CHARS = 1_000_000  # of the displayed log
_MAX_LINE_LENGTH = 4000


class JobLogDialog(DocumentViewer):
    def __init__(self, job: Job) -> None:
        super().__init__(job.id, [], preferred_width=WIDE_WIDTH)
        self.pager = Pager(follow=True)
        self._job = job
        self._partial_line = ""  # output after the last newline
        self._char_count = 0

    def on_mount(self) -> None:
        app = self.harness_app
        app.event_bus.subscribe(self, JobsChanged, self._handle_jobs_changed)
        app.event_bus.subscribe(self, JobOutput, self._handle_job_output)
        app.spawn_task(app.engine.jobs.follow_output(self._job.id))
        self._set_job(self._job)

    def render_body(self, width: int, height: int) -> list[Line]:
        job, paths = self._job, self.harness_app.config.paths
        marker = format_job_row(job)[0][0]
        command = prefix_rows(wrap_and_truncate([(job.command, "")], width - 2, 3), [marker])
        state = justify_line(
            [("  " + truncate_start(paths.format_path(Path(job.log_path)), width - 12), "muted")],
            [format_job_status(job)],
            width,
        )
        head = [*command, state, [("─" * width, "faint")]]
        max_rows = max(height - len(head), 1)
        log = super().render_body(width, max_rows) or [[("No output.", "muted")]]
        return [*head, *log, *[[]] * (max_rows - len(log) if self.keys else 0)]

    def _handle_jobs_changed(self, event: JobsChanged) -> None:
        self._set_job(next((job for job in event.jobs if job.id == self._job.id), self._job))

    def _set_job(self, job: Job) -> None:
        self._job = job
        self.keys = {"x": "stop"} if job.state == "running" else {}
        self.harness_app.ticker.set_subscribed(self.canvas, job.state == "running")
        self.repaint()

    def _handle_job_output(self, event: JobOutput) -> None:
        if event.job_id != self._job.id:
            return
        blocks = self.pager.blocks[: -1 if self._partial_line else None]
        complete_lines, newline, rest = (self._partial_line + event.text).rpartition("\n")
        self._partial_line = rest[-_MAX_LINE_LENGTH:]
        lines = (line[:_MAX_LINE_LENGTH] for line in decode_terminal_output(complete_lines.encode()).split("\n"))
        blocks += render_text("\n".join(lines)) if newline else []
        blocks += render_text(decode_terminal_output(self._partial_line.encode())) if self._partial_line else []
        self._char_count += len(event.text)
        if self._char_count > _MAX_LOG_CHARS:
            blocks = blocks[len(blocks) // 2 :]
            self._char_count = self._char_count // 2
        self.pager.set_blocks(blocks)
        self.repaint()


async def show_job(app: BaseApp, entry_id: str) -> None:
    if _is_schedule(entry_id):
        schedule, next_run = await app.engine.jobs.get_schedule(entry_id)
        keys = {"r": "run", "p": "resume" if schedule.paused else "pause", "x": "cancel"}
        key = await app.show_dialog(DocumentViewer(schedule.id, _render_schedule_details(schedule, next_run), keys))
    else:
        keys, job = {"x": "stop"}, await app.engine.jobs.get_job(entry_id)
        try:
            key = await app.show_dialog(JobLogDialog(job))
        finally:
            app.spawn_task(app.engine.jobs.unfollow_output())
    if key:
        await run_job_action(app, keys[key], entry_id, from_shortcut=False)


async def run_job_action(app: BaseApp, action: str, entry_id: str, from_shortcut: bool = True) -> None:
    """Apply `action`, one of `JOB_ACTIONS`, to the job or schedule `entry_id`.

    With `from_shortcut`, `pause` toggles, and cancelling a schedule asks for confirmation. Raises `HarnessError` if a
    job is given a schedule's action.
    """
    if not _is_schedule(entry_id):
        if action not in ("stop", "cancel"):
            raise HarnessError(f"Only a schedule can {action}; a job can be stopped.")
        with app.main_screen.progress_indicators.track_operation(f"Stopping {entry_id}"):
            await app.engine.jobs.stop_job(entry_id)
        return
    schedule, next_run = await app.engine.jobs.get_schedule(entry_id)
    if action == "run":
        await app.engine.jobs.run_schedule(entry_id)
    elif action in ("pause", "resume"):
        paused = action == "pause" and not (from_shortcut and schedule.paused)
        await app.engine.jobs.set_schedule_paused(entry_id, paused)
        app.status_line.flash_message(f"{schedule.id} {'is paused' if paused else 'goes on'}")
    elif not from_shortcut or await ask_confirmation(
        app, f"Cancel {schedule.id}?", _render_schedule_details(schedule, next_run), confirm_label="cancel it"
    ):
        await app.engine.jobs.cancel_schedule(entry_id)
        app.show_notice(f"{schedule.id} is cancelled: {schedule.prompt_summary}")


def _is_schedule(entry_id: str) -> bool:
    return entry_id.lower().startswith("cron")


def _render_schedule_details(schedule: Schedule, next_run: str) -> DocumentParts:
    scope = "This conversation" if schedule.session else "Every conversation in this project"
    properties: dict[str, Line] = {
        "When": [(schedule.frequency_text, ""), (f"  {schedule.cron}", "muted")],
        "Next": [*([] if schedule.paused else [(f"{next_run}, ", "")]), format_countdown(schedule)],
        "In": [(scope, "")],
        "By": [(f"The lead, in {schedule.mode} mode" if schedule.mode else "You", "")],
    }
    return [schedule.prompt, "", render_properties(properties)]
