"""Detects an agent that repeats a failing call, and breaks the loop."""

from collections.abc import Iterator, Sequence

from harness_tui.core.agent.agent import Agent
from harness_tui.core.errors import TurnHaltedError
from harness_tui.core.models.messages import AssistantMessage, Json, Message, ToolResult, create_note

WARNING_THRESHOLD, HALT_THRESHOLD = 3, 6
_LOOKBACK_MESSAGE_COUNT = 120  # messages

_CallSignatures = list[tuple[str, Json]]


async def detect_failure_loop(agent: Agent) -> None:
    failed_rounds = list(_iter_failed_rounds(agent.conversation.messages[-_LOOKBACK_MESSAGE_COUNT:]))
    repeat_count = failed_rounds.count(failed_rounds[0]) if failed_rounds else 0
    if repeat_count < WARNING_THRESHOLD:
        return
    names = ", ".join(dict.fromkeys(name for name, _ in failed_rounds[0]))
    if repeat_count >= HALT_THRESHOLD:
        raise TurnHaltedError(
            f"Stopped: the same {names} call failed {repeat_count} times. Say what to try instead.", "loop"
        )
    if repeat_count == WARNING_THRESHOLD:
        hint = "Repeating it will not help: read the error, then try something else or say what blocks you."
        agent.conversation.append(create_note(f"The same {names} call has now failed {repeat_count} times. {hint}"))


def _iter_failed_rounds(messages: Sequence[Message]) -> Iterator[_CallSignatures]:
    """Yield failed rounds, newest first, back to the last success, interruption or incoming message."""
    for message in reversed(messages):
        if isinstance(message, AssistantMessage):
            if not message.calls:
                return
            yield [(call.name, call.arguments) for call in message.calls]
        elif isinstance(message, ToolResult):
            if not message.is_error or message.summary == "interrupted":
                return
        elif message.origin in ("user", "mail", "cron"):
            return
