"""Answers the user's question about a conversation without adding to it."""

from contextlib import suppress

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.compaction.history_items import format_history_item, split_into_rounds
from harness_tui.core.agent.model_requests import send_side_request
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.exchange import (
    InvalidToolCallError,
    ModelError,
    Prompt,
    RequestLimitError,
    StaleThinkingError,
)
from harness_tui.core.models.messages import UserMessage, create_note

_INSTRUCTION = (
    "The user asks a side question while your work goes on separately. Answer it briefly, from what you already know. "
    "Call no tool, and promise no action. A call without a result is still running."
)
_MAX_RESULT_CHARS = 1500


async def answer_side_question(agent: Agent, question: str) -> str:
    """Return the answer of the model of `agent` to `question`. A running turn continues. Raises `HarnessError`.

    The request extends the conversation's cached prompt. If that yields no text, the history is sent without tools.
    """
    if not question.strip():
        raise HarnessError("A side question cannot be empty; type /btw QUESTION.", "invalid_argument")
    message = UserMessage(agent.session.config.redact(question.strip()))
    preamble, prompt = agent.conversation.preamble, agent.conversation.prompt
    if preamble and preamble.model == agent.model.spec:
        messages = [*prompt.messages, create_note(_INSTRUCTION), message]
        with suppress(RequestLimitError, StaleThinkingError, InvalidToolCallError):
            if answer := await _request_answer(agent, Prompt(prompt.system, prompt.tools, messages, prompt.cache_key)):
                return answer
    system = f"You are a coding agent. {_INSTRUCTION}"
    if answer := await _request_answer(agent, Prompt(system, (), [*_build_transcript(agent), message])):
        return answer
    raise ModelError("The model gave no answer to the side question; ask it as a normal message.")


async def _request_answer(agent: Agent, prompt: Prompt) -> str:
    """Return the reply's text; empty if it calls a tool, since the text then only announces the call."""
    message = (await send_side_request(agent, "btw", prompt, agent.model)).message
    return "" if message.calls else message.text.strip()


def _build_transcript(agent: Agent) -> list[UserMessage]:
    """Return the end of the history as text. One byte for each token of the window fills at most about half of it."""
    items = split_into_rounds(agent.conversation.messages)
    text = "\n".join(format_history_item(item, _MAX_RESULT_CHARS) for item in items)
    tail = text.encode(errors="replace")[-agent.model.window :].decode(errors="ignore")
    return [create_note(f"The conversation so far:\n{tail}")] if tail else []
