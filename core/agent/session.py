"""One conversation: its agents, their tools and lifecycle callbacks, and their start and shutdown."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from harness_tui.core.agent import agent_store, session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import LifecycleCallbacks
from harness_tui.core.agent.recovery import recover_agent
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session_context import SessionContext
from harness_tui.core.agent.tool import AnyTool
from harness_tui.core.agent.turn_loop import TurnLoop
from harness_tui.core.events import AgentJoined, AgentLeft, Event
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.settings.config import Config
from harness_tui.core.store.database import Store


class Session(SessionContext[Agent]):
    def __init__(
        self,
        info: session_store.SessionInfo,
        config: Config,
        store: Store,
        models: ModelCatalog,
        listener: Callable[[Event], None],
    ) -> None:
        super().__init__(info, config, store, models, listener)
        self.tools: dict[str, AnyTool] = {}  # filled by `bootstrap`, like `callbacks`
        self.callbacks = LifecycleCallbacks()
        self.loop = TurnLoop(self.callbacks, self.tools)

    def add_tools(self, *tools: AnyTool) -> None:
        self.tools.update((tool.name, tool) for tool in tools)

    def add_agent(
        self, name: str, role: Role, model: str = "", working_directory: Path | None = None, call_id: str = ""
    ) -> Agent:
        agent_store.insert_agent(self.store, self.id, name)
        id_ = session_store.find_agent_id(self.store, self.id, name) or 0
        agent = Agent(self, self.loop, id_, name, role, model, working_directory or self.paths.workspace)
        self.store.call_after_commit(lambda: self.agents.update({name: agent}))
        self.emit(AgentJoined(name, role.kind, call_id))
        return agent

    async def remove_agent(self, agent: Agent) -> None:
        if self.agents.get(agent.name) is agent:
            del self.agents[agent.name]
            agent.interrupt()
            try:
                await agent.wait_until_idle()
            finally:
                self.emit(AgentLeft(agent.name))

    async def open(self) -> None:
        for callback in self.callbacks.after_open:
            await callback()
        for agent in list(self.agents.values()):
            await recover_agent(agent, self.callbacks)
        if self.requests.interactive:
            self.run_in_background(self.watcher.run())

    def run(self) -> None:
        if self.running:
            return
        self.running = True
        for agent in list(self.agents.values()):
            agent.start_pending_turn()
        for callback in self.callbacks.after_start:
            callback()

    async def settled(self, ignored_callback: Callable[[], Awaitable[bool]] | None = None) -> None:
        """Wait until every agent is idle and no work is pending, except for the work of `ignored_callback`."""
        while True:
            if busy := next((agent for agent in self.agents.values() if agent.busy), None):
                await busy.wait_until_idle()
            elif (
                not any([await each() for each in self.callbacks.wait_for_pending_work if each != ignored_callback])
                and not self._is_any_agent_busy()
            ):
                return

    async def close(self) -> None:
        self.running = False
        agents = list(self.agents.values())
        for agent in agents:
            agent.interrupt()
        for agent in agents:
            await agent.wait_until_idle()
        for callback in reversed(self.callbacks.before_close):
            try:
                await callback()
            except Exception as error:
                self.emit_alert(self.format_error(error), "error")
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)

    def _is_any_agent_busy(self) -> bool:
        return any(agent.busy for agent in self.agents.values())
