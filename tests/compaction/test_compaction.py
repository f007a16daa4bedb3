import itertools
import random
import re
from pathlib import Path

import pytest

from harness_tui.core.agent.compaction.breakdown import build_context_breakdown
from harness_tui.core.agent.prompt_cache import PromptCacheTracker
from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.events import EpochStarted
from harness_tui.core.models.messages import ToolResult
from tests.support.model_server import Call, Failure, Reply
from tests.support.project import call_tool, script_replies
from tests.support.prompt_cache import is_prompt_prefix

pytestmark = pytest.mark.slow

REQUEST = "Rename 变量 everywhere,\n  and keep the tabs."


def build_verbose_reply(n, line_count=60):
    return Reply(
        thinking=f"round {n}", calls=[Call("bash", {"command": f"seq -f 'round {n} printed line %g' {line_count}"})]
    )


def get_summary_requests(project):
    return [r for r in project.server.requests if r.headers["x-harness-purpose"] == "summary"]


async def run_compact(engine, focus=""):
    await engine.session.part(SlashCommandRegistry).run("compact", focus)
    return await engine.wait_until_idle()


async def test_old_results_are_cleared_in_rare_batches_and_stay_on_disk(project, representative_api):
    project.write_file("app.py", "answer = 41\n" + "# padding\n" * 100)
    project.write_file("skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\n" + "Sweep the floor. " * 40)
    start = [
        call_tool("load_skill", name="tidy"),
        call_tool("read_file", path="app.py"),
        call_tool("edit_file", path="app.py", old_text="41", new_text="42"),
    ]
    project.set_replies(*start, *(build_verbose_reply(n, 400) for n in range(70)))
    engine = await project.open_engine()
    await engine.run_turn(REQUEST)
    requests = project.requests
    resets = [later for earlier, later in itertools.pairwise(requests) if not is_prompt_prefix(earlier, later)]
    assert 1 <= len(resets) <= 4
    assert not get_summary_requests(project)
    assert all(requests[requests.index(reset) - 1].prompt_bytes > 4 * 75_000 for reset in resets)
    for request in resets:
        assert "removed your thinking" in request.news
        results = list(request.results.values())
        assert REQUEST in request.user_text
        assert all("printed line 160" in result for result in results[-10:])
        assert "Sweep the floor" in results[0]
        assert "answer = 41" in results[1]
    record = Path(re.search(r"full record is (\S+txt)", resets[-1].user_text)[1]).read_text()
    assert "round 0 printed" in record
    history = [entry.text for _, entry in engine.engine.read_history() if isinstance(entry, ToolResult)]
    assert sum("printed line 160" in text for text in history) == 70
    assert len(build_context_breakdown(engine.session.lead).cache_resets) == len(resets)


@pytest.mark.parametrize(
    ("idle_seconds", "restarts", "is_cleared"), [(290, False, False), (310, False, True), (310, True, True)]
)
async def test_a_short_prompt_is_cleared_only_once_its_cache_has_expired(project, idle_seconds, restarts, is_cleared):
    project.write_settings(context={"keep_results": 1})
    project.set_replies(*(build_verbose_reply(n, 800) for n in range(8)))
    engine = await project.open_engine()
    engine.session.part(PromptCacheTracker).clock = lambda: 1000
    await engine.run_turn(REQUEST)
    if restarts:
        await engine.close()
        engine = await project.open_engine("latest")
    engine.session.part(PromptCacheTracker).clock = lambda: 1000 + idle_seconds
    await engine.run_turn("Go on")
    assert is_prompt_prefix(*project.requests[-2:]) != is_cleared
    if is_cleared:
        assert "printed line 800" in Path(re.search(r"it is in (\S+txt)", project.results[0])[1]).read_text()


async def test_a_summary_keeps_the_requests_and_todos_and_authorises_nothing(project, api):
    todo = call_tool("todo_write", todos=[{"content": "polish the lamp", "status": "in_progress"}])
    project.set_replies(todo, *(build_verbose_reply(n) for n in range(6)))
    project.side_script = lambda request: Reply("We did six rounds.")
    engine = await project.open_engine()
    await engine.run_turn(REQUEST)
    await run_compact(engine, "the lamp")
    await engine.close()
    await (await project.open_engine("latest")).run_turn("Go on")
    last = project.requests[-1]
    assert "the lamp" in get_summary_requests(project)[0].news
    assert is_prompt_prefix(project.requests[-2], get_summary_requests(project)[0])
    for expected_text in (REQUEST, "We did six rounds.", "authorises nothing", "polish the lamp"):
        assert expected_text in last.user_text
    assert "round 0 printed" not in str(last.results)


async def test_the_compact_tool_summarises_before_the_next_request(project):
    project.set_replies(
        build_verbose_reply(0), build_verbose_reply(1), build_verbose_reply(2), call_tool("compact", focus="x")
    )
    project.side_script = lambda request: Reply("So far, so good.")
    await (await project.open_engine()).run_turn(REQUEST)
    assert "So far, so good." in project.requests[-1].user_text


@pytest.mark.parametrize("answer", [Failure(400, "no"), Reply(""), call_tool("bash", command="ls")])
async def test_a_failed_summary_loses_nothing(project, answer):
    project.set_replies(build_verbose_reply(0), build_verbose_reply(1))
    project.side_script = lambda request: answer
    engine = await project.open_engine()
    await engine.run_turn(REQUEST)
    assert (await run_compact(engine)).outcome == "failed"
    await engine.run_turn("Go on")
    assert is_prompt_prefix(*project.requests[-2:])


async def test_overflow_error_updates_the_context_window(project, api):
    project.server.window = 24_000
    project.set_replies(*(build_verbose_reply(n, 500) for n in range(16)))
    project.side_script = lambda request: Reply("Much was printed.")
    engine = await project.open_engine()
    assert (await engine.run_turn(REQUEST)).outcome == "done"
    assert engine.session.lead.model.window == 24_000
    assert sum(request.prompt_bytes // 4 > 24_000 for request in project.requests) == 1
    assert REQUEST in project.requests[-1].user_text


async def test_a_message_that_can_never_fit_does_not_block_the_next(project):
    project.server.window = 24_000
    project.side_script = lambda request: Reply("Nothing yet.")
    engine = await project.open_engine()
    assert (await engine.run_turn("word " * 40_000)).outcome == "failed"
    assert (await engine.run_turn("Something shorter")).outcome == "done"


async def test_call_larger_than_the_window_does_not_end_the_conversation(project, api):
    project.server.window = 24_000
    project.set_replies(call_tool("write_file", path="big.txt", content="line\n" * 30_000))
    project.side_script = lambda request: Reply("A file was written.")
    assert (await (await project.open_engine()).run_turn(REQUEST)).outcome == "done"
    assert (project.root / "big.txt").stat().st_size == 150_000


async def test_small_window_uses_the_small_context_prompt(project):
    await (await project.open_engine(context_window=8192)).run_turn()
    assert project.requests[0].size < 4000
    assert {"bash", "read_file", "write_file", "edit_file"} <= set(project.requests[0].tools)


async def test_the_first_request_stays_small(project):
    await (await project.open_engine(mode="auto")).run_turn()
    assert project.requests[0].size < 12_500


async def run_stress_rounds(project, rounds, seed):
    """Run rounds of random size in a small context window, with restarts and faults. Return each epoch's cause."""
    rng, done, causes = random.Random(seed), [0], []
    project.server.window = 32_000
    project.write_settings(memory={"extract": False})

    def generate_reply(request):
        request_retained.append(REQUEST in request.user_text)
        del project.server.requests[:-2]
        random_value = rng.random()
        if random_value < 0.02:
            return Failure(529, "overloaded", "overloaded_error", {"retry-after": "0"})
        if random_value < 0.05 or done[0] == rounds:
            return Reply("A pause.", thinking="rest")
        done[0] += 1
        return build_verbose_reply(done[0], rng.choice([1, 20, 60, 400, 3000]))

    request_retained = []
    project.script = generate_reply
    project.side_script = lambda request: Failure(400, "no") if rng.random() < 0.1 else Reply("Work so far. " * 50)
    while done[0] < rounds:
        engine = await project.open_engine("latest" if causes else "", context_window=32_000)
        end = await engine.run_turn("Go on" if causes else REQUEST)
        assert end.outcome == "done", end.text
        causes += [event.cause for event in engine.get_events(EpochStarted)]
        await engine.close()
        project.engines.clear()
    assert all(request_retained)
    return causes


async def test_many_rounds_in_a_small_window(project, representative_api):
    assert any("summary" in cause for cause in await run_stress_rounds(project, 60, seed=1))


@pytest.mark.campaign
async def test_3000_rounds_in_a_small_window(project, api):
    assert len(await run_stress_rounds(project, 3000, seed=2)) > 50


async def test_a_new_epoch_drops_thinking(project):
    project.script = script_replies(build_verbose_reply(0))
    engine = await project.open_engine()
    await engine.run_turn()
    engine.session.lead.conversation.start_epoch("a test")
    await engine.run_turn()
    assert not is_prompt_prefix(*project.requests[-2:])


async def test_requests_that_fill_half_the_window_survive_a_summary_whole(project):
    requests = [f"Request {n}: " + f"detail {n} " * 2000 for n in range(3)]
    project.side_script = lambda request: Reply("Three requests were met.")
    engine = await project.open_engine(context_window=32_000)
    for text in (*requests, "a", "b", "c", "d"):
        await engine.run_turn(text)
    await run_compact(engine)
    await engine.run_turn("Go on")
    assert all(text in project.requests[-1].user_text for text in [*requests, "were met"])


async def test_oversized_messages_are_minimally_truncated_with_a_notice(project):
    project.side_script = lambda request: Reply("Three requests were met.")
    engine = await project.open_engine(context_window=32_000)
    for text in (*(f"Request {n}: " + f"detail {n} " * 3400 for n in range(3)), "a", "b", "c", "d"):
        await engine.run_turn(text)
    await run_compact(engine)
    await engine.run_turn("Go on")
    assert "list all that they ask for" in get_summary_requests(project)[-1].news
    assert 8000 < project.requests[-1].user_text.count("detail") < 10_000
    assert any("no longer fit" in entry.text for _, entry in engine.engine.read_history())


async def test_summary_retains_answers_and_evicted_file_is_not_overwritten(project):
    project.write_file("app.py", "precious\n")
    start = call_tool("read_file", path="app.py"), call_tool("ask_user", question="Which?")
    project.set_replies(
        *start, *[call_tool("glob", pattern="*")] * 4, "Done.", call_tool("write_file", path="app.py", content="")
    )
    project.side_script = lambda request: Reply("We looked around.")
    engine = await project.open_engine()
    engine.engine.send(REQUEST)
    await engine.answer_request("The blue one")
    await engine.wait_until_idle()
    await run_compact(engine)
    await engine.run_turn()
    assert "The blue one" in project.results[0]
    assert project.error_codes[-1] == "file_not_read"


async def test_model_that_needs_many_files_does_not_reread_indefinitely(project):
    names = [project.write_file(f"f{n}.txt", f"<{n}>" + "text\n" * 100).name for n in range(50)]
    project.write_settings(context={"clear_batch": 1000})

    def script(request):
        seen = "".join(request.results.values())
        missing = [name for n, name in enumerate(names) if f"<{n}>" not in seen]
        return call_tool("read_file", path=missing[0]) if missing else Reply("Seen all.")

    project.script = script
    engine = await project.open_engine(max_turns=100)
    assert (await engine.run_turn()).text == "Seen all."
