"""A live view of one task: description, plan, check output, history, cost and diff."""

from __future__ import annotations

import asyncio
import time

from textual.events import Key

from harness_tui.core.api.tasks import TaskDetails
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event
from harness_tui.core.merge.events import CheckOutputChanged, MergeQueueChanged
from harness_tui.core.team.events import TaskPhaseChanged, TasksChanged
from harness_tui.core.team.tasks import TaskHistoryEntry, format_task_id
from harness_tui.core.text import format_cost
from harness_tui.core.worktrees.events import OverlapChanged, WorktreeEvent
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import WIDE_WIDTH
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.features.tasks.actions import run_task_action
from harness_tui.tui.features.tasks.board_view_model import TaskBoardViewModel
from harness_tui.tui.features.tasks.queue_view import (
    QUEUE_KEYS,
    CheckOutputLoader,
    describe_entry,
    list_queue_actions,
    run_queue_action,
)
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts, indent_blocks, render_app_message
from harness_tui.tui.rendering.diff import render_diff
from harness_tui.tui.rendering.markdown import render_markdown
from harness_tui.tui.rendering.text import Line, join_lines
from harness_tui.tui.widgets.layout import render_properties, render_quote, render_section, render_with_marker

_HISTORY_STYLES = {
    "check_passed": "success",
    "landed": "success",
    "check_failed": "error",
    "conflict": "warning",
    "overlap": "warning",
    "feedback": "warning",
    "rolled_back": "warning",
    "workspace_broken": "error",
    "workspace_flaky": "warning",
    "committed": "success",
    "published": "success",
}
_KINDS_WITHOUT_OUTPUT = ("committed", "published", "feedback_sent")  # their detail is data, not a command's output
_LIVE_OUTPUT_LINES = 12


async def show_task_details(app: BaseApp, board_model: TaskBoardViewModel, number: int) -> None:
    await app.show_dialog(_TaskInspector(board_model, await app.engine.tasks.get_details(format_task_id(number))))


async def _load_task_diff(app: BaseApp, task: str) -> DocumentParts:
    try:
        patch = await app.engine.worktrees.get_diff(task)
    except HarnessError as error:
        return [[(str(error), "error")]]
    return [await asyncio.to_thread(render_diff, patch)] if patch else []


class _TaskInspector(DocumentViewer):
    immediate_keys = ("e", "a", "x", "u", "r", "d", *QUEUE_KEYS)

    def __init__(self, board_model: TaskBoardViewModel, details: TaskDetails) -> None:
        self._board = board_model
        self._details = details
        self._diff_parts: DocumentParts = []
        self._stale = self._is_reloading = False
        self._live_output = ""
        super().__init__(
            details.task.id, self._build_parts(), _list_task_actions(details, board_model.session_id), WIDE_WIDTH
        )

    def on_mount(self) -> None:
        for kind in (
            TasksChanged,
            TaskPhaseChanged,
            WorktreeEvent,
            OverlapChanged,
            MergeQueueChanged,
            CheckOutputChanged,
        ):
            self.harness_app.event_bus.subscribe(self, kind, self._handle_engine_event)
        self._output_loader = CheckOutputLoader(self.harness_app, self._show_queue_progress)
        self._output_loader.request_output(self._board.queue.keys() & {self._details.task.id})
        self._clock = self.set_interval(
            1, self._show_queue_progress, pause=self._details.task.id not in self._board.queue
        )
        self._schedule_reload()

    def process_key(self, key: Key) -> bool:
        if key.character in ("+", "-") and key.character in self.keys:  # their key names differ from the characters
            self.handle_action_key(key.character)
            return True
        return super().process_key(key)

    def handle_action_key(self, key: str) -> None:
        self.run_operation("Working", self._run_task_action(key))

    async def _run_task_action(self, key: str) -> None:
        if key == "d":
            await self.harness_app.run_command("diff", self._details.task.id)
        elif key in QUEUE_KEYS:
            if entry := self._board.queue.get(self._details.task.id):
                await run_queue_action(self.harness_app, key, entry)
        else:
            await run_task_action(self.harness_app, key, self._details.task)
        self._schedule_reload()

    def _handle_engine_event(self, event: Event) -> None:
        own_task_id = self._details.task.id
        match event:
            case TasksChanged() if own_task_id in (task.id for task in event.tasks):
                self._schedule_reload()
            case TaskPhaseChanged() | WorktreeEvent() if event.task == own_task_id:
                self._schedule_reload()
            case OverlapChanged() if own_task_id in event.tasks:
                self._schedule_reload()
            case MergeQueueChanged():
                self._show_queue_progress()
            case CheckOutputChanged() if own_task_id in event.tasks:
                self._output_loader.request_output([own_task_id])

    def _show_queue_progress(self) -> None:
        task_id = self._details.task.id
        entry = self._board.queue.get(task_id)
        (self._clock.resume if entry else self._clock.pause)()
        self._live_output = self._output_loader.outputs.get(task_id, "") if entry and entry.checks else ""
        self._set_details(self._details)

    def _schedule_reload(self) -> None:
        self._stale = True
        if not self._is_reloading:
            self._is_reloading = True
            self.load_content("Comparing files", self._reload_details())

    async def _reload_details(self) -> None:
        try:
            while self._stale:
                self._stale = False
                # Show the details first, since the diff may be slow.
                self._set_details(await self.harness_app.engine.tasks.get_details(self._details.task.id))
                self._diff_parts = await _load_task_diff(self.harness_app, self._details.task.id)
                self._set_details(self._details)
        finally:
            self._is_reloading = False

    def _set_details(self, details: TaskDetails) -> None:
        self._details = details
        diff_key = {"d": "open the diff"} if self._diff_parts else {}
        queue_keys = list_queue_actions(self._board.queue.get(details.task.id))
        self.keys = diff_key | queue_keys | _list_task_actions(details, self._board.session_id)
        self.set_content(self._build_parts())

    def _build_parts(self) -> DocumentParts:
        details, task = self._details, self._details.task
        marker, style = self._board.format_label(task)[0]
        parts: list[DocumentPart] = [
            render_with_marker(marker, style, [[(task.subject, "bold")]]),
            "",
            render_properties(self._build_properties()),
        ]
        output = next(
            (each for each in reversed(details.history) if each.detail and each.kind not in _KINDS_WITHOUT_OUTPUT), None
        )
        live_lines = self._live_output.rstrip().split("\n")[-_LIVE_OUTPUT_LINES:]
        sections: dict[str, DocumentParts] = {
            "Check output": [render_quote(["\n".join(live_lines)])] if self._live_output else [],
            "Description": [render_markdown(task.description)] if task.description else [],
            f"Plan ({details.plan and details.plan.status})": [render_markdown(details.plan.text)]
            if details.plan
            else [],
            "Latest output": _render_output(output) if output else [],
            "History": [_render_history_entry(each) for each in details.history],
            "Changes": self._diff_parts,
        }
        for heading, content in sections.items():
            parts += render_section(heading, content)
        return parts

    def _build_properties(self) -> dict[str, Line]:
        details, task, board_model = self._details, self._details.task, self._board
        blockers = [
            board_model.format_label(board_model.tasks[number])
            for number in task.blockers
            if number in board_model.tasks
        ]
        worktree = details.worktree
        entry = board_model.queue.get(task.id)
        return {
            "Status": join_lines(
                [[(task.status.replace("_", " "), "")], [each for each in board_model.format_status(task) if each[0]]]
            ),
            **(describe_entry(entry, board_model.queue.values()) if entry else {}),
            "Depends on": join_lines(blockers),
            "Check": [(task.check, "code"), (" outside the sandbox" * task.unsandboxed, "warning")]
            if task.check
            else [],
            "Worktree": [(f".worktrees/{worktree.name}, on {worktree.branch}{', kept' * worktree.is_retained}", "")]
            if worktree
            else [],
            "Conflicts": join_lines(
                [(f"with {other} in {', '.join(files)}", "warning")]
                for other, files in board_model.find_conflicts(task).items()
            ),
            "Cost": [(format_cost(details.cost), "")] if details.cost != 0 else [],
        }


def _list_task_actions(details: TaskDetails, session_id: str) -> dict[str, str]:
    task, actions = details.task, dict[str, str]()
    if task.is_open:
        actions |= {"e": "edit", "a": "assign", "x": "cancel"}
    if not task.is_open:
        actions["p"] = "reopen"
    elif task.on_hold or not task.is_in_session(session_id):
        actions["p"] = "take off hold" if task.is_in_session(session_id) else "adopt"
    if details.can_undo:
        actions["u"] = "undo"
    if worktree := details.worktree:
        if task.is_open:
            actions |= {"l": "stop keeping worktree"} if worktree.is_retained else {"w": "keep worktree"}
        if task.status != "in_progress":
            actions["r"] = "remove worktree"
    return actions


def _render_output(history_entry: TaskHistoryEntry) -> DocumentParts:
    heading = render_app_message(history_entry.text, _HISTORY_STYLES.get(history_entry.kind, "muted"))
    return [heading, render_quote([history_entry.detail.rstrip()])]


def _render_history_entry(history_entry: TaskHistoryEntry) -> DocumentPart:
    time_format = "%H:%M:%S  " if time.time() - history_entry.timestamp < 86400 else "%Y-%m-%d %H:%M  "
    message_blocks = render_app_message(
        history_entry.text[:1].upper() + history_entry.text[1:].removesuffix("."),
        _HISTORY_STYLES.get(history_entry.kind, ""),
    )
    return indent_blocks(
        message_blocks, [(time.strftime(time_format, time.localtime(history_entry.timestamp)), "muted")]
    )
