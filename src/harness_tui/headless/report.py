"""The output of a headless run. The JSON schema is Claude Code's, so that existing scripts can read it."""

import json
import os
import shlex
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from harness_tui.core.api.agents import LEAD
from harness_tui.core.api.headless import RunInfo, format_assistant_message, format_tool_result
from harness_tui.core.api.mcp import McpServerStatus
from harness_tui.core.api.usage import UsageKey, UsageTotals, sum_usage
from harness_tui.core.events import (
    AgentEvent,
    AgentJoined,
    Alert,
    EntryAppended,
    EpochStarted,
    Event,
    ModelRecovered,
    Notice,
    ReplyUsageReported,
    Retrying,
    TurnEnded,
)
from harness_tui.core.models.messages import AssistantMessage, Json, ToolResult, UserMessage
from harness_tui.core.safety.events import HookStarted, PermissionDenied
from harness_tui.core.settings.config import Config
from harness_tui.core.text import strip_control_chars
from harness_tui.headless import json_output
from harness_tui.headless.partial_messages import PartialMessageStream

_MAX_LISTED_DENIALS = 10
_ERROR_SUBTYPES = {
    "max_turns": "error_max_turns",
    "max_budget_usd": "error_max_budget_usd",
    "max_structured_output_retries": "error_max_structured_output_retries",
}


class RunOutcome(Struct, frozen=True):
    exit_status: int
    errors: tuple[str, ...] = ()
    limit: str = ""
    output_json: str | None = None  # the answer under `--json-schema`
    is_interrupted: bool = False
    is_request_failure: bool = False
    is_prompt_blocked: bool = False


def print_warning(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(f"harness-tui: {strip_control_chars(text)}", file=sys.stderr)


def _describe_progress(event: Event) -> str:
    match event:
        case EntryAppended(entry=UserMessage(sender=sender)):
            return f"{sender} is due, so the lead carries it out."
        case ModelRecovered():
            return f"{event.model} is available again."
    return ""


class HeadlessReporter:
    def __init__(self, output_format: str, config: Config) -> None:
        self.output_format = output_format
        self._config = config
        self.session_id = ""  # set once a conversation is open
        self.on_output_error: Callable[[], None] = lambda: None
        self.output_error: OSError | None = None
        self._printed_warnings: set[str] = set()
        self._parent_call_ids: dict[str, str] = {}
        self._reply_usage: defaultdict[str, Json] = defaultdict(dict)  # of each agent's latest reply
        self._partial_stream: PartialMessageStream | None = None
        if config.flags.include_partial_messages:
            self._partial_stream = PartialMessageStream(self._report_stream_event, self._report_streamed_block)
        self._reset_turn_state()

    def _reset_turn_state(self) -> None:
        self.prompt_accepted = False
        self.is_slash_command = False  # its only output may be a notice, as with /compact
        self.limit = ""  # the limit that last halted any agent
        self._started_at = time.monotonic()
        self._round_count = 0
        self._final_reply = ""
        self._last_assistant_text = ""
        self._denials: list[PermissionDenied] = []

    def start(self, run_info: RunInfo, servers: Sequence[McpServerStatus]) -> None:
        self.session_id = run_info.session_id
        self.write_record(json_output.format_init(run_info, servers))

    def handle_event(self, event: Event) -> None:
        if self._partial_stream and isinstance(event, AgentEvent) and event.agent == LEAD:
            self._partial_stream.handle_event(event)
        if not self._report_output(event):
            self._report_status(event)

    def _report_output(self, event: Event) -> bool:
        """Write the record for `event`. Return whether it is an event that has one."""
        match event:
            case EntryAppended(entry=AssistantMessage() as message):
                if event.agent == LEAD:
                    self._round_count = self._round_count + 1
                    self._last_assistant_text = message.text or self._last_assistant_text
                self._report_reply(event, message)
            case EntryAppended(entry=ToolResult() as result):
                self._report_tool_result(event, result)
            case ReplyUsageReported():
                self._reply_usage[event.agent] = json_output.format_usage(event)
            case Retrying():
                self._stream_agent_record(event.agent, lambda: json_output.format_retry(event))
            case EpochStarted(summary=True):
                self._stream_agent_record(event.agent, lambda: json_output.format_compact_boundary(event))
            case HookStarted():
                self.write_record(json_output.format_hook_event(event))
            case _:
                return False
        return True

    def _report_status(self, event: Event) -> None:
        match event:
            case EntryAppended(entry=Notice(level="warning" | "error", ends_turn=False) as notice) if (
                event.agent == LEAD
            ):
                print_warning(notice.text)
            case EntryAppended(entry=UserMessage(origin="user")):
                self.prompt_accepted = True
            case EntryAppended(entry=UserMessage(origin="cron")) | ModelRecovered():
                print_warning(_describe_progress(event))
            case TurnEnded():
                self._on_turn_ended(event)
            case AgentJoined() if event.call_id:
                self._parent_call_ids[event.agent] = event.call_id
            case PermissionDenied():
                self._denials.append(event)
            case Alert(level="warning" | "error"):
                self._warn_once(event.text)
            case Alert(text=text) | EntryAppended(entry=Notice(text=text, ends_turn=False)):
                if self.is_slash_command and not self.prompt_accepted:
                    print_warning(text)

    def finish(self, run_outcome: RunOutcome, usage_by_key: Mapping[UsageKey, UsageTotals]) -> None:
        if self.output_format == "text":
            if self._config.flags.json_schema is not None:  # a script parses stdout, so it gets valid JSON or nothing
                if run_outcome.output_json is not None:
                    self._print_line(json.dumps(json.loads(run_outcome.output_json)))
            elif reply := self._final_reply or self._last_assistant_text:
                self._print_line(strip_control_chars(reply))
            self._print_denials()
        else:
            self._print_json(self._build_result(run_outcome, usage_by_key))
        for error in run_outcome.errors:
            self._warn_once(error)

    def _print_denials(self) -> None:
        """Print the reason for each denial that no rule could allow, then the rules that would allow the others."""
        refused = dict.fromkeys((each.tool, each.reason) for each in self._denials if not each.suggested_rules)
        for tool, reason in list(refused)[:_MAX_LISTED_DENIALS]:
            print_warning(f"{tool}: {reason}")
        if rules := list(dict.fromkeys(rule for each in self._denials for rule in each.suggested_rules)):
            print_warning(
                f"What needed asking was denied. To allow it: --allowedTools {shlex.join(rules[:_MAX_LISTED_DENIALS])}"
            )

    def _warn_once(self, text: str) -> None:
        if text not in self._printed_warnings:
            self._printed_warnings.add(text)
            print_warning(text)

    def _on_turn_ended(self, event: TurnEnded) -> None:
        self.limit = event.limit or self.limit
        if event.agent == LEAD and event.text:
            self._final_reply = event.text if event.outcome == "done" else ""

    def _build_result(self, run_outcome: RunOutcome, usage_by_key: Mapping[UsageKey, UsageTotals]) -> Json:
        totals = sum_usage(usage_by_key.values())
        result_fields: Json = {"result": self._final_reply or self._last_assistant_text} | (
            {"errors": run_outcome.errors} if run_outcome.exit_status else {}
        )
        if run_outcome.output_json is not None:
            result_fields |= {
                "result": run_outcome.output_json,
                "structured_output": json.loads(run_outcome.output_json),
            }
        return {
            "type": "result",
            "subtype": _ERROR_SUBTYPES.get(run_outcome.limit, "error_during_execution")
            if run_outcome.exit_status
            else "success",
            "is_error": bool(run_outcome.exit_status),
            **result_fields,
            "num_turns": self._round_count,
            "duration_ms": round((time.monotonic() - self._started_at) * 1000),
            "duration_api_ms": round(totals.seconds * 1000),
            "stop_reason": json_output.get_stop_reason(run_outcome.exit_status, run_outcome.limit),
            "total_cost_usd": totals.cost,
            "usage": json_output.format_usage(totals),
            "modelUsage": json_output.format_model_usage(usage_by_key),
            "permission_denials": [
                {"tool_name": each.tool, "tool_use_id": each.call_id, "tool_input": each.arguments}
                for each in self._denials
            ],
        }

    def _report_reply(self, event: EntryAppended, message: AssistantMessage) -> None:
        if self._partial_stream and event.agent == LEAD:
            blocks = format_assistant_message(message)["message"]["content"]
            self._partial_stream.finish_message(blocks, self._reply_usage[LEAD])
        self._stream_agent_record(event.agent, lambda: format_assistant_message(message))

    def _report_tool_result(self, event: EntryAppended, result: ToolResult) -> None:
        self._stream_agent_record(event.agent, lambda: format_tool_result(result))

    def _report_stream_event(self, stream_event: Json) -> None:
        self.write_record({"type": "stream_event", "event": stream_event, "parent_tool_use_id": None})

    def _report_streamed_block(self, block: Json, index: int) -> None:
        """Do nothing: a one-way stream has one record for the whole reply."""

    def _stream_agent_record(self, agent: str, build_record: Callable[[], Json]) -> None:
        if self.output_format == "stream-json":
            self.write_record(build_record() | {"parent_tool_use_id": self._parent_call_ids.get(agent), "agent": agent})

    def write_record(self, record: Json) -> None:
        """Write `record` if the output is a stream and a conversation is open."""
        if self.output_format == "stream-json" and self.session_id:
            self._print_json(record)

    def _print_json(self, record: Json) -> None:
        self._print_line(
            json.dumps(record | {"session_id": self.session_id, "uuid": record.get("uuid", str(uuid.uuid4()))})
        )

    def _print_line(self, text: str) -> None:
        try:
            print(self._config.redact(text), flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.output_error = error
            self.on_output_error()


def warn_about_untrusted_items(config: Config) -> None:
    """Name the repository's files that need trust, in a run that cannot ask for it."""
    if sources := ", ".join(dict.fromkeys(trust_item.source for trust_item in config.untrusted_items)):
        print_warning(f"What {sources} would run or change is ignored until you pass --trust.")
