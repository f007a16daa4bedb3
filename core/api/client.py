"""A front end's handle on an engine."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from harness_tui.core.api.runner import EngineRunner

if TYPE_CHECKING:
    from harness_tui.core.api.agents import AgentsApi
    from harness_tui.core.api.commands import CommandsApi
    from harness_tui.core.api.commits import CommitsApi
    from harness_tui.core.api.headless import HeadlessApi
    from harness_tui.core.api.hooks import HooksApi
    from harness_tui.core.api.jobs import JobsApi
    from harness_tui.core.api.mcp import McpApi
    from harness_tui.core.api.memory import MemoryApi
    from harness_tui.core.api.merge_queue import MergeQueueApi
    from harness_tui.core.api.models import ModelsApi
    from harness_tui.core.api.permissions import PermissionsApi
    from harness_tui.core.api.review import ReviewApi
    from harness_tui.core.api.rewind import RewindApi
    from harness_tui.core.api.scripts import ScriptsApi
    from harness_tui.core.api.sessions import SessionsApi
    from harness_tui.core.api.skills import SkillsApi
    from harness_tui.core.api.tasks import TasksApi
    from harness_tui.core.api.team import TeamApi
    from harness_tui.core.api.usage import UsageApi
    from harness_tui.core.api.worktrees import WorktreesApi
    from harness_tui.core.engine import SessionExtensions
    from harness_tui.core.settings.config import Config

__all__ = ["EngineClient", "SessionExtensions"]


class EngineClient:
    """Each facade is imported on first use, so that none delays the first frame."""

    def __init__(self, runner: EngineRunner) -> None:
        self._runner = runner

    async def start(self, config: Config) -> None:
        """Build an engine for `config`, after closing the current one. `sessions.open` then opens a conversation."""
        await self._runner.start(config)

    async def close(self) -> None:
        await self._runner.close()

    async def preload_modules(self, names: Sequence[str]) -> None:
        """Import modules on the engine's thread, where that delays no input."""

        async def import_modules() -> None:
            for name in names:
                importlib.import_module(name)

        await self._runner.submit(import_modules())

    @cached_property
    def agents(self) -> AgentsApi:
        from harness_tui.core.api.agents import AgentsApi

        return AgentsApi(self._runner)

    @cached_property
    def commands(self) -> CommandsApi:
        from harness_tui.core.api.commands import CommandsApi

        return CommandsApi(self._runner)

    @cached_property
    def commits(self) -> CommitsApi:
        from harness_tui.core.api.commits import CommitsApi

        return CommitsApi(self._runner)

    @cached_property
    def headless(self) -> HeadlessApi:
        from harness_tui.core.api.headless import HeadlessApi

        return HeadlessApi(self._runner)

    @cached_property
    def hooks(self) -> HooksApi:
        from harness_tui.core.api.hooks import HooksApi

        return HooksApi(self._runner)

    @cached_property
    def jobs(self) -> JobsApi:
        from harness_tui.core.api.jobs import JobsApi

        return JobsApi(self._runner)

    @cached_property
    def mcp(self) -> McpApi:
        from harness_tui.core.api.mcp import McpApi

        return McpApi(self._runner)

    @cached_property
    def memory(self) -> MemoryApi:
        from harness_tui.core.api.memory import MemoryApi

        return MemoryApi(self._runner)

    @cached_property
    def merge_queue(self) -> MergeQueueApi:
        from harness_tui.core.api.merge_queue import MergeQueueApi

        return MergeQueueApi(self._runner)

    @cached_property
    def models(self) -> ModelsApi:
        from harness_tui.core.api.models import ModelsApi

        return ModelsApi(self._runner)

    @cached_property
    def permissions(self) -> PermissionsApi:
        from harness_tui.core.api.permissions import PermissionsApi

        return PermissionsApi(self._runner)

    @cached_property
    def review(self) -> ReviewApi:
        from harness_tui.core.api.review import ReviewApi

        return ReviewApi(self._runner)

    @cached_property
    def rewind(self) -> RewindApi:
        from harness_tui.core.api.rewind import RewindApi

        return RewindApi(self._runner)

    @cached_property
    def scripts(self) -> ScriptsApi:
        from harness_tui.core.api.scripts import ScriptsApi

        return ScriptsApi(self._runner)

    @cached_property
    def sessions(self) -> SessionsApi:
        from harness_tui.core.api.sessions import SessionsApi

        return SessionsApi(self._runner)

    @cached_property
    def skills(self) -> SkillsApi:
        from harness_tui.core.api.skills import SkillsApi

        return SkillsApi(self._runner)

    @cached_property
    def tasks(self) -> TasksApi:
        from harness_tui.core.api.tasks import TasksApi

        return TasksApi(self._runner)

    @cached_property
    def team(self) -> TeamApi:
        from harness_tui.core.api.team import TeamApi

        return TeamApi(self._runner)

    @cached_property
    def usage(self) -> UsageApi:
        from harness_tui.core.api.usage import UsageApi

        return UsageApi(self._runner)

    @cached_property
    def worktrees(self) -> WorktreesApi:
        from harness_tui.core.api.worktrees import WorktreesApi

        return WorktreesApi(self._runner)
