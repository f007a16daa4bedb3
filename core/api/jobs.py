"""Background jobs, schedules and the user's own shell commands."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.host.text import decode_terminal_output
from harness_tui.core.jobs.cron import INTERVAL_PATTERN, INTERVAL_PREFIX
from harness_tui.core.jobs.job import Job, JobOutput, JobsChanged, ShellOutput, ShellStarted
from harness_tui.core.jobs.schedule_store import Schedule, SchedulesChanged

__all__ = [
    "INTERVAL_PATTERN",
    "INTERVAL_PREFIX",
    "Job",
    "JobOutput",
    "JobsApi",
    "JobsChanged",
    "Schedule",
    "SchedulesChanged",
    "ShellOutput",
    "ShellStarted",
    "decode_terminal_output",
]


class JobsApi(Facade):
    """An operation that takes an id raises `HarnessError` if there is no such job or schedule."""

    @operation
    async def list_jobs(self) -> tuple[Job, ...]:
        return self._services.jobs.list_jobs()

    @operation
    async def get_job(self, job_id: str) -> Job:
        return self._services.jobs.get(job_id)

    @operation
    async def stop_job(self, job_id: str) -> None:
        await self._services.jobs.stop(job_id)

    @operation
    async def follow_output(self, job_id: str) -> None:
        """Emit this job's log as `JobOutput` events, in place of any other job's."""
        self._services.jobs.follow_output(job_id)

    @operation
    async def unfollow_output(self) -> None:
        self._services.jobs.unfollow_output()

    @operation
    async def run_shell_command(self, agent: str, command: str) -> None:
        """Run the user's `!` command in the working directory of `agent`, which is shown the result."""
        await self._services.foreground.run_user_command(self._engine.get_agent(agent), command)

    @operation
    async def move_to_background(self, agent: str) -> None:
        """Turn the foreground command of `agent` into a job."""
        self._services.foreground.send_to_background(self._engine.get_agent(agent).name)

    @operation
    async def list_schedules(self) -> tuple[Schedule, ...]:
        return self._services.schedules.list_schedules()

    @operation
    async def get_schedule(self, schedule_id: str) -> tuple[Schedule, str]:
        """Return the schedule, and its next run formatted in local time."""
        schedule = self._services.schedules.get(schedule_id)
        return schedule, self._services.schedules.format_local_time(schedule.due_at)

    @operation
    async def add_schedule(self, expression: str, prompt: str, title: str) -> tuple[Schedule, str]:
        """Add a recurring schedule to this conversation, which gets `title` if it has none.

        Returns the schedule and its description.
        """
        schedules = self._services.schedules
        schedule = schedules.add(expression, prompt, recurring=True, durable=False, mode="")
        self._session.mark_updated(title)
        return schedule, schedules.format_schedule(schedule)

    @operation
    async def run_schedule(self, schedule_id: str) -> None:
        self._services.scheduler.run_now(schedule_id)

    @operation
    async def set_schedule_paused(self, schedule_id: str, paused: bool) -> None:
        self._services.schedules.set_paused(schedule_id, paused)

    @operation
    async def cancel_schedule(self, schedule_id: str) -> None:
        self._services.schedules.cancel(schedule_id)
