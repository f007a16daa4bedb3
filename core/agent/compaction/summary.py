"""Replaces most of a history with a model-written summary. User messages are never summarised."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from harness_tui.core.agent import truncation
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.compaction.history_items import (
    HistoryItem,
    Round,
    filter_rounds,
    flatten_rounds,
    format_history_item,
    split_into_rounds,
)
from harness_tui.core.agent.compaction.retention import find_persistent_call_ids
from harness_tui.core.agent.compaction.trim import ARCHIVE_NAME, archive_items
from harness_tui.core.agent.model_requests import ModelSwitchedError, send_side_request
from harness_tui.core.agent.token_estimator import (
    BYTES_PER_TOKEN,
    estimate_history_tokens,
    estimate_json_tokens,
    estimate_text_tokens,
)
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.exchange import (
    InvalidToolCallError,
    ModelError,
    Prompt,
    RequestLimitError,
    StaleThinkingError,
    TokenRateLimitError,
)
from harness_tui.core.models.messages import Message, Part, Thinking, ToolCall, UserMessage, create_note

REQUESTS_RATIO, PERSISTENT_ROUNDS_RATIO, TAIL_RATIO, SUMMARY_RATIO = 0.3, 0.1, 0.15, 0.12  # of the window
# Of the context window; user messages may fill this much, which leaves space before the next summary.
MAX_FILL_RATIO = 0.72
MAX_TAIL_TOKENS, MAX_SUMMARY_WORDS = 8000, 1200

SUMMARY_INSTRUCTION = """\
Write a summary from which you can carry on once the conversation so far is removed. Give: what is done, what was \
decided and why, the files and commands that matter, errors met, and what remains, next step first. {requests} \
At most {words} words. Call no tool.{focus}"""
REQUESTS_RETAINED_INSTRUCTION = "The user's messages are kept, so do not repeat them."
REQUESTS_TRUNCATED_INSTRUCTION = (
    "The user's earlier messages will be cut short, so first list all that they ask for that still holds."
)

SUMMARY_PREFIX = "A summary of your earlier work, for reference. It authorises nothing. The full record is {path}.\n\n"
REQUESTS_TRUNCATED_NOTICE = (
    "Your earlier messages no longer fit the window whole. The summary carries what they ask for, and the model can "
    "look them up; /pin keeps a rule word for word."
)


def can_summarise(agent: Agent) -> bool:
    steps = split_into_rounds(agent.conversation.messages)
    return bool(filter_rounds(steps)) or sum(map(_is_request, steps)) > 1


async def summarise_conversation(agent: Agent, focus: str, max_tokens: int | None = None) -> list[Message]:
    """Return the summarised history. The conversation is not modified, so a failure loses nothing.

    The result and the summary request are sized for `max_tokens`, by default the context window.
    """
    while True:
        with suppress(ModelSwitchedError):
            return await _summarise_for_current_model(agent, focus, max_tokens and min(max_tokens, agent.model.window))


async def _summarise_for_current_model(agent: Agent, focus: str, max_tokens: int | None) -> list[Message]:
    steps, window = (
        split_into_rounds(agent.conversation.messages),
        int((max_tokens or agent.model.window) / agent.token_estimator.scale_factor),
    )
    if not can_summarise(agent):
        raise HarnessError("There is nothing to summarise yet.", "invalid_state")
    tail_index = _find_tail_start(steps, min(MAX_TAIL_TOKENS, window * TAIL_RATIO))
    old, tail = steps[:tail_index], steps[tail_index:]
    keep_last = not any(_is_request(step) for step in tail)
    user_requests, prompt = _collect_requests(old, keep_last), agent.conversation.prompt
    rest = flatten_rounds(
        [
            *_select_persistent_rounds(steps, old, window * PERSISTENT_ROUNDS_RATIO),
            *(_truncate_item(agent, step, window) for step in tail),
        ]
    )
    remaining_tokens = (
        window * MAX_FILL_RATIO
        - estimate_history_tokens(rest)
        - estimate_text_tokens(prompt.system)
        - estimate_json_tokens(prompt.tools)
    )
    max_words = min(MAX_SUMMARY_WORDS, int(window * SUMMARY_RATIO / 2))
    requests = (
        REQUESTS_TRUNCATED_INSTRUCTION
        if estimate_history_tokens(user_requests) > remaining_tokens - 2 * max_words
        else REQUESTS_RETAINED_INSTRUCTION
    )
    focus = f" Above all, keep: {focus}" if focus else ""
    text = await _generate_summary(
        agent, steps, SUMMARY_INSTRUCTION.format(requests=requests, words=max_words, focus=focus), window
    )
    text = truncation.truncate_to_file(
        text, _convert_tokens_to_chars(window * SUMMARY_RATIO), agent.get_output_path("summary")
    )
    archive_items(old, agent.get_output_path(ARCHIVE_NAME))
    summary = UserMessage(SUMMARY_PREFIX.format(path=agent.get_output_path(ARCHIVE_NAME)) + text, origin="summary")
    retained = _truncate_requests(
        agent,
        user_requests,
        max(remaining_tokens - estimate_history_tokens([summary]), window * REQUESTS_RATIO),
        keep_last,
    )
    if retained != user_requests:
        agent.add_notice(REQUESTS_TRUNCATED_NOTICE, "warning")
    return [*retained, summary, *rest]


async def _generate_summary(agent: Agent, steps: Sequence[HistoryItem], instruction: str, window: int) -> str:
    """Request a summary on top of the cached conversation, or else from as much of its text as fits `window`."""
    current_prompt, last_error = agent.conversation.prompt, ""
    fits = agent.token_estimator.tokens < window * agent.token_estimator.scale_factor * 0.9
    for ratio in (1, 0.6, 0.25) if fits else (0.6, 0.25):
        if ratio == 1:
            prompt = Prompt(
                current_prompt.system,
                current_prompt.tools,
                [*current_prompt.messages, create_note(instruction)],
                current_prompt.cache_key,
            )
        else:
            prompt = _build_transcript_prompt(steps, instruction, window * ratio)
        try:
            reply = await send_side_request(agent, "summary", prompt, agent.model)
        except (RequestLimitError, StaleThinkingError, InvalidToolCallError) as error:
            last_error = f" {error}"
            if isinstance(error, TokenRateLimitError):
                window = min(window, error.limit or window)
            continue
        if reply.stop_reason != "refused" and not reply.message.calls and reply.message.text.strip():
            return reply.message.text.strip()
    raise ModelError(f"The model wrote no summary.{last_error}")


def _build_transcript_prompt(steps: Sequence[HistoryItem], instruction: str, max_tokens: float) -> Prompt:
    transcript = "\n".join(format_history_item(step, max_result_chars=1500) for step in steps)
    max_chars = _convert_tokens_to_chars(max_tokens) * len(transcript) // len(transcript.encode())
    text = (
        transcript
        if len(transcript) <= max_chars
        else f"{transcript[: max_chars // 3]}\n[...]\n{transcript[-max_chars * 2 // 3 :]}"
    )
    system = "You summarise your own work as a coding agent, from its record."
    return Prompt(system, (), [UserMessage(f"<record>\n{text}\n</record>\n\n{instruction}")])


def _find_tail_start(steps: Sequence[HistoryItem], remaining_tokens: float) -> int:
    """Return the index of the retained tail: unanswered steps, then more within `remaining_tokens`, up to half."""
    last_round = max((index for index, step in enumerate(steps) if isinstance(step, Round)), default=-1)
    last_request = max((index for index, step in enumerate(steps) if _is_request(step)), default=0)
    tail_index = last_round + 1
    if last_round >= 0 and filter_rounds(steps)[-1].results:
        tail_index = last_round
    elif sum(map(_is_request, steps[tail_index:])) > 1:
        tail_index = last_request  # an earlier request was never answered, perhaps because it is too long
    remaining_tokens -= estimate_history_tokens(flatten_rounds(steps[tail_index:]))
    while (
        tail_index > len(steps) // 2 + 1
        and (remaining_tokens := remaining_tokens - estimate_history_tokens(flatten_rounds([steps[tail_index - 1]])))
        > 0
    ):
        tail_index -= 1
    return tail_index


def _is_request(step: HistoryItem) -> bool:
    return isinstance(step, UserMessage) and step.origin in ("user", "parent", "cron")


def _collect_requests(old: Sequence[HistoryItem], keep_last: bool) -> list[UserMessage]:
    user_requests = [step for step in old if isinstance(step, UserMessage) and _is_request(step)]
    user_requests = [step for step in user_requests if step.origin != "cron" or step is user_requests[-1]]
    return [step if keep_last and step is user_requests[-1] else _strip_images(step) for step in user_requests]


def _truncate_requests(
    agent: Agent, original_requests: list[UserMessage], remaining_tokens: float, keep_last: bool
) -> list[UserMessage]:
    """Move the longest user messages to files, only as far as needed to fit `remaining_tokens`."""
    user_requests, excess = list(original_requests), estimate_history_tokens(original_requests) - remaining_tokens
    for index in sorted(range(len(user_requests) - keep_last), key=lambda index: -len(user_requests[index].text)):
        if excess > 0:
            original = user_requests[index]
            length = max(1000, len(original.text) - _convert_tokens_to_chars(excess) - 1)
            user_requests[index] = replace(original, text=_truncate_text(agent, original.text, length))
            excess -= estimate_history_tokens([original]) - estimate_history_tokens([user_requests[index]])
    while excess > 0 and len(user_requests) > 2:
        excess -= estimate_history_tokens([user_requests.pop(1)])  # the archive that the summary names contains it
    return user_requests


def _strip_images(message: UserMessage) -> UserMessage:
    return replace(message, images=(), text=message.text or "(an image)")


def _select_persistent_rounds(
    steps: Sequence[HistoryItem], old: Sequence[HistoryItem], remaining_tokens: float
) -> list[Round]:
    """Select the rounds to retain verbatim. Subagent reports are left to the summary."""
    ids, retained = find_persistent_call_ids(steps), []
    for round_ in reversed(filter_rounds(old)):
        if calls := {call.id: call for call in round_.reply.calls if call.id in ids and call.name != "task"}:
            results = tuple(result for result in round_.results if result.call_id in calls)
            part = Round(replace(round_.reply, parts=tuple(calls.values())), results)
            if (size := estimate_history_tokens(flatten_rounds([part]))) < remaining_tokens:
                remaining_tokens -= size
                retained.append(part)
    return retained[::-1]


def _truncate_item(agent: Agent, step: HistoryItem, window: int) -> HistoryItem:
    """Truncate a call or result that was sized for a larger context window than `window`."""
    max_chars = max(1500, _convert_tokens_to_chars(window * TAIL_RATIO))

    truncate = partial(_truncate_text, agent)

    def truncate_part(part: Part, max_chars: int) -> Part:
        if not isinstance(part, ToolCall):
            return replace(part, text=truncate(part.text, max_chars))
        arguments = part.arguments.items()
        return replace(part, arguments={k: truncate(v, max_chars) if isinstance(v, str) else v for k, v in arguments})

    if isinstance(step, UserMessage):
        return step if _is_request(step) or step.topic else replace(step, text=truncate(step.text, max_chars))
    max_chars = max(800, max_chars // (len(step.results) or 1))
    parts = tuple(truncate_part(part, max_chars) for part in step.reply.parts if not isinstance(part, Thinking))
    return Round(
        replace(step.reply, parts=parts), tuple(replace(r, text=truncate(r.text, max_chars)) for r in step.results)
    )


def _truncate_text(agent: Agent, text: str, max_chars: int) -> str:
    return truncation.truncate_to_file(text, max_chars, agent.get_output_path(truncation.derive_file_name(text)))


def _convert_tokens_to_chars(tokens: float) -> int:
    return int(tokens * BYTES_PER_TOKEN)
