"""The control requests with which a script inspects or changes an open conversation."""

from harness_tui.core.api.agents import LEAD
from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.headless import get_model_id
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.models.messages import Json
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.modes import parse_mode, to_claude_mode_name
from harness_tui.headless.protocol import records
from harness_tui.headless.protocol.reporter import ProtocolReporter


async def execute_control_request(
    engine: EngineClient, config: Config, reporter: ProtocolReporter, request: Json
) -> Json:
    """Return the response to `request`. Raises `HarnessError` if it is invalid, unsupported or fails."""
    match request:
        case {"subtype": "set_permission_mode", "mode": str(name)}:
            if reason := config.restrictions.explain_disabled_mode(mode := parse_mode(name)):
                raise SettingsError(reason, "denied")
            await engine.sessions.set_mode(mode)
            return {"mode": to_claude_mode_name(mode)}
        case {"subtype": "set_model"} if isinstance(spec := request.get("model") or "default", str):
            model_id = get_model_id(await engine.models.set_lead_model("" if spec == "default" else spec))
            content = f"<local-command-stdout>Set model to {model_id}</local-command-stdout>"
            if reporter.prompt_entry_id:
                reporter.write_message(
                    {"type": "user", "message": {"role": "user", "content": content}, "isReplay": True}
                )
            return {"model": model_id}
        case {"subtype": "mcp_status"}:
            return {"mcpServers": [records.format_mcp_status(each) for each in await engine.mcp.list_statuses()]}
        case {"subtype": "mcp_reconnect", "serverName": str(name)}:
            await _connect_server(engine, name)
        case {"subtype": "mcp_toggle", "serverName": str(name), "enabled": bool(is_enabled)}:
            await engine.mcp.set_enabled(name, is_enabled)
            if is_enabled:
                await _connect_server(engine, name)
        case {"subtype": "get_context_usage"}:
            return records.format_context_usage(await engine.usage.get_context_breakdown(LEAD))
        case {"subtype": "rewind_files", "user_message_id": str(message_id)}:
            paths = await engine.scripts.rewind_files(message_id, is_dry_run=bool(request.get("dry_run")))
            return {"canRewind": True, "filesChanged": paths}
        case {"subtype": "stop_task", "task_id": str(task_id)}:
            await (engine.jobs.stop_job(task_id) if task_id.startswith("job_") else engine.agents.interrupt(task_id))
        case _:
            raise HarnessError(
                f"The control request {str(request.get('subtype'))[:80]} is not supported, or lacks a field.",
                "unsupported",
            )
    return {}


async def _connect_server(engine: EngineClient, name: str) -> None:
    await engine.mcp.connect(name)
    await engine.mcp.wait_until_ready(name)
    if (status := (await engine.mcp.get_status_and_log(name))[0]).state != "connected":
        raise HarnessError(f"The MCP server {name} is not available. {status.error}", "unavailable")
