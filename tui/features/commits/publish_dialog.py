"""/pr: shows every commit that will be pushed and every pull request that will be opened, and asks once."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness_tui.core.api.commits import CommitRequest, Layout, PlannedPullRequest, PublishPlan, SkippedTask
from harness_tui.core.text import pluralize
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.prompts import ask_text
from harness_tui.tui.features.commits.list_dialog import ListDialog, ListRow
from harness_tui.tui.features.commits.rendering import render_commit, render_skipped_row
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_quote

_Row = PlannedPullRequest | SkippedTask
_MAX_LISTED_COMMITS = 200


class PublishDialog(ListDialog[PublishPlan, _Row]):
    """The result is the plan that the user approved."""

    escape_label = "cancel"
    frame_style = "warning"
    empty_message = "There is nothing to push in this layout."

    def __init__(self, request: CommitRequest, plan: PublishPlan) -> None:
        super().__init__("Open pull requests")
        self._request = request
        self._plan = plan

    def on_mount(self) -> None:
        self._show_plan(self._plan)

    def render_summary(self) -> Line:
        plan = self._plan
        commit_ids = {commit for each in plan.pull_requests for commit, _ in each.existing_commits}
        commit_count = len(commit_ids) + sum(len(each.new_commits) for each in plan.pull_requests)
        branches = pluralize(len(plan.pull_requests), "branch", "branches")
        return [
            (f"Push {pluralize(commit_count, 'commit')} on {branches}", "bold"),
            (" to ", ""),
            (plan.remote, "accent"),
            (f"  {plan.remote_url}", "muted"),
        ]

    def build_detail(self, value: _Row) -> DocumentParts:
        if isinstance(value, SkippedTask):
            return [[(value.reason, "warning")]]
        parts: list[DocumentPart] = [[(value.branch, "accent"), (" into ", "muted"), (value.base, "accent")]]
        if value.existing_commits:
            count = pluralize(len(value.existing_commits), "earlier commit")
            parts += ["", [(f"Also pushes {count} that the remote lacks:", "warning")]]
            listed = value.existing_commits[-_MAX_LISTED_COMMITS:]
            parts += [[(f"  {commit[:7]} ", "muted"), (subject, "")] for commit, subject in listed]
        parts += ["", render_quote([[(value.body, "")]])] if value.body else []
        return [*parts, *(part for commit in value.new_commits for part in ("", *render_commit(commit)))]

    def get_choices(self) -> Sequence[Choice]:
        choices = [Choice("y", "push and open", lambda: self.close(self._plan))] if self._plan.pull_requests else []
        if isinstance(planned := self.selected_value, PlannedPullRequest):
            choices.append(Choice("e", "edit", lambda: self.run_operation("", self._edit_text(planned))))
        layout: Layout = "single" if self._plan.layout == "per_task" else "per_task"
        label = "one pull request" if layout == "single" else "one per task"
        return [*choices, Choice("p", label, lambda: self.run_operation("Preparing", self._load_plan(layout)))]

    async def _edit_text(self, planned: PlannedPullRequest) -> None:
        text = f"{planned.title}\n\n{planned.body}".strip()
        label = "The first line is the title."
        if not (text := (await ask_text(self.harness_app, "Pull request", label, text, multiline=True) or "").strip()):
            return
        title, _, body = text.partition("\n")
        edited = replace(planned, title=title.strip(), body=body.strip())
        pull_requests = tuple(edited if each is planned else each for each in self._plan.pull_requests)
        self._show_plan(replace(self._plan, pull_requests=pull_requests))

    async def _load_plan(self, layout: Layout) -> None:
        self.is_busy = True
        try:
            self._show_plan(await self.harness_app.engine.commits.plan_pull_requests(self._request, layout))
        finally:
            self.is_busy = False

    def _show_plan(self, plan: PublishPlan) -> None:
        self._plan = plan
        self.set_rows([*map(_build_row, plan.pull_requests), *map(render_skipped_row, plan.skipped_tasks)])


def _build_row(planned: PlannedPullRequest) -> ListRow[_Row]:
    has_warning = planned.existing_commits or any(commit.warnings for commit in planned.new_commits)
    task_label = planned.task_ids[0] if len(planned.task_ids) == 1 else pluralize(len(planned.task_ids), "task")
    label = [("● ", "warning" if has_warning else "success"), (f"{task_label}  ", "muted"), (planned.title, "")]
    commits = pluralize(len(planned.existing_commits) + len(planned.new_commits), "commit")
    is_stacked = any(commit.parent_branches for commit in planned.new_commits)
    return ListRow(planned, label, [(f"{'stacked · ' * is_stacked}{commits}", "muted")])
