"""schedule_cron, list_crons and cancel_cron."""

from typing import Annotated

from msgspec import Meta

from harness_tui.core.agent.access import ConfirmationAccess
from harness_tui.core.agent.tool import LEAD_ONLY, AnyTool, Args, Call, Tool, ToolOutcome
from harness_tui.core.jobs.schedule_store import ScheduleStore
from harness_tui.core.jobs.scheduler import Scheduler


class ScheduleCronArgs(Args, frozen=True):
    cron: Annotated[str, Meta(description="Five fields in local time, or @every 5m")]
    prompt: str
    recurring: bool = True
    durable: Annotated[bool, Meta(description="Outlives this conversation")] = True


class CancelCronArgs(Args, frozen=True):
    job_id: str


class ScheduleTools:
    def __init__(self, schedules: ScheduleStore, scheduler: Scheduler) -> None:
        self._schedules = schedules
        self._scheduler = scheduler

    @property
    def tools(self) -> list[AnyTool]:
        return [
            Tool(
                "schedule_cron",
                "Have a prompt sent to you later. recurring and durable default to true.",
                ScheduleCronArgs,
                "coordinate",
                self._schedule_cron,
                self._get_required_access,
                LEAD_ONLY,
            ),
            Tool(
                "list_crons",
                "List schedules and the local time.",
                Args,
                "read",
                self._list_crons,
                agent_kinds=LEAD_ONLY,
            ),
            Tool(
                "cancel_cron",
                "Cancel a schedule.",
                CancelCronArgs,
                "coordinate",
                self._cancel_cron,
                agent_kinds=LEAD_ONLY,
            ),
        ]

    def _get_required_access(self, call: Call, args: ScheduleCronArgs) -> list[ConfirmationAccess]:
        _, description = self._schedules.validate_schedule(args.cron, args.prompt)
        subject = f"{description}{'' if args.recurring else ', once'}, send the lead this prompt:\n{args.prompt}"
        reason = "A durable schedule also runs in later conversations in this project."
        return [ConfirmationAccess("schedule_cron", subject, reason)] if args.durable else []

    async def _schedule_cron(self, call: Call, args: ScheduleCronArgs) -> ToolOutcome:
        session = call.session
        schedules = self._schedules
        with session.store.transaction():
            schedule = schedules.add(
                args.cron, args.prompt, args.recurring, args.durable, self._scheduler.effective_mode
            )
            text = (
                f"{schedules.format_schedule(schedule)} "
                f"It is now {schedules.format_local_time(schedules.clock.get_current_time())}."
            )
            caveat = "" if session.requests.interactive else " This run does not wait for it."
            return call.finish(ToolOutcome(text + caveat, summary=schedule.id))

    async def _list_crons(self, call: Call, args: Args) -> str:
        schedules = self._schedules
        lines = [f"{schedules.format_schedule(each)} {each.prompt_summary}" for each in schedules.list_schedules()]
        return "\n".join(
            [
                *(lines or ["There are no schedules."]),
                f"It is now {schedules.format_local_time(schedules.clock.get_current_time())}.",
            ]
        )

    async def _cancel_cron(self, call: Call, args: CancelCronArgs) -> ToolOutcome:
        with call.session.store.transaction():
            return call.finish(f"{self._schedules.cancel(args.job_id).id} is cancelled.")
