"""The cases of `harness-tui live-test` that need only a model. Each returns a sentence about what it verified."""

import base64
import io
import re
from collections.abc import Awaitable, Callable

from harness_tui.core.models.exchange import (
    InvalidToolCallError,
    ModelError,
    ModelReply,
    Prompt,
    StreamListener,
    ToolSpec,
    Usage,
)
from harness_tui.core.models.messages import AssistantMessage, Image, Thinking, ToolCall, ToolResult, UserMessage
from harness_tui.core.models.model import Model
from harness_tui.core.text import one_line, pluralize

_SYSTEM_PROMPT = "You are a test assistant. Answer in one short sentence."
_LOOKUP_SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
_LOOKUP_TOOL = ToolSpec("look_up_code", "Return the code number of a name.", _LOOKUP_SCHEMA)
_LOOKUP_QUESTION = UserMessage("Call look_up_code with the name alpha, and tell me its code number.")
_CODE = "4817"
_CACHED_LINE_COUNT = 500  # about 5,000 tokens, which is above every provider's minimum for caching


class ModelMismatchError(Exception):
    """The server accepted the requests, but the reply does not show what the case tests."""


class CaseClient(StreamListener):
    """Sends the requests of one case, and records their deltas, retries and costs."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.delta_count = 0
        self.retry_reasons: list[str] = []
        self.costs: list[float | None] = []

    async def request_reply(self, prompt: Prompt) -> ModelReply:
        """Send `prompt`, and append the reply to it."""
        try:
            reply = await self.model.complete(prompt, "lead", "turn", self, fail_fast=True)
        except InvalidToolCallError as error:
            raise ModelMismatchError(str(error)) from None
        prompt.messages.append(reply.message)
        return reply

    def on_text(self, delta: str) -> None:
        self.delta_count += 1

    def on_retry(self, reason: str, attempt: int, delay_seconds: float) -> None:
        self.retry_reasons.append(reason)

    def on_usage(self, usage: Usage) -> None:
        self.costs.append(usage.cost)


def _require_text(reply: ModelReply, expected: str) -> None:
    if not re.search(rf"\b{expected}\b", reply.message.text.lower()):
        raise ModelMismatchError(f"Expected {expected!r} in the reply, got {one_line(reply.message.text, 80)!r}.")


async def check_streaming(client: CaseClient) -> str:
    reply = await client.request_reply(Prompt(_SYSTEM_PROMPT, (), [UserMessage("What is the capital of France?")]))
    if not (reply.usage.prompt_tokens and reply.usage.output_tokens):
        raise ModelError("The server reports no token counts, so costs, budgets and compaction would be inexact.")
    _require_text(reply, "paris")
    counts = f"{reply.usage.prompt_tokens:,} input and {reply.usage.output_tokens:,} output tokens"
    return f"The reply came in {pluralize(client.delta_count, 'delta')}, with {counts}."


async def check_tool_round(client: CaseClient) -> str:
    prompt = Prompt(_SYSTEM_PROMPT, (_LOOKUP_TOOL,), [_LOOKUP_QUESTION])
    message = (await client.request_reply(prompt)).message
    if not message.calls or message.calls[0].parse_error:
        raise ModelMismatchError(f"The model made no valid tool call, and wrote {one_line(message.text, 80)!r}.")
    prompt.messages += [ToolResult(call.id, call.name, _CODE) for call in message.calls]
    _require_text(await client.request_reply(prompt), _CODE)
    has_thinking = any(isinstance(part, Thinking) for part in message.parts)
    return f"A call and its result were accepted{', with the replayed thinking' if has_thinking else ''}."


async def check_foreign_history(client: CaseClient) -> str:
    calls = [ToolCall(f"toolu_01Live{name}", _LOOKUP_TOOL.name, {"name": name}) for name in ("alpha", "beta")]
    reply = AssistantMessage((Thinking("I need both.", {"signature": "foreign"}), *calls), "other:model", "anthropic")
    results = [
        ToolResult(calls[0].id, calls[0].name, _CODE),
        ToolResult(calls[1].id, calls[1].name, "No such name.", is_error=True),
    ]
    await client.request_reply(Prompt(_SYSTEM_PROMPT, (_LOOKUP_TOOL,), [_LOOKUP_QUESTION, reply, *results]))
    return "Another model's parallel calls were accepted, as after a failover."


async def check_image(client: CaseClient) -> str:
    from PIL import Image as PillowImage

    PillowImage.new("RGB", (64, 64), "red").save(data := io.BytesIO(), "PNG")
    image = Image("image/png", base64.b64encode(data.getvalue()).decode())
    question = UserMessage("Which colour is this image?", images=(image,))
    reply = await client.request_reply(Prompt(_SYSTEM_PROMPT, (), [question]))
    if any("the images" in reason for reason in client.retry_reasons):
        raise ModelMismatchError("The server takes no images, so they are replaced by a note.")
    _require_text(reply, "red")
    return "The model named the colour of an image."


async def check_prompt_cache(client: CaseClient) -> str:
    await client.model.ensure_ready()
    line_count = min(_CACHED_LINE_COUNT, client.model.window // 40)
    table = "\n".join(f"Entry {number} has the code {number * 7}." for number in range(line_count))
    prompt = Prompt(f"{_SYSTEM_PROMPT}\n{table}", (), [UserMessage("What is the code of entry 3?")], "live-test")
    await client.request_reply(prompt)
    prompt.messages.append(UserMessage("And of entry 4?"))
    usage = (await client.request_reply(prompt)).usage
    if not usage.cache_read_tokens:
        raise ModelMismatchError("The server reported no cached tokens for a repeated prompt.")
    return f"{usage.cache_read_tokens:,} of {usage.prompt_tokens:,} input tokens were read from the cache."


MODEL_CASES: dict[str, Callable[[CaseClient], Awaitable[str]]] = {
    "streaming": check_streaming,
    "tools": check_tool_round,
    "failover": check_foreign_history,
    "image": check_image,
    "cache": check_prompt_cache,
}
