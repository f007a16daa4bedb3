"""Delivers due prompts to the lead.

A session claims a run in the transaction that posts its prompt, so that only one process delivers it. A run counts as
delivered once the model has replied; after an earlier crash or failure it remains due.
"""

import asyncio

from harness_tui.core.agent import session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, HarnessError
from harness_tui.core.events import EntryAppended, TurnEnded
from harness_tui.core.jobs.schedule_store import Schedule, SchedulesChanged, ScheduleStore
from harness_tui.core.models.messages import AssistantMessage, UserMessage
from harness_tui.core.settings.modes import PERMISSIVENESS

INITIAL_BACKOFF_SECONDS = 60
MAX_BACKOFF_SECONDS = 3600
MAX_SLEEP_SECONDS = 60  # timers do not advance during system suspend or follow clock changes


class Scheduler:
    def __init__(self, session: Session, schedules: ScheduleStore) -> None:
        self._session = session
        self._schedules = schedules
        self._timer: asyncio.Handle | None = None
        self._is_active = False
        self._claimed_runs: dict[str, bool] = {}  # by schedule id; True if the user started the run manually
        self._appended_ids: set[str] = set()  # the claimed runs whose prompt is in the conversation
        self._turn_schedules: list[Schedule] = []
        self._turn_has_user_message = False
        session.subscribe(SchedulesChanged, self._on_schedules_changed)
        session.subscribe(EntryAppended, self._on_entry_appended)
        session.subscribe(TurnEnded, self._on_turn_ended)

    @property
    def effective_mode(self) -> str:
        """The session's permission mode, or a schedule's stricter one if no user message is part of this turn."""
        schedule_modes = (
            [] if self._turn_has_user_message else [schedule.mode for schedule in self._turn_schedules if schedule.mode]
        )
        return min([self._session.mode, *schedule_modes], key=PERMISSIVENESS.__getitem__)

    @property
    def has_due_schedule(self) -> bool:
        return any(map(self._is_due, self._schedules.list_schedules()))

    def run_now(self, schedule_id: str) -> None:
        with self._session.store.transaction():
            schedule = self._schedules.get(schedule_id)
            if self._is_claimed(schedule):
                raise HarnessError(f"{schedule.id} is already waiting for the lead.", "invalid_state")
            self._post_prompt(schedule, is_manual=True)

    async def open(self) -> None:
        self._release_all_claims()
        self._schedules.refresh()

    def start(self) -> None:
        self._is_active = True
        self._post_due_prompts()

    async def close(self) -> None:
        self._is_active = False
        if self._timer:
            self._timer.cancel()
        self._release_all_claims()

    def _release_all_claims(self) -> None:
        with self._session.store.transaction():
            self._remove_queued_prompts(retained_ids=set())
            self._schedules.release_session_claims()

    def _on_schedules_changed(self, event: SchedulesChanged) -> None:
        if self._is_active:
            self._remove_queued_prompts(
                retained_ids={each.id for each in event.schedules if self._should_deliver(each)}
            )
            self._reset_timer()

    def _reset_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        clock = self._schedules.clock
        active_schedules = [each for each in self._schedules.list_schedules() if not each.paused]
        seconds = min(
            [
                MAX_SLEEP_SECONDS,
                *(
                    max(each.due_at - clock.get_current_time(), 0)
                    for each in active_schedules
                    if not each.claiming_session
                ),
            ]
        )
        self._timer = clock.call_later(seconds, self._post_due_prompts) if active_schedules else None

    def _post_due_prompts(self) -> None:
        try:
            if self.has_due_schedule:
                with self._session.store.transaction():
                    for schedule in self._schedules.list_schedules():
                        if self._is_due(schedule) and not self._is_claimed(schedule):
                            self._post_prompt(schedule, is_manual=False)
            self._schedules.refresh()
            self._reset_timer()
        except HarnessError as error:
            self._session.emit_alert(f"A scheduled prompt has to wait: {error}")
            self._timer = self._schedules.clock.call_later(MAX_SLEEP_SECONDS, self._post_due_prompts)

    def _is_due(self, schedule: Schedule) -> bool:
        return not schedule.paused and schedule.due_at <= self._schedules.clock.get_current_time()

    def _is_claimed(self, schedule: Schedule) -> bool:
        session_id = schedule.claiming_session
        return session_id == self._session.id or (
            bool(session_id) and session_store.is_session_open(self._session.paths, session_id)
        )

    def _should_deliver(self, schedule: Schedule) -> bool:
        return not schedule.paused or self._claimed_runs.get(schedule.id, False)

    def _post_prompt(self, schedule: Schedule, is_manual: bool) -> None:
        now = self._schedules.format_local_time(self._schedules.clock.get_current_time())
        text = f"It is {now}, and this scheduled prompt is due. Carry it out:\n{schedule.prompt}"
        self._claimed_runs[schedule.id] = is_manual
        self._session.mark_updated(schedule.prompt)
        self._schedules.update(schedule, claiming_session=self._session.id)
        self._session.lead.post_message(
            UserMessage(text, origin="cron", sender=schedule.id, display_text=schedule.prompt)
        )

    def _remove_queued_prompts(self, retained_ids: set[str]) -> None:
        inbox = self._session.lead.inbox
        for item in inbox.items:
            if item.message.origin == "cron" and item.message.sender not in retained_ids and inbox.remove(item):
                self._release_claim(item.message.sender)

    def _release_claim(self, schedule_id: str, **fields: object) -> None:
        self._claimed_runs.pop(schedule_id, None)
        self._appended_ids.discard(schedule_id)
        if schedule := self._schedules.find(schedule_id):
            self._schedules.update(schedule, claiming_session="", **fields)

    async def reject_cancelled_prompt(self, agent: Agent, message: UserMessage) -> list[UserMessage]:
        """Raise `DeniedError` for a scheduled prompt that another process cancelled or paused after it was queued."""
        if message.origin == "cron" and not (
            (found := self._schedules.find(message.sender)) and self._should_deliver(found)
        ):
            self._release_claim(message.sender)
            raise DeniedError(f"{message.sender} was cancelled or paused.")
        return []

    def _on_entry_appended(self, event: EntryAppended) -> None:
        if event.agent != session_store.LEAD:
            return
        match event.entry:
            case UserMessage(origin="user"):
                self._turn_has_user_message = True
            case UserMessage(origin="cron", sender=schedule_id):
                self._appended_ids.add(schedule_id)
                self._turn_schedules += filter(None, [self._schedules.find(schedule_id)])
            case AssistantMessage() if self._appended_ids:
                self._mark_delivered()

    def _mark_delivered(self) -> None:
        with self._session.store.transaction():
            for schedule_id in list(self._appended_ids):
                schedule = self._schedules.find(schedule_id)
                self._release_claim(
                    schedule_id,
                    failure_count=0,
                    **({"due_at": self._schedules.compute_next_due(schedule.cron)} if schedule else {}),
                )
                if schedule and not schedule.recurring:
                    self._schedules.cancel(schedule_id)

    def _on_turn_ended(self, event: TurnEnded) -> None:
        if event.agent != session_store.LEAD:
            return
        self._turn_schedules = []
        self._turn_has_user_message = False
        if not (self._claimed_runs and self._session.running):
            return
        failed = event.outcome in ("failed", "halted")
        if not failed:
            self._mark_delivered()  # a user who interrupts the turn has seen the prompt
        if event.outcome != "done":
            self._reschedule_with_backoff(failed)

    def _reschedule_with_backoff(self, failed: bool) -> None:
        """Release the claimed runs and retry them later, since the lead does not wake after an unsuccessful turn."""
        now = self._schedules.clock.get_current_time()
        with self._session.store.transaction():
            for schedule_id in list(self._claimed_runs):
                if (schedule := self._schedules.find(schedule_id)) is None:
                    self._release_claim(schedule_id)
                    continue
                backoff_seconds = min(
                    INITIAL_BACKOFF_SECONDS * 2 ** min(schedule.failure_count, 10), MAX_BACKOFF_SECONDS
                )
                due_at = max(now + backoff_seconds, schedule.due_at)
                self._release_claim(schedule_id, due_at=due_at, failure_count=schedule.failure_count + failed)
                if failed and not schedule.paused:
                    self._session.lead.add_notice(
                        f"{schedule_id} is tried again on {self._schedules.format_local_time(due_at)}.", "warning"
                    )
            self._remove_queued_prompts(retained_ids=set())

    async def enforce_schedule_mode(self, call: Call) -> None:
        """Require approval if the schedule was created in a stricter mode, so that it cannot escalate permissions."""
        agent = call.agent
        tool = self._session.tools.get(call.request.name)
        is_read_only = tool is not None and tool.effect == "read"
        if (
            self.effective_mode != self._session.mode
            and (agent.parent or agent).role.kind == "lead"
            and not is_read_only
        ):
            call.hook_decision = (
                "ask",
                f"This comes from a schedule that an agent made in {self.effective_mode} mode.",
            )
