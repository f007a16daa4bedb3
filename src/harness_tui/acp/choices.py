"""Converts user requests to ACP permission requests, the only kind of question that every editor supports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from harness_tui.acp.updates import make_code_content, make_text_content, parse_diff_edits
from harness_tui.core.api.agents import BudgetRequest, QuestionRequest
from harness_tui.core.api.mcp import FormElicitation, FormResponse, UrlElicitation
from harness_tui.core.api.review import AttemptChoiceRequest, ReviewDecision, ReviewRequest
from harness_tui.core.api.skills import ExternalFilesRequest
from harness_tui.core.events import UserRequest
from harness_tui.core.merge.events import ProjectCheckRequest
from harness_tui.core.safety.requests import (
    CONNECT_SCOPE_NOTE,
    PermissionAnswer,
    PermissionRequest,
    PlanAnswer,
    PlanRequest,
)
from harness_tui.core.settings.trust import TrustItem
from harness_tui.core.team.events import PlanDecision, PlanReviewRequest
from harness_tui.core.text import escape_control_chars
from harness_tui.core.worktrees.events import BranchSwitchRequest


class FreeTextAnswer:
    """Sentinel: the user's next prompt is the answer."""


class ChoiceOption(Struct, frozen=True):
    label: str
    answer: object
    kind: Literal["allow_once", "allow_always", "reject_once"] = "allow_once"


class EditorChoice(Struct, frozen=True):
    title: str
    content: list[Any]
    options: list[ChoiceOption]


def build_choice(request: UserRequest, directory: Path, path: Path | None) -> EditorChoice | None:
    """Return the choice for `request`, or None if options cannot express it. `path` is the pending call's file."""
    match request:
        case PermissionRequest():
            return _build_permission_choice(request, directory, path)
        case PlanRequest():
            options = [
                ChoiceOption(f"Go ahead in {request.mode} mode", PlanAnswer(request.mode)),
                ChoiceOption("Go ahead, asking before each change", PlanAnswer("ask")),
                ChoiceOption("Keep planning", PlanAnswer(None), "reject_once"),
            ]
            return EditorChoice("Carry out this plan?", [make_text_content(request.plan)], options)
        case PlanReviewRequest():
            title = f"{request.teammate}'s plan for {request.task}"
            return EditorChoice(
                title,
                [make_text_content(request.plan)],
                _build_yes_no_options("Approve", PlanDecision(True), "Reject", PlanDecision(False)),
            )
        case ReviewRequest():
            patch = escape_control_chars(request.patch)
            notice = [make_code_content(escape_control_chars(request.notice))] if request.notice else []
            options = [
                *_build_yes_no_options("Approve", ReviewDecision(True), "Request changes", FreeTextAnswer),
                ChoiceOption("Decide later", None, "reject_once"),
            ]
            title = escape_control_chars(f"Review {request.task_id}: {request.subject}")
            return EditorChoice(title, [*notice, make_code_content(patch or "No changes.")], options)
        case AttemptChoiceRequest():
            passed = {f"{each.id} ({each.model})": each for each in request.attempts if each.check_status != "failed"}
            content = [
                make_code_content(escape_control_chars(f"{label}\n{each.patch}")) for label, each in passed.items()
            ]
            options = [ChoiceOption(label, each.id, "allow_once") for label, each in passed.items()]
            title = escape_control_chars(f"Choose an attempt at {request.task_id}: {request.subject}")
            return EditorChoice(title, [*content], [*options, ChoiceOption("Let the lead choose", None, "reject_once")])
        case BudgetRequest():
            title = f"The budget of ${request.limit_usd:.2f} for {request.scope} is spent"
            return EditorChoice(
                title, [], _build_yes_no_options(f"Allow ${request.increment_usd:.2f} more", True, "Stop", False)
            )
        case BranchSwitchRequest():
            title = f"Land on {request.current_branch} the work that began on {request.original_branch}?"
            return EditorChoice(title, [], _build_yes_no_options("Land it here", True, "Do not land", False))
        case ProjectCheckRequest():
            title = escape_control_chars(f"Check every task with the new merge.check in {request.source}?")
            options = _build_yes_no_options("Use it from now on", True, "Go on without it", False)
            return EditorChoice(title, [make_code_content(escape_control_chars(request.command))], options)
        case ExternalFilesRequest():
            item_list = make_code_content(
                "\n".join(
                    escape_control_chars(f"{trust_item.value}, for {trust_item.source}")
                    for trust_item in request.trust_items
                )
            )
            options = [
                ChoiceOption("Read them from now on", True, "allow_always"),
                ChoiceOption("Leave them out", False, "reject_once"),
            ]
            return EditorChoice("Read files outside the project?", [item_list], options)
        case QuestionRequest():
            options = [ChoiceOption(text, text) for text in request.options]
            return EditorChoice(
                request.question, [], [*options, ChoiceOption("Type an answer", FreeTextAnswer, "reject_once")]
            )
        case UrlElicitation():
            content = [
                make_code_content(escape_control_chars(request.message)),
                make_text_content(f"Open this page:\n\n<{escape_control_chars(request.url)}>"),
            ]
            return EditorChoice(
                f"MCP server {request.server}", content, _build_yes_no_options("Go on", True, "Decline", False)
            )
        case FormElicitation() if not any(
            form_field.required and form_field.default is None for form_field in request.fields
        ):
            lines = [request.message, *(f"{b.label}: {b.default}" for b in request.fields if b.default is not None)]
            options = _build_yes_no_options("Accept", FormResponse({}), "Decline", FormResponse(None))
            return EditorChoice(
                f"MCP server {request.server}", [make_code_content(escape_control_chars("\n".join(lines)))], options
            )
    return None


def format_text_question(request: UserRequest) -> str:
    """Return the question that the user's next prompt answers, after `FreeTextAnswer` was chosen for `request`."""
    if isinstance(request, ReviewRequest):
        return f"What should change in {request.task_id}? Your next message goes to its author."
    assert isinstance(request, QuestionRequest)
    return request.question


def build_trust_choice(trust_items: Sequence[TrustItem]) -> EditorChoice:
    item_list = "\n".join(
        escape_control_chars(f"{trust_item.source}: {trust_item.setting} = {trust_item.value}")
        for trust_item in trust_items
    )
    options = [ChoiceOption("Trust", True, "allow_always"), ChoiceOption("Go on without", False, "reject_once")]
    return EditorChoice("Trust what this project wants to run or change?", [make_code_content(item_list)], options)


def _build_permission_choice(request: PermissionRequest, directory: Path, path: Path | None) -> EditorChoice:
    content_blocks: list[Any] = (
        parse_diff_edits(escape_control_chars(request.detail), directory, path) if request.action == "edit" else []
    )
    content_blocks = content_blocks or [
        make_code_content(escape_control_chars(text)) for text in (request.subject, request.detail) if text
    ]
    once, deny = _build_yes_no_options("Allow once", PermissionAnswer("once"), "Deny", PermissionAnswer("deny"))
    always = ChoiceOption(
        f"Always allow {escape_control_chars(', '.join(request.suggested_rules))}",
        PermissionAnswer("always"),
        "allow_always",
    )
    is_connection = request.action == "connect"
    title = escape_control_chars(f"{request.action}{' to' * is_connection} {request.subject}")
    reason = f"{request.reason} {CONNECT_SCOPE_NOTE}" if is_connection else request.reason
    return EditorChoice(
        title,
        [*content_blocks, make_text_content(reason)],
        [once, always, deny] if request.suggested_rules else [once, deny],
    )


def _build_yes_no_options(
    accept_label: str, accept_answer: object, reject_label: str, reject_answer: object
) -> list[ChoiceOption]:
    return [ChoiceOption(accept_label, accept_answer), ChoiceOption(reject_label, reject_answer, "reject_once")]
