"""/detach and /sessions, and the tracking of the work that keeps a session busy."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from harness_tui.core.api.jobs import JobsChanged, SchedulesChanged
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.events import TaskPhaseChanged, TasksChanged
from harness_tui.core.text import format_cost
from harness_tui.process import live_sessions
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.scheduling import call_later
from harness_tui.tui.rendering.text import Line, count_cells, join_lines, truncate_start

if TYPE_CHECKING:
    from harness_tui.process.live_sessions import SessionStatus

_REFRESH_SECONDS = 1
_MAX_PROJECT_NAME_WIDTH = 20
_STATE_LABELS = {
    "working": ("●", "working", "accent"),
    "needs_input": ("!", "needs you", "bold warning"),
    "idle": ("○", "idle", "muted"),
}


def install_work_tracking(app: BaseApp) -> None:
    """Keep `app.state` up to date with jobs, schedules and tasks, whose event types load after the first frame."""
    state = app.state

    def record_jobs(event: JobsChanged) -> None:
        state.running_job_count = sum(job.state == "running" for job in event.jobs)

    def record_schedules(event: SchedulesChanged) -> None:
        state.schedule_count = sum(not schedule.paused for schedule in event.schedules)

    def record_tasks(event: TasksChanged) -> None:
        for task in event.tasks:
            if task.is_in_session(state.session_id) and not task.is_attempt:
                state.task_statuses[task.id] = task.status
            else:
                state.task_statuses.pop(task.id, None)

    app.event_bus.subscribe(None, JobsChanged, record_jobs)
    app.event_bus.subscribe(None, SchedulesChanged, record_schedules)
    app.event_bus.subscribe(None, TasksChanged, record_tasks)
    app.event_bus.subscribe(None, TaskPhaseChanged, lambda event: state.task_phases.update({event.task: event.phase}))


async def detach_session(app: BaseApp, arguments: str) -> None:
    app.attachment.detach()


async def switch_session(app: BaseApp, arguments: str) -> None:
    if arguments:
        path: str | None = await asyncio.to_thread(live_sessions.find_session_socket, arguments)
    else:
        path = await app.show_dialog(_build_picker(app))
    if path and path != app.attachment.socket_path:
        app.attachment.switch_to(path)


def _build_picker(app: BaseApp) -> Picker[str]:
    statuses_by_path: dict[str, SessionStatus] = {}  # in order of first appearance, so that rows do not move

    async def load_items() -> list[PickerItem[str]]:
        statuses = await asyncio.to_thread(lambda: live_sessions.query_statuses(live_sessions.list_session_sockets()))
        current = {status["socket_path"]: status for status in statuses if not status["is_closing"]}
        statuses_by_path.update(current)
        name_width = max((count_cells(_get_project_name(status)) for status in current.values()), default=0)
        return [
            PickerItem(path, _format_label(current[path], name_width), _format_summary(app, current[path]))
            for path in statuses_by_path
            if path in current
        ]

    def refresh_items() -> None:
        if not picker.result_future.done():
            picker.reload()
            call_later(app, _REFRESH_SECONDS, refresh_items)

    async def stop_selected(path: str) -> None:
        from harness_tui.process.termination import stop_session

        if path == app.attachment.socket_path:
            raise HarnessError("This is the current session; /quit ends it.")
        parts: DocumentParts = [_format_label(statuses_by_path[path]), "", "Its conversation is kept."]
        if await ask_confirmation(app, "Stop this session?", parts, "stop"):
            await asyncio.to_thread(stop_session, path)

    picker = Picker(
        "Live sessions",
        load_items,
        detail=lambda path: _format_details(statuses_by_path[path]),
        actions={"ctrl+d": ("stop", stop_selected)},
        empty_message="No session is running.",
        accept_label="switch",
    )
    call_later(app, _REFRESH_SECONDS, refresh_items)
    return picker


def _get_project_name(status: SessionStatus) -> str:
    return truncate_start(status["directory"].rpartition("/")[2], _MAX_PROJECT_NAME_WIDTH)


def _format_label(status: SessionStatus, name_width: int = 0) -> Line:
    """The project's name is padded to `name_width`, so that the titles of all rows start in one column."""
    icon, _, style = _STATE_LABELS[status["state"]]
    project_name = _get_project_name(status)
    padding = " " * max(name_width - count_cells(project_name), 0)
    title = (status["title"], "") if status["title"] else ("New conversation", "muted")
    return [(f"{icon} ", style), (f"{project_name}{padding}  ", "bold"), title]


def _format_summary(app: BaseApp, status: SessionStatus) -> Line:
    _, label, style = _STATE_LABELS[status["state"]]
    return join_lines(
        [
            [("current", "muted")] if status["socket_path"] == app.attachment.socket_path else [],
            [(f"{status['tasks_done']}/{status['tasks_total']} tasks", "muted")] if status["tasks_total"] else [],
            [(format_cost(status["cost_usd"]), "muted")],
            [(f"{label:<9}", style)],
        ]
    )


def _format_details(status: SessionStatus) -> DocumentParts:
    fields = {
        "Directory": live_sessions.abbreviate_home(status["directory"]),
        "Session": f"{status['id'][:8]}, {'attached to a terminal' if status['attached'] else 'detached'}",
        "Working" if status["state"] == "working" else "Waits for": status["waiting_for"] or "your next message",
    }
    return [[(f"{name:<11}", "muted"), (value, "")] for name, value in fields.items()]


COMMANDS = [
    Command("detach", "Leave the session running without this terminal", detach_session, is_overridable=True),
    Command(
        "sessions",
        "List the live sessions of all projects, and switch to one",
        switch_session,
        "[ID]",
        is_overridable=True,
    ),
]
