"""Conversations through the real engine, in each API."""

import asyncio
import io
import itertools
import json

import pytest
from PIL import Image as Picture

from harness_tui.core.events import ModelChanged, Retrying, TextDelta, ThinkingDelta, UsageUpdated
from harness_tui.core.models.messages import Image
from tests.support.model_server import Call, Failure, Reply
from tests.support.project import APIS, KEY, call_tool

OUTPUT_LIMIT_FIELDS = {"anthropic": "max_tokens", "responses": "max_output_tokens", "chat": "max_tokens"}


def build_read_reply(**reply_fields):
    return Reply("Looking.", [Call("read_file", {"path": "a.txt"})], thinking="Hmm.", **reply_fields)


@pytest.fixture(autouse=True)
def sample_file(project):
    project.write_file("a.txt", "the content\n")


async def test_a_tool_round_with_thinking_extends_the_request(project, api):
    project.set_replies(build_read_reply(), "It is there.")
    driver = await project.open_engine()
    assert (await driver.run_turn()).text == "It is there."
    assert "the content" in project.results[0]
    assert "".join(event.text for event in driver.get_events(ThinkingDelta)) == "Hmm."
    assert "Hmm." in str(project.requests[1].body)
    assert project.requests[1].cached_bytes == project.requests[0].prompt_bytes
    assert project.requests[1].headers["x-harness-agent"] == "lead"


async def test_thinking_is_replayed_after_a_restart(project, api):
    project.set_replies(build_read_reply(), "Done.")
    first = await project.open_engine()
    await first.run_turn()
    await first.close()
    await (await project.open_engine("latest")).run_turn("More")
    assert "Hmm." in str(project.requests[-1].body)
    assert project.requests[-1].cached_bytes == project.requests[-2].prompt_bytes


async def test_an_epoch_leaves_a_valid_history_without_thinking(project, api):
    project.set_replies(build_read_reply(), "Done.")
    driver = await project.open_engine()
    await driver.run_turn()
    driver.session.lead.conversation.start_epoch("a test")
    assert (await driver.run_turn("More")).outcome == "done"
    assert "Hmm." not in str(project.requests[-1].body)


@pytest.mark.parametrize("order", list(itertools.permutations(APIS, 2)))
async def test_the_vendor_can_change_in_mid_conversation(project, order):
    specs = {"anthropic": "anthropic:claude-opus-5-6", "responses": "openai:gpt-6-sol", "chat": "compatible:kimi-k2"}
    for project.api in APIS:
        project.extra_env |= project.env
    project.extra_env["MODEL"] = specs[order[0]]

    def reply(request):
        id_ = "functions.read_file:0" if request.api == "chat" else "call_0"
        return Reply("Looking.", [Call("read_file", {"path": "a.txt"}, id_)], thinking="Hmm.")

    project.set_replies(*[reply, "Done."] * 3)
    driver = await project.open_engine()
    for name in (*order, order[0]):
        driver.session.lead.set_model(specs[name])
        assert (await driver.run_turn()).text == "Done."
        assert project.requests[-1].api == name
    assert json.dumps(project.requests[-1].body).count("the content") == 3


async def test_many_parallel_calls_still_hit_the_cache(project):
    project.set_replies(Reply(calls=[Call("glob", {"pattern": f"*{n}"}) for n in range(25)]), "Done.")
    await (await project.open_engine()).run_turn()
    assert project.requests[1].cached_bytes == project.requests[0].prompt_bytes


async def test_images_reach_the_model_from_the_user_and_from_a_tool(project, api):
    image_buffer = io.BytesIO()
    Picture.new("RGB", (4, 4), "red").save(image_buffer, "PNG")
    project.write_file("dot.png", image_buffer.getvalue())
    project.set_replies(call_tool("read_file", path="dot.png"), "Red.")
    driver = await project.open_engine()
    driver.engine.send("Look", images=[Image("image/gif", "R0lGODlh")])
    await driver.wait_until_idle()
    sent = json.dumps(project.requests[-1].body)
    kind = {"anthropic": '"type": "image"', "responses": '"type": "input_image"', "chat": '"type": "image_url"'}[api]
    assert sent.count(kind) == 2 and "R0lGODlh" in sent and "iVBORw0KGgo" in sent


async def test_an_image_that_the_server_refuses_does_not_end_the_conversation(project, api):
    refusal = Failure(400, "This model does not support image input", "invalid_request_error")
    project.script = lambda request: refusal if "R0lGODlh" in str(request.body) else Reply("No picture.")
    driver = await project.open_engine()
    driver.engine.send("Look", images=[Image("image/gif", "R0lGODlh")])
    assert (await driver.wait_until_idle()).text == "No picture."
    assert "An image was left out" in project.requests[-1].news
    await driver.run_turn("More")
    assert len(project.requests) == 3


async def test_broken_arguments_are_reported_and_replayed_as_an_object(project, api):
    project.set_replies(Reply(calls=[Call("write_file", '{"path": "b.txt", "content": "half')]), "Sorry.")
    await (await project.open_engine()).run_turn()
    assert "JSON" in project.results[0] and not (project.root / "b.txt").exists()


async def test_truncated_reply_raises_the_limit_and_its_call_is_not_run(project, api):
    truncated_reply = Reply("Writing.", [Call("write_file", {"path": "b.txt", "content": "x"})], truncated=True)
    project.set_replies(truncated_reply, truncated_reply, "In pieces, then.")
    assert (await (await project.open_engine()).run_turn()).outcome == "done"
    first, second, third = (request.body[OUTPUT_LIMIT_FIELDS[api]] for request in project.requests)
    assert first < second <= third
    assert "write_file call was not run" in project.requests[-1].news
    assert not (project.root / "b.txt").exists()


async def test_repeatedly_truncated_reply_ends_the_turn(project, api):
    project.script = lambda request: Reply("More", thinking="Hmm.", truncated=True)
    end = await (await project.open_engine()).run_turn()
    assert end.limit == "max_tokens" and len(project.requests) <= 8


async def test_an_empty_reply_stays_out_of_the_history(project, api):
    project.set_replies(Reply(" \n", thinking="Hmm."), "Here.")
    driver = await project.open_engine()
    await driver.run_turn()
    assert "was empty" in driver.engine.read_history()[-1][1].text
    assert (await driver.run_turn("Well?")).text == "Here."
    assert not [turn for turn in project.requests[-1].turns if turn.role == "assistant"]


async def test_stale_thinking_is_dropped_permanently(project):
    stale = Failure(400, "messages.1: thinking is bound to a different conversation", "invalid_request_error")
    project.set_replies(build_read_reply(), stale, "Done.")
    assert (await (await project.open_engine()).run_turn()).text == "Done."
    assert "Hmm." not in str(project.requests[-1].body)


async def test_three_overloads_switch_to_the_fallback_model(project, api):
    project.extra_env["FALLBACK_MODEL_ID"] = "the-spare"
    project.set_replies(
        build_read_reply(), *[Failure(529, "Overloaded", "overloaded_error")] * 3, build_read_reply(), "Done."
    )
    driver = await project.open_engine()
    assert (await driver.run_turn()).text == "Done."
    assert [request.body["model"] == "the-spare" for request in project.requests] == [False] * 4 + [True] * 2
    assert driver.get_events(ModelChanged)[-1].model.endswith(":the-spare")


async def test_esc_ends_a_wait_for_the_rate_limit(project):
    project.set_replies(Failure(429, "Slow down", "rate_limit_error", {"retry-after": "600"}))
    driver = await project.open_engine()
    driver.engine.send("Go")
    assert (await driver.wait_for_event(Retrying)).delay_seconds == pytest.approx(600, abs=60)
    driver.engine.interrupt()
    assert (await driver.wait_until_idle()).outcome == "interrupted"


@pytest.mark.slow
async def test_interrupt_disconnects_and_records_partial_usage(project):
    project.set_replies(Reply("word " * 100_000, tokens_per_second=200))
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(TextDelta)
    driver.engine.interrupt()
    await driver.wait_until_idle()
    assert driver.get_events(UsageUpdated)[-1].total_cost > 0
    async with asyncio.timeout(30):
        while project.requests[0].hung_up_at is None:
            await asyncio.sleep(0.005)


def test_a_wrong_key_is_one_sentence_that_does_not_repeat_it(project):
    project.set_replies(Failure(401, f"Incorrect API key: {KEY}", "authentication_error"))
    result = project.run_cli("-p", "Go")
    assert result.returncode == 1 and len(project.requests) == 1
    assert "check ANTHROPIC_API_KEY" in result.stderr and KEY not in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("api", ["anthropic", "chat"], indirect=True)
def test_the_sdks_take_nothing_from_the_environment(project, api):
    project.use_fork_server = False  # the SDKs also read variables on import
    project.extra_env = {
        "ANTHROPIC_CUSTOM_HEADERS": "X-Secret: stray\nAuthorization: Bearer stray",
        "OPENAI_CUSTOM_HEADERS": "X-Secret: stray\nAuthorization: Bearer stray",
        "OPENAI_ORG_ID": "stray",
        "OPENAI_ADMIN_KEY": "stray",
        "ALL_PROXY": "unusable://proxy.invalid",
    }
    assert project.run_cli("-p", "Go").stdout == "Done.\n"
    assert "stray" not in str(project.requests[0].headers)
    assert project.requests[0].headers["authorization"] == f"Bearer {KEY}"
