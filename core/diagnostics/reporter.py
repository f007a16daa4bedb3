"""Adds the errors that an edit introduced to its result, and delivers late ones with the next request."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.diagnostics.formatting import format_errors
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import AgentLeft
from harness_tui.core.host.diagnostics import AnalysisScope, DiagnosticsReport
from harness_tui.core.host.files import FileTarget
from harness_tui.core.host.interface import Host
from harness_tui.core.models.messages import create_note
from harness_tui.core.text import one_line, pluralize

SERVER_TIMEOUT_SECONDS = 0.25
"""How long an edit's result waits for a server. It leaves a margin under the documented 300 ms."""

FINAL_TIMEOUT_SECONDS = 5.0
"""How long the end of a turn, or `complete_task`, waits for pending checks."""


def _has_later_edit(call: Call) -> bool:
    """Return whether the same reply edits the file of `call` again, which may fix an error such as a missing import."""
    path = call.request.arguments.get("path")
    return any(
        each.id != call.request.id and each.name in ("edit_file", "write_file") and each.arguments.get("path") == path
        for each in call.agent.conversation.list_pending_calls()
    )


class DiagnosticsReporter:
    def __init__(self, session: Session) -> None:
        self.server_timeout_seconds = SERVER_TIMEOUT_SECONDS
        self.final_timeout_seconds = FINAL_TIMEOUT_SECONDS
        self._session = session
        self._locations: dict[str, tuple[Host, Path]] = {}  # where each agent has used diagnostics
        self._editing_calls: dict[str, Call] = {}  # by agent name
        self._pending_agents: set[str] = set()
        self._timed_out_agents: set[str] = set()  # whose checks have been awaited since their last edit
        self._shown_warnings: set[str] = set()
        session.subscribe(AgentLeft, self._on_agent_left)

    async def build_scope(self, agent: Agent) -> AnalysisScope:
        """Return the scope of an operation by `agent`, whose servers stop once it leaves or moves."""
        await self._release_if_moved(agent)
        self._locations[agent.name] = (agent.host, agent.working_directory)
        return AnalysisScope(
            agent.name, agent.working_directory, self._session.settings.language_servers, dict(agent.env)
        )

    async def record_baseline(self, call: Call, target: FileTarget) -> None:
        """Call this just before `call` changes `target`."""
        if self._session.settings.diagnostics.enabled:
            await call.agent.host.diagnostics.record_baseline(await self.build_scope(call.agent), target)
            self._editing_calls[call.agent.name] = call

    async def append_new_errors(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        agent = call.agent
        if self._editing_calls.get(agent.name) is not call:
            return output
        del self._editing_calls[agent.name]
        if output.is_error or call.result:
            return output
        self._timed_out_agents.discard(agent.name)
        report = await agent.host.diagnostics.check_change(
            agent.name, self.server_timeout_seconds, _has_later_edit(call)
        )
        if not (text := self._process_report(agent, report, "New errors:")):
            return output
        summary = f"{output.summary} · {pluralize(len(report.errors), 'new error')}"
        return replace(output, text=f"{output.text}\n{text}", summary=summary)

    async def send_late_errors(self, agent: Agent) -> None:
        if text := await self._take_late_errors(agent, 0):
            agent.conversation.append(create_note(text))
            agent.add_notice(text, "warning")

    async def continue_on_late_errors(self, agent: Agent) -> None:
        """Give `agent`, which is about to stop, another round if its edits introduced errors that it has not seen."""
        if agent.round_count != agent.role.max_rounds and (text := await self._wait_for_late_errors(agent)):
            agent.post_message(create_note(text))
            agent.add_notice(text, "warning")

    async def reject_completion_on_late_errors(self, call: Call) -> None:
        """Raises `HarnessError` if `call` is `complete_task`, and its agent has late errors. Each is reported once."""
        if call.request.name == "complete_task" and (text := await self._wait_for_late_errors(call.agent)):
            hint = "The task is not completed. Fix these if they matter, then call complete_task again."
            raise HarnessError(f"{text}\n{hint}", "new_errors")

    async def _wait_for_late_errors(self, agent: Agent) -> str:
        if agent.name in self._timed_out_agents:
            return await self._take_late_errors(agent, 0)
        deadline = time.monotonic() + self.final_timeout_seconds
        text = await self._take_late_errors(agent, self.final_timeout_seconds)
        # The first call starts a check again if a command has changed its files.
        text = text or await self._take_late_errors(agent, max(deadline - time.monotonic(), 0))
        if time.monotonic() >= deadline:
            self._timed_out_agents.add(agent.name)
        return text

    async def _take_late_errors(self, agent: Agent, timeout: float) -> str:
        await self._release_if_moved(agent)
        if agent.name in self._pending_agents:
            with suppress(HarnessError):  # a host that is gone must not end the turn here
                report = await agent.host.diagnostics.take_late_errors(agent.name, timeout)
                return self._process_report(agent, report, "New errors from earlier edits:")
        return ""

    def _process_report(self, agent: Agent, report: DiagnosticsReport, heading: str) -> str:
        """Show the warnings to the user, and return the errors under `heading`, or "" if there are none."""
        config = self._session.config
        (self._pending_agents.add if report.is_pending else self._pending_agents.discard)(agent.name)
        for warning in report.warnings:
            if (subject := warning.partition(":")[0]) not in self._shown_warnings:
                self._shown_warnings.add(subject)
                self._session.emit_alert(one_line(config.redactor.redact(warning), 400))
        if not report.errors:
            return ""
        return format_errors(heading, report.errors, agent.working_directory, config.redactor.redact)

    async def _release_if_moved(self, agent: Agent) -> None:
        location = self._locations.get(agent.name)
        if location and location != (agent.host, agent.working_directory):
            await self._release_agent(agent.name)

    async def _release_agent(self, name: str) -> None:
        self._pending_agents.discard(name)
        self._timed_out_agents.discard(name)
        if location := self._locations.pop(name, None):
            with suppress(HarnessError):  # a host that is gone has no servers
                await location[0].diagnostics.release_agent(name)

    def _on_agent_left(self, event: AgentLeft) -> None:
        if self._session.running and event.agent in self._locations and event.agent not in self._session.agents:
            self._session.run_in_background(self._release_agent(event.agent))
