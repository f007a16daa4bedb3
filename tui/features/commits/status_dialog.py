"""/pr status: the checks and comments of each pull request, which one key sends to the task's author."""

import asyncio
from collections.abc import Sequence

from harness_tui.core.api.commits import PullRequestInfo, PullRequestStatus
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import pluralize
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.external_programs import open_in_browser
from harness_tui.tui.features.commits.list_dialog import ListDialog, ListRow
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts
from harness_tui.tui.rendering.text import Line, join_lines
from harness_tui.tui.widgets.layout import render_quote

_MAX_PULL_REQUESTS = 30
_MAX_CONCURRENT_READS = 4


class PullRequestsDialog(ListDialog[None, PullRequestInfo]):
    empty_message = "No pull request has been opened from here."

    def __init__(self, pull_requests: Sequence[PullRequestInfo]) -> None:
        super().__init__("Pull requests")
        self._pull_requests = pull_requests[:_MAX_PULL_REQUESTS]
        self._statuses: dict[PullRequestInfo, PullRequestStatus | HarnessError] = {}
        self._sent_task_ids: dict[PullRequestInfo, str] = {}

    def on_mount(self) -> None:
        self._reload()

    def render_summary(self) -> Line:
        count = pluralize(len(self._pull_requests), "pull request")
        return [(count, "bold"), ("  Sending feedback reopens the task for its author.", "muted")]

    def build_detail(self, value: PullRequestInfo) -> DocumentParts:
        status = self._statuses.get(value)
        parts: list[DocumentPart] = [[(value.url, "accent")]]
        if not isinstance(status, PullRequestStatus):
            return [*parts, "", [(str(status), "error") if status else ("Reading…", "muted")]]
        for check in status.failed_checks:
            parts += ["", [("✗ ", "error"), (check.name, "bold")]]
            parts += [render_quote([[(check.log, "")]])] if check.log else []
        for comment in status.comments:
            parts += ["", [(comment.author, "bold"), (f"  {comment.location}", "muted")]]
            parts.append(render_quote([[(comment.text, "")]]))
        return parts if len(parts) > 1 else [*parts, "", [("No failed check and no new comment.", "muted")]]

    def get_choices(self) -> Sequence[Choice]:
        if (selected := self.selected_value) is None:
            return []
        choices = [
            Choice("o", "open in browser", lambda: open_in_browser(self.harness_app, selected.url)),
            Choice("r", "refresh", self._reload),
        ]
        status = self._statuses.get(selected)
        if isinstance(status, PullRequestStatus) and status.format_feedback() and selected not in self._sent_task_ids:
            choices.insert(
                0, Choice("s", "send to author", lambda: self.run_operation("", self._send(selected, status)))
            )
        return choices

    def _reload(self) -> None:
        self._update_rows()
        self.load_content("Reading pull requests", self._read_statuses())

    async def _read_statuses(self) -> None:
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

        async def read_status(pull_request: PullRequestInfo) -> None:
            async with semaphore:
                try:
                    self._statuses[pull_request] = await self.harness_app.engine.commits.read_pull_request(pull_request)
                except HarnessError as error:
                    self._statuses[pull_request] = error
            self._update_rows()

        await asyncio.gather(*map(read_status, self._pull_requests))

    async def _send(self, pull_request: PullRequestInfo, status: PullRequestStatus) -> None:
        app = self.harness_app
        task_id: str | None = pull_request.task_ids[0]
        if len(pull_request.task_ids) > 1:
            items = [PickerItem(each, (await app.engine.tasks.get_task(each)).title) for each in pull_request.task_ids]
            task_id = await app.show_dialog(Picker("Which task is it about?", items, accept_label="send"))
        if task_id:
            await app.engine.commits.send_feedback(task_id, status)
            self._sent_task_ids[pull_request] = task_id
            self._update_rows()

    def _update_rows(self) -> None:
        self.set_rows(
            [
                ListRow(
                    each, [(f"#{each.url.rpartition('/')[2]}  ", "muted"), (each.branch, "")], self._format_state(each)
                )
                for each in self._pull_requests
            ]
        )

    def _format_state(self, pull_request: PullRequestInfo) -> Line:
        status = self._statuses.get(pull_request)
        if task_id := self._sent_task_ids.get(pull_request):
            return [(f"{task_id} reopened", "accent")]
        if not isinstance(status, PullRequestStatus):
            return [("unavailable", "error")] if status else [("…", "muted")]
        if status.state != "OPEN":
            return [(status.state.lower(), "success" if status.state == "MERGED" else "muted")]
        counts = (
            (len(status.failed_checks), f"{len(status.failed_checks)} failed", "error"),
            (status.pending_check_count, f"{status.pending_check_count} running", "warning"),
            (status.passed_check_count, f"{status.passed_check_count} passed", "success"),
            (len(status.comments), pluralize(len(status.comments), "comment"), "warning"),
        )
        return join_lines([(text, style)] for count, text, style in counts if count) or [("open", "muted")]
