"""Writes a conversation as the protocol's messages, in Claude Code's order and with its tool names."""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from harness_tui.core.api.agents import LEAD
from harness_tui.core.api.headless import format_assistant_message, format_tool_result
from harness_tui.core.api.scripts import format_message_id, format_tool_input, to_claude_tool_name
from harness_tui.core.api.usage import UsageKey, UsageTotals, sum_usage
from harness_tui.core.events import (
    Activity,
    AgentJoined,
    AgentLeft,
    EntryAppended,
    Event,
    ModeChanged,
    Notice,
    SessionOpened,
    ThinkingDelta,
    ToolStarted,
    TurnEnded,
    UsageUpdated,
)
from harness_tui.core.models.messages import AssistantMessage, Json, ToolResult, UserMessage
from harness_tui.core.safety.events import HookMessageReceived, PermissionDenied
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.modes import to_claude_mode_name
from harness_tui.headless import json_output
from harness_tui.headless.protocol.agent_tasks import AgentTask
from harness_tui.headless.protocol.records import format_user_text
from harness_tui.headless.report import HeadlessReporter, RunOutcome

_TERMINAL_REASONS = {"max_turns": "max_turns", "max_budget_usd": "budget_exhausted", "hook": "hook_stopped"}
_CHARS_PER_TOKEN = 4


class ProtocolReporter(HeadlessReporter):
    def __init__(self, config: Config) -> None:
        super().__init__("stream-json", config)
        self.forwards_subagent_text = config.flags.forward_subagent_text
        self.asked_call_ids: set[str] = set()  # the calls that the script was asked to approve in this turn
        self.prompt_entry_id = 0  # of the latest user message
        self._mode = ""  # empty until the session's initial mode is known
        self._tasks: dict[str, AgentTask] = {}
        self._working_directories: dict[str, Path] = {}
        self._last_call_id = ""
        self._last_warning = ""
        self._reply_entry_id = 0  # of the reply whose blocks are being written; 0 while it is still streamed
        self._thinking_chars = 0
        self._user_record_count = 0
        self._ended_with_tools = False
        self._reported_usage: Json = {}
        self._reported_seconds = 0.0

    def handle_event(self, event: Event) -> None:
        match event:
            case SessionOpened():
                self.session_id = event.id
                self._mode = ""
                self._reported_usage = {}
                self._reported_seconds = 0.0
            case ModeChanged():
                if self._mode not in ("", event.mode):
                    self._write_system("status", status=None, permissionMode=to_claude_mode_name(event.mode))
                self._mode = event.mode
            case ThinkingDelta() if event.agent == LEAD and not self._partial_stream:
                self._write_thinking_tokens(event.text)
            case PermissionDenied() if event.call_id not in self.asked_call_ids and not event.is_from_hook:
                name = to_claude_tool_name(event.tool)
                self._write_system("permission_denied", tool_name=name, tool_use_id=event.call_id, message=event.reason)
            case EntryAppended(entry=UserMessage() as message):
                self._report_input(event, message)
            case EntryAppended(entry=Notice(level="warning") as notice) if event.agent == LEAD:
                self._last_warning = notice.text
            case HookMessageReceived():
                self._write_system("informational", content=event.text, level="notice")
        self._track_agents(event)
        super().handle_event(event)

    def _track_agents(self, event: Event) -> None:
        match event:
            case Activity() if event.working_directory:
                self._working_directories[event.agent] = Path(event.working_directory)
            case ToolStarted() if event.agent == LEAD:
                self._last_call_id = event.call_id
            case AgentJoined() if event.call_id or event.kind == "teammate":  # a hook's agent or a reviewer has no call
                call_id = event.call_id or self._last_call_id or event.agent
                self._tasks[event.agent] = AgentTask(event.agent, event.kind, call_id)
            case AgentLeft():
                self._tasks.pop(event.agent, None)
                self._working_directories.pop(event.agent, None)
            case UsageUpdated() if task := self._tasks.get(event.agent):
                task.token_count = event.context_tokens
            case TurnEnded() if (task := self._tasks.get(event.agent)) and task.description:
                for record in task.format_end(event):
                    self.write_record(record)

    def write_message(self, record: Json, agent: str = LEAD) -> None:
        """Write a user or assistant message, unless `agent` is an internal one."""
        if agent == LEAD:
            self._user_record_count += record["type"] == "user" and not record.get("isReplay")
            self.write_record(record | {"parent_tool_use_id": None})
        elif task := self._tasks.get(agent):
            self.write_record(record | {"parent_tool_use_id": task.call_id, "agent_id": agent})

    def write_control(self, message: Json) -> None:
        self._print_line(json.dumps(message))

    def start_turn(self) -> None:
        self._reset_turn_state()
        self.asked_call_ids.clear()
        self._user_record_count = 0
        self._ended_with_tools = False

    def finish_turn(self, outcome: RunOutcome, usage_by_key: Mapping[UsageKey, UsageTotals], fields: Json) -> int:
        """Write the result with `fields` added, and return the exit status that it implies.

        Its cost covers the whole run, and its `usage` this turn. As in Claude Code, a hook's decision is no error.
        """
        result_fields: Json = {"terminal_reason": _TERMINAL_REASONS.get(outcome.limit, "completed")}
        if outcome.is_interrupted:
            suffix = " for tool use" if self._ended_with_tools else ""
            self.write_message(format_user_text(f"[Request interrupted by user{suffix}]"))
            result_fields = {"terminal_reason": "aborted_tools" if self._ended_with_tools else "aborted_streaming"}
        elif outcome.is_request_failure:
            block = {"type": "text", "text": outcome.errors[0]}
            self.write_message(self._format_block_message(block, "", "<synthetic>") | {"error": "unknown"})
            result_fields = {"subtype": "success", "result": outcome.errors[0], "terminal_reason": "api_error"}
        elif outcome.is_prompt_blocked:
            self._write_system("informational", content=self._last_warning, level="warning")
            outcome, result_fields = RunOutcome(0), {"result": self._last_warning}
        elif outcome.limit == "hook":
            outcome = RunOutcome(0)
        totals = sum_usage(usage_by_key.values())
        usage = json_output.format_usage(totals)
        result = self._build_result(outcome, usage_by_key) | {
            "num_turns": self._user_record_count + 1 if self.prompt_accepted else self._round_count,
            "duration_api_ms": round((totals.seconds - self._reported_seconds) * 1000),
            "usage": {name: count - self._reported_usage.get(name, 0) for name, count in usage.items()},
            "permission_denials": [self._format_denial(each) for each in self._denials],
        }
        self._reported_usage = usage
        self._reported_seconds = totals.seconds
        self._print_json(result | result_fields | fields)
        return outcome.exit_status

    def _report_input(self, event: EntryAppended, message: UserMessage) -> None:
        if task := self._tasks.get(event.agent):
            if not task.description and message.origin != "note":
                self.write_record(task.format_start(message.text))
                self.write_message(format_user_text(message.text), event.agent)
        elif event.agent == LEAD and message.origin == "user":
            self.prompt_entry_id = event.id
        elif event.agent == LEAD and message.origin == "note" and message.sender:  # it continues a finished turn
            self.write_message(format_user_text(message.text, isSynthetic=True))
            if message.sender == "Stop":
                self._write_system("notification", key="stop-hook-error", text=message.text, priority="immediate")

    def _report_reply(self, event: EntryAppended, message: AssistantMessage) -> None:
        body = format_assistant_message(message)["message"]
        blocks = [self._convert_block(event.agent, block) for block in body["content"]]
        if event.agent == LEAD:
            self._ended_with_tools = bool(message.calls)
            if self._partial_stream:
                self._reply_entry_id = event.id
                self._partial_stream.finish_message(blocks, self._reply_usage[LEAD])
                self._reply_entry_id = 0
                return
        for index, block in enumerate(blocks):
            if event.agent == LEAD and block["type"] == "thinking":
                self._write_thinking_tokens("")
            elif (task := self._tasks.get(event.agent)) and block["type"] == "tool_use":
                self.write_record(task.format_progress(block["name"]))
            if event.agent == LEAD or block["type"] == "tool_use" or self.forwards_subagent_text:
                record = self._format_block_message(block, body["id"], body["model"], self._reply_usage[event.agent])
                self.write_message(record | {"uuid": format_message_id(self.session_id, event.id, index)}, event.agent)

    def _report_streamed_block(self, block: Json, index: int) -> None:
        assert self._partial_stream
        stream, entry_id = self._partial_stream, self._reply_entry_id
        usage = self._reply_usage[LEAD] if entry_id else None
        record = self._format_block_message(block, stream.message_id, stream.model_id, usage)
        self.write_message(record | ({"uuid": format_message_id(self.session_id, entry_id, index)} if entry_id else {}))

    def _report_stream_event(self, stream_event: Json) -> None:
        if stream_event["type"] == "message_start":
            self._write_system("status", status="requesting")
        elif stream_event.get("delta", {}).get("type") in ("thinking_delta", "signature_delta"):
            self._write_thinking_tokens(stream_event["delta"].get("thinking", ""))
        super()._report_stream_event(stream_event)

    def _report_tool_result(self, event: EntryAppended, result: ToolResult) -> None:
        record: Json = format_tool_result(result) | {"uuid": format_message_id(self.session_id, event.id)}
        if result.images or (result.name.startswith("mcp__") and not result.is_error):
            sources = [{"type": "base64", "media_type": each.media_type, "data": each.data} for each in result.images]
            images = [{"type": "image", "source": source} for source in sources]
            record["message"]["content"][0]["content"] = [{"type": "text", "text": result.text}, *images]
        self.write_message(record, event.agent)

    def _convert_block(self, agent: str, block: Json) -> Json:
        if block["type"] == "tool_use":
            tool_input = self._convert_input(agent, block["name"], block["input"])
            return block | {"name": to_claude_tool_name(block["name"]), "input": tool_input}
        return block | {"signature": ""} if block["type"] == "thinking" else block

    def _convert_input(self, agent: str, tool: str, arguments: Json) -> Json:
        paths = self._config.paths
        directory = self._working_directories.get(agent, paths.workspace)
        return format_tool_input(tool, arguments, lambda path: os.path.normpath(paths.expand_path(path, directory)))

    def _format_denial(self, denial: PermissionDenied) -> Json:
        tool_input = self._convert_input(denial.agent, denial.tool, denial.arguments)
        return {"tool_name": to_claude_tool_name(denial.tool), "tool_use_id": denial.call_id, "tool_input": tool_input}

    def _format_block_message(self, block: Json, message_id: str, model_id: str, usage: Json | None = None) -> Json:
        """Claude Code sends each block of a reply as a message of its own, with the reply's id."""
        message = {"id": message_id or str(uuid.uuid4()), "type": "message", "role": "assistant", "model": model_id}
        return {"type": "assistant", "message": {**message, "content": [block], "stop_reason": None, "usage": usage}}

    def _write_thinking_tokens(self, text: str) -> None:
        """Report the estimated length of the current thinking block. An empty `text` ends the block."""
        previous_tokens = self._thinking_chars // _CHARS_PER_TOKEN
        tokens = (self._thinking_chars + len(text)) // _CHARS_PER_TOKEN
        self._thinking_chars = self._thinking_chars + len(text) if text else 0
        self._write_system("thinking_tokens", estimated_tokens=tokens, estimated_tokens_delta=tokens - previous_tokens)

    def _write_system(self, subtype: str, **fields: object) -> None:
        self.write_record({"type": "system", "subtype": subtype, **fields})
