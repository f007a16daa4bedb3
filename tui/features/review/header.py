"""The facts above a review: check, author, cost, size, and the notice."""

from collections.abc import Sequence

from harness_tui.core.api.review import CheckStatus, ReviewRequest
from harness_tui.core.merge.patches import FilePatch
from harness_tui.core.text import format_cost, one_line, pluralize
from harness_tui.tui.rendering.text import Line, add_style, fit, join_lines, justify_line, pad_line

_CHECK_LABELS: dict[CheckStatus, Line] = {
    "passed": [("✓ check passed", "success")],
    "failed": [("✗ check failed", "bold error")],
    "none": [("○ no check", "muted")],
}


def format_check_status(status: CheckStatus) -> Line:
    return _CHECK_LABELS[status]


def format_line_counts(added_count: int, removed_count: int) -> Line:
    counts = ((added_count, "+", "success"), (removed_count, "−", "error"))
    return join_lines(([(f"{sign}{count:,}", style)] for count, sign, style in counts if count), (" ", ""))


def format_patch_size(files: Sequence[FilePatch]) -> Line:
    counts = format_line_counts(sum(file.added_count for file in files), sum(file.removed_count for file in files))
    return join_lines([[(pluralize(len({file.path for file in files}), "file"), "bold")], counts], ("  ", ""))


def format_task_facts(request: ReviewRequest) -> Line:
    """Return the check result, author and cost of `request`; nothing for a patch that is not a task's."""
    if not request.task_id:
        return []
    return join_lines(
        [
            format_check_status(request.check_status)
            if request.check_status != "none" or not request.check_command
            else [],
            [(request.author, "accent")] if request.author else [],
            [(format_cost(request.cost), "")] if request.cost else [],
            [(one_line(request.check_command, 200), "muted")] if request.check_command else [],
        ]
    )


def render_notice(notice: str, width: int, max_rows: int) -> list[Line]:
    """Return the headline of `notice` and its last lines, where a test runner reports the failures."""
    headline, *details = [line for line in notice.strip().split("\n") if line.strip()] or [""]
    if not headline:
        return []
    visible = details[max(len(details) - max_rows + 1, 0) :]
    hint = [("!", "bold accent"), (" show all ", "muted")]
    rows = [
        justify_line([("┃ ", "error"), (headline[:1000], "bold error")], hint, width),
        *(fit([("┃ ", "error"), (line[:1000], "")], width) for line in visible),
    ]
    return [add_style(pad_line(row, width), "removed") for row in rows]
