"""/diff and /review."""

from functools import partial

from harness_tui.core.api.review import CheckStatus, ReviewRequest
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.tasks import format_task_id, parse_id_number
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command

_CHECK_STATUS_BY_HISTORY_KIND: dict[str, CheckStatus] = {"check_passed": "passed", "check_failed": "failed"}


async def show_diff(app: BaseApp, arguments: str) -> None:
    from harness_tui.tui.features.review.screen import ReviewScreen  # not needed at start-up

    task_id = format_task_id(number) if (number := parse_id_number(arguments)) else ""
    if arguments and not task_id:
        raise HarnessError("Type /diff for all changes so far, or /diff 3 for those of task 3.")
    screen = ReviewScreen(
        f"Changes of {task_id}" if task_id else "Changes in this conversation",
        partial(_load_changes, app, task_id),
        partial(app.engine.review.send_comments, task_id),
        can_approve=False,
        empty_message=f"{task_id} has no changes, landed or in a worktree." if task_id else "No changes so far.",
    )
    await app.show_dialog(screen)


async def _load_changes(app: BaseApp, task_id: str) -> ReviewRequest:
    if not task_id:
        return ReviewRequest("", "", await app.engine.rewind.get_diff())
    details = await app.engine.tasks.get_details(task_id)
    statuses = (_CHECK_STATUS_BY_HISTORY_KIND.get(entry.kind) for entry in reversed(details.history))
    return ReviewRequest(
        task_id,
        details.task.subject,
        await app.engine.worktrees.get_diff(task_id),
        author=details.task.owner or "",
        check_status=next(filter(None, statuses), "none"),
        check_command=details.task.check,
        cost=details.cost,
    )


async def review_task(app: BaseApp, arguments: str) -> None:
    from harness_tui.tui.features.review.screen import ReviewScreen

    review_api = app.engine.review
    if task_id := arguments.strip() or await _choose_task(app):
        if (await app.engine.tasks.get_task(task_id)).attempt_count:
            await _compare_attempts(app, task_id)
            return
        request = await review_api.get_request(task_id)
        submit = partial(review_api.submit_decision, request.task_id, request.revision)
        await app.show_dialog(ReviewScreen(f"Review {request.task_id}", request, submit))


async def _compare_attempts(app: BaseApp, task_id: str) -> None:
    from harness_tui.tui.features.review.comparison import ComparisonScreen

    if attempt_id := await app.show_dialog(ComparisonScreen(await app.engine.review.get_comparison(task_id))):
        await app.engine.review.choose_attempt(attempt_id)


async def _choose_task(app: BaseApp) -> str | None:
    """Return the only task in review, or the one that the user picks."""
    from harness_tui.tui.dialogs.picker import Picker, PickerItem

    tasks = await app.engine.review.list_open_reviews()
    if not tasks:
        raise HarnessError("No task is in review. /diff shows the changes so far.", "not_found")

    if len(tasks) == 1:
        return tasks[0].id
    picker = Picker("Tasks in review", [PickerItem(task.id, task.title, task.owner) for task in tasks])
    return await app.show_dialog(picker)


COMMANDS = [
    Command("diff", "Show the changes so far, or a task's", show_diff, argument_hint="[TASK]"),
    Command("review", "Approve a task in review, or request changes", review_task, "[TASK]", is_overridable=True),
]
