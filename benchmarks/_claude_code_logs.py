"""Converts a Claude Code session log (`~/.claude/projects/*/*.jsonl`) to the rounds of a recording."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from harness_tui.core.bootstrap import TOOL_NAMES
from harness_tui.core.safety.tool_names import to_native_arguments, to_native_tool_name
from tests.support.model_server import Json

MISSING_RESULT_TEXT = "Interrupted before it had a result."


def read_claude_code_log(path: Path) -> list[Json]:
    """Return the rounds of the main conversation in `path`; an empty list if it has none."""
    rounds: list[Json] = []
    calls_by_id: dict[str, Json] = {}
    inputs: list[str] = []
    message_id = None
    for entry in _iter_entries(path):
        message = entry["message"]
        content = message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if entry["type"] == "user":
            inputs += filter(str.strip, [_extract_text(blocks)])
            for block in blocks:
                if call := calls_by_id.get(block.get("tool_use_id")):
                    call |= {"result": _extract_text(block.get("content")), "is_error": bool(block.get("is_error"))}
            continue
        # Each block of a reply is a line of its own. A reply without calls that no input follows is joined to the next.
        is_same_reply = message_id is not None and message.get("id") == message_id
        if not rounds or (not is_same_reply and (inputs or rounds[-1]["calls"])):
            time = datetime.fromisoformat(entry["timestamp"]).timestamp()
            joined_inputs = ["\n\n".join(inputs)] if inputs else []
            rounds.append({"inputs": joined_inputs, "time": time, "text": "", "thinking": "", "calls": []})
            inputs = []
        message_id = message.get("id")
        rounds[-1]["text"] += _extract_text(blocks)
        for block in blocks:
            if block.get("type") == "thinking":
                rounds[-1]["thinking"] += block.get("thinking") or ""
            elif block.get("type") == "tool_use":
                calls_by_id[block["id"]] = _convert_call(block)
                rounds[-1]["calls"].append(calls_by_id[block["id"]])
    if rounds and rounds[-1]["calls"]:  # the last results need a reply
        rounds.append({"inputs": [], "time": rounds[-1]["time"], "text": "Done.", "thinking": "", "calls": []})
    return rounds


def _iter_entries(path: Path) -> Iterator[Json]:
    """Yield each message once, without those of subagents and those that report an API error."""
    seen_ids = set()
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            try:
                entry = json.loads(line)
            except ValueError:  # a blank line, or the last line of a log that is being written
                continue
            if not isinstance(entry, dict) or entry.get("type") not in ("user", "assistant"):
                continue
            if not isinstance(entry.get("message"), dict):
                continue
            if not (entry.get("isSidechain") or entry.get("isApiErrorMessage") or entry.get("uuid") in seen_ids):
                seen_ids.update(filter(None, [entry.get("uuid")]))
                yield entry


def _extract_text(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or () if block.get("type") == "text")


def _convert_call(block: Json) -> Json:
    """A tool that harness-tui lacks becomes a command of the same size."""
    name, arguments = to_native_tool_name(block["name"]), block.get("input") or {}
    if name == "edit_file" and (edits := arguments.get("edits")):
        texts = {key: "\n".join(edit.get(key, "") for edit in edits) for key in ("old_string", "new_string")}
        arguments = {"file_path": arguments.get("file_path", ""), **texts}
    if name not in TOOL_NAMES or name == "web_search":
        name, arguments = "bash", {"command": f"{block['name']} {json.dumps(arguments, ensure_ascii=False)}"}
    native_arguments = to_native_arguments(name, arguments)
    return {"name": name, "arguments": native_arguments, "result": MISSING_RESULT_TEXT, "is_error": True}
