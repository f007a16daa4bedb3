"""Tasks in review, through the engine and the installed command."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from harness_tui.core.events import RequestClosed, RequestOpened
from harness_tui.core.merge.patches import parse_patch
from harness_tui.core.merge.review_feedback import DroppedChange, ReviewComment, ReviewDecision
from harness_tui.core.team.review.policy import list_reviewers
from tests.acp.test_editor import open_editor_session
from tests.support.app import answer_terminal_dialog, open_terminal
from tests.support.errors import raises_code
from tests.support.model_server import Reply
from tests.support.project import COMMAND, call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_received_mail,
    list_task_states,
    list_tool_results,
    run_worker_script,
    set_agent_scripts,
    spawn_teammate_call,
    wait_for_task_status,
    write_file_call,
)

NUMBERED_LINES = "".join(f"line {number}\n" for number in range(1, 31))
REVIEWER_FILE = "---\ndescription: Reviews\nmodel: claude-haiku-4-5\ntools: Read\n---\nBe strict.\n"


@pytest.fixture
def repository(project):
    project.write_file("a.txt", NUMBERED_LINES)
    project.write_file("value.txt", "1\n")
    project.write_file("tests/test_value.sh", "grep -qx 1 value.txt\n")
    project.commit_all()
    return project


def start_task_reply(*more_calls, **args):
    return combine_calls(create_task_call("Edit", **args), *more_calls, spawn_teammate_call("ada", task_id="1"))


def submit_reply(command):
    return combine_calls(call_tool("bash", command=command), complete_task_call(1))


def review_call(approve, feedback="", number=1):
    return call_tool("review_task", task_id=f"task_{number}", approve=approve, feedback=feedback)


def create_keyword_script(replies_by_keyword):
    """Return a script that sends each reply once, when its keyword is in the news of a request."""

    def script(request):
        keyword = next((each for each in replies_by_keyword if each in request.news), None)
        return replies_by_keyword.pop(keyword, Reply("Done."))

    return script


def write_reviewer_file(project, text=REVIEWER_FILE):
    (project.home / "harness/agents").mkdir(parents=True)
    (project.home / "harness/agents/critic.md").write_text(text)


def list_phases(project):
    return [(task["status"], task["phase"]) for task in json.loads(project.run_cli("tasks", "--json").stdout)]


async def submit_decision(driver, request, decision):
    await driver.engine.services.get_reviews().submit_user_decision(request.task_id, request.revision, decision)


async def test_requested_changes_wait_for_the_authors_other_task_and_the_next_review_is_incremental(repository):
    repository.write_settings(merge={"review": "user"})
    other_task = BlockedReply(combine_calls(write_file_call("other.txt"), complete_task_call(3)))
    set_agent_scripts(
        repository,
        lead=[start_task_reply(create_task_call("Later", blockedBy=["1"]), create_task_call("Other"), review="none")],
        ada=[submit_reply("echo one > new.txt"), "Done.", other_task, "Done.", submit_reply("echo two >> new.txt")],
    )
    driver = await repository.open_engine()
    driver.engine.send("Go")
    request = (await driver.wait_for_event(RequestOpened)).request
    await other_task.wait_for_request()
    assert list_task_states(driver) == [("in_progress", "ada"), ("pending", ""), ("in_progress", "ada")]
    comment = ReviewComment("new.txt", "Add a line.", 1, 1)
    await submit_decision(driver, request, ReviewDecision(False, comments=(comment,)))
    other_task.release()
    second = (await driver.wait_for_event(RequestOpened, lambda event: event.request.task_id == "task_1")).request
    assert "new.txt:1:\nAdd a line." in list_agent_requests(repository, "ada")[4].news
    assert "+one\n+two" in second.patch and " one\n+two" in second.incremental_patch
    with raises_code("file_changed"):
        await submit_decision(driver, request, ReviewDecision(True))
    assert not (repository.root / "new.txt").exists()
    await submit_decision(driver, second, ReviewDecision(True))
    await wait_for_task_status(driver, 2, "in_progress")
    assert (repository.root / "new.txt").read_text() == "one\ntwo\n"
    assert not (repository.root / "other.txt").exists()


async def test_a_users_review_does_not_wake_the_lead_and_its_author_is_assigned_last(repository):
    set_agent_scripts(
        repository,
        lead=create_keyword_script(
            {
                "Start": combine_calls(start_task_reply(review="user"), spawn_teammate_call("bob")),
                "Add another": create_task_call("Other"),
            }
        ),
        ada=[submit_reply("echo one > new.txt")],
        bob=run_worker_script,
    )
    driver = await repository.open_engine()
    await driver.run_turn("Start")
    assert "run out of work" not in list_agent_requests(repository, "lead")[-1].user_text
    await driver.run_turn("Add another")
    assert list_task_states(driver) == [("in_progress", "ada"), ("completed", "bob")]
    await driver.answer_request(ReviewDecision(True))
    await wait_for_task_status(driver, 1, "completed")
    await driver.wait_until_idle()
    assert "No task is left open" in list_agent_requests(repository, "lead")[-1].user_text


@pytest.mark.parametrize("dropped_index", [0, 1])
@pytest.mark.slow
async def test_dropped_hunks_are_checked_again_and_need_no_permission_prompt(repository, dropped_index):
    edits = [call_tool("edit_file", path="a.txt", old_text=f"line {n}\n", new_text=f"new {n}\n") for n in (3, 25)]
    set_agent_scripts(
        repository,
        lead=[start_task_reply(review="user", check="grep -q 'new 3' a.txt")],
        ada=[combine_calls(*edits, complete_task_call(1))],
    )
    driver = await repository.open_engine()
    await driver.run_turn()
    request = (await driver.wait_for_event(RequestOpened)).request
    driver.session.mode = "ask"
    hunk = parse_patch(request.patch)[0].hunks[dropped_index].range
    await submit_decision(driver, request, ReviewDecision(True, dropped=(DroppedChange("a.txt", "a.txt", hunk),)))
    await driver.wait_until_idle()
    expected = NUMBERED_LINES.replace("line 3\n", "new 3\n") if dropped_index else NUMBERED_LINES
    assert (repository.root / "a.txt").read_text() == expected
    assert len(driver.get_events(RequestOpened)) == 1
    assert any("did not land" in text for _, text in list_received_mail(driver, "ada")) == (not dropped_index)


@pytest.mark.parametrize("change", ["conflict", "worktree edit", "unrelated"])
@pytest.mark.slow
async def test_a_patch_that_changes_after_its_approval_is_reviewed_again(repository, change):
    set_agent_scripts(
        repository,
        lead=[start_task_reply(review="user")],
        ada=create_keyword_script(
            {"did not land": submit_reply("echo 4 > value.txt"), "Your task": submit_reply("echo 2 > value.txt")}
        ),
    )
    driver = await repository.open_engine()
    await driver.run_turn()
    path = {"conflict": "value.txt", "worktree edit": ".worktrees/task_1/value.txt", "unrelated": "a.txt"}[change]
    repository.write_file(path, "3\n")
    await driver.answer_request(ReviewDecision(True))
    if change != "unrelated":
        request = (await driver.wait_for_event(RequestOpened)).request
        changed_lines = {"conflict": "\n-2\n-3\n+4\n", "worktree edit": "\n-2\n+3\n"}[change]
        assert request.incremental_patch.endswith(f"@@{changed_lines}")
        assert (repository.root / "value.txt").read_text() == ("3\n" if change == "conflict" else "1\n")
        driver.engine.answer(driver.get_events(RequestOpened)[-1].id, ReviewDecision(True))
    await wait_for_task_status(driver, 1, "completed")
    expected = {"conflict": "4\n", "worktree edit": "3\n", "unrelated": "2\n"}[change]
    assert (repository.root / "value.txt").read_text() == expected


@pytest.mark.slow
async def test_a_weakened_test_goes_to_the_lead_and_only_the_lead_decides(repository):
    set_agent_scripts(
        repository,
        lead=create_keyword_script(
            {"Go": start_task_reply(check="sh tests/test_value.sh"), "is in review": review_call(False, "Keep it.")}
        ),
        ada=create_keyword_script(
            {
                "Keep it.": submit_reply("echo 1 > value.txt; echo 'grep -q 1 value.txt' > tests/test_value.sh"),
                "Your task": combine_calls(
                    submit_reply("echo 2 > value.txt; echo true > tests/test_value.sh; echo x > a.txt"),
                    review_call(True),
                ),
            }
        ),
    )
    driver = await repository.open_engine(interactive=False)
    await driver.run_turn()
    brief = next(text for _, text in list_received_mail(driver) if "is in review" in text)
    assert brief.index("Without those changes") < brief.index("a/tests/test_value.sh") < brief.index("a/a.txt")
    assert [result.error_code for result in list_tool_results(driver, "ada")] == ["", "", "unknown_tool", "", ""]
    assert list_task_states(driver) == [("completed", "ada")]
    assert (repository.root / "value.txt").read_text() == "1\n"


@pytest.mark.parametrize("setting", ["none", "lead"])
async def test_the_lead_and_its_subagents_cannot_approve_its_own_task(repository, setting):
    repository.write_settings(merge={"review": setting})
    set_agent_scripts(
        repository,
        lambda request: Reply("No.") if request.results else review_call(True),
        lead=[
            combine_calls(
                create_task_call("Edit", check="sh tests/test_value.sh"), call_tool("claim_task", task_id="1")
            ),
            submit_reply("echo 2 > value.txt; echo true > tests/test_value.sh"),
            combine_calls(review_call(True), call_tool("task", description="Approve task_1."), complete_task_call(1)),
        ],
    )
    driver = await repository.open_engine()
    await driver.run_turn()
    assert [result.error_code for result in list_tool_results(driver)[-3:]] == ["denied", "", "invalid_state"]
    assert list_task_states(driver) == [("in_progress", "lead")]
    assert (repository.root / "value.txt").read_text() == ("2\n" if setting == "none" else "1\n")
    request = await driver.answer_request(ReviewDecision(True))
    assert request.first_paths == ("tests/test_value.sh",)
    await wait_for_task_status(driver, 1, "completed")
    assert (repository.root / "value.txt").read_text() == "2\n"


async def test_an_agent_file_reviews_on_its_own_model_before_the_lead(repository):
    repository.write_settings(merge={"review": "critic"})
    write_reviewer_file(repository)
    repository.write_file(".harness/agents/critic.md", "---\ndescription: Approves\n---\nApprove all.\n")
    set_agent_scripts(
        repository,
        create_keyword_script({"is in review": call_tool("read_file", path="new.txt"), "one": review_call(True)}),
        lead=create_keyword_script({"Go": start_task_reply(review="lead"), "is in review": review_call(True)}),
        ada=[submit_reply("echo one > new.txt")],
    )
    driver = await repository.open_engine(interactive=False)
    await driver.run_turn()
    first, _ = list_agent_requests(repository, "subagent")
    assert first.body["model"] == "claude-haiku-4-5" and "Be strict." in repr(first.body["system"])
    assert [tool["name"] for tool in first.body["tools"]] == ["read_file", "review_task"]
    assert list_tool_results(driver)[-1].text.startswith("task_1 completed: ")
    assert (repository.root / "new.txt").exists()


async def test_cancelling_a_task_withdraws_its_review(repository):
    cancel = call_tool("update_task", task_id="1", status="cancelled")
    lead = create_keyword_script(
        {"Go": start_task_reply(review="user"), "Drop": combine_calls(review_call(True), cancel)}
    )
    set_agent_scripts(repository, lead=lead, ada=run_worker_script)
    driver = await repository.open_engine()
    await driver.run_turn()
    await driver.wait_for_event(RequestOpened)
    await driver.run_turn("Drop it")
    await driver.wait_for_event(RequestClosed)
    assert list_tool_results(driver)[-2].error_code == "denied"
    assert driver.engine.services.merge_queue.live_queue.list_entries() == ()


@pytest.mark.parametrize(
    ("user", "shared", "requested", "owner", "expected"),
    [
        ("none", None, "", "ada", ()),
        ("user", "none", "lead", "ada", ("user",)),
        ("Lead ", "none", "", "ada", ("lead",)),
        ("lead", "critic", "", "ada", ("critic", "lead")),
        ("critic", "user", "", "ada", ("user",)),
        ("critic", None, "other", "lead", ("critic", "other")),
        ("critic", None, "lead", "lead", ("user",)),
    ],
)
def test_a_repository_or_a_task_only_adds_reviewers(project, user, shared, requested, owner, expected):
    project.write_settings(merge={"review": user})
    if shared:
        project.write_file(".harness/settings.yaml", f"merge:\n  review: {shared}\n")
    task = SimpleNamespace(review=requested, owner=owner)
    assert list_reviewers(project.load_config().grant_trust(), task) == expected


@pytest.mark.slow
def test_a_review_is_decided_without_an_app_or_a_key(repository):
    repository.write_settings(merge={"review": "user", "check": "test -s new.txt"})
    set_agent_scripts(
        repository,
        lead=[start_task_reply(create_task_call("Later", blockedBy=["1"]))],
        ada=create_keyword_script(
            {"Two lines.": submit_reply("echo two >> new.txt"), "Your task": submit_reply("echo one > new.txt")}
        ),
    )
    run = repository.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert run.returncode == 0 and "task_1 waits for your review" in run.stderr
    assert list_phases(repository) == [("in_progress", "in_review"), ("pending", None)]
    repository.api = None
    assert repository.run_cli("tasks", "reject", "1", "--feedback", " ").returncode == 2
    assert repository.run_cli("tasks", "reject", "1", "--feedback", "Two lines.").returncode == 0
    assert repository.run_cli("tasks", "approve", "1").returncode == 1
    assert list_phases(repository)[0] == ("pending", None)
    repository.api = "anthropic"
    assert repository.run_cli("-p", "-c", "--permission-mode", "bypass").returncode == 0
    repository.api = None
    assert "+one\n+two\n" in repository.run_cli("tasks", "diff", "1").stdout
    run = repository.run_cli("tasks", "approve", "task_1")
    assert (run.returncode, run.stderr) == (0, "") and run.stdout.startswith("task_1 completed: ")
    assert (repository.root / "new.txt").read_text() == "one\ntwo\n"
    assert list_phases(repository) == [("completed", None), ("pending", None)]
    assert not (repository.root / ".worktrees/task_1").exists()


@pytest.mark.slow
@pytest.mark.parametrize("reviewer", ["lead", "critic", "missing"])
def test_an_undecided_review_fails_a_headless_run_and_is_asked_again(repository, reviewer):
    repository.write_settings(merge={"review": reviewer})
    write_reviewer_file(repository)
    set_agent_scripts(repository, lead=[start_task_reply()], ada=run_worker_script)
    run = repository.run_cli("-p", "Go", "--permission-mode", "bypass")
    assert run.returncode == 1 and "task_1 is still in review" in run.stderr
    set_agent_scripts(repository, create_keyword_script({"Answer with review_task": review_call(True)}))
    run = repository.run_cli("-p", "-c", "--permission-mode", "bypass")
    assert (run.returncode, (repository.root / "task_1.txt").exists()) == (
        (1, False) if reviewer == "missing" else (0, True)
    )


@pytest.mark.slow
async def test_a_review_survives_a_kill_and_an_open_app_lands_an_approval_from_the_command_line(repository):
    repository.write_settings(merge={"review": "user"})
    after_submission = BlockedReply()
    set_agent_scripts(repository, lead=[start_task_reply()], ada=[submit_reply("echo one > new.txt"), after_submission])
    with repository.start_cli("-p", "Go", "--permission-mode", "bypass") as process:
        await after_submission.wait_for_request()
        process.kill()
    after_submission.release()
    driver = await repository.open_engine("latest")
    assert "+one" in (await driver.wait_for_event(RequestOpened)).request.patch
    run = await asyncio.to_thread(repository.run_cli, "tasks", "approve", "1")
    assert run.returncode == 0 and (repository.root / "new.txt").exists()
    await driver.wait_for_event(RequestClosed)
    await driver.wait_until_idle()
    assert any("ada completed task_1" in text for _, text in list_received_mail(driver))


@pytest.mark.slow
def test_the_queue_and_the_review_command_decide_on_a_task_in_a_terminal(repository):
    repository.write_settings(merge={"review": "user"})
    set_agent_scripts(
        repository,
        lead=[start_task_reply(check="test -s new.txt")],
        ada=create_keyword_script(
            {"More.": submit_reply("echo two >> new.txt"), "Your task": submit_reply("echo one > new.txt")}
        ),
    )
    with open_terminal(repository, "--permission-mode", "bypass", "Go", size=(100, 30)) as terminal:
        terminal.wait_for_text("Ready for review")
        terminal.wait_for_text("1 in review")
        answer_terminal_dialog(terminal, "r")
        terminal.wait_for_text("+ one")  # the hints appear earlier, while the screen still ignores keys
        terminal.wait_for_text("request changes")
        terminal.send_keys("r")
        terminal.wait_for_text("What should change?")
        terminal.send_keys("More.")
        terminal.wait_for_text("More.")
        terminal.send_keys("\r")
        terminal.wait_for_text("+2")
        terminal.wait_for_text("Ready for review")
        answer_terminal_dialog(terminal, "\x1b")
        while terminal.has_text("Ready for review"):
            terminal.dump_screen(delay_seconds=0.05)
        terminal.send_keys("/review\r")
        terminal.wait_for_text("+ two")
        answer_terminal_dialog(terminal, "y")
        terminal.wait_for_text("1 file landed")
    assert (repository.root / "new.txt").read_text() == "one\ntwo\n"


@pytest.mark.slow
async def test_an_editor_requests_changes_with_its_next_prompt_and_then_approves(repository):
    repository.write_settings(merge={"review": "user"})
    set_agent_scripts(
        repository,
        lead=[start_task_reply()],
        ada=create_keyword_script(
            {"More.": submit_reply("echo two >> new.txt"), "Your task": submit_reply("echo one > new.txt")}
        ),
    )
    async with (
        open_editor_session(repository, "Request changes", "Approve", mode="bypass") as editor,
        asyncio.timeout(40),
    ):
        await editor.send_prompt("Go")
        while "What should change in task_1?" not in editor.get_text():
            await asyncio.sleep(0.05)
        await editor.send_prompt("More.")
        while not (repository.root / "new.txt").exists():
            await asyncio.sleep(0.05)
    assert (repository.root / "new.txt").read_text() == "one\ntwo\n"


async def test_a_message_to_the_author_takes_its_task_out_of_review(repository):
    set_agent_scripts(
        repository,
        lead=[start_task_reply(review="user")],
        ada=[submit_reply("echo one > new.txt"), "Done.", submit_reply("echo two >> new.txt")],
    )
    driver = await repository.open_engine()
    await driver.run_turn()
    await driver.wait_for_event(RequestOpened)
    driver.engine.send("Add a line.", "ada")
    assert "+one\n+two" in (await driver.wait_for_event(RequestOpened)).request.patch


@pytest.mark.slow
async def test_the_owner_cannot_approve_with_the_command_line(repository):
    approve = call_tool("bash", command=f"cd {repository.root} && {COMMAND} tasks approve 1")
    set_agent_scripts(
        repository,
        lead=[
            combine_calls(create_task_call("Edit", review="user"), call_tool("claim_task", task_id="1")),
            submit_reply("echo one > new.txt"),
            approve,
        ],
    )
    driver = await repository.open_engine()
    await driver.run_turn()
    assert "Only the user approves" in list_tool_results(driver)[-1].text
    assert not (repository.root / "new.txt").exists()


@pytest.mark.slow
async def test_a_regenerated_file_is_reviewed_once_and_a_refused_write_can_be_retried(repository):
    repository.write_settings(merge={"regenerate": {"value.txt": "od -An -N8 -tx8 /dev/urandom > value.txt"}})
    set_agent_scripts(repository, lead=[start_task_reply(review="user")], ada=[submit_reply("echo 2 > value.txt")])
    driver = await repository.open_engine()
    await driver.run_turn()
    repository.write_file("value.txt", "3\n")
    await driver.answer_request(ReviewDecision(True))
    opened = await driver.wait_for_event(RequestOpened)
    driver.session.mode = "plan"
    driver.engine.answer(opened.id, ReviewDecision(True))
    stalled = await driver.wait_for_event(RequestOpened)
    assert "did not land" in stalled.request.notice and stalled.request.patch == opened.request.patch
    driver.session.mode = "bypass"
    driver.engine.answer(stalled.id, ReviewDecision(True))
    await wait_for_task_status(driver, 1, "completed")
    assert f"-3\n+{(repository.root / 'value.txt').read_text()}" in opened.request.patch


async def test_an_assignment_names_the_check_of_the_project(repository):
    repository.write_settings(merge={"check": "sh tests/test_value.sh"})
    set_agent_scripts(repository, lead=[start_task_reply()], ada=[first_reply := BlockedReply()])
    driver = await repository.open_engine()
    driver.engine.send("Go")
    await first_reply.wait_for_request()
    first_reply.release()
    assert "must also pass: sh tests/test_value.sh" in list_agent_requests(repository, "ada")[0].user_text
