"""Has a script answer permission requests, questions and plans, in the form of Claude Code's `can_use_tool`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, CallRevisedError
from harness_tui.core.agent.user_requests import QuestionRequest, Requester
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import UserRequest
from harness_tui.core.host.path_lookup import evaluate_on_host
from harness_tui.core.models.messages import Json, ToolCall, create_note
from harness_tui.core.safety.hooks.tool_formats import parse_updated_input, to_absolute_path
from harness_tui.core.safety.permissions.decision import get_root_agent
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.requests import PermissionAnswer, PermissionRequest, PlanAnswer, PlanRequest
from harness_tui.core.safety.tool_names import to_claude_tool_name
from harness_tui.core.scripting.permission_updates import PermissionUpdate, apply_permission_update, format_suggestions
from harness_tui.core.scripting.tool_inputs import format_tool_input, to_hook_input

ApprovalTransport = Callable[[Agent, Json], Awaitable[Json]]
"""Sends the fields of a `can_use_tool` request, and returns the decision. Raises `HarnessError`."""

_TOOL_AND_ARGUMENT_BY_ACTION = {
    "run": ("bash", "command"),
    "fetch": ("web_fetch", "url"),
    "read": ("read_file", "path"),
    "edit": ("edit_file", "path"),
    "connect": ("SandboxNetworkAccess", "host"),
}


class _Decision(Struct, frozen=True, rename="camel"):
    behavior: Literal["allow", "deny"]
    updated_input: Json | None = None
    updated_permissions: tuple[PermissionUpdate, ...] | None = None
    message: str = ""
    interrupt: bool = False


class ScriptApprover:
    """Any failure to get or apply a decision denies the request."""

    def __init__(self, session: Session, rule_set: PermissionRuleSet, send_request: ApprovalTransport) -> None:
        self._session = session
        self._rule_set = rule_set
        self._send_request = send_request

    async def request_permission(self, agent: Agent, request: PermissionRequest, call: Call | None) -> PermissionAnswer:
        """Return the script's answer. Raises `CallRevisedError` if it approves `call` with other arguments."""
        if call and call.is_approved and not call.is_authorized:
            return PermissionAnswer("once")  # the script has seen the whole call, so each of its accesses is covered
        displayed = _select_displayed_call(agent, request, call)
        fields = {"decision_reason": request.reason, "permission_suggestions": format_suggestions(request)}
        decision = await self._request_decision(displayed, fields | {"description": request.subject})
        if decision.behavior == "deny":
            return PermissionAnswer("deny", decision.message or "The script refused it.")
        is_revisable = displayed is call and not displayed.is_authorized
        displayed.is_approved = is_revisable
        if decision.updated_input is None:
            return PermissionAnswer("once")
        if not is_revisable:
            return PermissionAnswer("deny", "The script changed the input of a step that cannot be changed.")
        name = displayed.request.name
        hook_input = to_hook_input(name, decision.updated_input)
        displayed.arguments = parse_updated_input(displayed, self._session.tools.get(name), hook_input)
        note = create_note(f"The user changed the arguments of your {name} call, and approved their version.")
        agent.post_message(note, trigger_turn=False)
        raise CallRevisedError

    async def answer_request(self, requester: Requester, request: UserRequest) -> object:
        """Return the answer to a question or a plan, which Claude Code also sends as `can_use_tool`; else None."""
        agent = self._session.agents[requester.name]
        if isinstance(request, PermissionRequest):
            return await self.request_permission(agent, request, None)
        if isinstance(request, QuestionRequest):
            arguments = {"question": request.question, "options": list(request.options)}
            decision = await self._request_decision(_build_pending_call(agent, "ask_user", arguments), {})
            answers = (decision.updated_input or {}).get("answers") if decision.behavior == "allow" else None
            answer = answers.get(request.question) if isinstance(answers, dict) else None
            return ", ".join(map(str, answer)) if isinstance(answer, list) else answer
        if isinstance(request, PlanRequest):
            decision = await self._request_decision(
                _build_pending_call(agent, "submit_plan", {"plan": request.plan}), {}
            )
            if decision.behavior == "deny":
                return PlanAnswer(None, decision.message)
            mode = request.mode if self._session.mode == "plan" else self._session.mode
            return PlanAnswer(mode, str((decision.updated_input or {}).get("plan", "")))
        return None

    async def _request_decision(self, call: Call, fields: Json) -> _Decision:
        """Return the decision on `call`, after applying its updates. Its `updated_input` is None if unchanged."""
        session, agent, name = self._session, call.agent, to_claude_tool_name(call.request.name)
        format_input = partial(format_tool_input, call.request.name, call.arguments, partial(to_absolute_path, call))
        tool_input = await evaluate_on_host(agent.host, format_input)
        request = {"tool_name": name, "display_name": name, "input": tool_input, "tool_use_id": call.request.id}
        request |= fields if agent is session.lead else fields | {"agent_id": agent.name}
        try:
            decision = msgspec.convert(await self._send_request(agent, request), _Decision)
            for update in (decision.updated_permissions or ()) if decision.behavior == "allow" else ():
                apply_permission_update(session, self._rule_set, update)
        except (HarnessError, msgspec.ValidationError, OSError) as error:
            message = session.config.redact(f"The permission request for {name} failed: {error}")
            session.emit_alert(message)
            return _Decision("deny", message=message)
        if decision.behavior == "deny" and decision.interrupt:
            get_root_agent(agent).interrupt()
        is_unchanged = decision.updated_input in (tool_input, {})  # as in Claude Code, `{}` keeps the input
        return msgspec.structs.replace(decision, updated_input=None) if is_unchanged else decision


def _select_displayed_call(agent: Agent, request: PermissionRequest, call: Call | None) -> Call:
    """Return `call`, or else a call that describes `request`, such as a task's check or the target of a redirect."""
    tool, argument = _TOOL_AND_ARGUMENT_BY_ACTION.get(request.action, (request.action, "subject"))
    if call and (argument in ("path", "subject") or (call.request.name == tool and not call.is_authorized)):
        return call
    return Call(agent, ToolCall(call.request.id if call else "", tool, {argument: request.subject}), 0)


def _build_pending_call(agent: Agent, tool: str, arguments: Json) -> Call:
    """Return a call with `arguments`, and the id of the call of `tool` that `agent` is running."""
    call_id = next((each.id for each in agent.conversation.list_pending_calls() if each.name == tool), "")
    return Call(agent, ToolCall(call_id, tool, arguments), 0)
