"""Retention rules for trimming. Each returns the ids of the tool calls that stay in the context."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness_tui.core.agent.compaction.history_items import HistoryItem, filter_rounds
from harness_tui.core.agent.token_estimator import estimate_json_tokens, estimate_message_tokens
from harness_tui.core.models.messages import ToolCall, ToolResult

LATEST_FILE_COUNT = 2  # this many changed files, and this many accessed files, are active whatever their size
MAX_READS_PER_FILE, MAX_EDITS_PER_FILE = 8, 6
MIN_NEW_CONTENT_RATIO = 0.2  # a call is superseded if later calls show all but this share of its content
# Each use of a file pays for retaining this many of its tokens, and half as many after each half-life.
TOKENS_PER_USE = {"read_file": 1000, "edit_file": 2000, "write_file": 2000}
USE_HALF_LIFE_ROUNDS = 20
READ_RETENTION_ROUNDS = 10
MAX_CHANGED_FILES = 5  # a read counts as used once this many files have changed after it
CLEARED_PREFIX = "[Cleared to save space"
CONTENT_ARGUMENTS = {"write_file": "content", "edit_file": "new_text"}
WRITE_TOOLS = tuple(CONTENT_ARGUMENTS)
REPEATABLE_TOOLS = ("read_file", "grep", "glob")
_READ_TOOLS = (*REPEATABLE_TOOLS, "web_fetch", "web_search", "task")
_LINE_NUMBER_PATTERN = re.compile(r"^ *\d+[\t→]", re.MULTILINE)
_READ_COMMAND_PATTERN = re.compile(r"(cd \S+ && )?(cat|head|tail|nl|sed -n|rg|grep -\w*[nr]\w*|git (show|diff|log)) ")
_RETAINED_CALL_COUNTS = {"submit_plan": 1, "task": 3}  # plans and subagent reports stay relevant for many rounds


def find_persistent_call_ids(steps: Sequence[HistoryItem]) -> set[str]:
    """Return the calls with the user's answers, each skill's last load, the plan and the latest reports."""
    ids = {result.call_id for round_ in filter_rounds(steps) for result in round_.results if result.keep_in_context}
    calls = [call for call, _ in _iter_visible_calls(steps)]
    ids |= set({call.subject: call.id for call in reversed(calls) if call.name == "load_skill"}.values())
    for name, count in _RETAINED_CALL_COUNTS.items():
        ids |= set(itertools.islice((call.id for call in calls if call.name == name), count))
    return ids


def find_active_file_call_ids(steps: Sequence[HistoryItem], retention_factor: int, remaining_tokens: float) -> set[str]:
    """Return the calls that show the content of the active files.

    The most recently changed and accessed files are always active. Another file is active, up to `remaining_tokens`,
    if it is small in relation to how often and how recently it was used.
    """
    calls_by_path: dict[str, list[tuple[ToolCall, ToolResult]]] = {}
    earned_tokens = defaultdict[str, float](float)
    for age, round_ in enumerate(reversed(filter_rounds(steps))):
        decay = 0.5 ** (age / (USE_HALF_LIFE_ROUNDS * retention_factor))
        for call, result in _iter_visible_calls([round_]):
            if call.name in TOKENS_PER_USE:
                calls_by_path.setdefault(path := _get_file_path(call), []).append((call, result))
                earned_tokens[path] += TOKENS_PER_USE[call.name] * decay
    changed = [path for path, calls in calls_by_path.items() if any(call.name in WRITE_TOOLS for call, _ in calls)]
    latest_count = LATEST_FILE_COUNT * min(retention_factor, 2)
    latest_paths = {*changed[:latest_count], *list(calls_by_path)[:latest_count]}
    ids: set[str] = set()
    for path, calls in calls_by_path.items():
        selected = list(_iter_current_calls(calls))
        tokens = sum(
            estimate_json_tokens(call.arguments) + estimate_message_tokens(result) for call, result in selected
        )
        if path in latest_paths or tokens <= min(earned_tokens[path], remaining_tokens):
            ids.update(call.id for call, _ in selected)
            remaining_tokens -= tokens
    return ids


def _iter_current_calls(calls: Sequence[tuple[ToolCall, ToolResult]]) -> Iterator[tuple[ToolCall, ToolResult]]:
    """Yield those of one file's `calls`, newest first, that no later call supersedes."""
    remaining_counts = {"read_file": MAX_READS_PER_FILE, "edit_file": MAX_EDITS_PER_FILE, "write_file": 1}
    seen_lines: set[str] = set()
    seen_ranges: set[str] = set()
    for call, result in calls:
        if not remaining_counts[call.name]:
            continue
        if call.name == "read_file":
            if (line_range := f"{call.arguments.get('offset') or 1} {call.arguments.get('limit') or 0}") in seen_ranges:
                continue
            seen_ranges.add(line_range)
            content = _LINE_NUMBER_PATTERN.sub("", result.text)
        else:
            content = str(call.arguments.get(CONTENT_ARGUMENTS[call.name], ""))
        lines = set(map(str.strip, content.splitlines()))
        if sum(map(len, lines - seen_lines)) >= MIN_NEW_CONTENT_RATIO * sum(map(len, lines)):
            remaining_counts[call.name] -= 1
            seen_lines |= lines
            yield call, result
        if call.name == "write_file":
            return


def find_recent_read_call_ids(steps: Sequence[HistoryItem], retention_factor: int, remaining_tokens: float) -> set[str]:
    """Return recent reads, up to `remaining_tokens`. A read counts as used once files have changed after it."""
    ids, changed, seen_signatures = set(), set(), set()
    for call, result in _iter_visible_calls(filter_rounds(steps)[-READ_RETENTION_ROUNDS * retention_factor :]):
        if call.name in WRITE_TOOLS:
            changed.add(_get_file_path(call))
        elif _is_read_call(call) and (signature := f"{call.name} {call.arguments}") not in seen_signatures:
            remaining_tokens -= estimate_message_tokens(result)
            if remaining_tokens < 0 or len(changed) >= MAX_CHANGED_FILES * retention_factor:
                break
            seen_signatures.add(signature)
            ids.add(call.id)
    return ids


def list_visible_sources(steps: Sequence[HistoryItem]) -> set[tuple[str, str]]:
    """Return the sources whose content is in the context: `("file", path)`, or a tool name and its subject."""
    return {
        ("file", _get_file_path(call)) if call.name in ("read_file", "write_file") else (call.name, call.subject)
        for call, _ in _iter_visible_calls(steps)
        if call.name == "write_file" or _is_read_call(call)
    }


def _iter_visible_calls(steps: Sequence[HistoryItem]) -> Iterator[tuple[ToolCall, ToolResult]]:
    """Yield the successful calls that are not cleared, newest first."""
    for round_ in reversed(filter_rounds(steps)):
        for call, result in reversed(round_.list_answered_calls()):
            if not (result.is_error or result.text.startswith(CLEARED_PREFIX)):
                yield call, result


def _is_read_call(call: ToolCall) -> bool:
    if call.name == "bash":
        return bool(_READ_COMMAND_PATTERN.match(call.subject))
    return call.name in _READ_TOOLS or call.name.startswith("mcp__")


def _get_file_path(call: ToolCall) -> str:
    return os.path.normpath(call.subject)
