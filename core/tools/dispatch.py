"""Runs every tool call: validation, hooks, authorization, execution, hooks, truncation and storage."""

import asyncio
import difflib
import itertools
from collections.abc import Awaitable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from harness_tui.core.agent.access import UserDeniedError
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import AnyTool, Call, CallRevisedError, ToolOutcome
from harness_tui.core.errors import DeniedError, HarnessError, TurnHaltedError, get_error_code
from harness_tui.core.events import ToolStarted
from harness_tui.core.models.messages import Json, ToolCall, decode_json_list
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.tool_names import to_native_arguments
from harness_tui.core.store.database import StoreError
from harness_tui.core.worktrees.backups import report_lost_changes

MIN_RESULT_CHARS = 1500
MAX_CONCURRENT_CALLS = 16
_RESULT_CHARS_PER_TOKEN = 0.5  # result characters per token of context window: about an eighth of the window


class ToolDispatcher:
    def __init__(self, session: Session, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._permissions = permissions

    async def dispatch_tool_calls(self, agent: Agent, requests: Sequence[ToolCall]) -> None:
        """Run `requests` in order, with consecutive reads and subagents in parallel. Results share one size budget."""
        limits = agent.session.settings.context
        window = int(agent.model.window * _RESULT_CHARS_PER_TOKEN)
        budget = min(limits.round_limit, 2 * window)
        remaining_count = len(requests)
        semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

        async def execute_with_semaphore(call: Call) -> None:
            async with semaphore:
                await self._execute_call(call)

        for is_parallel, group in itertools.groupby(requests, lambda request: _is_parallel(self._session, request)):
            for batch in [list(group)] if is_parallel else [[request] for request in group]:
                max_chars = max(MIN_RESULT_CHARS, min(limits.result_limit, window, budget // remaining_count))
                calls = [Call(agent, request, max_chars) for request in batch]
                if len(calls) == 1:
                    await self._execute_call(calls[0])
                else:
                    for outcome in await asyncio.gather(*map(execute_with_semaphore, calls), return_exceptions=True):
                        if isinstance(outcome, BaseException):
                            raise outcome
                budget -= sum(len(call.result.text) for call in calls if call.result)
                remaining_count -= len(calls)

    async def _execute_call(self, call: Call) -> None:
        try:
            tool, args = await self._validate_and_authorize(call)
            output = await _run_tool(self._session, call, tool, args)
            for callback in self._session.callbacks.after_tool:
                output = await _await_after_tool_callback(call, output, callback(call, output))
        except (TurnHaltedError, StoreError):
            raise
        except Exception as error:
            output = _build_error_output(call, error)
        call.finish(output)

    async def _validate_and_authorize(self, call: Call) -> tuple[AnyTool, Any]:
        tool = await _resolve_tool(self._session, call)
        try:
            args = await self._authorize_arguments(call, tool)
        except CallRevisedError:
            args = await self._authorize_arguments(call, tool)
        call.is_authorized = True
        return tool, args

    async def _authorize_arguments(self, call: Call, tool: AnyTool) -> Any:
        session = self._session
        original_arguments = call.arguments = _normalize_argument_names(call.arguments, tool)
        args = _validate_arguments(call, tool)
        for callback in session.callbacks.before_tool:
            await callback(call)
        if call.arguments is not original_arguments:
            args = _validate_arguments(call, tool)
        if tool.effect == "execute" and (placeholders := call.find_placeholders()):
            raise HarnessError(
                f"{placeholders[0]} is a placeholder for a credential, not its value, so nothing was run. "
                "Refer to the variable or file that holds it. edit_file and write_file keep a file's own credentials.",
                "credential",
            )
        await self._permissions.authorize_tool_call(call)
        accesses = tool.touches(call, args)
        for access in await accesses if isinstance(accesses, Awaitable) else accesses:
            call.grant = await self._permissions.authorize(call.agent, access, call)
        return args


def _is_parallel(session: Session, request: ToolCall) -> bool:
    tool = session.tools.get(request.name)
    return bool(tool and (tool.parallel or tool.effect == "read"))


async def _await_after_tool_callback(call: Call, output: ToolOutcome, callback: Awaitable[ToolOutcome]) -> ToolOutcome:
    """Await `callback`. If it fails or is cancelled, store `output` first, because the tool has already run."""
    try:
        return await callback
    except BaseException:
        call.finish(report_lost_changes(call, output))
        raise


async def _run_tool(session: Session, call: Call, tool: AnyTool, args: Any) -> ToolOutcome:
    call.agent.set_activity("running", call.request.display_title)
    call.session.emit(ToolStarted(call.agent.name, call.request.id))
    if tool.effect in ("write", "execute"):
        for callback in session.callbacks.before_change:
            await callback(call.agent)
    try:
        output = await tool.run(call, args)
    except (TurnHaltedError, StoreError):
        raise
    except Exception as error:
        return _build_error_output(call, error)
    return ToolOutcome(output) if isinstance(output, str) else output


def _build_error_output(call: Call, error: Exception) -> ToolOutcome:
    text = call.session.format_error(error)
    summary = "denied" if isinstance(error, DeniedError) else ""
    output = ToolOutcome(text, is_error=True, summary=summary, error_code=get_error_code(error))
    return replace(output, model_only_text=text, keep_in_context=True) if isinstance(error, UserDeniedError) else output


async def _resolve_tool(session: Session, call: Call) -> AnyTool:
    name = call.request.name
    prompt_tool_names = [spec.name for spec in call.agent.conversation.prompt.tools]
    registered_tool = session.tools.get(name)
    # A tool that a small-context prompt omits can still be called.
    tool = (
        registered_tool
        if name in prompt_tool_names or (registered_tool and call.agent.role.allows_tool(registered_tool))
        else None
    )
    for callback in session.callbacks.resolve_missing_tool:
        tool = tool or await callback(call)
    if tool:
        return tool
    if name in prompt_tool_names:
        raise HarnessError(f"{name} is no longer available.", "unavailable")
    close_matches = (
        [] if registered_tool else difflib.get_close_matches(name.lower(), prompt_tool_names, n=1, cutoff=0.5)
    )
    hint = f"Did you mean {close_matches[0]}?" if close_matches else f"You have: {', '.join(prompt_tool_names)}."
    raise HarnessError(f"There is no tool named {name!r}. {hint}", "unknown_tool")


def _normalize_argument_names(arguments: Json, tool: AnyTool) -> Json:
    """Translate Claude Code's argument names, which some models use, before hooks and rules see them."""
    is_label = tool.name == "bash" or (tool.name == "task" and "prompt" in arguments)
    return to_native_arguments(tool.name, {k: v for k, v in arguments.items() if not (is_label and k == "description")})


def _validate_arguments(call: Call, tool: AnyTool) -> Any:
    error_message = call.request.parse_error
    if not error_message:
        if tool.schema:
            return call.arguments
        schemas = tool.spec.schema.get("properties", {})
        coerced_arguments = {
            k: _coerce_argument(k, v, schemas.get(k, {})) for k, v in call.arguments.items() if v is not None
        }
        try:
            return msgspec.convert(coerced_arguments, tool.args, strict=False)
        except msgspec.ValidationError as error:
            error_message = str(error).replace("`$.", "`").replace("Object ", "")
    required = tool.spec.schema.get("required", ())
    names = ", ".join(name if name in required else f"{name}?" for name in tool.spec.schema.get("properties", ()))
    raise HarnessError(
        f"Invalid arguments, so nothing was run: {error_message.rstrip('.')}. Call {tool.name}({names}).",
        "invalid_argument",
    )


def _coerce_argument(name: str, value: Any, schema: Json) -> Any:
    """Convert numeric ids to strings, and a single id to a list where `schema` expects an array."""
    value = decode_json_list(value) if schema.get("type") == "array" else value
    if name != "blockedBy" and not name.endswith("_id"):
        return value
    if schema.get("type") == "array":
        return [
            _coerce_argument(name, item, {}) for item in (value if isinstance(value, list) else [value]) if item != ""
        ]
    return str(value) if type(value) is int else value
