"""Token usage of an agent's context window by category, for `/context`."""

from collections import Counter

from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.token_estimator import estimate_json_tokens, estimate_message_tokens, estimate_text_tokens
from harness_tui.core.models.messages import AssistantMessage, Message, ToolResult

_ORIGIN_LABELS = {
    "user": "your messages",
    "parent": "your messages",
    "summary": "summaries",
    "note": "notes from the app",
}


class ContextBreakdown(Struct, frozen=True):
    agent: str
    model: str
    window: int
    used_tokens: int
    tokens_by_category: tuple[tuple[str, int], ...]  # estimates, scaled to add up to about `used_tokens`
    cache_resets: tuple[tuple[float, str], ...]  # the time and cause of each prompt cache reset


def build_context_breakdown(agent: Agent) -> ContextBreakdown:
    prompt, preamble = agent.conversation.prompt, agent.conversation.preamble
    context_tokens = sum(map(estimate_text_tokens, preamble.context.values())) if preamble else 0
    counts = Counter(
        {
            "system prompt": estimate_text_tokens(prompt.system) - context_tokens,
            "instructions, skills, memory": context_tokens,
            "tool definitions": estimate_json_tokens(prompt.tools) if prompt.tools else 0,
        }
    )
    for message in prompt.messages:
        counts[_get_category(message)] += estimate_message_tokens(message)
    used_tokens = agent.token_estimator.tokens
    parts = tuple((kind, count * used_tokens // counts.total()) for kind, count in counts.items() if count > 0)
    return ContextBreakdown(
        agent.name, agent.model.spec, agent.model.window, used_tokens, parts, tuple(agent.conversation.list_epochs())
    )


def _get_category(message: Message) -> str:
    if isinstance(message, AssistantMessage):
        return "replies and calls"
    if isinstance(message, ToolResult):
        return "tool results"
    return _ORIGIN_LABELS.get(message.origin, "mail, jobs and schedules")
