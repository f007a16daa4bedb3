"""The agent loop: deliver the inbox, request a reply, run its tool calls, and repeat."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import LifecycleCallbacks
from harness_tui.core.agent.model_requests import request_next_reply
from harness_tui.core.agent.recovery import resolve_pending_calls
from harness_tui.core.agent.system_prompt import prepare_prompt
from harness_tui.core.agent.tool import AnyTool
from harness_tui.core.errors import DeniedError, TurnHaltedError
from harness_tui.core.events import Notice
from harness_tui.core.models.messages import ToolCall, UserMessage
from harness_tui.core.text import pluralize

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model


class TurnLoop:
    """Implements `AgentLoop` for all agents of a session."""

    dispatch: Callable[[Agent, Sequence[ToolCall]], Awaitable[None]]  # runs a reply's tool calls; set by `bootstrap`

    def __init__(self, callbacks: LifecycleCallbacks, tools: Mapping[str, AnyTool]) -> None:
        self._callbacks = callbacks
        self._tools = tools

    async def run_turn(self, agent: Agent) -> str:
        await agent.model.ensure_ready()
        await self.resolve_pending_calls(agent)
        if not await self._drain_inbox(agent):
            return ""
        while True:
            if agent.round_count == agent.role.max_rounds:
                limit = pluralize(agent.round_count, "round")
                raise TurnHaltedError(f"Stopped at the limit of {limit}, with the work so far kept.", "max_turns")
            agent.round_count += 1
            reply = await request_next_reply(agent, self._callbacks, self._tools)
            agent.last_text = reply.text
            agent.awaits_message = False
            if reply.calls:
                await self.dispatch(agent, reply.calls)
            finished = agent.awaits_message or not reply.calls
            if finished and await self._can_stop(agent):
                break
            if not await self._drain_inbox(agent) and finished:
                break
        return agent.last_text

    async def resolve_pending_calls(self, agent: Agent) -> None:
        await resolve_pending_calls(agent, self._callbacks, "Interrupted before it had a result.")

    async def prepare_model_call(self, agent: Agent, model: Model) -> None:
        await model.ensure_ready()
        for callback in self._callbacks.before_model_call:
            await callback(agent, model)

    async def _can_stop(self, agent: Agent) -> bool:
        for callback in self._callbacks.before_stop:
            if not agent.inbox.has_turn_trigger:
                await callback(agent)
        return not agent.inbox.has_turn_trigger

    async def _drain_inbox(self, agent: Agent) -> bool:
        """Move each inbox item into the conversation in its own transaction. Return whether any needs a reply."""
        needs_reply = False
        prepare_prompt(agent, self._callbacks.context_providers, self._tools)
        for item in agent.inbox.items:
            entries: list[UserMessage | Notice] = [item.message]
            try:
                for callback in self._callbacks.before_input:
                    entries[-1:-1] = await callback(agent, item.message)
            except DeniedError as denial:
                entries = [Notice(f"Not sent: {item.message.display_text or item.message.text}\n{denial}", "warning")]
            with agent.session.store.transaction():
                if agent.inbox.remove(item):
                    needs_reply |= item.triggers_turn and entries[-1] is item.message
                    agent.round_count = 0 if item.message.origin == "user" else agent.round_count
                    for entry in entries:
                        agent.conversation.append(entry)
        return needs_reply
