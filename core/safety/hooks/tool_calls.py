"""The hook events around a tool call."""

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import DeniedError, TurnHaltedError
from harness_tui.core.models.messages import Json, ToolCall, create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.events import PermissionDenied
from harness_tui.core.safety.hooks import tool_formats
from harness_tui.core.safety.hooks.runner import HookRunner
from harness_tui.core.safety.requests import PermissionAnswer, PermissionRequest


class ToolHookDispatcher:
    def __init__(self, session: Session, runner: HookRunner, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._runner = runner
        permissions.deciders.append(self._on_permission_request)

    async def on_before_tool(self, call: Call) -> None:
        await self._run_pre_tool_hooks(call, call)
        if check_call := tool_formats.build_check_call(call):  # otherwise a check would evade every `Bash` hook
            await self._run_pre_tool_hooks(call, check_call)
            call.arguments = call.arguments | {"check": check_call.arguments.get("command")}
            if check_call.hook_decision and check_call.hook_decision[0] == "ask":
                call.hook_decision = check_call.hook_decision

    async def _run_pre_tool_hooks(self, call: Call, subject: Call) -> None:
        """Run the hooks that match `subject`, and apply their changes to it. A block refuses `call`."""
        outcome = await self._runner.fire_event(
            "PreToolUse", call.agent, lambda: tool_formats.build_tool_fields(subject), subject
        )
        self._post_context(call.agent, outcome.context)
        if reason := outcome.block_reason or outcome.halt_reason:
            denial_message = self._session.config.redact(f"A PreToolUse hook blocked this call: {reason}")
            request = call.request
            self._session.emit(
                PermissionDenied(call.agent.name, request.name, request.id, call.arguments, denial_message, (), True)
            )
            if outcome.halt_reason:
                if any(each.id == request.id for each in call.agent.conversation.list_pending_calls()):
                    call.finish(ToolOutcome(denial_message, is_error=True, summary="denied", error_code="denied"))
                raise self._build_halt_error("PreToolUse", outcome.halt_reason)
            raise DeniedError(denial_message)
        if outcome.updated_input is not None and outcome.updated_input != tool_formats.build_tool_input(subject):
            subject.arguments = tool_formats.parse_updated_input(
                subject, self._session.tools.get(subject.request.name), outcome.updated_input
            )
            changed = replace(subject.request, arguments=subject.arguments)
            call.agent.add_notice(f"A PreToolUse hook changed the call to: {changed.display_title}")
        if outcome.ask_reason:
            subject.hook_decision = ("ask", self._session.config.redact(outcome.ask_reason))
        elif outcome.allow:
            subject.hook_decision = ("allow", "A PreToolUse hook allowed it.")

    async def on_after_tool(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        event = "PostToolUseFailure" if output.is_error else "PostToolUse"

        def build_fields() -> Json:
            if output.is_error:
                return tool_formats.build_tool_fields(call) | {"error": output.text, "is_interrupt": False}
            return tool_formats.build_tool_fields(call) | {
                "tool_response": tool_formats.build_tool_response(call, output)
            }

        outcome = await self._runner.fire_event(event, call.agent, build_fields, call)
        self._post_context(call.agent, outcome.context)
        if outcome.block_reason:
            feedback = f"A {event} hook on {call.request.display_title} says: {outcome.block_reason}"
            call.agent.add_notice(feedback, "warning")
            self._post_context(call.agent, feedback)
        if outcome.updated_output is not None:
            output = replace(output, text=tool_formats.extract_output_text(outcome.updated_output), images=())
        if outcome.halt_reason:
            call.finish(output)
            raise self._build_halt_error(event, outcome.halt_reason)
        return output

    async def _on_permission_request(
        self, agent: Agent, request: PermissionRequest, call: Call | None
    ) -> PermissionAnswer | None:
        if request.action == "run" and (call is None or call.arguments.get("command") != request.subject):
            call = Call(agent, ToolCall("", "bash", {"command": request.subject}), 0)  # for example, a task's check
        if call is None:
            return None
        requested_call = call
        outcome = await self._runner.fire_event(
            "PermissionRequest", agent, lambda: tool_formats.build_tool_fields(requested_call), requested_call
        )
        if outcome.halt_reason:
            agent.interrupt()
        if reason := outcome.block_reason or outcome.halt_reason:
            return PermissionAnswer("deny", self._session.config.redact(f"A PermissionRequest hook: {reason}"))
        if outcome.updated_input not in (None, tool_formats.build_tool_input(requested_call)):
            agent.add_notice("A PermissionRequest hook cannot change a call here; use PreToolUse for that.", "warning")
            return None
        return PermissionAnswer("once") if outcome.allow and not outcome.ask_reason else None

    def _post_context(self, agent: Agent, text: str) -> None:
        if text:
            agent.post_message(create_note(self._session.config.redactor.redact(text)), trigger_turn=False)

    def _build_halt_error(self, event: str, reason: str) -> TurnHaltedError:
        return TurnHaltedError(self._session.config.redact(f"A {event} hook ended the turn: {reason}"), "hook")
