from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.agent.compaction.history_items import flatten_rounds, split_into_rounds
from harness_tui.core.agent.compaction.trim import RetentionPolicy, plan_trim
from harness_tui.core.models.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult, UserMessage

CALLS = st.tuples(st.sampled_from(["bash", "read_file", "edit_file", "load_skill"]), st.sampled_from("abcdefg"))
STEPS = st.one_of(st.sampled_from(["user", "note", "mail"]), st.lists(CALLS, max_size=3), st.lists(CALLS, max_size=1))


def build_history(steps):
    messages = [UserMessage("start")]
    for n, step in enumerate(steps):
        if isinstance(step, str):
            messages.append(UserMessage(f"text {n}", origin=step))
        else:
            calls = [ToolCall(f"c{n}_{i}", name, {"path": path}) for i, (name, path) in enumerate(step)]
            messages.append(AssistantMessage((Text(f"said {n}"), *calls)))
            messages += [ToolResult(call.id, call.name, "x" * 500) for call in reversed(calls)]
    return messages


@given(st.lists(STEPS, min_size=20, max_size=80), st.integers(1, 10), st.integers(1, 20), st.booleans())
@pytest.mark.slow
def test_trim_retains_call_pairs_user_messages_and_newest_results(steps, results, rounds, files):
    before, policy = build_history(steps), RetentionPolicy(results, rounds, files * 2000)
    after = plan_trim(before, policy, Path).messages
    assert flatten_rounds(split_into_rounds(after)) == after
    for step in split_into_rounds(after):
        if not isinstance(step, UserMessage):
            assert {call.id for call in step.reply.calls} == {result.call_id for result in step.results}

    def filter_user_messages(messages):
        return [m for m in messages if isinstance(m, UserMessage) and m.origin in ("user", "mail")]

    def get_newest_results(messages):
        return [m for m in messages if isinstance(m, ToolResult)][-results:]

    assert filter_user_messages(after) == filter_user_messages(before)
    assert get_newest_results(after) == get_newest_results(before)
    assert files or not plan_trim(after, policy, Path).cleared_results


def get_retained_indexes(*calls, filler_round_count=40, reply_text="", result_chars=500, result_count=10):
    """Return the indexes of the `calls` whose results a trim retains after `filler_round_count` more rounds."""
    messages = [UserMessage("start")]
    for n, (name, arguments) in enumerate([*calls, *[("bash", {"command": "make"})] * filler_round_count]):
        messages.append(AssistantMessage((Text(reply_text if n == 0 else ""), ToolCall(f"c{n}", name, arguments))))
        messages.append(ToolResult(f"c{n}", name, f"{n} " + "x" * result_chars, keep_in_context=name == "ask_user"))
    after = plan_trim(messages, RetentionPolicy(result_count, 6, 50_000), Path).messages
    assert reply_text in [message.text for message in after] or not reply_text
    retained_indexes = (int(m.text.split()[0]) for m in after if isinstance(m, ToolResult) and m.text[0].isdigit())
    return [n for n in retained_indexes if n < len(calls)]


def build_read_call(path, **arguments):
    return "read_file", {"path": path, **arguments}


def build_edit_call(path):
    return "edit_file", {"path": path}


def test_every_page_of_an_active_file_is_retained():
    assert get_retained_indexes(
        build_read_call("a"),
        build_read_call("a", offset=500),
        build_read_call("a"),
        build_edit_call("./a"),
        build_read_call("a", offset=9),
    ) == [1, 2, 3, 4]


def test_plan_user_answers_and_long_replies_are_retained():
    calls = ("bash", {}), ("submit_plan", {}), ("ask_user", {}), ("submit_plan", {}), ("task", {})
    assert get_retained_indexes(*calls, reply_text="A finding. " * 100) == [2, 3, 4]


def test_reads_are_retained_until_old_or_several_files_change():
    read_calls = [*(build_read_call(f"f{n}") for n in range(7)), ("bash", {"command": "sed -n 1,90p g"})]
    recent = {"filler_round_count": 0, "result_chars": 20_000, "result_count": 1}
    assert get_retained_indexes(*read_calls, build_edit_call("a"), **recent) == list(range(9))
    assert get_retained_indexes(*read_calls, *map(build_edit_call, "abcde"), **recent) == [11, 12]
    assert get_retained_indexes(*read_calls, result_chars=20_000) == [5, 6]


def test_an_older_file_is_retained_if_it_is_small_or_often_used():
    latest = [build_edit_call("y"), build_edit_call("z")]
    edits = [("edit_file", {"path": "a", "new_text": f"line {n}"}) for n in range(3)]
    assert get_retained_indexes(build_read_call("a"), *latest) == [0, 1, 2]
    assert get_retained_indexes(edits[0], *latest, filler_round_count=12, result_chars=6000) == [1, 2]
    long_edit = ("edit_file", {"path": "a", "new_text": "x" * 8000})
    assert get_retained_indexes(long_edit, *latest, filler_round_count=12) == [1, 2]
    assert get_retained_indexes(long_edit, *edits, *latest, filler_round_count=12) == list(range(6))


def test_a_write_that_a_later_read_shows_is_not_retained():
    write_call = ("write_file", {"path": "a", "content": "1 " + "x" * 500})
    assert get_retained_indexes(write_call, build_read_call("a")) == [1]
    assert get_retained_indexes(write_call, ("bash", {}), build_read_call("a")) == [0, 2]


def test_the_log_keeps_outlines_across_trims_and_stubs_have_their_own():
    def append_round(name, arguments, text):
        call = ToolCall(f"c{len(messages)}", name, arguments)
        messages.extend([AssistantMessage((call,)), ToolResult(call.id, name, text)])

    messages = [UserMessage("start")]
    for trim_index in range(3):
        for n in range(12):
            source = f"7\tdef parse_{trim_index}_{n}():\n" + "8\t    pass\n" * 1000
            append_round("read_file", {"path": f"m{trim_index}_{n}.py"}, source)
        messages = plan_trim(messages, RetentionPolicy(1, 3, 0, outline_chars=5000), Path).messages
    text = "\n".join(message.text for message in messages)
    assert all(f"defined in m{i}_{n}.py: parse_{i}_{n}:7" in text for i in range(3) for n in range(11))
    assert messages[-3].text.splitlines()[1:] == ["defined in m2_10.py: parse_2_10:7"]


def test_only_the_current_turns_thinking_is_quoted_and_only_once():
    def build_round(n):
        reply = AssistantMessage((Thinking(f"idea {n}"), ToolCall(f"c{n}", "bash", {})))
        return [reply, ToolResult(f"c{n}", "bash", "x" * 500)]

    policy = RetentionPolicy(1, 3, 0, outline_chars=5000)
    first_turn = [UserMessage("start"), *build_round(0), AssistantMessage((Text("Done."),)), UserMessage("next")]
    assert plan_trim(first_turn, policy, Path).messages[-1] == first_turn[-1]
    trimmed = plan_trim([*first_turn, *build_round(1), *build_round(2)], policy, Path).messages
    assert trimmed[-1].text.splitlines()[1:] == ["idea 1", "idea 2"]
    assert plan_trim([*trimmed, *build_round(3)], policy, Path).messages.count(trimmed[-1]) == 0


def test_old_notifications_are_archived_with_their_replies():
    messages = [UserMessage("start"), AssistantMessage((Text("For you."),)), UserMessage("Do", "mail", "lead")]
    for n in range(200):
        messages += [UserMessage(f"report {n}", "mail", "ada"), AssistantMessage((Text("Noted."),))]
    plan = plan_trim(messages, RetentionPolicy(10, 20, 0), Path)
    assert plan.messages[:3] == messages[:3]
    assert (len(plan.messages), plan.archived_items[0].text) == (122, "report 0")
