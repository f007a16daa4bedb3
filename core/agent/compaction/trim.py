"""Shrinks a history without a model request: old results become stubs, and runs of old rounds become a log."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent import truncation
from harness_tui.core.agent.compaction.history_items import (
    HistoryItem,
    Round,
    filter_rounds,
    flatten_rounds,
    format_history_item,
    split_into_rounds,
)
from harness_tui.core.agent.compaction.outline import Outline
from harness_tui.core.agent.compaction.retention import (
    CLEARED_PREFIX,
    REPEATABLE_TOOLS,
    WRITE_TOOLS,
    find_active_file_call_ids,
    find_persistent_call_ids,
    find_recent_read_call_ids,
)
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.models.messages import Message, Thinking, ToolCall, ToolResult, UserMessage

ARCHIVE_NAME = "fold"
THINKING_SENDER = "thinking"
MAX_QUOTED_THINKING_CHARS = 3000
STUB_OUTLINE_RATIO = 0.15  # of the result's length
MIN_STUB_OUTLINE_CHARS = 200
MIN_CLEARED_RESULT_CHARS = 300  # a stub for a shorter result would save nothing
MIN_ARCHIVED_ROUNDS = 8  # rounds
RETAINED_NOTIFICATION_COUNT = 40
LONG_REPLY_CHARS = 1000  # a longer reply holds findings or a plan, which one log line would lose
RETAINED_LONG_REPLY_COUNT = 5  # of those with tool calls; every long reply that ended a turn is retained
_MAX_LOG_LINES = {"said": 25, "changed": 30, "ran": 25}  # the newest lines of each kind are retained


class RetentionPolicy(Struct, frozen=True):
    result_count: int
    round_count: int
    read_tokens: float  # with 0, even the active files are cleared
    retention_factor: int = 1  # multiplies the number of rounds for which reads are retained
    outline_chars: int = 0  # of the log's outline; with 0, stubs have no outline and no thinking is quoted


@dataclass
class TrimPlan:
    """A trimmed history and its archive files. Nothing is written until `save`."""

    get_output_path: Callable[[str], Path]
    messages: list[Message] = field(default_factory=list)
    cleared_results: list[ToolResult] = field(default_factory=list)
    archived_items: list[HistoryItem] = field(default_factory=list)

    @property
    def cause(self) -> str:
        counts = ((len(self.cleared_results), "old results cleared"), (len(self.archived_items), "old rounds folded"))
        return ", ".join(f"{count} {label}" for count, label in counts if count)

    def save(self) -> None:
        """Write the archive files that the trimmed history refers to."""
        for result in self.cleared_results:
            # An existing file already holds the untruncated output.
            if result.name not in REPEATABLE_TOOLS and not (path := self.get_output_path(result.call_id)).exists():
                truncation.save_text(result.text, path)
        archive_items(self.archived_items, self.get_output_path(ARCHIVE_NAME))


def archive_items(steps: Sequence[HistoryItem], path: Path) -> None:
    if steps:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.writelines(format_history_item(step) + "\n" for step in steps)


def plan_trim(messages: Sequence[Message], policy: RetentionPolicy, get_output_path: Callable[[str], Path]) -> TrimPlan:
    plan = TrimPlan(get_output_path)
    steps = split_into_rounds(each for each in messages if not _is_thinking_note(each))
    rounds = filter_rounds(steps)
    results = [result for round_ in rounds for result in round_.results]
    retained_ids = find_persistent_call_ids(steps)
    if policy.read_tokens:
        retained_ids |= find_active_file_call_ids(
            steps, policy.retention_factor, policy.read_tokens
        ) | find_recent_read_call_ids(steps, policy.retention_factor, policy.read_tokens)
    unseen = rounds[-1].results if rounds else ()
    retained_ids |= {result.call_id for result in (*results[max(0, len(results) - policy.result_count) :], *unseen)}
    starts = [index for index, step in enumerate(steps) if isinstance(step, Round)]
    archivable_ids = _find_archivable_ids(
        steps[: starts[-policy.round_count]] if len(starts) > policy.round_count else [], retained_ids
    )
    if len(archivable_ids) >= MIN_ARCHIVED_ROUNDS:
        steps = list(_collapse_rounds(steps, archivable_ids, plan, policy.outline_chars))
    calls = {call.id: call for round_ in rounds for call in round_.reply.calls}
    plan.messages = [
        _clear_result(calls[each.call_id], each, retained_ids, plan, policy.outline_chars)
        if isinstance(each, ToolResult)
        else each
        for each in flatten_rounds(steps)
    ]
    plan.messages += _quote_thinking(rounds, min(policy.outline_chars, MAX_QUOTED_THINKING_CHARS))
    return plan


def _is_thinking_note(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.origin == "note" and message.sender == THINKING_SENDER


def _quote_thinking(rounds: Sequence[Round], max_chars: int) -> list[UserMessage]:
    """Return a note with the end of the current turn's thinking, since a new epoch must drop the signed blocks."""
    turn = list(itertools.takewhile(lambda round_: round_.results, reversed(rounds)))[::-1]
    text = "\n".join(part.text for each in turn for part in each.reply.parts if isinstance(part, Thinking)).strip()
    if not (text and max_chars):
        return []
    header = "Old results were cleared, which also removed your thinking. Carry on; it ended with:"
    return [UserMessage(f"{header}\n{text[-max_chars:]}", origin="note", sender=THINKING_SENDER)]


def _find_archivable_ids(old: Sequence[HistoryItem], retained_ids: set[str]) -> set[int]:
    """Return tool rounds, and all but the latest notifications with their replies. Replies to the user stay."""
    after_start = itertools.dropwhile(lambda step: isinstance(step, UserMessage), old)
    ids = {id(step) for step in list(filter(_is_notification, after_start))[:-RETAINED_NOTIFICATION_COUNT]}
    long_replies = [each for each in filter_rounds(old) if len(each.reply.text) >= LONG_REPLY_CHARS]
    kept_ids = {id(each) for each in long_replies if not each.results}
    kept_ids.update(map(id, [each for each in long_replies if each.results][-RETAINED_LONG_REPLY_COUNT:]))
    for before, step in itertools.pairwise([None, *old]):
        if isinstance(step, Round) and id(step) not in kept_ids:
            removable = retained_ids.isdisjoint(r.call_id for r in step.results) if step.results else id(before) in ids
            ids |= {id(step)} if removable else set()
    return ids


def _is_notification(step: HistoryItem) -> bool:
    """Return whether `step` is a report, a job result or a transient note, as opposed to an instruction."""
    if isinstance(step, Round) or step.topic or step.sender == LEAD:
        return False
    return step.origin in ("mail", "job", "cron", "note")


def _clear_result(
    call: ToolCall, message: ToolResult, retained_ids: set[str], plan: TrimPlan, outline_chars: int
) -> ToolResult:
    small = len(message.text) < MIN_CLEARED_RESULT_CHARS and not message.images
    if small or message.call_id in retained_ids or message.text.startswith(CLEARED_PREFIX):
        return replace(message, diff="")
    plan.cleared_results.append(message)
    repeatable = message.name in REPEATABLE_TOOLS  # a saved copy would be stale
    hint = "call it again if you need it" if repeatable else f"it is in {plan.get_output_path(message.call_id)}"
    outline = Outline()
    if outline_chars:
        outline.add_result(call, message)
    lines = outline.format_lines(
        min(outline_chars, max(MIN_STUB_OUTLINE_CHARS, int(len(message.text) * STUB_OUTLINE_RATIO)))
    )
    text = "\n".join([f"{CLEARED_PREFIX}; {hint}]", *lines])
    return replace(message, text=text, images=(), diff="", model_only_text="")


def _collapse_rounds(
    steps: list[HistoryItem], archivable_ids: set[int], plan: TrimPlan, outline_chars: int
) -> Iterator[HistoryItem]:
    """Replace the archivable rounds and any earlier log with one log, at the index of the last such round."""
    last = max(index for index, step in enumerate(steps) if id(step) in archivable_ids)
    newest = {
        step.topic or step.text: step for step in steps if isinstance(step, UserMessage) and step.origin == "note"
    }
    lines: list[str] = []
    outline = Outline()
    for step in steps[: last + 1]:
        if id(step) in archivable_ids:
            plan.archived_items.append(step)
            if isinstance(step, Round):
                lines += _format_log_lines(step)
                for call, result in step.list_answered_calls() if outline_chars else ():
                    outline.add_call(call, result)
        elif isinstance(step, Round):
            yield step
        elif step.origin == "summary" and step.sender == ARCHIVE_NAME:
            lines += step.text.splitlines()[1:]
            outline.add_formatted(step.text)
        elif step.origin != "note" or newest[step.topic or step.text] is step:
            yield step
    archive_path = plan.get_output_path(ARCHIVE_NAME)
    header = f"Your earlier rounds were folded away; their full record is {archive_path}. The latest of them:"
    lines = _select_newest_lines(lines)
    if outline_lines := outline.format_lines(outline_chars):
        lines += ["What they showed, as name:line at that time:", *outline_lines]
    yield UserMessage("\n".join([header, *lines]), origin="summary", sender=ARCHIVE_NAME)
    yield from steps[last + 1 :]


def _format_log_lines(round_: Round) -> Iterator[str]:
    if text := " ".join(round_.reply.text[:600].split()):
        yield f"said: {text[:240]}"
    failed = {result.call_id for result in round_.results if result.is_error}
    for call in round_.reply.calls:
        if call.name in WRITE_TOOLS and call.id not in failed:
            yield f"changed: {call.subject}"
        else:
            yield f"ran: {call.display_title[:100]}{' (failed)' if call.id in failed else ''}"


def _select_newest_lines(lines: list[str]) -> list[str]:
    remaining_counts, retained = dict(_MAX_LOG_LINES), []
    for line in dict.fromkeys(reversed(lines)):
        kind = line.partition(":")[0]
        if remaining_counts.get(kind):
            remaining_counts[kind] -= 1
            retained.append(line)
    return retained[::-1]
