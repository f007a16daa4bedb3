"""The registry of a session's hooks. The rest of this package is imported only once a hook exists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.settings.config import Config

if TYPE_CHECKING:
    from harness_tui.core.safety.hooks.definitions import Hook, HookCallback
    from harness_tui.core.safety.hooks.lifecycle_dispatcher import LifecycleHookDispatcher


def list_hook_errors(config: Config) -> list[str]:
    """Return a sentence for each hook in the settings, trusted or not, that cannot run as written."""
    layers = [layer for layer in config.all_layers if layer.data.get("hooks")]
    if not layers:
        return []
    from harness_tui.core.safety.hooks.definitions import parse_hooks

    return [
        each for layer in layers for each in parse_hooks(layer.data["hooks"], config.paths.format_path(layer.path))[1]
    ]


class Hooks:
    def __init__(self, session: Session, executor: Executor, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._executor = executor
        self._permissions = permissions
        self._hooks_by_source: dict[str, list[Hook]] = {}
        self.errors: list[str] = []
        for layer in session.config.layers:
            if data := layer.data.get("hooks"):
                source = session.paths.format_path(layer.path) + (f" (plugin {layer.plugin})" if layer.plugin else "")
                root = layer.root if layer.from_repository else None
                self.set_source_hooks(source, data, root=root, variables=tuple(layer.variables.items()))

    def list_hooks(self) -> list[Hook]:
        return [hook for hooks in self._hooks_by_source.values() for hook in hooks]

    def set_source_hooks(
        self,
        source: str,
        data: Mapping[str, Any],
        agent_type: str = "",
        root: Path | None = None,
        variables: tuple[tuple[str, str], ...] = (),
    ) -> None:
        """Replace the hooks of one file. `data` is its `hooks` section, which the user wrote or trusts.

        `root` is the project directory that declares them. Their problems are reported by whoever read the file.
        """
        from harness_tui.core.safety.hooks.definitions import parse_hooks

        hooks, errors = parse_hooks(data, source, agent_type, root)
        self._hooks_by_source[source] = [replace(hook, variables=variables) for hook in hooks]
        self._dispatcher.runner.set_hooks(self.list_hooks())
        self.errors += [error for error in errors if error not in self.errors]

    def add(self, event: str, callback: HookCallback, matcher: str = "", timeout: float | None = None) -> None:
        """Register `callback` for `event`. It takes the hook input as a dict, and returns None or the JSON output."""
        from harness_tui.core.safety.hooks.definitions import TOOL_EVENTS, Hook, HookHandler, resolve_event_name
        from harness_tui.core.safety.hooks.matcher import parse_matcher

        event = resolve_event_name(event)
        handler = HookHandler(type="callback", command=getattr(callback, "__name__", "callback"), timeout=timeout)
        hook = Hook(event, parse_matcher(matcher, "", event in TOOL_EVENTS), handler, "Python", callback=callback)
        self._hooks_by_source.setdefault(hook.source, []).append(hook)
        self._dispatcher.runner.set_hooks(self.list_hooks())

    async def fire_task_completed(self, agent: Agent, task_id: str, subject: str, description: str) -> None:
        """Run the TaskCompleted hooks. Raises `DeniedError` if one blocks."""
        if self._hooks_by_source:
            await self._dispatcher.fire_task_completed(agent, task_id, subject, description)

    # The lifecycle callbacks. They are always registered, so their order does not depend on when a hook is added.

    async def on_session_opened(self) -> None:
        if self._hooks_by_source:
            await self._dispatcher.on_session_opened()

    async def on_session_closing(self) -> None:
        if self._hooks_by_source:
            await self._dispatcher.on_session_closing()

    async def wait_for_rewake_hooks(self) -> bool:
        return await self._dispatcher.runner.wait_for_rewake_hooks() if self._hooks_by_source else False

    async def on_input(self, agent: Agent, message: UserMessage) -> Sequence[UserMessage]:
        return await self._dispatcher.on_input(agent, message) if self._hooks_by_source else ()

    async def inject_compaction_context(self, agent: Agent) -> None:
        if self._hooks_by_source:
            await self._dispatcher.inject_compaction_context(agent)

    async def apply_exported_variables(self, call: Call) -> None:
        if self._hooks_by_source:
            await self._dispatcher.apply_exported_variables(call)

    async def on_before_tool(self, call: Call) -> None:
        if self._hooks_by_source and not call.is_approved:  # they ran before a script revised the call
            await self._dispatcher.tool_calls.on_before_tool(call)

    async def on_after_tool(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        return await self._dispatcher.tool_calls.on_after_tool(call, output) if self._hooks_by_source else output

    async def on_agent_stopping(self, agent: Agent) -> None:
        if self._hooks_by_source:
            await self._dispatcher.on_agent_stopping(agent)

    async def on_compaction_starting(self, agent: Agent, is_manual: bool, focus: str) -> None:
        if self._hooks_by_source:
            await self._dispatcher.on_compaction_starting(agent, is_manual, focus)

    @cached_property
    def _dispatcher(self) -> LifecycleHookDispatcher:
        from harness_tui.core.safety.hooks.lifecycle_dispatcher import LifecycleHookDispatcher

        return LifecycleHookDispatcher(self._session, self._executor, self._permissions)
