"""Formats events and usage in Claude Code's JSON output schema."""

from collections.abc import Mapping, Sequence

from harness_tui.core.api.headless import RunInfo, get_model_id
from harness_tui.core.api.mcp import McpServerStatus
from harness_tui.core.api.usage import UsageKey, UsageTotals, sum_usage
from harness_tui.core.events import EpochStarted, ReplyUsageReported, Retrying
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.events import HookFinished, HookStarted


def format_init(run_info: RunInfo, servers: Sequence[McpServerStatus]) -> Json:
    return {
        "type": "system",
        "subtype": "init",
        "cwd": str(run_info.workspace),
        "model": get_model_id(run_info.model),
        "tools": run_info.tool_names,
        "mcp_servers": [{"name": each.name, "status": each.state} for each in servers],
        "permissionMode": run_info.mode,
    }


def format_retry(event: Retrying) -> Json:
    delay = round(event.delay_seconds * 1000)
    return {
        "type": "system",
        "subtype": "api_retry",
        "attempt": event.attempt,
        "retry_delay_ms": delay,
        "error": event.reason,
    }


def format_compact_boundary(event: EpochStarted) -> Json:
    return {"type": "system", "subtype": "compact_boundary", "compact_metadata": {"cause": event.cause}}


def format_hook_event(event: HookStarted) -> Json:
    record = {"type": "system", "hook_id": event.hook_id, "hook_name": event.event, "hook_event": event.event}
    if isinstance(event, HookFinished):
        outcome = "error" if event.is_error else "success"
        return record | {"subtype": "hook_response", "output": event.output, "outcome": outcome}
    return record | {"subtype": "hook_started"}


def get_stop_reason(exit_status: int, limit: str) -> str | None:
    if limit in ("refusal", "max_tokens"):
        return limit
    return None if exit_status else "end_turn"


def format_usage(totals: UsageTotals | ReplyUsageReported) -> Json:
    return {
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "cache_read_input_tokens": totals.cache_read_tokens,
        "cache_creation_input_tokens": totals.cache_write_tokens,
    }


def format_model_usage(usage_by_key: Mapping[UsageKey, UsageTotals]) -> Json:
    ids = dict.fromkeys(get_model_id(usage_key.model) for usage_key in usage_by_key)
    totals_by_name = {
        id_: sum_usage(t for usage_key, t in usage_by_key.items() if get_model_id(usage_key.model) == id_)
        for id_ in ids
    }
    return {
        id_: {
            "inputTokens": totals.input_tokens,
            "outputTokens": totals.output_tokens,
            "cacheReadInputTokens": totals.cache_read_tokens,
            "cacheCreationInputTokens": totals.cache_write_tokens,
            "costUSD": totals.cost,
        }
        for id_, totals in totals_by_name.items()
    }
