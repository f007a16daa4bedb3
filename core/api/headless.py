"""Operations of a headless run, which processes one prompt and ends when no work remains."""

import asyncio
from pathlib import Path

from msgspec import Struct

from harness_tui.core.agent.claude_code_format import format_assistant_message, format_tool_result, get_model_id
from harness_tui.core.agent.system_prompt import is_tool_usable
from harness_tui.core.agent.usage import UsageKey, UsageTotals, UsageTracker
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.events import TurnEnded
from harness_tui.core.settings.modes import Mode

__all__ = ["HeadlessApi", "RunInfo", "format_assistant_message", "format_tool_result", "get_model_id"]

_RUN_LIMITS = ("max_turns", "max_budget_usd")


class RunInfo(Struct, frozen=True):
    session_id: str
    workspace: Path
    model: str
    tool_names: tuple[str, ...]  # those that the lead may call
    mode: Mode


class HeadlessApi(Facade):
    _usage: UsageTracker | None = None

    @operation
    async def open_run(self, resume: str) -> RunInfo:
        """Open a conversation as `Engine.open` does, with no agent started."""
        session = await self._engine.open(resume, start=False)
        self._usage = session.usage_tracker
        tool_names = tuple(name for name, tool in session.tools.items() if is_tool_usable(session.lead, tool))
        return RunInfo(session.id, session.paths.workspace, session.lead.model.spec, tool_names, session.mode)

    @operation
    async def run_due_schedules(self, title: str) -> None:
        """Give the schedules that are due a turn of their own, so that the next reply answers the prompt alone."""
        if self._services.scheduler.has_due_schedule:
            self._session.mark_updated(title)
            self._session.run()
            await self._session.lead.wait_until_idle()

    @operation
    async def wait_until_finished(self, wait_for_jobs: bool = True) -> tuple[str, ...]:
        """Wait until no work remains or the lead reaches a limit of the run. Returns why the run is incomplete."""
        session = self._session
        ignored_callback = None if wait_for_jobs else self._services.jobs.wait_for_pending_jobs
        idle = session.run_in_background(session.settled(ignored_callback))

        def stop_at_limit(event: TurnEnded) -> None:
            if event.agent == session.lead.name and event.limit in _RUN_LIMITS:
                idle.cancel()

        session.subscribe(TurnEnded, stop_at_limit)
        try:
            await asyncio.wait([idle])
        finally:
            idle.cancel()
        if not idle.cancelled():
            idle.result()
        if self._services.board.list_tasks_in_review():
            for text in self._services.get_reviews().dispatcher.list_waiting_reviews():
                session.emit_alert(text)
        return tuple(reason for callback in session.callbacks.get_incomplete_reasons for reason in callback())

    @operation
    async def get_structured_output(self) -> str | None:
        """Return the JSON that the lead gave under `--json-schema`, or None if it has given none that is valid."""
        if self._session.config.flags.json_schema is None:
            return None
        collector = self._services.get_script_services().structured_output
        return collector.output_json if collector else None

    @operation
    async def list_run_usage(self) -> tuple[tuple[UsageKey, UsageTotals], ...]:
        """Return the usage since `open_run`. It works after the engine has closed, which may itself make requests."""
        return tuple(self._usage.run_totals_by_key.items()) if self._usage else ()
