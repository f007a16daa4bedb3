"""/commit and /pr."""

from harness_tui.core.api.commits import CommitRequest
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import format_list
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command


def _parse_request(arguments: str) -> CommitRequest:
    """Parse the arguments of `harness-tui tasks commit`. Raises `HarnessError` for an unknown option."""
    words = iter(arguments.replace(",", " ").replace("--branch=", "--branch ").split())
    task_ids, branch, branch_per_task = [], "", False
    for word in words:
        if word == "--branch-per-task":
            branch_per_task = True
        elif word == "--branch" and (name := next(words, "")):
            branch = name
        elif word.startswith("-"):
            raise HarnessError(f"{word} is not --branch NAME or --branch-per-task.", "invalid_argument")
        elif word.lower() not in ("task", "tasks", "all"):
            task_ids.append(word)
    return CommitRequest(task_ids=tuple(task_ids), branch=branch, branch_per_task=branch_per_task)


async def commit_tasks(app: BaseApp, arguments: str) -> None:
    from harness_tui.tui.features.commits.commit_dialog import CommitDialog

    track_operation = app.main_screen.progress_indicators.track_operation
    request = _parse_request(arguments)
    with track_operation("Preparing commits"):
        report = await app.engine.commits.preview_commits(request)
    if report.commits:
        if not (accepted_request := await app.show_dialog(CommitDialog(request, report))):
            return
        with track_operation("Committing"):
            report = await app.engine.commits.commit_tasks(accepted_request)
    level = "warning" if report.has_blocked_tasks else "success" if report.commits else "info"
    app.show_notice("\n".join(report.format_lines()), level)  # type: ignore[arg-type]


async def publish_tasks(app: BaseApp, arguments: str) -> None:
    from harness_tui.tui.features.commits.publish_dialog import PublishDialog
    from harness_tui.tui.features.commits.status_dialog import PullRequestsDialog

    commits, track_operation = app.engine.commits, app.main_screen.progress_indicators.track_operation
    if arguments.strip().lower() != "status":
        request = _parse_request(arguments)
        if request.branch:
            raise HarnessError(
                "/pr names its branches itself; switch to a branch to push that one.", "invalid_argument"
            )
        with track_operation("Preparing pull requests"):
            plan = await commits.plan_pull_requests(request, "per_task" if request.branch_per_task else None)
        if plan.pull_requests or plan.skipped_tasks:
            if accepted_plan := await app.show_dialog(PublishDialog(request, plan)):
                with track_operation("Pushing"):
                    results = await commits.publish(accepted_plan)
                for each in results:
                    if each.error:
                        app.show_notice(f"Pushed {each.branch}, and opened no pull request: {each.error}", "error")
                    else:
                        tasks = f" for {format_list(each.task_ids)}" if each.task_ids else ""
                        app.show_notice(f"{'Opened' if each.is_new else 'Updated'} {each.url}{tasks}", "success")
            return
    if pull_requests := await commits.list_pull_requests():
        await app.show_dialog(PullRequestsDialog(pull_requests))
    else:
        app.show_notice("No landed task is waiting for a pull request, and none has been opened from here.")


COMMANDS = [
    Command(
        "commit",
        "Make one commit for each landed task",
        commit_tasks,
        argument_hint="[ID...] [--branch NAME | --branch-per-task]",
        is_overridable=True,
    ),
    Command(
        "pr",
        "Push landed tasks and open pull requests, or see their checks and comments",
        publish_tasks,
        argument_hint="[ID... | status]",
        is_overridable=True,
    ),
]
