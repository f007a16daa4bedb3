"""Schedules, on an injected clock."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import HarnessError
from harness_tui.core.events import EntryAppended, RequestOpened, ToolStarted
from harness_tui.core.jobs import cron
from harness_tui.core.jobs.schedule_store import SchedulesChanged, ScheduleStore
from harness_tui.core.jobs.scheduler import Scheduler
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.safety.requests import PermissionAnswer
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool
from tests.tools.conftest import ToolCaller, unblock_command

NEW_YORK = ZoneInfo("America/New_York")


def parse_timestamp(text):
    return datetime.fromisoformat(text).replace(tzinfo=NEW_YORK).timestamp()


class FakeClock:
    """A manually advanced clock, shared by every app that it opens."""

    def __init__(self, project):
        self.project, self.current_time, self.timers = project, parse_timestamp("2027-01-04 08:00:30"), []
        project.extra_env["TZ"] = NEW_YORK.key

    def get_current_time(self):
        return self.current_time

    def call_later(self, seconds, callback):
        handle = asyncio.Handle(callback, (), asyncio.get_running_loop())
        self.timers.append((self.current_time + seconds, callback, handle))
        return handle

    def advance(self, seconds):
        self.current_time += seconds
        while due := [timer for timer in self.timers if timer[0] <= self.current_time]:
            self.timers.remove(due[0])
            if not due[0][2].cancelled():
                due[0][1]()

    async def advance_in_steps(self, seconds, *apps, step_seconds=60):
        for _ in range(seconds // step_seconds):
            self.advance(step_seconds)
            for app in apps:
                await app.driver.wait_until_idle()

    async def open_app(self, *args, **flags):
        extras = [lambda session: setattr(session.part(ScheduleStore), "clock", self)]
        return ToolCaller(self.project, await self.project.open_engine(*args, extras=extras, **flags))


@pytest.fixture
def clock(project):
    return FakeClock(project)


def list_fired_prompts(app):
    entries = (event.entry for event in app.driver.get_events(EntryAppended))
    return [entry.text for entry in entries if isinstance(entry, UserMessage) and entry.origin == "cron"]


def get_schedule_store(app):
    return app.driver.session.part(ScheduleStore)


async def test_a_prompt_wakes_the_lead_until_it_is_cancelled(clock, project):
    app = await clock.open_app()
    result = await app("schedule_cron", cron="*/5 8-17 * * MON-FRI", prompt="Check CI")
    assert result.text.startswith("cron_1: Every fifth minute")
    assert "Next: Mon 2027-01-04 08:05 EST" in (await app("list_crons")).text
    await clock.advance_in_steps(11 * 60, app)
    assert len(list_fired_prompts(app)) == 2
    assert '<harness-note from="cron cron_1">' in project.requests[-1].turns[-1].text
    await app("cancel_cron", job_id="cron_1")
    await clock.advance_in_steps(600, app)
    assert len(list_fired_prompts(app)) == 2


@pytest.mark.parametrize(
    ("day", "expression", "expected_time"),
    [("2026-11-01", "30 1 * * *", "01:30 EDT"), ("2027-03-14", "30 2 * * *", "03:00 EDT")],
)
async def test_a_clock_change_fires_once(clock, day, expression, expected_time):
    clock.current_time = parse_timestamp(day)
    app = await clock.open_app()
    await app("schedule_cron", cron=expression, prompt="Report")
    await clock.advance_in_steps(6 * 3600, app, step_seconds=300)
    (text,) = list_fired_prompts(app)
    assert f"{day} {expected_time}" in text


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"])
@pytest.mark.parametrize("expression", ["0 0 * * *", "30 1 * * *", "15 2 * * *", "30 23 * * *"])
def test_a_daily_schedule_fires_once_a_day_even_if_delivered_late(zone, expression):
    for delay in (0, 2400):
        timestamp, intervals = cron.compute_next_due(expression, parse_timestamp("2027-01-01"), ZoneInfo(zone)), set()
        for _ in range(365):
            next_timestamp = cron.compute_next_due(expression, timestamp + delay, ZoneInfo(zone))
            intervals.add(next_timestamp - timestamp)
            timestamp = next_timestamp
        assert 23 * 3600 <= min(intervals) <= max(intervals) <= 25 * 3600


def test_expression_variants_are_normalized_or_rejected():
    assert cron.parse_expression(" @Daily ")[0] == cron.parse_expression('"0  0 * * ?"')[0] == "0 0 * * *"
    assert cron.parse_expression("0 9 * January Monday,Friday")[0] == "0 9 * jan mon,fri"
    assert cron.parse_expression("0 9 * * SAT-SUN")[0] == "0 9 * * sat-7"
    assert cron.parse_expression("@every 1h30m") == ("@every 5400s", "Every 90 minutes")
    assert cron.compute_next_due(
        cron.parse_expression("0 0 29 2 *")[0], parse_timestamp("2027-01-01"), NEW_YORK
    ) == parse_timestamp("2028-02-29")
    for expression, reason in {
        "0 0 30 2 *": "month 2 has no day 30",
        "0 0 31 apr *": "month apr has no day 31",
        "61 * * * *": "bad minute",
        "*/0 * * * *": "bad minute",
        "* * * * * *": "has 6 fields",
        "@reboot": "not known",
        "@every 0s": "between one second",
    }.items():
        with pytest.raises(HarnessError, match=reason):
            cron.parse_expression(expression)


CRON_FIELDS = st.sampled_from(
    ["*", "0", "1", "2", "31", "*/7", "1-5/2", "5-1", "l", "lw", "5l", "1#5", "feb", "-", ",", "²"]
)


@given(st.lists(CRON_FIELDS, min_size=5, max_size=5).map(" ".join), st.integers(17 * 10**8, 20 * 10**8))
def test_an_expression_is_refused_or_has_a_next_time(expression, now):
    try:
        stored, description = cron.parse_expression(expression)
    except HarnessError:
        return
    assert description
    assert cron.compute_next_due(stored, now, NEW_YORK) > now


async def test_runs_missed_while_closed_merge_and_only_durable_ones_reach_a_new_conversation(clock):
    first = await clock.open_app()
    await first("schedule_cron", cron="@hourly", prompt="Durable")
    await first("schedule_cron", cron="@hourly", prompt="Local", durable=False)
    session = first.driver.session.id
    await first.driver.close()
    clock.advance(3 * 86400)
    for resume, expected in (("", ["Durable"]), (session, ["Local"])):
        app = await clock.open_app(resume)
        await clock.advance_in_steps(180, app)
        assert [text.split()[-1] for text in list_fired_prompts(app)] == expected
        await app.driver.close()


async def test_runs_missed_while_busy_merge_and_one_cancelled_meanwhile_never_fires(clock, project, blocking_command):
    app = await clock.open_app()
    await app("schedule_cron", cron="* * * * *", prompt="Kept")
    await app("schedule_cron", cron="* * * * *", prompt="Cancelled here")
    await app("schedule_cron", cron="* * * * *", prompt="Cancelled in another app")
    app.start_call("bash", command=blocking_command)
    await app.driver.wait_for_event(
        ToolStarted, lambda event: app.driver.session.lead.activity.detail.startswith("bash")
    )
    for _ in range(5):
        clock.advance(60)
    get_schedule_store(app).cancel("cron_2")
    get_schedule_store(await clock.open_app()).cancel("cron_3")
    await unblock_command(project)
    await app.driver.wait_until_idle()
    assert [text.split()[-1] for text in list_fired_prompts(app)] == ["Kept"]


async def test_two_apps_fire_once_and_see_each_others_changes(clock):
    apps = [await clock.open_app(), await clock.open_app()]
    await apps[0]("schedule_cron", cron="* * * * *", prompt="Once a minute")
    get_schedule_store(apps[1]).refresh()
    await clock.advance_in_steps(600, *apps)
    assert len(list_fired_prompts(apps[0]) + list_fired_prompts(apps[1])) == 10
    get_schedule_store(apps[0]).cancel("cron_1")
    await apps[1].driver.wait_for_event(SchedulesChanged, lambda event: not event.schedules)


async def test_a_one_shot_is_retried_with_backoff_after_model_failures(clock, project):
    app = await clock.open_app()
    await app("schedule_cron", cron="1 8 * * *", prompt="Remind me", recurring=False)
    project.script = lambda request: Failure(400)
    await clock.advance_in_steps(20 * 60, app)
    assert [text.split()[4] for text in list_fired_prompts(app)] == ["08:01", "08:02", "08:04", "08:08", "08:16"]
    project.set_replies("Here is your reminder.")
    await clock.advance_in_steps(3600, app)
    assert (len(list_fired_prompts(app)), get_schedule_store(app).list_schedules()) == (6, ())


async def test_a_one_shot_survives_a_crash_before_the_reply(clock, project):
    app = await clock.open_app()
    await app("schedule_cron", cron="1 8 * * *", prompt="Remind me", recurring=False)
    project.set_replies(Reply("Too late.", delay=5))
    clock.advance(60)
    await app.driver.wait_for_event(EntryAppended, lambda event: getattr(event.entry, "origin", "") == "cron")
    app.driver.session.callbacks.before_close.remove(app.driver.session.part(Scheduler).close)  # simulate a kill
    await app.driver.close()
    project.set_replies()
    app = await clock.open_app()
    await clock.advance_in_steps(120, app)
    assert (len(list_fired_prompts(app)), get_schedule_store(app).list_schedules()) == (1, ())


async def test_pausing_and_manual_runs(clock):
    app = await clock.open_app()
    await app("schedule_cron", cron="*/5 * * * *", prompt="Check")
    get_schedule_store(app).set_paused("cron_1", True)
    await clock.advance_in_steps(3600, app)
    app.driver.session.part(Scheduler).run_now("cron_1")
    await clock.advance_in_steps(3600, app)
    get_schedule_store(app).set_paused("cron_1", False)
    await clock.advance_in_steps(240, app)
    assert len(list_fired_prompts(app)) == 1
    await clock.advance_in_steps(60, app)
    assert len(list_fired_prompts(app)) == 2


async def test_a_durable_schedule_asks_and_gains_nothing_from_a_later_bypass(clock, project):
    app = await clock.open_app(mode="ask")
    assert (await app("schedule_cron", cron="0 0 30 2 *", prompt="No")).error_code == "invalid_argument"
    await app("schedule_cron", cron="@daily", prompt="Local", durable=False)
    assert not app.driver.get_events(RequestOpened)
    for choice in ("deny", "once"):
        app.start_call("schedule_cron", cron="* * * * *", prompt="Tidy up")
        assert "Tidy up" in (await app.driver.answer_request(PermissionAnswer(choice))).subject
        assert (await app.wait_for_result()).is_error == (choice == "deny")
    await app.driver.close()
    app = await clock.open_app(mode="bypass")
    project.set_replies(call_tool("bash", command="touch made"))
    clock.advance(60)
    assert "made in ask mode" in (await app.driver.answer_request(PermissionAnswer("deny"))).reason
    await app.wait_for_result()
    assert not (project.root / "made").exists()
    assert not (await app("bash", command="touch made")).is_error
