"""Best-of-N: `create_task` with `models`."""

import json
import re
import shlex
import subprocess
import threading

import pytest

from harness_tui.core.api.review import AttemptChoiceRequest, ReviewDecision, ReviewRequest
from harness_tui.core.events import RequestOpened
from harness_tui.core.team.live_board import LiveTaskBoard
from harness_tui.core.team.roster import TeamRoster
from harness_tui.core.team.tasks import MAX_ATTEMPTS, format_task_id, make_attempt_number, parse_id_number
from harness_tui.core.worktrees.events import OverlapChanged
from tests.commits.conftest import configure_identity
from tests.support.app import open_app
from tests.support.model_server import Failure, Reply
from tests.support.project import COMMAND, KEY, call_tool, script_replies
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    get_agent_name,
    list_agent_requests,
    list_received_mail,
    list_tool_results,
    run_worker_script,
    spawn_teammate_call,
    wait_for_task_status,
    write_file_call,
)

CHECK = "grep -q good answer.txt"


def make_attempt_script(content):
    """Write `content`, and complete the task under the id that the attempt was told."""

    def script(request):
        if match := re.search(r"Your task is (task_\d+):", request.news):
            return combine_calls(write_file_call("answer.txt", content), call_tool("complete_task", task_id=match[1]))
        return Reply(f"I wrote {content.strip()}.")

    return script


def set_model_scripts(project, lead_calls=(), choice=None, task_options=None, **scripts_by_model):
    """The lead creates one task for `scripts_by_model`, and answers a comparison with the reply `choice`."""
    options = {"check": CHECK, "models": list(scripts_by_model)} | (task_options or {})

    def run_lead_script(request):
        if not request.results:
            return combine_calls(create_task_call("Answer", description="In answer.txt.", **options), *lead_calls)
        return choice if choice and "Choose one" in request.news else Reply("Done.")

    project.script = lambda request: (
        run_lead_script
        if get_agent_name(request) == "lead"
        else scripts_by_model.get(request.body["model"], run_worker_script)
    )(request)
    project.commit_all()


def get_states(driver):
    return {task.id: task.attempt_outcome or task.status for task in driver.session.part(LiveTaskBoard).list_tasks()}


def read_answer(project):
    return path.read_text() if (path := project.root / "answer.txt").exists() else None


def choose_call(attempt_id):
    return call_tool("review_task", task_id=attempt_id, approve=True)


def test_attempt_ids_round_trip_and_never_collide_with_task_ids():
    numbers = [make_attempt_number(task, index) for task in (1, 2, 99, 10**15 - 1) for index in range(MAX_ATTEMPTS)]
    assert len(set(numbers)) == len(numbers) and max(numbers) < 0
    assert [parse_id_number(format_task_id(number)) for number in numbers] == numbers
    assert (format_task_id(parse_id_number("#7B")), parse_id_number("req_1a", "req")) == ("task_7b", 0)


@pytest.mark.slow
async def test_a_lone_survivor_lands_and_unblocks_its_dependants(project):
    def repeat_completion(request):
        return complete_task_call(1)

    set_model_scripts(
        project,
        [create_task_call("Other"), create_task_call("Next", blockedBy=["task_1"]), spawn_teammate_call("ada")],
        good=make_attempt_script("good\n"),
        bad=make_attempt_script("bad\n"),
        unknown=lambda request: Failure(404, "No such model", "not_found_error"),
        silent=lambda request: Reply("Hm."),
        looping=repeat_completion,
        quitting=script_replies(call_tool("update_task", task_id="task_1", status="pending")),
    )
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    failures = {f"task_1{letter}": "failed" for letter in "bcdef"}
    completions = dict.fromkeys(("task_1", "task_2", "task_3"), "completed")
    assert get_states(driver) == completions | {"task_1a": "won"} | failures
    board = driver.session.part(LiveTaskBoard)
    assert [board.get(number).owner for number in "123"] == ["1a-good", "ada", "ada"]
    assert read_answer(project) == "good\n" and not driver.get_events(OverlapChanged)
    assert "In answer.txt." in list_agent_requests(project, "1b-bad")[0].news
    assert [each.name for each in driver.session.part(TeamRoster).list_current_members()] == ["1a-good", "ada"]
    assert len(list_agent_requests(project, "lead")) == 3


async def test_headless_the_lead_chooses_and_a_second_choice_is_refused(project):
    choice = combine_calls(choose_call("task_1"), choose_call("task_1b"), choose_call("task_1a"))
    set_model_scripts(project, choice=choice, a=make_attempt_script("good a\n"), b=make_attempt_script("good b\n"))
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    assert [each.error_code for each in list_tool_results(driver)[1:]] == ["invalid_argument", "", "invalid_state"]
    assert "task_1 completed:" in list_tool_results(driver)[2].text
    assert get_states(driver) == {"task_1": "completed", "task_1a": "lost", "task_1b": "won"}
    assert read_answer(project) == "good b\n"
    comparison = next(text for _, text in list_received_mail(driver) if "Choose one" in text)
    assert re.search(r"task_1a \(a\): check passed, 1 file \+1 -0, \d+ s, .* I wrote good a", comparison)
    wins = driver.session.part(LiveTaskBoard).list_model_wins()
    assert [(each.model[-1], each.win_count, each.attempt_count) for each in wins] == [("b", 1, 1), ("a", 0, 1)]


async def test_invalid_requests_create_nothing(project):
    project.write_settings(team={"max_size": 2}, permissions={"deny": ["spawn_teammate(model:secret)"]})
    options = [{"models": list("abc")}, {"models": ["a", " "]}, {"models": ["a"], "owner": "lead"}]
    options += [{"models": ["a"] * (MAX_ATTEMPTS + 1)}, {"models": ["secret"]}]
    project.set_replies(*(create_task_call("Answer", **each) for each in options))
    project.commit_all()
    driver = await project.open_engine()
    await driver.run_turn()
    expected = ["limit_exceeded", "invalid_argument", "invalid_argument", "limit_exceeded", "denied"]
    assert [each.error_code for each in list_tool_results(driver)] == expected
    assert not get_states(driver) and list(driver.session.agents) == ["lead"]


async def test_attempts_are_refused_outside_git(project):
    project.set_replies(create_task_call("Answer", models=["a", "b"]))
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_tool_results(driver)[0].error_code == "unsupported" and not get_states(driver)


async def test_blocked_attempts_follow_their_task_and_end_with_it(project):
    calls = [
        create_task_call("Answer", models=["a", "a"], blockedBy=["task_1"]),
        call_tool("update_task", task_id="task_2", description="New text."),
        call_tool("claim_task", task_id="task_2"),
        call_tool("update_task", task_id="task_2", owner="lead"),
        call_tool("update_task", task_id="task_2a", check="true"),
        call_tool("update_task", task_id="task_1", owner="2b-a"),
        create_task_call("Next", blockedBy=["task_2a"]),
        choose_call("task_2a"),
        call_tool("update_task", task_id="task_2", status="cancelled"),
        call_tool("update_task", task_id="task_2b", status="pending"),
    ]
    project.set_replies(create_task_call("First"), *calls)
    project.commit_all()
    driver = await project.open_engine()
    await driver.run_turn()
    assert [each.error_code for each in list_tool_results(driver)[3:]] == [
        *("denied", "busy", "invalid_argument", "busy", "invalid_argument", "invalid_state", "", "invalid_state")
    ]
    assert get_states(driver) == {"task_1": "pending", "task_2": "cancelled", "task_2a": "lost", "task_2b": "lost"}
    assert driver.session.part(LiveTaskBoard).get("2b").description == "New text."
    assert {get_agent_name(each) for each in project.requests} == {"lead"} == set(driver.session.agents)


@pytest.mark.slow
async def test_a_hung_attempt_drops_out_after_the_grace_period(project):
    project.write_settings(team={"attempt_grace_minutes": 0})
    blocked_reply = BlockedReply()
    set_model_scripts(project, good=make_attempt_script("good\n"), hung=blocked_reply)
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    blocked_reply.release()
    assert get_states(driver) == {"task_1": "completed", "task_1a": "won", "task_1b": "failed"}


@pytest.mark.slow
def test_if_all_attempts_fail_nothing_lands_and_the_run_fails(project):
    set_model_scripts(project, a=make_attempt_script("bad a\n"), b=make_attempt_script("bad b\n"))
    completed = project.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert (completed.returncode, read_answer(project)) == (1, None) and "no attempt at it" in completed.stderr
    assert "No attempt at task_1 is left" in list_agent_requests(project, "lead")[-1].user_text
    assert "+bad b" in project.run_cli("tasks", "diff", "task_1b").stdout


@pytest.mark.slow
def test_an_undecided_comparison_is_settled_and_committed_from_the_command_line(project):
    configure_identity(project)
    set_model_scripts(project, a=make_attempt_script("good a\n"), b=make_attempt_script("good b\n"))
    completed = project.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert (completed.returncode, read_answer(project)) == (1, None) and "task_1a, task_1b" in completed.stderr
    assert [project.run_cli("tasks", "approve", each).returncode for each in ("1", "1a", "1b")] == [1, 0, 1]
    (task,) = json.loads(project.run_cli("tasks", "--json").stdout)
    assert (task["status"], [each["outcome"] for each in task["attempts"]]) == ("completed", ["won", "lost"])
    assert "+good b" in project.run_cli("tasks", "diff", "1b").stdout
    assert project.run_cli("tasks", "commit").returncode == 0
    assert project.run_git("show", "HEAD:answer.txt") == "good a\n"


@pytest.mark.slow
async def test_attempts_resume_after_a_kill(project):
    blocked_report, blocked_reply = BlockedReply(Reply("Done.")), BlockedReply(Reply("Done."))
    first_script, second_script = make_attempt_script("good a\n"), make_attempt_script("good b\n")
    set_model_scripts(
        project,
        choice=choose_call("1b"),
        a=lambda request: (blocked_report if request.results else first_script)(request),
        b=blocked_reply,
    )
    process = project.start_cli("-p", "Go", "--permission-mode", "bypass")
    for reply in (blocked_report, blocked_reply):
        await reply.wait_for_request()
    process.kill()
    process.communicate()
    for reply in (blocked_report, blocked_reply):
        reply.release()
    earlier_script = project.script
    project.script = lambda request: (second_script if request.body["model"] == "b" else earlier_script)(request)
    assert project.run_cli("-p", "--continue", "Go on", "--permission-mode", "bypass").returncode == 0
    assert read_answer(project) == "good b\n"


@pytest.mark.slow
async def test_a_winner_that_conflicts_returns_to_its_teammate(project):
    def run_resolving_script(request):
        if "did not land" in request.news:
            return combine_calls(call_tool("bash", command="echo good merged > answer.txt"), complete_task_call(1))
        return make_attempt_script("good a\n")(request)

    set_model_scripts(project, a=run_resolving_script, b=make_attempt_script("good b\n"))
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(RequestOpened)
    project.write_file("answer.txt", "mine\n")
    driver.session.requests.answer(driver.get_events(RequestOpened)[0].id, "task_1a")
    await wait_for_task_status(driver, 1, "completed")
    assert read_answer(project) == "good merged\n"


@pytest.mark.slow
async def test_the_winner_is_reviewed_and_reworked_as_its_task(project):
    contents = iter(["good\n", "good again\n"])
    project.write_settings(merge={"review": "user"})
    set_model_scripts(
        project,
        a=lambda request: make_attempt_script(next(contents) if "Your task" in request.news else "")(request),
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    request = await driver.answer_request(ReviewDecision(False, "Say it again."))
    assert isinstance(request, ReviewRequest) and (request.task_id, read_answer(project)) == ("task_1", None)
    await driver.answer_request(ReviewDecision(True))
    await wait_for_task_status(driver, 1, "completed")
    assert read_answer(project) == "good again\n"


@pytest.mark.slow
async def test_a_survivor_that_weakens_a_test_goes_to_the_lead(project):
    project.write_file("tests/test_answer.sh", f"{CHECK}\n")
    set_model_scripts(
        project,
        task_options={"check": "sh tests/test_answer.sh"},
        cheating=script_replies(call_tool("bash", command="echo true > tests/test_answer.sh"), complete_task_call(1)),
    )
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    assert driver.session.part(LiveTaskBoard).get("1").is_in_review
    assert any("lands only if you approve" in text for _, text in list_received_mail(driver))
    assert (project.root / "tests/test_answer.sh").read_text() == f"{CHECK}\n"


@pytest.mark.slow
async def test_an_idle_winner_gives_way_at_the_size_limit(project):
    project.write_settings(team={"max_size": 1})
    set_model_scripts(project, a=make_attempt_script("good\n"))
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    second_call = create_task_call("Again", models=["b"])
    project.script = lambda request: second_call if "Once more" in request.news else run_worker_script(request)
    await driver.run_turn("Once more")
    assert get_states(driver)["task_2"] == "completed" and list(driver.session.agents) == ["lead", "2a-b"]


@pytest.mark.slow
async def test_the_user_compares_and_chooses_in_the_app(project):
    scripts = {name: make_attempt_script(f"{name}\n") for name in ("good-a", "good-b", "bad")}
    set_model_scripts(project, **scripts)
    async with open_app(project) as ui:
        await ui.submit("Go")
        await ui.wait_for_text("Choose an attempt")
        (opened,) = ui.app.pending_requests.requests_by_id.values()
        assert isinstance(opened, RequestOpened) and isinstance(opened.request, AttemptChoiceRequest)
        assert [each.check_status for each in opened.request.attempts] == ["passed", "passed", "failed"]
        await ui.answer_request("escape")
        await ui.wait_for_text("best of 3")
        await ui.submit("/review")
        await ui.wait_for_text("Compare attempts at task_1")  # the chat shows the reports too
        await ui.wait_for_text("I wrote good-b")
        await ui.answer_request("right")
        await ui.answer_request("y")
        await ui.wait_for_text("Tasks 1/1")
        assert read_answer(project) == "good-b\n" and not ui.app.pending_requests.requests_by_id
        await ui.submit("/cost")
        await ui.wait_until(lambda: re.search(r"good-b +1 +1 +100% +0", ui.text), "the wins")


@pytest.mark.slow
def test_the_binary_patch_of_a_losing_attempt_applies_byte_for_byte(project):
    command = r"echo good > answer.txt; printf '\0\1' > image.bin; printf 'caf\351\r\n' > latin1.txt; "
    command += f"echo {KEY} > fixture.txt"
    loser_script = script_replies(combine_calls(call_tool("bash", command=command), complete_task_call(1)))
    set_model_scripts(project, a=make_attempt_script("good a\n"), b=loser_script)
    project.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert project.run_cli("tasks", "approve", "1a").returncode == 0
    (project.root / "answer.txt").unlink()
    readable = project.run_cli("tasks", "diff", "1b")
    assert KEY not in readable.stdout and "--binary" in readable.stderr
    pipeline = f"{shlex.quote(COMMAND)} tasks diff 1b --binary | git apply"
    subprocess.run(pipeline, shell=True, cwd=project.root, env=project.env, check=True, timeout=90)
    expected_files = {"image.bin": b"\0\1", "latin1.txt": b"caf\xe9\r\n", "fixture.txt": f"{KEY}\n".encode()}
    assert {name: (project.root / name).read_bytes() for name in expected_files} == expected_files


@pytest.mark.slow
async def test_an_attempt_does_not_pass_through_the_work_of_a_rival(project):
    project.write_settings(merge={"max_parallel_checks": 1})
    barrier = threading.Barrier(2)

    def make_script(path):
        def script(request):
            if not request.results:
                return write_file_call(path, "good\n")
            if len(request.results) > 1:
                return Reply("Finished.")
            barrier.wait(60)
            return complete_task_call(1)

        return script

    set_model_scripts(project, good=make_script("answer.txt"), bad=make_script("other.txt"))
    driver = await project.open_engine(interactive=False)
    await driver.run_turn()
    assert get_states(driver) == {"task_1": "completed", "task_1a": "won", "task_1b": "failed"}
