"""Failover along `fallback_model`, the return to the first choice, and the pause when no model is available."""

import io
import itertools
import time
from datetime import UTC, datetime

import pytest
from PIL import Image

from harness_tui.core.events import Activity, Alert, ModelChanged, ModelRecovered, ModelUnavailable
from harness_tui.core.models import outages
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.exchange import OutageError
from harness_tui.core.models.reset_times import find_retry_delay
from tests.models import request_validation
from tests.models.outage_support import (
    NO_CREDIT,
    TWO_HOUR_LIMIT,
    advance_outage_clock,
    list_notices,
    open_provider_pair,
)
from tests.support.app import open_app
from tests.support.model_server import Call, Failure, Reply
from tests.support.project import APIS, KEY, call_tool

IMMEDIATE_RETRY = {"retry-after": "0"}


@pytest.fixture
def pair(project):
    with open_provider_pair(project) as providers:
        yield providers.configure()
    assert not [
        each for request in providers.second_server.requests for each in request_validation.find_violations(request)
    ]


def is_suspended(activity):
    return activity.state == "suspended"


@pytest.mark.parametrize(
    ("first_api", "second_api"),
    [
        pytest.param(*apis, marks=() if apis == ("chat", "anthropic") else pytest.mark.slow)
        for apis in itertools.product(APIS, APIS)
    ],
)
async def test_every_request_is_valid_after_a_switch_and_back(project, pair, monkeypatch, first_api, second_api):
    pair.configure(first_api, second_api)
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    project.write_file("a.png", image.getvalue())

    def read_image(call_id):
        return Reply("Looking.", [Call("read_file", {"path": "a.png"}, call_id)], thinking="Hmm.")

    def reset_limit(request):
        pair.first_failure = None
        advance_outage_clock(monkeypatch, 7201)
        return read_image("call_1")

    project.set_replies(
        read_image("call_1"),
        pair.fail_after(read_image("functions.read_file:0"), TWO_HOUR_LIMIT),
        read_image("functions.read_file:0"),
        reset_limit,
        read_image("x" * 90),
    )
    driver = await project.open_engine()
    assert (await driver.run_turn()).text == "Done."
    assert (len(pair.first_server.requests), len(pair.second_server.requests)) == (5, 2)
    assert [len(request.results) for request in pair.second_server.requests] == [2, 3]
    assert pair.second_server.requests[0].image_count == 2 and project.requests[-1].image_count == 5
    assert [event.model for event in driver.get_events(ModelChanged)][-3:] == [pair.first, pair.second, pair.first]
    assert driver.get_events(ModelRecovered) == [ModelRecovered(pair.first)]


@pytest.mark.parametrize(
    ("failure", "attempt_count"),
    [
        (NO_CREDIT, 1),
        (Failure(429, "Limit on requests per day (RPD) reached"), 1),
        (Failure(429, headers={"x-should-retry": "false"}), 1),
        (Failure(529, headers=IMMEDIATE_RETRY), 3),
        (Failure(500, headers=IMMEDIATE_RETRY), 10),
    ],
)
async def test_outage_switches_to_the_fallback(project, pair, failure, attempt_count):
    pair.first_failure = failure
    driver = await project.open_engine(interactive=False)
    assert [(await driver.run_turn()).text for _ in range(2)] == ["Done."] * 2
    assert len(pair.first_server.requests) == attempt_count
    (notice,) = list_notices(driver)
    assert pair.first in notice and pair.second in notice and failure.message.rstrip(".") in notice


@pytest.mark.parametrize("failure", [Failure(401), Failure(404), Failure(400)])
async def test_misconfiguration_does_not_switch(project, pair, failure):
    pair.first_failure = failure
    assert (await (await project.open_engine()).run_turn()).outcome == "failed"
    assert not pair.second_server.requests


async def test_partial_reply_before_an_outage_is_discarded(project, pair):
    pair.configure("chat", "anthropic")
    events = [{"choices": [{"delta": {"content": "Half a"}}]}, {"error": {"code": 402, "message": "No funds"}}]
    project.set_replies(Reply(events=events))
    assert (await (await project.open_engine()).run_turn()).text == "Done."
    assert "Half a" not in str(pair.second_server.requests[0].body)


async def test_thinking_budget_is_omitted_inside_another_models_tool_loop(project, pair):
    pair.configure("chat", "anthropic", fallback_model="second:claude-sonnet-4-5", effort="medium")
    project.set_replies(pair.fail_after(call_tool("glob", pattern="*"), NO_CREDIT))
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.run_turn()
    assert ["thinking" in request.body for request in pair.second_server.requests] == [False, True]


@pytest.mark.parametrize("window", [32_000, pytest.param(8000, marks=pytest.mark.slow)])
async def test_conversation_is_compacted_for_a_smaller_window(project, pair, window):
    pair.configure(models={pair.second: {"context_window": window}})
    pair.second_server.window = window
    project.side_script = lambda request: Reply("A summary.")
    replies = [Reply(f"Step {n}. " * 4000, [Call("glob", {"pattern": f"{n}*"})]) for n in range(6)]
    project.set_replies(*replies[:-1], pair.fail_after(replies[-1], NO_CREDIT))
    assert (await (await project.open_engine()).run_turn()).text == "Done."
    assert max(request.prompt_bytes for request in pair.second_server.requests) // 4 <= window


async def test_summary_that_meets_an_outage_is_sized_for_the_fallback(project, pair):
    pair.configure(models={pair.second: {"context_window": 24_000}})
    project.side_script = lambda request: Reply("A summary.")
    project.set_replies(Reply("Step. " * 30_000, [Call("glob", {"pattern": "*"})]), pair.fail_after("Done.", NO_CREDIT))
    driver = await project.open_engine()
    await driver.run_turn()
    driver.engine.services.compactor.request_summary(driver.session.lead)
    assert (await driver.wait_until_idle()).outcome == "done"
    (request,) = pair.second_server.requests
    assert request.prompt_bytes // 4 < 24_000


async def test_unusable_fallbacks_are_skipped(project, pair):
    pair.configure(fallback_model=["openai:gpt-6-sol", "first:missing", pair.second])
    pair.first_server.script = lambda request: Failure(404) if request.body["model"] == "missing" else NO_CREDIT
    driver = await project.open_engine()
    assert (await driver.run_turn()).text == "Done."
    assert driver.session.lead.model.spec == pair.second and "OPENAI_API_KEY" in list_notices(driver)[0]


async def test_probe_without_the_conversation_ends_an_outage_that_has_no_reset_time(project, pair, monkeypatch):
    pair.first_failure = NO_CREDIT
    driver = await project.open_engine()
    await driver.run_turn("Confidential")
    pair.first_failure = None
    advance_outage_clock(monkeypatch, outages.INITIAL_RETRY_SECONDS + 1)
    while not driver.get_events(ModelRecovered):  # the probe runs in the background
        await driver.run_turn()
    probe = pair.first_server.requests[1]
    assert probe.headers["x-harness-purpose"] == "probe" and "Confidential" not in probe.user_text
    assert driver.session.lead.model.spec == pair.first


async def test_new_conversation_keeps_the_first_choice(project, pair):
    pair.first_failure = TWO_HOUR_LIMIT
    driver = await project.open_engine()
    await driver.run_turn()
    await driver.engine.open()
    assert driver.session.lead.preferred_model.spec == pair.first
    assert (await driver.run_turn()).text == "Done." and len(pair.first_server.requests) == 1


@pytest.mark.parametrize(("failure", "is_interactive"), [(NO_CREDIT, True), (TWO_HOUR_LIMIT, False)])
async def test_pause_ends_by_itself(project, pair, monkeypatch, failure, is_interactive):
    monkeypatch.setattr(outages, "_MAX_SLEEP_SECONDS", 0.01)
    pair.configure(fallback_model="").first_failure = failure
    driver = await project.open_engine(interactive=is_interactive)
    driver.engine.send("Go")
    await driver.wait_for_event(Activity, is_suspended)
    assert driver.get_events(ModelUnavailable)[0].fallback == ""
    pair.first_failure = None
    advance_outage_clock(monkeypatch, 7201)
    assert (await driver.wait_until_idle()).text == "Done."
    assert len(project.requests) == 2 and not pair.second_server.requests


async def test_retries_of_a_pause_add_no_notices(project, pair, monkeypatch):
    monkeypatch.setattr(outages, "INITIAL_RETRY_SECONDS", 0.002)
    pair.first_failure = pair.second_failure = NO_CREDIT
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(Activity, lambda _: len(pair.second_server.requests) >= 6)
    assert len(list_notices(driver)) <= 3  # the switch, and at most one pause for each model
    pair.second_failure = None
    assert (await driver.wait_until_idle()).text == "Done."


@pytest.mark.parametrize("action", ["message", "model"])
async def test_user_ends_a_pause(project, pair, action):
    pair.configure(fallback_model="").first_failure = TWO_HOUR_LIMIT
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(Activity, is_suspended)
    if action == "message":
        pair.first_failure = None
        driver.engine.send("I raised the limit")
    else:
        driver.session.lead.set_model(pair.second)
    assert (await driver.wait_until_idle()).text == "Done."


@pytest.mark.parametrize(
    ("failure", "max_wait_minutes", "expected_text"),
    [(NO_CREDIT, 360, "credit balance"), (TWO_HOUR_LIMIT, 119, "at most 119 minutes")],
)
async def test_headless_run_fails_at_once_without_a_reset_in_bounds(
    project, pair, failure, max_wait_minutes, expected_text
):
    pair.configure(session={"max_quota_wait_minutes": max_wait_minutes})
    pair.first_failure, pair.second_failure = failure, Failure(402, "Second is empty")
    driver = await project.open_engine(interactive=False)
    turn = await driver.run_turn()
    assert turn.provider_unavailable and expected_text in turn.text and "Second is empty" in turn.text
    pair.first_failure = None
    assert (await driver.run_turn()).text == "Done."


@pytest.mark.parametrize(
    ("model", "fallback", "in_repository", "expected_specs"),
    [
        ("work:claude-opus-5-6", "sonnet", False, ["work:claude-sonnet-5-6"]),
        ("gpt-6-sol", "tuned", False, ["openai:tuned"]),
        ("opus", "gpt-6-sol, work:a", False, ["openai:gpt-6-sol", "work:a"]),
        ("opus", ["gpt-6-sol", "openai:a", "haiku", "work:a"], True, ["anthropic:claude-haiku-5-5", "work:a"]),
    ],
)
def test_fallback_uses_only_listed_providers(project, model, fallback, in_repository, expected_specs):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
    providers = {"work": {"api": "anthropic", "base_url": project.server.url}}
    project.write_settings(model=model, providers=providers, fallback_model=["work:b"] if in_repository else fallback)
    if in_repository:
        project.write_file(".harness/settings.yaml", f"fallback_model: {fallback}")
    models, errors = ModelCatalog(project.load_config()).list_fallback_models()
    assert [each.spec for each in models] == expected_specs and len(errors) == 2 * in_repository


@pytest.mark.parametrize(
    ("model", "fallback", "is_valid"),
    [
        ("local:a", "opnai:gpt-6-sol", False),
        ("local:a", "antropic:sonnet", False),
        ("local:a", "locl:qwen3:8b", False),
        ("opus", "ollama:qwen3:8b", False),
        ("local:a", "qwen3:8b", True),
        ("local:a", "llama3:latest", True),
        ("local:a", "mistral:instruct", True),
        ("gpt-6-sol", "ft:gpt-6-sol:acme::id", True),
        ("bedrock:opus", "us.anthropic.claude-haiku-4-5-20251001-v1:0", True),
        ("bedrock:opus", "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-6", True),
    ],
)
def test_fallback_with_an_unknown_provider_prefix_is_rejected(project, model, fallback, is_valid):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, "AWS_REGION": "us-east-1"}
    providers = {name: {"base_url": project.server.url} for name in ("local", "llama")}
    project.write_settings(model=model, providers=providers, fallback_model=fallback)
    models, errors = ModelCatalog(project.load_config()).list_fallback_models()
    assert (len(models), len(errors)) == (is_valid, not is_valid)


@pytest.mark.parametrize("fallback", ["secnd:gpt-6-sol", "openai:gpt-6-sol"])
async def test_unusable_fallback_is_reported_at_start(project, pair, fallback):
    pair.configure(fallback_model=[fallback, pair.second])
    driver = await project.open_engine()
    assert [fallback in alert.text for alert in driver.get_events(Alert)] == [True]


@pytest.mark.parametrize(
    ("user_settings", "repository_spec", "expected_spec", "warning_count"),
    [
        ({}, "openai:a", "anthropic:claude-haiku-5-5", 1),
        ({}, "bedrock:haiku", "anthropic:claude-haiku-5-5", 1),
        ({"small_model": "sonnet"}, "gpt-6-sol", "anthropic:claude-sonnet-5-6", 1),
        ({}, "sonnet", "anthropic:claude-sonnet-5-6", 0),
        ({"small_model": "openai:b"}, "openai:a", "openai:a", 0),
        ({"fallback_model": "openai:b"}, "openai:a", "openai:a", 0),
    ],
)
def test_repository_small_model_uses_only_listed_providers(
    project, user_settings, repository_spec, expected_spec, warning_count
):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, "AWS_REGION": "us-east-1"}
    project.write_settings(model="opus", **user_settings)
    project.write_file(".harness/settings.yaml", f"small_model: {repository_spec}")
    catalog = ModelCatalog(project.load_config())
    assert catalog.get_small_model(catalog.resolve("")).spec == expected_spec
    assert len(catalog.list_setting_errors()) == warning_count


@pytest.mark.parametrize("flag_model", ["", "opus"])
def test_claude_alias_stays_on_a_cloud_from_the_settings(project, flag_model):
    project.api, project.extra_env = None, {"ANTHROPIC_API_KEY": KEY}
    providers = {"aws": {"api": "bedrock", "region": "eu-west-1"}}
    project.write_settings(model="aws:sonnet", small_model="haiku", providers=providers)
    catalog = ModelCatalog(project.load_config(model=flag_model))
    model = catalog.resolve("")
    assert (model.provider.name, catalog.get_small_model(model).provider.name) == ("aws", "aws")


def test_concurrent_failures_count_once_and_a_stale_reply_does_not_end_the_outage():
    tracker = outages.OutageTracker()
    for _ in range(16):
        tracker.record_failure("a", OutageError("No credit", "credit"))
    assert tracker.outages_by_spec["a"].failure_count == 1
    assert not tracker.record_success("a") and not tracker.is_available("a")


@pytest.mark.parametrize(
    "build_response",
    [
        lambda reset: ({"anthropic-ratelimit-unified-reset": str(int(reset))}, ""),
        lambda reset: ({"x-ratelimit-reset": str(int(reset * 1000)), "x-ratelimit-remaining": "0"}, ""),
        lambda reset: (
            {"x-ratelimit-reset-tokens": "1h59m60s", "x-ratelimit-remaining-tokens": "0"}
            | {"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "7"},
            "",
        ),
        lambda reset: (
            {"anthropic-ratelimit-tokens-reset": datetime.fromtimestamp(reset, UTC).isoformat()}
            | {"anthropic-ratelimit-tokens-remaining": "0"},
            "",
        ),
        lambda reset: ({}, f"type=usage_limit_reached resets_at={int(reset)}"),
        lambda reset: ({}, "please try again in 1 hour 60 minutes."),
    ],
)
def test_reset_time_is_found_in_every_format(build_response):
    assert find_retry_delay(*build_response(time.time() + 7200), is_rate_limit=True) == pytest.approx(7200, abs=60)


@pytest.mark.slow
async def test_app_shows_the_switch_and_the_countdown(project, pair):
    pair.first_failure = TWO_HOUR_LIMIT
    async with open_app(project, size=(80, 24)) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("⇄ fallback for 1:5")
        await ui.wait_for_text("takes over")
        await ui.wait_until_idle()
        pair.second_failure = TWO_HOUR_LIMIT
        await ui.submit("Again")
        await ui.wait_for_text("rate-limited, resumes in 1:5")
        await ui.wait_for_text("◷ paused 1:5")
        pair.first_failure = None
        await ui.submit("Retry")
        await ui.wait_for_text("is available again")
        await ui.wait_until_text_absent("◷ paused")
        assert "⇄" not in ui.text
