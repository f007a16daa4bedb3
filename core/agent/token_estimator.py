"""Estimates the next request's tokens: the server's last count plus an estimate for later messages."""

from collections.abc import Iterable

import msgspec

from harness_tui.core.agent.conversation import Conversation
from harness_tui.core.models.messages import AssistantMessage, Message, ToolCall

BYTES_PER_TOKEN = 3.7
IMAGE_TOKENS = 1600
_MESSAGE_OVERHEAD_TOKENS = 12  # roles, ids and punctuation
_MIN_REPORTED_RATIO = 0.3  # Ollama silently drops old messages, and reports only what it kept


def estimate_text_tokens(text: str) -> int:
    return int(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def estimate_message_tokens(message: Message) -> int:
    if not isinstance(message, AssistantMessage):
        return _MESSAGE_OVERHEAD_TOKENS + estimate_text_tokens(message.text) + IMAGE_TOKENS * len(message.images)
    return sum(
        _MESSAGE_OVERHEAD_TOKENS
        + (estimate_json_tokens(part.arguments) if isinstance(part, ToolCall) else estimate_text_tokens(part.text))
        for part in message.parts
    )


def estimate_history_tokens(messages: Iterable[Message]) -> int:
    return sum(map(estimate_message_tokens, messages))


def estimate_json_tokens(value: object) -> int:
    return int(len(msgspec.json.encode(value)) / BYTES_PER_TOKEN)


class TokenEstimator:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._epoch = self._message_count = self._estimated_tokens = 0
        self._last_measurement = (0, 0)  # the server's count and our estimate, for the same request
        self.scale_factor = 1.0  # actual tokens per estimated token

    @property
    def tokens(self) -> int:
        estimate = self._update_estimate()
        reported, previous_estimate = self._last_measurement
        return reported + int((estimate - previous_estimate) * self.scale_factor)

    def record_token_count(self, tokens: int) -> None:
        """Calibrate the estimate with `tokens`, the server's count for the current conversation."""
        estimate = self._update_estimate()
        if tokens > estimate * _MIN_REPORTED_RATIO:
            self._last_measurement = (tokens, estimate)
            self.scale_factor = min(2.0, max(0.7, tokens / (estimate or 1)))

    def _update_estimate(self) -> int:
        prompt = self._conversation.prompt
        if self._epoch != self._conversation.epoch:
            self._epoch = self._conversation.epoch
            self._message_count = 0
            self._last_measurement = (0, 0)
            self._estimated_tokens = estimate_text_tokens(prompt.system) + estimate_json_tokens(prompt.tools)
        self._estimated_tokens += estimate_history_tokens(prompt.messages[self._message_count :])
        self._message_count = len(prompt.messages)
        return self._estimated_tokens
