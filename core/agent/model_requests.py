"""Model requests: the next reply of a conversation, and side requests that stay out of its history."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.failover import ModelSelector
from harness_tui.core.agent.lifecycle import LifecycleCallbacks
from harness_tui.core.agent.system_prompt import prepare_prompt
from harness_tui.core.agent.tool import AnyTool
from harness_tui.core.agent.usage import UsageKey
from harness_tui.core.errors import HarnessError, TurnHaltedError
from harness_tui.core.events import PartialReplyDiscarded, ReplyUsageReported, Retrying, TextDelta, ThinkingDelta
from harness_tui.core.models.exchange import (
    InvalidToolCallError,
    ModelReply,
    Prompt,
    ProviderUnavailableError,
    RequestLimitError,
    RequestPurpose,
    RequestSizeError,
    StaleThinkingError,
    StreamListener,
    Usage,
)
from harness_tui.core.models.messages import AssistantMessage, Text, UserMessage, create_note

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model

MAX_CONTINUATIONS = 3
MAX_REQUEST_REPAIRS = 3
MAX_SIZE_REPAIRS = 8  # servers do not name their byte limit, so each repair halves the request
MAX_INVALID_CALL_RETRIES = 3
_BLOCKING_PURPOSES = ("summary", "hook", "goal")  # the turn waits for these side requests, so they may pause it
_TEXT_CALL_DETAIL = "it was written as text instead of through the tool-calling interface"


class UsageListener(StreamListener):
    """Records the usage of a request."""

    def __init__(self, agent: Agent, purpose: RequestPurpose) -> None:
        self.agent = agent
        self.purpose = purpose

    def on_usage(self, usage: Usage) -> None:
        session, billed_agent = self.agent.session, self.agent.parent or self.agent
        purpose = "subagent" if self.agent.parent and self.purpose == "turn" else self.purpose
        session.usage_tracker.record_usage(
            UsageKey(billed_agent.name, billed_agent.task, purpose, usage.model), usage, self.agent.name
        )
        session.emit(session.usage_tracker.build_usage_event(self.agent))


class ModelSwitchedError(Exception):
    """The agent has another model now, so a request that was sized for the previous one must be built again."""


class _FailoverListener(UsageListener):
    """Tells the retry loop of a request to `model` when to leave the request to `selector`."""

    def __init__(self, agent: Agent, purpose: RequestPurpose, selector: ModelSelector, model: Model) -> None:
        super().__init__(agent, purpose)
        self._selector = selector
        self.model = model

    def has_fallback(self) -> bool:
        return self._selector.has_fallback(self.model)

    def has_outage(self) -> bool:
        return self._selector.has_outage(self.model)


class _StreamingReplyListener(_FailoverListener):
    """Emits a reply's deltas, and buffers its text in case of an interruption."""

    def __init__(self, agent: Agent, selector: ModelSelector) -> None:
        super().__init__(agent, agent.role.purpose, selector, agent.model)
        self.text_chunks: list[str] = []

    def on_text(self, delta: str) -> None:
        self.text_chunks.append(delta)
        self.agent.set_activity("thinking")
        self.agent.session.emit(TextDelta(self.agent.name, delta))

    def on_thinking(self, delta: str) -> None:
        self.agent.set_activity("thinking")
        self.agent.session.emit(ThinkingDelta(self.agent.name, delta))

    def on_tool_call(self, name: str, char_count: int) -> None:
        self.agent.set_activity("thinking", f"writing {name}, {char_count // 1000} KB" if char_count >= 2000 else "")

    def on_retry(self, reason: str, attempt: int, delay_seconds: float) -> None:
        self.text_chunks.clear()
        self.agent.session.emit(Retrying(self.agent.name, reason, attempt, delay_seconds))
        self.agent.set_activity("retrying", reason)

    def on_usage(self, usage: Usage) -> None:
        self.agent.token_estimator.record_token_count(usage.prompt_tokens)
        super().on_usage(usage)
        if (flags := self.agent.session.config.flags).has_client or flags.include_partial_messages:
            counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
            self.agent.session.emit(ReplyUsageReported(self.agent.name, *counts))


async def request_next_reply(
    agent: Agent, callbacks: LifecycleCallbacks, tools: Mapping[str, AnyTool]
) -> AssistantMessage:
    """Return the model's next reply. After an invalid tool call, the model is told the cause and asked again.

    Raises `TurnHaltedError` if the call is still invalid after `MAX_INVALID_CALL_RETRIES` retries.
    """
    retry_count = 0
    while True:
        try:
            return await _request_complete_reply(agent, callbacks, tools)
        except InvalidToolCallError as error:
            if retry_count == MAX_INVALID_CALL_RETRIES:
                message_prefix = (
                    f"Stopped after {retry_count + 1} invalid tool calls, none of which was run ({error.detail})"
                )
                hint = "enable the server's tool call parser for this model, or choose another model"
                raise TurnHaltedError(f"{message_prefix}; {hint}.", "invalid_tool_call") from None
            retry_count += 1
            instruction = "Make a real tool call with valid arguments. To quote a call instead, put it in inline code."
            agent.add_notice(f"{error} It is asked to repeat the call.")
            agent.conversation.append(create_note(f"Your tool call was not run: {error.detail}. {instruction}"))


def _contains_text_call(agent: Agent, text: str) -> bool:
    from harness_tui.core.agent.text_tool_calls import contains_text_tool_call

    return contains_text_tool_call(text, [tool.name for tool in agent.conversation.prompt.tools])


async def _request_complete_reply(
    agent: Agent, callbacks: LifecycleCallbacks, tools: Mapping[str, AnyTool]
) -> AssistantMessage:
    """Request a reply, continue it up to `MAX_CONTINUATIONS` times if it stops early, and join the pieces."""
    text = ""
    for _ in range(MAX_CONTINUATIONS + 1):
        reply = await _send_request(agent, callbacks, tools)
        message = reply.message
        if reply.stop_reason == "refused":
            raise TurnHaltedError(
                f"The model declined to answer{f' ({reply.detail})' if reply.detail else ''}.", "refusal"
            )
        if reply.stop_reason == "done":
            if not message.calls and _contains_text_call(agent, text + message.text or reply.trailing_thinking):
                raise InvalidToolCallError(_TEXT_CALL_DETAIL)
            if not (message.parts or text or agent.last_text):
                agent.add_notice("The model's reply was empty; send a message to continue.", "warning")
            return AssistantMessage((Text(text + message.text), *message.calls)) if text else message
        text += message.text
        if reply.stop_reason == "truncated":
            truncation_note = (
                f"Your {reply.detail} call was not run: make it in smaller pieces." if reply.detail else ""
            )
            instruction = truncation_note or "Continue exactly where it stopped."
            agent.conversation.append(create_note(f"Your reply was cut off at the output limit. {instruction}"))
    raise TurnHaltedError(
        "The reply keeps being cut off at the model's output limit; ask for less at once.", "max_tokens"
    )


async def _send_request(agent: Agent, callbacks: LifecycleCallbacks, tools: Mapping[str, AnyTool]) -> ModelReply:
    repair_count = 0
    selector = ModelSelector(agent, UsageListener(agent, "probe"))
    while True:
        model = await selector.select_model()
        if (preamble := agent.conversation.preamble) and preamble.model != model.spec:
            prepare_prompt(agent, callbacks.context_providers, tools)  # before the callbacks that add tools to it
        for callback in callbacks.before_request:
            await callback(agent)
        prepare_prompt(agent, callbacks.context_providers, tools)
        await agent.loop.prepare_model_call(agent, agent.model)
        if agent.model is not model or not agent.session.models.outages.is_available(model.spec):
            continue  # the model changed or failed while the request was being prepared
        try:
            return await _stream_reply(agent, selector)
        except (RequestLimitError, StaleThinkingError) as error:
            repair_count += 1
            max_repairs = MAX_SIZE_REPAIRS if isinstance(error, RequestSizeError) else MAX_REQUEST_REPAIRS
            if repair_count > max_repairs or not await _repair_request(agent, callbacks, error):
                raise
        except HarnessError as error:
            if not selector.record_failure(model, error):
                raise


async def _repair_request(
    agent: Agent, callbacks: LifecycleCallbacks, error: RequestLimitError | StaleThinkingError
) -> bool:
    if isinstance(error, StaleThinkingError):
        agent.conversation.start_epoch("the server refused earlier thinking")
        return True
    return any([await callback(agent, error) for callback in callbacks.on_request_limit])


async def _stream_reply(agent: Agent, selector: ModelSelector) -> ModelReply:
    listener, message = _StreamingReplyListener(agent, selector), None
    agent.set_activity("thinking")
    try:
        reply = await agent.model.complete(
            agent.conversation.prompt, agent.gateway_name, agent.role.purpose, listener, effort=agent.effort
        )
        message = reply.message
        selector.record_success(listener.model)  # its notice precedes the reply
        if reply.stop_reason == "refused":
            message = _build_text_message(message.text, agent)
        return reply
    except ProviderUnavailableError:
        raise  # the request is repeated, and no API accepts a history that ends with a partial reply
    except BaseException:
        message = _build_text_message("".join(listener.text_chunks), agent)
        raise
    finally:
        if message and message.parts:
            agent.conversation.append(message)
        else:
            agent.session.emit(PartialReplyDiscarded(agent.name))


def _build_text_message(text: str, agent: Agent) -> AssistantMessage:
    """Build the message to store for an incomplete reply: its text, without calls or unsigned thinking."""
    return AssistantMessage((Text(text),) if text.strip() else (), agent.model.spec)


async def send_side_request(agent: Agent, purpose: RequestPurpose, prompt: Prompt, model: Model) -> ModelReply:
    """Send `prompt` outside the conversation's history, billed to `agent`, to `model` or during its outage a fallback.

    A summary follows the agent's own model, and raises `ModelSwitchedError` if that changes.
    """
    effort = agent.effort if purpose in ("summary", "btw") else ""  # another effort would miss the prompt cache
    requested_model = None if purpose == "summary" else model
    selector = ModelSelector(agent, UsageListener(agent, "probe"), requested_model, purpose in _BLOCKING_PURPOSES)
    while True:
        selected_model = await selector.select_model()
        if selected_model is not model and not requested_model:
            raise ModelSwitchedError
        try:
            await agent.loop.prepare_model_call(agent, selected_model)
            listener = _FailoverListener(agent, purpose, selector, selected_model)
            reply = await selected_model.complete(prompt, agent.gateway_name, purpose, listener, effort=effort)
        except HarnessError as error:
            if not selector.record_failure(selected_model, error):
                raise
        else:
            selector.record_success(selected_model)
            return reply


async def query_small_model(
    agent: Agent, purpose: RequestPurpose, system: str, question: str, model: Model | None = None
) -> str:
    """Send `question` without tools to `model`, by default the small model."""
    model = model or agent.session.models.get_small_model(agent.model)
    return (await send_side_request(agent, purpose, Prompt(system, (), [UserMessage(question)]), model)).message.text
