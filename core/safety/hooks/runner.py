"""Runs the hooks that match an event concurrently, and merges their outcomes."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable, Iterable

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.path_lookup import evaluate_on_host
from harness_tui.core.models.messages import Json, create_note
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.safety.events import HookFinished, HookMessageReceived, HookStarted
from harness_tui.core.safety.hooks import handlers
from harness_tui.core.safety.hooks.definitions import SHUTDOWN_TIMEOUT_SECONDS, TOOL_EVENTS, Hook
from harness_tui.core.safety.hooks.outcome import HookOutcome, merge_outcomes
from harness_tui.core.safety.hooks.transcript import HookTranscriptWriter, to_compact_json
from harness_tui.core.settings.modes import to_claude_mode_name

MAX_BACKGROUND_HOOKS = 64
MAX_CONSECUTIVE_BLOCKS = 8
"""How often hooks may keep an agent going, or wake it."""

_EMPTY_OUTCOME = HookOutcome()


class HookRunner:
    def __init__(self, session: Session, executor: Executor, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._executor = executor
        self._permissions = permissions
        self._hooks_by_event: dict[str, list[Hook]] = {}
        self._completed_once_hooks: list[Hook] = []  # those with `once` that have run
        self._background_tasks: set[asyncio.Task[object]] = set()
        self._rewake_tasks: set[asyncio.Task[None]] = set()
        self.rewake_counts: Counter[tuple[str, str]] = Counter()  # by agent and hook, since it passed or the user spoke
        self.transcripts = HookTranscriptWriter(session)

    def set_hooks(self, hooks: Iterable[Hook]) -> None:
        self._hooks_by_event = {}
        for hook in hooks:
            self._hooks_by_event.setdefault(hook.event, []).append(hook)

    def has_hooks(self, event: str) -> bool:
        return event in self._hooks_by_event

    async def fire_event(
        self,
        event: str,
        agent: Agent,
        build_fields: Callable[[], Json],
        subject: Call | str | None = None,
        blocking: bool = True,
    ) -> HookOutcome:
        """Run the hooks of `event` that match `subject`. With `blocking`, the agent's activity shows the hook."""
        hooks = await evaluate_on_host(agent.host, lambda: self._find_matching_hooks(event, agent, subject))
        if not hooks:
            return _EMPTY_OUTCOME
        self._completed_once_hooks += [hook for hook in hooks if hook.handler.once]
        fields = self._build_common_fields(event, agent) | await evaluate_on_host(agent.host, build_fields)
        payload = self._session.config.redact(to_compact_json(fields))
        foreground_hooks = []
        for hook in hooks:
            if not (hook.handler.in_background or hook.handler.async_rewake):
                foreground_hooks.append(hook)
            elif len(self._background_tasks) < MAX_BACKGROUND_HOOKS:
                self.track_background_task(
                    task := self._session.run_in_background(self._run_background_hook(hook, agent, payload))
                )
                if hook.handler.async_rewake:
                    self._rewake_tasks.add(task)
                    task.add_done_callback(self._rewake_tasks.discard)
            else:
                agent.add_notice(
                    f"{hook.title} was skipped: {MAX_BACKGROUND_HOOKS} hooks are still running.", "warning"
                )
        if not foreground_hooks:
            return _EMPTY_OUTCOME
        previous_activity = agent.activity
        if blocking and agent.busy:
            agent.set_activity(
                "running",
                next(filter(None, (hook.handler.status_message for hook in foreground_hooks)), f"{event} hook"),
            )
        hook_activity = agent.activity
        try:
            return merge_outcomes(
                await asyncio.gather(*(self._run_hook(hook, agent, payload) for hook in foreground_hooks))
            )
        finally:
            if agent.activity is hook_activity:
                agent.set_activity(previous_activity.state, previous_activity.detail)

    def track_background_task(self, task: asyncio.Task[object]) -> None:
        """Register `task`, which is not awaited, for a grace period when the session closes."""
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    async def wait_for_rewake_hooks(self) -> bool:
        """Wait for one `asyncRewake` hook, which keeps a headless run open. Return whether any was running."""
        if pending := set(self._rewake_tasks):
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        return bool(pending)

    async def drain_background_tasks(self) -> None:
        if not self._background_tasks:
            return
        _, unfinished_tasks = await asyncio.wait(self._background_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
        for task in unfinished_tasks:
            task.cancel()
        if unfinished_tasks:
            self._session.emit_alert("A hook that was still running at the end was stopped.")

    def _find_matching_hooks(self, event: str, agent: Agent, subject: Call | str | None) -> list[Hook]:
        found: list[Hook] = []
        candidates = self._hooks_by_event.get(event, [])
        if event == "TeammateIdle":  # the Stop hooks of its agent file
            candidates = candidates + [hook for hook in self._hooks_by_event.get("SubagentStop", ()) if hook.agent_type]
        # A teammate's subagent is guarded by the tool hooks of the teammate's agent file too.
        parent_type = agent.parent.role.name if agent.parent and event in TOOL_EVENTS else ""
        for hook in candidates:
            # A hook's own agent is guarded like any other, but starts nothing that could start it again.
            if agent.role.purpose == "hook" and (event != "PreToolUse" or hook.handler.type in ("prompt", "agent")):
                continue
            identity = (hook.handler, hook.callback, hook.variables)
            is_duplicate = any(identity == (other.handler, other.callback, other.variables) for other in found)
            is_applicable = (
                hook.agent_type in ("", agent.role.name, parent_type) and hook not in self._completed_once_hooks
            )
            if (
                is_applicable
                and not is_duplicate
                and hook.matcher.matches_subject(subject, self._permissions.rule_matches_call)
            ):
                found.append(hook)
        return found

    def _build_common_fields(self, event: str, agent: Agent) -> Json:
        session = self._session
        fields = {
            "session_id": session.id,
            "transcript_path": str(self.transcripts.ensure_transcript(session.lead)),
            "cwd": str(agent.working_directory),
            "permission_mode": to_claude_mode_name(session.mode),
            "hook_event_name": event,
        }
        if agent is not session.lead:
            fields |= {"agent_id": agent.name, "agent_type": get_agent_type(agent)}
        return fields

    async def _run_hook(self, hook: Hook, agent: Agent, payload: str) -> HookOutcome:
        is_reported = self._session.config.flags.include_hook_events and not hook.callback
        hook_id = str(uuid.uuid4()) if is_reported else ""
        if is_reported:
            self._session.emit(HookStarted(hook_id, hook.event))
        is_running = True
        try:
            for callback in self._session.callbacks.before_user_code:
                await callback(agent, lambda: is_running)
            outcome = await handlers.run_hook(hook, agent, payload, self._executor)
        finally:
            is_running = False
        if is_reported:
            output = self._session.config.redactor.redact(outcome.block_reason or outcome.error or outcome.context)
            self._session.emit(HookFinished(hook_id, hook.event, output, bool(outcome.block_reason or outcome.error)))
        if outcome.error:
            agent.add_notice(f"{hook.title} {outcome.error}", "warning")
        if outcome.message:
            agent.add_notice(outcome.message, "warning")
            self._session.emit(HookMessageReceived(self._session.config.redact(outcome.message)))
        return outcome

    async def _run_background_hook(self, hook: Hook, agent: Agent, payload: str) -> None:
        outcome = await self._run_hook(hook, agent, payload)
        key = (agent.name, hook.title)
        rewake_count = self.rewake_counts[key] = (
            self.rewake_counts[key] + 1 if hook.handler.async_rewake and outcome.block_reason else 0
        )
        if rewake_count == MAX_CONSECUTIVE_BLOCKS + 1:
            reason = (
                f"{hook.title} has woken {agent.name} {MAX_CONSECUTIVE_BLOCKS} times, which is the limit. It still says"
            )
            agent.add_notice(f"{reason}: {outcome.block_reason}", "warning")
        if text := "\n".join(filter(None, [outcome.block_reason, outcome.context])):
            report = self._session.config.redactor.redact(f"{hook.title} has finished:\n{text}")
            agent.post_message(create_note(report), trigger_turn=0 < rewake_count <= MAX_CONSECUTIVE_BLOCKS)


def get_agent_type(agent: Agent) -> str:
    return agent.role.name or ("general-purpose" if agent.role.kind == "subagent" else agent.role.kind)
