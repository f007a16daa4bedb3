"""/jobs, /loop and /background."""

from __future__ import annotations

import re

from harness_tui.core.api.jobs import INTERVAL_PATTERN, INTERVAL_PREFIX, JobsChanged, Schedule, SchedulesChanged
from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.features.jobs import dialogs
from harness_tui.tui.features.jobs.rows import format_job_row, format_timing, sort_entries

_LOOP_ARGUMENTS_PATTERN = re.compile(
    rf"(?:every\s+)?(?:(?P<interval>{INTERVAL_PATTERN.pattern})|(?P<cron>@\w+|\"[^\"]+\"|'[^']+'))\s+(?P<prompt>\S.*)",
    re.IGNORECASE | re.DOTALL,
)


async def show_jobs(app: BaseApp, arguments: str) -> None:
    match arguments.lower().split():
        case []:
            await _show_job_picker(app)
        case [id_] if id_ not in dialogs.JOB_ACTIONS:
            await dialogs.show_job(app, id_)
        case [action, id_] if action in dialogs.JOB_ACTIONS:
            await dialogs.run_job_action(app, action, id_, from_shortcut=False)
        case _:
            raise HarnessError(f"Use /jobs, /jobs ID, or /jobs {'|'.join(dialogs.JOB_ACTIONS)} ID.")


async def _show_job_picker(app: BaseApp) -> None:
    async def load_items() -> list[PickerItem[str]]:
        found = []
        for entry in sort_entries(await app.engine.jobs.list_jobs(), await app.engine.jobs.list_schedules()):
            left, right = format_job_row(entry)
            found.append(
                PickerItem(entry.id, left + (format_timing(entry) if isinstance(entry, Schedule) else []), right)
            )
        return found

    picker = Picker(
        "Jobs",
        load_items,
        actions={
            "ctrl+x": ("stop", lambda id_: dialogs.run_job_action(app, "stop", id_)),
            "ctrl+s": ("pause", lambda id_: dialogs.run_job_action(app, "pause", id_)),
            "ctrl+r": ("run", lambda id_: dialogs.run_job_action(app, "run", id_)),
        },
        empty_message="Nothing runs in the background, and nothing is scheduled. Try /loop 5m check CI.",
    )
    for kind in (JobsChanged, SchedulesChanged):
        app.event_bus.subscribe(picker, kind, lambda _: picker.reload())
    if selected := await app.show_dialog(picker):
        await dialogs.show_job(app, selected)


async def schedule_loop(app: BaseApp, arguments: str) -> None:
    if not (match := _LOOP_ARGUMENTS_PATTERN.fullmatch(arguments)):
        raise HarnessError('Say how often and what, as in /loop 5m check CI, or /loop "0 9 * * mon" sum up the week.')
    expression = match["cron"] or INTERVAL_PREFIX + match["interval"]
    schedule, description = await app.engine.jobs.add_schedule(expression, match["prompt"], f"/loop {arguments}")
    app.show_notice(f"{description} End it with /jobs cancel {schedule.id}", "success")


async def move_to_background(app: BaseApp, arguments: str) -> None:
    name = arguments.removeprefix("@") or app.main_screen.target_agent
    await app.engine.jobs.move_to_background(name)


COMMANDS = [
    Command("jobs", "See, stop, pause or run background jobs and schedules", show_jobs, argument_hint="[ACTION] [ID]"),
    Command(
        "loop", "Send a prompt again and again in this conversation", schedule_loop, argument_hint="INTERVAL PROMPT"
    ),
    Command(
        "background",
        "Let the running command go on as a job",
        move_to_background,
        argument_hint="[AGENT]",
        key="ctrl+b",
    ),
]
