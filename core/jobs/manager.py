"""Manages background jobs. The owning agent is notified exactly once when a job ends."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent import session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.inbox import Inbox
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import AgentLeft
from harness_tui.core.host.commands import JobResult
from harness_tui.core.host.interface import Host
from harness_tui.core.jobs.job import Job, JobOutput, JobsChanged, RunningCommand
from harness_tui.core.jobs.job_store import JobStore
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.store.database import StoreError

MAX_REPORT_CHARS = 3000
_MAX_LISTED_ENDED_JOBS = 20
_STOP_TIMEOUT_SECONDS = 3.0  # twice the time that a host allows between SIGTERM and SIGKILL
_FOLLOW_TAIL_BYTES = 200_000
_SUMMARY_TAIL_BYTES = 2000


@dataclass(eq=False)
class _RunningJob:
    job: Job
    agent: Agent
    command: RunningCommand
    timeout_seconds: float | None
    stop_reason: str | None = None  # text appended to "was stopped"
    should_notify: bool = True
    deadline: float = math.inf  # the monotonic time at which a headless run stops waiting for it
    ended_event: asyncio.Event = field(default_factory=asyncio.Event)


class JobManager:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store
        self._job_store = JobStore(session.store, session.id)
        self._running_jobs: dict[int, _RunningJob] = {}
        self._hosts_by_job: dict[int, Host] = {}  # where each job's log is
        self._follow_task: asyncio.Task[None] | None = None
        self._job_ended_event = asyncio.Event()
        self._notification_errors: list[str] = []

        self.context_provider = ContextProvider("background jobs", self._format_context, resend_on_change=False)
        session.subscribe(AgentLeft, self._on_agent_left)

    @property
    def has_running_jobs(self) -> bool:
        return bool(self._running_jobs)

    def has_jobs(self, agent: Agent) -> bool:
        """Return whether `agent` has a running job."""
        return any(each.agent is agent for each in self._running_jobs.values())

    def get_incomplete_reasons(self) -> list[str]:
        return self._notification_errors

    def list_jobs(self) -> tuple[Job, ...]:
        jobs = self._job_store.list_ended_jobs(_MAX_LISTED_ENDED_JOBS)
        jobs += (each.job for each in self._running_jobs.values())
        return tuple(sorted(jobs, key=lambda job: job.number))

    def get(self, job_id: str) -> Job:
        number = job_id.strip().lower().removeprefix("job_")
        if job := self._job_store.find_job(number):
            return job
        known_ids = ", ".join(job.id for job in self.list_jobs())
        raise HarnessError(
            f"There is no job {job_id!r}; {f'there are {known_ids}' if known_ids else 'none was started'}.", "not_found"
        )

    def check_capacity(self) -> None:
        """Raise `HarnessError` if `jobs.max_running` jobs are already running."""
        if len(self._running_jobs) >= (max_running := self._session.settings.jobs.max_running):
            raise HarnessError(f"{max_running} jobs are running, which is the limit; stop one first.", "limit_exceeded")

    def register_command(
        self,
        agent: Agent,
        command: RunningCommand,
        wakes_agent: bool = True,
        timeout_seconds: float | None = None,
        is_orphaned: bool = False,
    ) -> Job:
        """Register `command`, or with `is_orphaned` its surviving descendants, as a job. May run in a transaction."""
        number = self._job_store.get_next_number()
        text = self._session.config.redact(command.spec.text)
        job = Job(
            number,
            agent.name,
            text,
            str(command.spec.log_path),
            command.started_at,
            wakes_agent and not is_orphaned,
        )
        running_job = _RunningJob(job, agent, command, timeout_seconds)
        self._job_store.save_job(job)
        self._store.call_after_commit(lambda: self._start_monitoring(running_job))
        return job

    async def stop(self, job_id: str, requester: Agent | None = None) -> Job:
        """Stop a job for `requester` (None for the user) and wait until it ends.

        An agent that stops its own job gets no notification. Raises `HarnessError` if `requester` may not stop it.
        """
        job = self.get(job_id)
        if running_job := self._running_jobs.get(job.number):
            if requester and requester.role.kind != "lead" and requester is not running_job.agent:
                raise HarnessError(f"{job.id} is {job.agent}'s; only they or the lead can stop it.", "denied")
            self._stop_job(
                running_job,
                f" by {requester.name if requester else 'the user'}",
                should_notify=requester is not running_job.agent,
            )
            await running_job.ended_event.wait()
        return self.get(job_id)

    def stop_agent_jobs(self, agent_name: str, stop_reason: str) -> None:
        """Stop the jobs of `agent_name` and its subagents without waking them. `stop_reason` follows "was stopped"."""
        for running_job in self._running_jobs.values():
            if (running_job.agent.parent or running_job.agent).name == agent_name:
                running_job.job = replace(running_job.job, wakes_agent=False)
                self._stop_job(running_job, stop_reason)

    async def read_log_tail(self, job: Job, max_bytes: int) -> str:
        host = self._hosts_by_job.get(job.number, self._session.host)
        return await host.commands.read_log_tail(Path(job.log_path), max_bytes)

    async def format_report(self, job: Job, max_chars: int, stop_reason: str = "") -> str:
        """Return the status and log tail of `job` for a model, in about `max_chars`."""
        return job.format_report(await self.read_log_tail(job, job.get_tail_size(max_chars)), stop_reason)

    def follow_output(self, job_id: str) -> None:
        """Emit the job's log tail and then its new output as `JobOutput` events, until `unfollow_output`."""
        job = self.get(job_id)
        self.unfollow_output()
        self._follow_task = self._session.run_in_background(self._stream_output(job))

    async def _stream_output(self, job: Job) -> None:
        def emit_output(text: str) -> None:
            self._session.emit(JobOutput(job.id, text))

        if running_job := self._running_jobs.get(job.number):
            command = running_job.command
            await command.host.commands.follow_job(
                command.id, command.spec.log_path, _FOLLOW_TAIL_BYTES, listener=emit_output
            )
        else:
            emit_output(await self.read_log_tail(job, _FOLLOW_TAIL_BYTES))

    def unfollow_output(self) -> None:
        if self._follow_task:
            self._follow_task.cancel()

    def _start_monitoring(self, running_job: _RunningJob) -> None:
        self._running_jobs[running_job.job.number] = running_job
        self._hosts_by_job[running_job.job.number] = running_job.command.host
        self._session.run_in_background(self._monitor_job(running_job))
        self._emit_jobs_changed()

    async def _monitor_job(self, running_job: _RunningJob) -> None:
        command = running_job.command
        result = await command.host.commands.wait_for_job(command.id, running_job.timeout_seconds)
        if result.timed_out and running_job.stop_reason is None:
            running_job.stop_reason = f" at its timeout of {running_job.timeout_seconds:g} s"
        if result.is_lost and running_job.stop_reason is None:
            running_job.stop_reason = " by an interruption of its worker"
        try:
            await self._finish_job(running_job, result)
        except StoreError as error:
            self._notification_errors.append(
                f"{running_job.job.id} has ended, but {running_job.agent.name} could not be told. {error}"
            )
            self._session.emit_alert(self._notification_errors[-1], "error")
            self._emit_jobs_changed()

    async def _finish_job(self, running_job: _RunningJob, result: JobResult) -> None:
        """Store the job's final state and notify its agent in one transaction."""
        max_chars = MAX_REPORT_CHARS if result.exit_code else MAX_REPORT_CHARS // 2
        report_tail = await self.read_log_tail(running_job.job, running_job.job.get_tail_size(max_chars))
        summary_tail = await self.read_log_tail(running_job.job, _SUMMARY_TAIL_BYTES)
        if self._running_jobs.pop(running_job.job.number, None) is None:
            return
        running_job.ended_event.set()
        self._job_ended_event.set()
        stopped = running_job.stop_reason is not None
        stop_reason = running_job.stop_reason or ""
        status = None if stopped else result.exit_code
        state = "stopped" if stopped else "failed" if status else "done"
        job = replace(running_job.job, state=state, exit_status=status, ended_at=time.time())
        lines = [job.format_report(report_tail, stop_reason), result.notice]
        with self._store.transaction():
            self._job_store.save_job(job)
            if result.has_running_descendants and not stopped:
                descendants = self.register_command(running_job.agent, running_job.command, is_orphaned=True)
                lines.append(f"What it left running is now {descendants.id}.")
            if running_job.should_notify:
                should_wake = job.wakes_agent and self._session.running
                summary = job.format_summary(summary_tail, stop_reason)
                self._notify_agent(job, "\n".join(filter(None, lines)), summary, should_wake)
        self._emit_jobs_changed()

    def _stop_job(self, running_job: _RunningJob, stop_reason: str, should_notify: bool = True) -> None:
        if running_job.stop_reason is None:
            running_job.stop_reason = stop_reason
            running_job.should_notify = should_notify
            self._session.run_in_background(running_job.command.host.commands.stop_command(running_job.command.id))

    def _notify_agent(self, job: Job, text: str, summary: str, should_wake: bool) -> None:
        failed = job.state in ("failed", "lost")
        message = UserMessage(text, origin="job", sender=job.id, display_text=summary, failed=failed)
        if agent := self._session.agents.get(job.agent):
            agent.post_message(message, should_wake)
        elif agent_id := session_store.find_agent_id(self._store, self._session.id, job.agent):
            Inbox(self._store, agent_id, job.agent, lambda event: None).put(message, triggers_turn=False)

    def _on_agent_left(self, event: AgentLeft) -> None:
        """Transfer a removed subagent's jobs to its parent. Stop a removed teammate's jobs."""
        for running_job in [each for each in self._running_jobs.values() if each.agent.name == event.agent]:
            parent = running_job.agent.parent
            if parent is None or self._session.agents.get(parent.name) is not parent:
                self._stop_job(running_job, f" when {event.agent} left")
                continue
            running_job.agent = parent
            running_job.job = replace(running_job.job, agent=parent.name)
            with self._store.transaction():
                self._job_store.save_job(running_job.job)
                parent.post_message(
                    create_note(f"Your subagent left you {running_job.job.id}: `{running_job.job.command_summary}`."),
                    trigger_turn=False,
                )
            self._emit_jobs_changed()

    async def report_lost_jobs(self) -> None:
        for job in self._job_store.list_running_jobs():
            lost = replace(job, state="lost", ended_at=job.started_at)
            report = await self.format_report(lost, MAX_REPORT_CHARS)
            summary = lost.format_summary(await self.read_log_tail(lost, _SUMMARY_TAIL_BYTES))
            with self._store.transaction():
                self._job_store.save_job(lost)
                self._notify_agent(lost, report, summary, should_wake=False)
                self._session.lead.add_notice(f"{job.id} ({job.command_summary}) {lost.status_text}.", "warning")
        if self._session.resumed:
            self._emit_jobs_changed()

    async def stop_all_jobs(self) -> None:
        remaining = list(self._running_jobs.values())
        for running_job in remaining:
            self._stop_job(running_job, " when the conversation was closed")
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_TIMEOUT_SECONDS):
                for running_job in remaining:
                    await running_job.ended_event.wait()
        for running_job in remaining:
            await self._finish_job(running_job, JobResult(None))

    async def wait_for_pending_jobs(self) -> bool:
        """In a headless run, wait for one job to end. Each job's timeout starts at the first call that waits for it."""
        session = self._session
        now = time.monotonic()
        awaited = [each for each in self._running_jobs.values() if each.job.wakes_agent]
        last = session.lead.last_turn
        if session.requests.interactive or not awaited or (last and last.outcome != "done"):
            return False
        timeout_seconds = session.settings.jobs.headless_wait
        for running_job in awaited:
            running_job.deadline = min(running_job.deadline, now + timeout_seconds)
        first = min(awaited, key=lambda each: each.deadline)
        self._job_ended_event.clear()
        try:
            await asyncio.wait_for(self._job_ended_event.wait(), first.deadline - now)
        except TimeoutError:
            first.job = replace(first.job, wakes_agent=False)
            self._stop_job(first, " because the run had waited long enough")
            session.emit_alert(
                f"{first.job.id} ({first.job.command_summary}) was stopped "
                f"after {timeout_seconds:g} s of waiting for it."
            )
            await first.ended_event.wait()
        return True

    def _format_context(self, agent: Agent) -> str:
        job_lines = [
            f"{each.job.id}: {each.job.command_summary}" for each in self._running_jobs.values() if each.agent is agent
        ]
        return "\n".join(["Your background jobs at this point:", *job_lines]) if job_lines else ""

    def _emit_jobs_changed(self) -> None:
        self._session.emit(JobsChanged(self.list_jobs()))
