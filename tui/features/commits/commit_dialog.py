"""/commit: preview one commit per task, edit the messages, choose the branch, and commit."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness_tui.core.api.commits import CommitReport, CommitRequest, SkippedTask, TaskCommit
from harness_tui.core.text import pluralize
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.prompts import ask_text
from harness_tui.tui.features.commits.list_dialog import ListDialog, ListRow
from harness_tui.tui.features.commits.rendering import render_commit, render_skipped_row
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.text import Line

_Row = TaskCommit | SkippedTask


class CommitDialog(ListDialog[CommitRequest, _Row]):
    """The result is the request to carry out."""

    escape_label = "cancel"
    empty_message = "No landed task has uncommitted changes."

    def __init__(self, request: CommitRequest, preview: CommitReport) -> None:
        super().__init__("Commit tasks")
        self._request = request
        self._preview = preview
        self._excluded_ids: set[str] = set()

    def on_mount(self) -> None:
        self._show_preview(self._preview)

    def render_summary(self) -> Line:
        commits = self._list_included_commits()
        branch = commits[0].branch or "a detached HEAD" if commits else self._request.branch
        target = "a branch per task" if self._request.branch_per_task else branch
        return [
            (pluralize(len(commits), "commit"), "bold"),
            *([(" on ", ""), (target, "accent")] if target else []),
            ("  Your other edits stay as they are.", "muted"),
        ]

    def build_detail(self, value: _Row) -> DocumentParts:
        return render_commit(value) if isinstance(value, TaskCommit) else [[(value.reason, "warning")]]

    def get_choices(self) -> Sequence[Choice]:
        choices = [Choice("enter", "commit", self._accept)] if self._list_included_commits() else []
        if isinstance(commit := self.selected_value, TaskCommit):
            toggle_label = "include" if commit.task_id in self._excluded_ids else "leave out"
            choices += [
                Choice("e", "edit message", lambda: self.run_operation("", self._edit_message(commit))),
                Choice("x", toggle_label, lambda: self._toggle_task(commit.task_id)),
            ]
        per_task_label = "one branch" if self._request.branch_per_task else "branch per task"
        return [
            *choices,
            Choice("b", "branch", lambda: self.run_operation("", self._choose_branch())),
            Choice("p", per_task_label, self._toggle_branch_per_task),
        ]

    def _list_included_commits(self) -> list[TaskCommit]:
        return [commit for commit in self._preview.commits if commit.task_id not in self._excluded_ids]

    def _accept(self) -> None:
        task_ids = tuple(dict.fromkeys(commit.task_id for commit in self._list_included_commits()))
        self.close(replace(self._request, task_ids=task_ids, max_landing_id=self._preview.max_landing_id))

    def _toggle_task(self, task_id: str) -> None:
        self._excluded_ids ^= {task_id}
        self._show_preview(self._preview)

    def _toggle_branch_per_task(self) -> None:
        request = replace(self._request, branch="", branch_per_task=not self._request.branch_per_task)
        self.run_operation("Preparing commits", self._load_preview(request))

    async def _choose_branch(self) -> None:
        label = "A new or existing branch. Leave it empty for the current one."
        if (name := await ask_text(self.harness_app, "Commit on", label, self._request.branch)) is not None:
            await self._load_preview(replace(self._request, branch=name.strip(), branch_per_task=False))

    async def _edit_message(self, commit: TaskCommit) -> None:
        message = await ask_text(self.harness_app, f"Message of {commit.task_id}", text=commit.message, multiline=True)
        if message and message.strip():
            await self._load_preview(
                replace(self._request, messages=self._request.messages | {commit.task_id: message})
            )

    async def _load_preview(self, request: CommitRequest) -> None:
        self.is_busy = True
        try:
            preview = await self.harness_app.engine.commits.preview_commits(request)
        finally:
            self.is_busy = False
        self._request = request
        self._show_preview(preview)

    def _show_preview(self, preview: CommitReport) -> None:
        self._preview = preview
        self.set_rows([*map(self._build_row, preview.commits), *map(render_skipped_row, preview.skipped_tasks)])

    def _build_row(self, commit: TaskCommit) -> ListRow[_Row]:
        is_excluded = commit.task_id in self._excluded_ids
        marker = ("○ ", "muted") if is_excluded else ("● ", "warning" if commit.warnings else "success")
        label = [marker, (f"{commit.task_id}  ", "muted"), (commit.subject, "muted" if is_excluded else "")]
        stacked = "stacked · " if commit.parent_branches else ""
        return ListRow(commit, label, [(stacked + pluralize(len(commit.paths), "file"), "muted")])
