"""bash, check_background and stop_background."""

import asyncio
from typing import Annotated

from msgspec import Meta

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.tool import AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.host.commands import CommandSpec
from harness_tui.core.jobs.foreground import INTERRUPTED_MESSAGE, ForegroundCommands, format_exit_status
from harness_tui.core.jobs.job import RunningCommand
from harness_tui.core.jobs.manager import MAX_REPORT_CHARS, JobManager

MAX_TIMEOUT_SECONDS = 3600  # some models pass milliseconds, which would let a hung command run for days
_MAX_JOB_OUTPUT_CHARS = 6000


class BashArgs(Args, frozen=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[float, Meta(ge=0, description="Seconds; long work needs it")] = 0
    run_in_background: Annotated[bool, Meta(description="Its end wakes you: end your reply, do not poll")] = False
    unsandboxed: Annotated[bool, Meta(description="For git writes, ssh or other paths; asks")] = False


class CheckBackgroundArgs(Args, frozen=True):
    job_id: str = ""


class StopBackgroundArgs(Args, frozen=True):
    job_id: str


class ShellTools:
    def __init__(self, jobs: JobManager, foreground: ForegroundCommands) -> None:
        self._jobs = jobs
        self._foreground = foreground

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "bash",
                "Run a command. Each gets a new shell in the working directory, no TTY.",
                BashArgs,
                "execute",
                self._run_bash,
                lambda call, args: [RunAccess(args.command, call.agent.working_directory, args.unsandboxed)],
                small_context=True,
            ),
            Tool(
                "check_background",
                "Show a job's latest output, or list jobs.",
                CheckBackgroundArgs,
                "read",
                self._check_background_job,
            ),
            Tool("stop_background", "Stop a job.", StopBackgroundArgs, "coordinate", self._stop_background_job),
        ]

    async def _run_bash(self, call: Call, args: BashArgs) -> ToolOutcome:
        session = call.session
        agent = call.agent
        default_timeout = session.settings.shell.timeout
        timeout = min(args.timeout, max(MAX_TIMEOUT_SECONDS, default_timeout)) or default_timeout
        if args.run_in_background:
            self._jobs.check_capacity()
        spec = CommandSpec(
            args.command,
            agent.working_directory,
            call.full_output_path,
            dict(agent.env),
            call.grant.confinement,
            is_detached=args.run_in_background,
        )
        command = await RunningCommand.start(agent.host, spec)
        if args.run_in_background:
            return self._register_job(call, command, "started", args.timeout)
        try:
            result = await self._foreground.wait_for_command(
                agent, command, timeout or None, call.max_chars, call.stream_output
            )
        except asyncio.CancelledError:
            text = await self._foreground.format_interrupted(command, call.max_chars)
            if session.running or text != INTERRUPTED_MESSAGE:
                call.finish(
                    ToolOutcome(
                        text,
                        is_error=True,
                        summary="interrupted",
                        error_code="interrupted",
                        model_only_text=INTERRUPTED_MESSAGE,
                    )
                )
            raise
        if result is None:
            return self._register_job(call, command, "is this command, which the user sent to the background", 0)
        text = self._foreground.format_result(agent, command, result)
        if result.timed_out:
            hint = (
                f"[Timed out after {timeout:g} s and was stopped. "
                "For longer work, raise timeout or use run_in_background.]"
            )
            return ToolOutcome(
                f"{text}\n{hint}".lstrip("\n"),
                is_error=True,
                summary="timed out",
                error_code="timeout",
                model_only_text=hint,
            )
        if result.exit_code:
            return ToolOutcome(
                text,
                is_error=True,
                summary=f"exit {result.exit_code}",
                model_only_text=format_exit_status(result.exit_code),
            )
        return ToolOutcome(text or "(no output)")

    def _register_job(
        self, call: Call, command: RunningCommand, status_text: str, timeout_seconds: float
    ) -> ToolOutcome:
        with call.session.store.transaction():
            job = self._jobs.register_command(call.agent, command, timeout_seconds=timeout_seconds or None)
            hint = "check_background shows its output" if call.agent.parent else "You will be told when it ends"
            return call.finish(
                ToolOutcome(f"{job.id} {status_text}. {hint}; its log is {job.log_path}", summary=job.id)
            )

    async def _check_background_job(self, call: Call, args: CheckBackgroundArgs) -> ToolOutcome:
        if args.job_id:
            job = self._jobs.get(args.job_id)
            return ToolOutcome(
                await self._jobs.format_report(job, min(call.max_chars, _MAX_JOB_OUTPUT_CHARS)),
                summary=job.state,
                model_only_text=job.log_path_note,
            )
        lines = [
            f"{job.id} ({job.agent}: `{job.command_summary}`) {job.status_text}." for job in self._jobs.list_jobs()
        ]
        return ToolOutcome("\n".join(lines) or "There are no background jobs.")

    async def _stop_background_job(self, call: Call, args: StopBackgroundArgs) -> ToolOutcome:
        job = await self._jobs.stop(args.job_id, call.agent)
        return ToolOutcome(
            await self._jobs.format_report(job, min(call.max_chars, MAX_REPORT_CHARS)),
            summary=job.state,
            model_only_text=job.log_path_note,
        )
