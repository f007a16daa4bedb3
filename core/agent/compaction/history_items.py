"""Groups a history into rounds, so that it can be split without separating a call from its result."""

import json
from collections.abc import Iterable

from msgspec import Struct

from harness_tui.core.models.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage


class Round(Struct, frozen=True):
    reply: AssistantMessage
    results: tuple[ToolResult, ...]

    def list_answered_calls(self) -> list[tuple[ToolCall, ToolResult]]:
        results = {result.call_id: result for result in self.results}
        return [(call, results[call.id]) for call in self.reply.calls if call.id in results]


HistoryItem = Round | UserMessage


def split_into_rounds(messages: Iterable[Message]) -> list[HistoryItem]:
    """Group `messages` into rounds. A result whose call was lost to database corruption is omitted."""
    steps: list[HistoryItem] = []
    round_indexes: dict[str, int] = {}
    for message in messages:
        if isinstance(message, UserMessage):
            steps.append(message)
        elif isinstance(message, AssistantMessage):
            round_indexes |= {call.id: len(steps) for call in message.calls}
            steps.append(Round(message, ()))
        elif (round_index := round_indexes.get(message.call_id)) is not None and isinstance(
            call_round := steps[round_index], Round
        ):
            steps[round_index] = Round(call_round.reply, (*call_round.results, message))
    return steps


def flatten_rounds(steps: Iterable[HistoryItem]) -> list[Message]:
    messages: list[Message] = []
    for step in steps:
        messages += [step.reply, *step.results] if isinstance(step, Round) else [step]
    return messages


def filter_rounds(steps: Iterable[HistoryItem]) -> list[Round]:
    return [step for step in steps if isinstance(step, Round)]


def format_history_item(step: HistoryItem, max_result_chars: int | None = None) -> str:
    """Format `step` as text for an archive file or a summary request."""

    def truncate_text(text: str) -> str:
        if max_result_chars is None or len(text) <= max_result_chars:
            return text
        return f"{text[: max_result_chars // 2]} [...] {text[-max_result_chars // 2 :]}"

    if isinstance(step, UserMessage):
        return f"[{step.origin} {step.sender}".rstrip() + f"]\n{step.text}\n"
    results = {result.call_id: result.text for result in step.results}
    lines = [f"[you]\n{step.reply.text}"] if step.reply.text else []
    for call in step.reply.calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        lines.append(f"[{call.name}] {truncate_text(arguments)}\n{truncate_text(results.get(call.id, ''))}")
    return "\n".join(lines) + "\n"
