"""The merge queue as the Tasks panel and the inspector show it, and the keys that control it."""

import asyncio
import time
from collections.abc import Callable, Iterable

from harness_tui.core.merge.events import QueueEntry, RunningCheck, WaitReason
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.rendering.text import Line, format_duration, join_lines

QUEUE_KEYS = ("+", "-", "s", "o")
_OUTPUT_REFRESH_SECONDS = 0.2
_WAIT_LABELS: dict[WaitReason, tuple[str, str]] = {  # for a row, and for the inspector
    "": ("queued", "waits for a free slot, or for a task that changes the same files"),
    "preparing": ("queued", "its work is being collected"),
    "question": ("needs you", "waits for your answer"),
    "regenerating": ("regenerating", "a generated file is being rebuilt after a conflict"),
    "batch_ahead": ("passed", "passed, and waits for the batch ahead"),
    "other_app": ("other app", "waits for another app's batch"),
    "interrupted": ("interrupted", "was interrupted, and is checked again when its conversation continues"),
}
_PURPOSE_LABELS = {
    "batch": "",
    "probe": "searching for the failing task",
    "rerun": "run again after a failure",
    "baseline": "on the workspace alone",
    "earlier_tests": "with the earlier versions of the tests",
}


def format_entry_state(entry: QueueEntry) -> Line:
    """Return a word or two for a row."""
    if entry.phase == "applying":
        return [("landing", "success")]
    if entry.phase == "in_review":
        return [("in review", "warning")]
    if entry.checks:
        return [("checking", "info")]
    return [(_WAIT_LABELS[entry.wait_reason][0], "warning" if entry.wait_reason == "question" else "muted")]


def format_check_time(check: RunningCheck) -> Line:
    elapsed = (format_duration(time.time() - check.started_at), "warning" if check.is_overdue else "info")
    usual = f" of ~{format_duration(check.usual_seconds)}" if check.usual_seconds and check.usual_seconds >= 1 else ""
    return [elapsed, (usual, "muted")]


def describe_entry(entry: QueueEntry, entries: Iterable[QueueEntry]) -> dict[str, Line]:
    """Return the inspector's properties for `entry`, which is one of `entries`."""
    entries = list(entries)
    facts = [f"position {entry.position} of {len(entries)}", f"for {format_duration(time.time() - entry.queued_at)}"]
    if entry.batch is not None:
        batch_size = sum((each.batch, each.is_local) == (entry.batch, entry.is_local) for each in entries)
        facts.append(f"batch {entry.batch}, of {pluralize(batch_size, 'task')}")
    if not entry.checks and entry.phase in ("queued", "checking"):
        facts.append(_WAIT_LABELS[entry.wait_reason][1])
    checks: Line = []
    for check in entry.checks:
        notes = (_PURPOSE_LABELS[check.purpose], "overdue, so other tasks may overtake it" * check.is_overdue)
        parts = [
            [(one_line(check.command, 80), "code")],
            format_check_time(check),
            *([(n, "muted")] for n in notes if n),
        ]
        checks += [("\n" * bool(checks), ""), *join_lines(parts)]
    return {"Queue": join_lines([(fact, "")] for fact in facts), "Running": checks}


def list_queue_actions(entry: QueueEntry | None) -> dict[str, str]:
    """Return the label of each key that applies to `entry`."""
    if entry is None or entry.phase in ("applying", "in_review"):
        return {}
    return {"+": "up", "-": "down", **({"s": "stop check"} if entry.checks else {}), "o": "remove"}


async def run_queue_action(app: BaseApp, key: str, entry: QueueEntry) -> None:
    queue = app.engine.merge_queue
    if key in "+-":
        await queue.move_entry(entry.task, max(entry.position + (1 if key == "-" else -1), 1))
    elif key == "s":
        text = "Its author gets the output so far. The other tasks of its batch are checked again."
        if await ask_confirmation(app, f"Stop the check of {entry.task}?", [text], "stop it"):
            await queue.cancel_check(entry.task)
    else:
        text = "It goes back to its author, with its work kept, until you or the lead ask for it again."
        if await ask_confirmation(app, f"Remove {entry.task} from the queue?", [text], "remove it"):
            await queue.remove_entry(entry.task)


class CheckOutputLoader:
    """Reads the output of running checks a few times a second, however fast they print."""

    def __init__(self, app: BaseApp, on_loaded: Callable[[], object]) -> None:
        self._app = app
        self._on_loaded = on_loaded
        self._stale_task_ids: set[str] = set()
        self._is_loading = False
        self.outputs: dict[str, str] = {}

    def request_output(self, task_ids: Iterable[str]) -> None:
        self._stale_task_ids.update(task_ids)
        if self._stale_task_ids and not self._is_loading:
            self._is_loading = True
            self._app.spawn_task(self._load_outputs())

    def retain_outputs(self, task_ids: Iterable[str]) -> None:
        self.outputs = {task_id: self.outputs[task_id] for task_id in task_ids if task_id in self.outputs}

    async def _load_outputs(self) -> None:
        try:
            while task_ids := self._stale_task_ids:
                self._stale_task_ids = set()
                for task_id in task_ids:
                    self.outputs[task_id] = await self._app.engine.merge_queue.get_check_output(task_id)
                self._on_loaded()
                await asyncio.sleep(_OUTPUT_REFRESH_SECONDS)
        finally:
            self._is_loading = False
