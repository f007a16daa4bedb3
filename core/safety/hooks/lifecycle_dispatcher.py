"""Fires hook events from the session's lifecycle callbacks."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.claude_code_format import get_model_id
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, TurnHaltedError
from harness_tui.core.events import EpochStarted, RequestClosed, RequestOpened, TurnEnded
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.models.messages import Json, UserMessage, create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.hooks.handlers import get_environment_file
from harness_tui.core.safety.hooks.outcome import HookOutcome
from harness_tui.core.safety.hooks.runner import MAX_CONSECUTIVE_BLOCKS, HookRunner, get_agent_type
from harness_tui.core.safety.hooks.tool_calls import ToolHookDispatcher
from harness_tui.core.safety.requests import PermissionRequest, PlanRequest

_STOP_EVENTS = {"lead": "Stop", "subagent": "SubagentStop", "teammate": "TeammateIdle"}
_SHELL_INTERNAL_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD")


class LifecycleHookDispatcher:
    def __init__(self, session: Session, executor: Executor, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._executor = executor
        self.runner = HookRunner(session, executor, permissions)
        self._session_start_task: asyncio.Task[HookOutcome] | None = None
        self._blocked_stop_counts: dict[str, int] = {}
        self._compaction_triggers: dict[str, str] = {}  # of each agent's summary that is being written
        self._is_lead_compacted = False
        self._notified_request_ids: set[int] = set()
        self._exported_variables: dict[str, str] = {}
        self.tool_calls = ToolHookDispatcher(session, self.runner, permissions)
        session.subscribe(TurnEnded, self._on_turn_ended)
        session.subscribe(EpochStarted, self._on_compaction_finished)
        session.subscribe(RequestOpened, self._on_request_opened)
        session.subscribe(RequestClosed, lambda event: self._notified_request_ids.discard(event.id))

    async def fire_task_completed(self, agent: Agent, task_id: str, subject: str, description: str) -> None:
        task = {"task_id": task_id, "task_subject": subject, "task_description": description}
        outcome = await self.runner.fire_event("TaskCompleted", agent, lambda: task | self._get_teammate_fields(agent))
        if reason := outcome.block_reason or outcome.halt_reason:
            raise DeniedError(f"A TaskCompleted hook says that {task_id} is not done: {reason}")

    async def on_session_opened(self) -> None:
        """Start the SessionStart hooks in the background. Only the first message waits for them."""
        if self.runner.has_hooks("SessionStart"):
            self._session_start_task = self._session.run_in_background(
                self._fire_session_start(self._session.start_reason)
            )

    async def _fire_session_start(self, source: str) -> HookOutcome:
        lead = self._session.lead
        fields = {"source": source, "model": get_model_id(lead.model.spec)}
        try:
            outcome = await self.runner.fire_event("SessionStart", lead, lambda: fields, source)
            await self._load_exported_variables()
        finally:
            get_environment_file(lead).unlink(missing_ok=True)
        self._warn_if_blocked(lead, "SessionStart", outcome)
        return outcome

    async def _load_exported_variables(self) -> None:
        """Read the variables in the hooks' environment file by running it in a shell."""
        session = self._session
        if not (file := get_environment_file(session.lead)).is_file():
            return
        script = 'env -0; printf "\\0"; . "$0" >/dev/null; env -0'
        result = await self._executor.run(["bash", "-c", script, str(file)], session.paths.workspace, timeout=30)
        before, _, after = result.stdout.decode(errors="replace").partition("\0\0")
        for line in set(after.split("\0")) - {"", *before.split("\0")}:
            name, _, value = line.partition("=")
            if (
                name not in (*_SHELL_INTERNAL_VARIABLES, *session.config.key_names)
                and session.config.redact(value) == value
            ):
                self._exported_variables[name] = value

    async def apply_exported_variables(self, call: Call) -> None:
        """Apply the variables on each `call`, since each task resets an agent's variables and takes precedence."""
        if variables := self._exported_variables:
            if isinstance(call.agent.host, RemoteHost):  # a path of this machine, as in PATH, means nothing there
                variables = {name: value for name, value in variables.items() if not value.startswith("/")}
            call.agent.env = variables | call.agent.env

    async def on_input(self, agent: Agent, message: UserMessage) -> Sequence[UserMessage]:
        if self._session_start_task and agent.role.purpose != "hook":
            await asyncio.wait([self._session_start_task])
        outcome = HookOutcome()
        if message.origin == "user":
            self._blocked_stop_counts.pop(agent.name, None)
            self.runner.rewake_counts.clear()
            prompt = message.display_text if message.display_text.startswith("/") else message.text
            outcome = await self.runner.fire_event("UserPromptSubmit", agent, lambda: {"prompt": prompt})
            if reason := outcome.block_reason or outcome.halt_reason:
                raise DeniedError(self._session.config.redact(f"A UserPromptSubmit hook stopped it: {reason}"))
        elif message.origin == "parent":
            outcome = await self.runner.fire_event("SubagentStart", agent, dict, get_agent_type(agent))
        start_outcome = HookOutcome()
        if agent is self._session.lead and (task := self._session_start_task):
            self._session_start_task = None
            start_outcome = start_outcome if task.cancelled() or task.exception() else task.result()
        return [self._build_redacted_note(each.context) for each in (start_outcome, outcome) if each.context]

    async def on_agent_stopping(self, agent: Agent) -> None:
        event, block_count = _STOP_EVENTS[agent.role.kind], self._blocked_stop_counts.get(agent.name, 0)

        def build_fields() -> Json:
            common = {"stop_hook_active": block_count > 0, "last_assistant_message": agent.last_text}
            if event == "SubagentStop":
                return common | {"agent_transcript_path": str(self.runner.transcripts.ensure_transcript(agent))}
            return common | self._get_teammate_fields(agent)

        outcome = await self.runner.fire_event(
            event, agent, build_fields, get_agent_type(agent) if event == "SubagentStop" else None
        )
        if outcome.halt_reason:
            agent.add_notice(f"A {event} hook ended the turn: {outcome.halt_reason}", "warning")
        elif outcome.block_reason and block_count >= MAX_CONSECUTIVE_BLOCKS:
            reason = f"A {event} hook has kept this turn going {block_count} times, which is the limit. It still says"
            agent.add_notice(f"{reason}: {outcome.block_reason}", "warning")
        elif outcome.block_reason:
            self._blocked_stop_counts[agent.name] = block_count + 1
            text = f"A {event} hook says to go on: {outcome.block_reason}"
            agent.add_notice(text)
            agent.post_message(replace(self._build_redacted_note(f"{text}\n{outcome.context}".strip()), sender=event))

    async def on_compaction_starting(self, agent: Agent, is_manual: bool, focus: str) -> None:
        trigger = self._compaction_triggers[agent.name] = "manual" if is_manual else "auto"
        fields = {"trigger": trigger, "custom_instructions": focus}
        outcome = await self.runner.fire_event("PreCompact", agent, lambda: fields, trigger)
        if reason := outcome.block_reason or outcome.halt_reason:
            raise DeniedError(f"A PreCompact hook stopped the summary: {reason}")

    def _on_compaction_finished(self, event: EpochStarted) -> None:
        if event.summary and (agent := self._session.agents.get(event.agent)):
            trigger = self._compaction_triggers.pop(agent.name, "auto")
            user_messages = (each for each in agent.conversation.messages if isinstance(each, UserMessage))
            summary = next((each.text for each in user_messages if each.origin == "summary"), "")
            self._fire_in_background("PostCompact", agent, {"trigger": trigger, "compact_summary": summary}, trigger)
            self._is_lead_compacted |= agent is self._session.lead

    async def inject_compaction_context(self, agent: Agent) -> None:
        if self._is_lead_compacted and agent is self._session.lead:
            self._is_lead_compacted = False
            if context := (await self._fire_session_start("compact")).context:
                agent.conversation.append(self._build_redacted_note(context))

    def _on_turn_ended(self, event: TurnEnded) -> None:
        self._blocked_stop_counts.pop(event.agent, None)
        lead = self._session.lead
        if event.agent != lead.name:
            return
        if event.outcome == "failed":
            self._fire_in_background(
                "StopFailure", lead, {"error": event.text, "last_assistant_message": lead.last_text}, None
            )
        if event.outcome != "interrupted" and self._session.requests.interactive and not lead.inbox.has_turn_trigger:
            self._fire_notification(lead, "idle_prompt", "harness-tui is waiting for your input")

    def _on_request_opened(self, event: RequestOpened) -> None:
        if event.id not in self._notified_request_ids:
            self._notified_request_ids.add(event.id)
            name, permission = event.requesters[0][0], isinstance(event.request, PermissionRequest | PlanRequest)
            kind, required_input = (
                ("permission_prompt", "permission") if permission else ("elicitation_dialog", "answer")
            )
            self._fire_notification(
                self._session.agents.get(name, self._session.lead), kind, f"{name} needs your {required_input}"
            )

    def _fire_notification(self, agent: Agent, kind: str, message: str) -> None:
        fields = {"notification_type": kind, "title": "harness-tui", "message": message}
        self._fire_in_background("Notification", agent, fields, kind)

    def _fire_in_background(self, event: str, agent: Agent, fields: Json, subject: str | None) -> None:
        if self.runner.has_hooks(event):
            self.runner.track_background_task(
                self._session.run_in_background(self.runner.fire_event(event, agent, lambda: fields, subject, False))
            )

    async def on_session_closing(self) -> None:
        session = self._session
        if self._session_start_task:
            self._session_start_task.cancel()
        exit_reason = "prompt_input_exit" if session.requests.interactive else "other"
        reason = exit_reason if session.end_reason == "exit" else session.end_reason
        try:
            outcome = await self.runner.fire_event("SessionEnd", session.lead, lambda: {"reason": reason}, reason)
            self._warn_if_blocked(session.lead, "SessionEnd", outcome)
        except TurnHaltedError as halt:
            session.emit_alert(f"A SessionEnd hook did not run: {halt}")
        await self.runner.drain_background_tasks()

    def _get_teammate_fields(self, agent: Agent) -> Json:
        team = {"teammate_name": agent.name, "team_name": self._session.paths.workspace.name}
        return team if agent.role.kind == "teammate" else {}

    def _warn_if_blocked(self, agent: Agent, event: str, outcome: HookOutcome) -> None:
        if reason := outcome.block_reason or outcome.halt_reason:
            agent.add_notice(f"A {event} hook says: {reason}", "warning")

    def _build_redacted_note(self, text: str) -> UserMessage:
        return create_note(self._session.config.redactor.redact(text))
