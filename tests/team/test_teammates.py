"""The teammate lifecycle: claiming tasks, idling, stalling, failure and shutdown."""

import pytest

from harness_tui.core.events import RequestOpened, ToolStarted
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.safety.requests import PermissionAnswer
from harness_tui.core.team.events import TaskPhaseChanged
from harness_tui.core.team.pins import PinnedDecisions
from harness_tui.core.team.task_service import TaskService
from harness_tui.core.team.tasks import USER, TaskChanges
from harness_tui.core.team.team_service import TeamService
from tests.safety.support import require_sandbox
from tests.support.model_server import Failure, Reply
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    combine_calls,
    complete_task_call,
    create_task_call,
    find_files,
    get_agent_name,
    get_teammate_statuses,
    list_agent_requests,
    list_received_mail,
    list_task_states,
    list_tool_results,
    run_worker_script,
    set_agent_scripts,
    spawn_and_wake_calls,
    spawn_teammate_call,
    wait_for_task_status,
    wait_for_teammate_status,
    write_file_call,
)

TEAM_IDLE_MESSAGE = "The team has run out of work."


async def test_teammates_claim_oldest_first_and_the_lead_is_woken_once(project):
    project.commit_all()
    tasks = create_task_call("a", description="the details"), create_task_call("b"), create_task_call("c")
    later = call_tool("update_task", task_id="task_2", blockedBy=["task_3"])
    set_agent_scripts(
        project, lead=[combine_calls(*tasks, later, spawn_teammate_call("ada")), "Waiting."], ada=run_worker_script
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assignments = [
        text.partition("\nThe work")[0] for _, text in list_received_mail(driver, "ada") if text.startswith("Your task")
    ]
    assert assignments == ["Your task is task_1: a\nthe details", "Your task is task_3: c", "Your task is task_2: b"]
    assert sorted(path.name for path in project.root.glob("*.txt")) == ["task_1.txt", "task_2.txt", "task_3.txt"]
    assert len(list_agent_requests(project, "lead")) == 3
    assert [text for name, text in list_received_mail(driver) if name == "ada"] == ["Finished."] * 3
    assert sum(TEAM_IDLE_MESSAGE in text for _, text in list_received_mail(driver)) == 1
    assert len(list_agent_requests(project, "ada")) == 6


async def test_a_teammate_sends_no_request_until_its_task_is_unblocked(project):
    blocked_reply = BlockedReply(complete_task_call(1))
    tasks = create_task_call("a"), create_task_call("b", blockedBy=["task_1"])
    lead = combine_calls(
        *tasks, spawn_teammate_call("lin", task_id="task_2"), spawn_teammate_call("ada", task_id="task_1")
    )
    set_agent_scripts(project, lead=[lead], ada=[blocked_reply], lin=run_worker_script)
    driver = await project.open_engine()
    driver.engine.send("Go")
    await wait_for_teammate_status(driver, "lin", wait_reason="task", wait_target="task_1")
    await blocked_reply.wait_for_request()
    assert not list_agent_requests(project, "lin")
    blocked_reply.release()
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "ada"), ("completed", "lin")]


async def test_an_idle_teammate_does_not_claim_a_task_assigned_in_the_same_reply(project):
    project.commit_all()
    assignment_reply = combine_calls(
        create_task_call("a"),
        call_tool("create_worktree", name="api", task_id="task_1"),
        spawn_teammate_call("lin", task_id="task_1"),
    )
    set_agent_scripts(
        project, lead=[spawn_teammate_call("ada"), "Waiting.", assignment_reply], default_script=run_worker_script
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "lin")]
    assert ".worktrees/api" in list_agent_requests(project, "lin")[0].user_text


async def test_without_a_task_a_teammate_can_only_read(project):
    project.write_file("a.txt", "hello\n")
    steps = call_tool("read_file", path="a.txt"), write_file_call("b.txt"), call_tool("bash", command="touch c.txt")
    set_agent_scripts(project, lead=[spawn_and_wake_calls("ada")], ada=[combine_calls(*steps)])
    driver = await project.open_engine()
    await driver.run_turn()
    assert [each.is_error for each in list_tool_results(driver, "ada")] == [False, True, True]
    assert [path.name for path in project.root.iterdir()] == ["a.txt"]


async def test_nothing_is_written_after_complete_task_in_the_same_reply(project):
    project.commit_all()
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="1"))],
        ada=[combine_calls(complete_task_call(1), write_file_call("late.txt"))],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_tool_results(driver, "ada")[1].is_error and not find_files(project.root, "late.txt")


async def test_a_teammate_stalls_after_three_reminders_and_wakes_the_lead_once(project):
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))]
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert len(list_agent_requests(project, "ada")) == 4
    assert get_teammate_statuses(driver)["ada"].state == "stalled"
    assert sum("ada has stalled on task_1" in text for _, text in list_received_mail(driver)) == 1
    assert [reason for step in driver.session.callbacks.get_incomplete_reasons for reason in step()] == [
        "task_1 is unfinished (ada: stalled)."
    ]
    set_agent_scripts(
        project, lead=[call_tool("send_message", to="Ada", content="Finish it.")], ada=[complete_task_call(1)]
    )
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada")] and get_teammate_statuses(driver)["ada"].state == "active"


async def test_a_teammate_awaiting_the_leads_reply_gets_no_reminder(project):
    answer = BlockedReply(call_tool("send_message", to="ada", content="Blue."))
    started = combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))

    def build_lead_reply(request):
        return answer(request) if "Which colour?" in request.news else Reply("Ok.") if request.results else started

    set_agent_scripts(
        project,
        lead=build_lead_reply,
        ada=[call_tool("send_message", to="lead", content="Which colour?"), "Asked.", complete_task_call(1)],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await wait_for_teammate_status(driver, "ada", wait_reason="reply", wait_target="lead")
    answer.release()
    await driver.wait_until_idle()
    assert [text for _, text in list_received_mail(driver, "ada")][2:] == ["Blue."]


@pytest.mark.parametrize(
    "first_call", [call_tool("list_tasks"), call_tool("bash", command="sleep 600", run_in_background=True)]
)
async def test_a_reply_after_a_failed_check_wakes_the_lead_before_any_reminder(project, first_call):
    answer = BlockedReply(call_tool("update_task", task_id="task_1", check="true"))
    started = combine_calls(create_task_call("a", check="false"), spawn_teammate_call("ada", task_id="task_1"))

    def build_lead_reply(request):
        return answer(request) if "is wrong" in request.news else Reply("Ok.") if request.results else started

    set_agent_scripts(
        project,
        lead=build_lead_reply,
        ada=[
            first_call,
            complete_task_call(1),
            call_tool("glob", pattern="*"),
            "The check is wrong.",
            complete_task_call(1),
        ],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await answer.wait_for_request()
    await wait_for_teammate_status(driver, "ada", wait_reason="reply", wait_target="lead")
    answer.release()
    await wait_for_task_status(driver, 1, "completed")
    assert "after complete_task failed for task_1" in list_received_mail(driver)[1][1]
    assert not any("still in progress" in text for _, text in list_received_mail(driver, "ada"))


@pytest.mark.parametrize("stop_cause", ["fails", "shuts down"])
async def test_a_stopped_teammate_releases_its_task_and_its_work_is_kept(project, stop_cause):
    project.commit_all()
    last = BlockedReply(Failure(400, "no such model") if stop_cause == "fails" else call_tool("glob", pattern="*"))
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[write_file_call("half.txt"), last],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await last.wait_for_request()
    if stop_cause == "shuts down":
        assert driver.session.part(TeamService).request_shutdown("ada").id == "req_1"
    last.release()
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("pending", "")] and not (project.root / "half.txt").exists()
    assert len(list_agent_requests(project, "ada")) == 2
    assert any("task_1 is back on the board" in text for _, text in list_received_mail(driver))
    assert any(step() for step in driver.session.callbacks.get_incomplete_reasons)
    set_agent_scripts(project, lead=[spawn_teammate_call("lin")], lin=run_worker_script)
    await driver.run_turn()
    assert (project.root / "half.txt").exists() and list_task_states(driver) == [("completed", "lin")]


async def test_respawning_a_name_restores_its_conversation(project):
    stop = call_tool("request_shutdown", teammate="ada")
    set_agent_scripts(
        project,
        lead=[
            spawn_teammate_call("ada", prompt="first"),
            "Ok.",
            spawn_teammate_call("ADA", prompt="second"),
            "Ok.",
            stop,
        ],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert (
        list_tool_results(driver)[-1].text.startswith("req_1")
        and get_teammate_statuses(driver)["ada"].state == "stopped"
    )
    set_agent_scripts(
        project,
        lead=[
            combine_calls(call_tool("send_message", to="ada", content="hi"), spawn_teammate_call("ada", prompt="third"))
        ],
    )
    await driver.run_turn()
    assert list_tool_results(driver)[-2].error_code == "invalid_state"
    assert [text for _, text in list_received_mail(driver, "ada")] == ["first", "second", "third"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (spawn_teammate_call("lead"), "cannot name"),
        (spawn_teammate_call("a b\r\nX-Evil: 1"), "cannot name"),
        (spawn_teammate_call("lin", task_id="task_7"), "no task"),
        (spawn_teammate_call("lin", prompt=" "), "cannot be empty"),
    ],
)
async def test_a_refused_spawn_leaves_no_teammate(project, step, reason):
    set_agent_scripts(project, lead=[combine_calls(step, call_tool("list_teammates"))])
    driver = await project.open_engine()
    await driver.run_turn()
    refusal, listing = list_tool_results(driver)
    assert reason in refusal.text and listing.text == "There are no teammates."
    assert list(driver.session.agents) == ["lead"]


async def test_the_team_has_a_limit_and_each_teammate_its_model(project):
    project.write_settings(team={"max_size": 1})
    set_agent_scripts(
        project, lead=[combine_calls(spawn_and_wake_calls("ada", model="claude-haiku-4-5"), spawn_teammate_call("lin"))]
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert "team.max_size" in list_tool_results(driver)[2].text
    assert list_agent_requests(project, "ada")[0].body["model"] == "claude-haiku-4-5"


async def test_an_interrupted_teammate_keeps_its_task_and_waits_for_the_user(project):
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="1"))],
        ada=[call_tool("bash", command="sleep 60"), complete_task_call(1)],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(ToolStarted, lambda event: event.agent == "ada")
    driver.engine.interrupt("ada")
    await driver.wait_until_idle()
    assert get_teammate_statuses(driver)["ada"].state == "paused" and len(list_agent_requests(project, "ada")) == 1
    driver.engine.send("Carry on", to="ada")
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "ada")]


async def test_cancelling_a_task_during_its_check_merges_nothing_and_frees_its_owner(project):
    project.commit_all()
    tasks = create_task_call("slow", check="sleep 60"), create_task_call("next")
    set_agent_scripts(
        project, lead=[combine_calls(*tasks, spawn_teammate_call("ada", task_id="task_1"))], ada=run_worker_script
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await driver.wait_for_event(TaskPhaseChanged, lambda event: event.phase == "checking")
    driver.session.part(TaskService).update("task_1", USER, TaskChanges(status="cancelled"))
    await wait_for_task_status(driver, 2, "completed")
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("cancelled", ""), ("completed", "ada")]
    assert [path.name for path in project.root.glob("*.txt")] == ["task_2.txt"]
    assert "task_1.txt" in project.run_store_git("ls-tree", "-r", "wt/task_1")


async def test_a_worktree_that_cannot_be_set_up_puts_its_task_on_hold(project):
    project.commit_all()
    project.write_settings(worktrees={"setup": "echo no compiler; exit 1"})
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=run_worker_script,
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("pending", "")] and not find_files(project.root, "task_1.txt")
    assert any("on hold" in text and "no compiler" in text for _, text in list_received_mail(driver))


async def test_the_lead_works_in_a_worktree_that_it_made(project):
    project.commit_all()
    prepare = (
        create_task_call("a"),
        call_tool("create_worktree", name="api", task_id="task_1"),
        call_tool("claim_task", task_id="task_1"),
    )
    set_agent_scripts(project, lead=[combine_calls(*prepare, write_file_call("a.txt"))])
    driver = await project.open_engine()
    await driver.run_turn()
    assert (project.root / ".worktrees/api/a.txt").exists() and not (project.root / "a.txt").exists()
    set_agent_scripts(project, lead=[complete_task_call(1), write_file_call("b.txt")])
    await driver.run_turn()
    assert (project.root / "a.txt").exists() and (project.root / "b.txt").exists()


async def test_a_pin_is_sent_verbatim_to_current_and_future_teammates(project):
    pin = "Use  `snake_case`,\nnever [camelCase] — 一律"
    set_agent_scripts(project, lead=[spawn_teammate_call("ada")])
    driver = await project.open_engine()
    await driver.run_turn()
    before = len(project.requests)
    driver.session.part(PinnedDecisions).add(pin)
    set_agent_scripts(
        project, lead=[combine_calls(spawn_and_wake_calls("lin"), call_tool("send_message", to="ada", content="hi"))]
    )
    await driver.run_turn()
    assert {get_agent_name(request) for request in project.requests[before:]} == {"lead", "ada", "lin"}
    assert all(request.user_text.count(pin) == 1 for request in project.requests[before:])


async def test_a_whole_team_run_needs_no_prompt_in_auto(project):
    require_sandbox()
    project.commit_all()

    def build_teammate_reply(request):
        reply = run_worker_script(request)
        return (
            combine_calls(call_tool("bash", command="echo $PWD > $(basename $PWD).log; git status -s"), reply)
            if reply.calls
            else reply
        )

    tasks = (create_task_call(f"part {n}", check=f"test -s task_{n}.txt && test -s task_{n}.log") for n in (1, 2, 3))
    set_agent_scripts(
        project,
        lead=[combine_calls(*tasks, spawn_teammate_call("ada"), spawn_teammate_call("lin"))],
        default_script=build_teammate_reply,
    )
    driver = await project.open_engine(mode="auto")
    await driver.run_turn()
    assert [status for status, _ in list_task_states(driver)] == ["completed"] * 3
    assert not driver.get_events(RequestOpened) and len(list(project.root.glob("task_*"))) == 6


async def test_a_teammate_with_a_small_window_can_complete_its_task(project):
    project.write_settings(models={"tiny": {"context_window": 8000}})
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1", model="tiny"))],
        ada=run_worker_script,
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert (
        list_task_states(driver) == [("completed", "ada")]
        and "list_tasks" not in list_agent_requests(project, "ada")[0].tools
    )


async def test_a_teammate_that_waits_for_its_job_gets_no_reminder(project):
    job = call_tool("bash", command="until test -e go; do sleep 0.05; done", run_in_background=True)
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[job, "Waiting.", complete_task_call(1)],
    )
    driver = await project.open_engine()
    driver.engine.send("Go")
    await wait_for_teammate_status(driver, "ada", wait_reason="job", wait_target="job_1")
    project.write_file("go", "")
    await wait_for_task_status(driver, 1, "completed")
    assert len(list_received_mail(driver, "ada")) == 2


async def test_an_owner_whose_task_gains_a_blocker_sleeps_until_that_is_completed(project):
    project.commit_all()
    split = combine_calls(
        create_task_call("first"),
        call_tool("update_task", task_id="task_1", blockedBy=["task_2"]),
        complete_task_call(1),
    )
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))], ada=[split]
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert (
        "blocked by task_2" in list_tool_results(driver, "ada")[2].text
        and get_teammate_statuses(driver)["ada"].wait_target == "task_2"
    )
    set_agent_scripts(
        project,
        lead=[spawn_teammate_call("lin")],
        lin=run_worker_script,
        ada=[combine_calls(call_tool("read_file", path="task_2.txt"), complete_task_call(1))],
    )
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada"), ("completed", "lin")]
    assert not list_tool_results(driver, "ada")[3].is_error


async def test_a_worktree_made_ahead_of_time_has_the_work_that_its_task_waited_for(project):
    project.commit_all()
    tasks = (
        create_task_call("a"),
        create_task_call("b", blockedBy=["task_1"]),
        call_tool("create_worktree", name="later", task_id="task_2"),
    )
    lead = combine_calls(
        *tasks, spawn_teammate_call("ada", task_id="task_1"), spawn_teammate_call("lin", task_id="task_2")
    )
    set_agent_scripts(
        project,
        lead=[lead],
        ada=run_worker_script,
        lin=[combine_calls(call_tool("read_file", path="task_1.txt"), complete_task_call(2))],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert [each.is_error for each in list_tool_results(driver, "lin")] == [False, False]


async def test_a_released_task_is_on_hold_until_it_is_reassigned(project):
    release_call = call_tool("update_task", task_id="task_1", status="pending")
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[release_call],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("pending", "")] and any(
        "ada gave task_1 back" in text for _, text in list_received_mail(driver)
    )
    set_agent_scripts(project, lead=[release_call], ada=run_worker_script)
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada")]


async def test_no_task_is_assigned_in_plan_mode(project):
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada"))], ada=run_worker_script
    )
    driver = await project.open_engine(mode="plan")
    await driver.run_turn()
    assert list_task_states(driver) == [("pending", "")]
    driver.session.set_mode("bypass")
    await wait_for_task_status(driver, 1, "completed")


async def test_a_check_asks_to_leave_the_sandbox_once_when_its_task_is_created(project):
    require_sandbox()
    project.commit_all()
    outside = project.home / "checked"
    first_reply = combine_calls(
        create_task_call("a", check=f"touch {outside}", unsandboxed=True), spawn_teammate_call("ada", task_id="task_1")
    )
    set_agent_scripts(project, lead=[first_reply], ada=run_worker_script)
    driver = await project.open_engine(mode="auto")
    driver.engine.send("Go")
    await driver.answer_request(PermissionAnswer("once"))
    await driver.wait_until_idle()
    assert outside.exists() and len(driver.get_events(RequestOpened)) == 1


async def test_the_task_and_the_pins_persist_after_compaction(project):
    project.side_script = lambda request: Reply("Things happened.")
    first_reply = combine_calls(
        create_task_call("a", description="the very details"), spawn_teammate_call("ada", task_id="task_1")
    )
    set_agent_scripts(
        project, lead=[first_reply], ada=[*[call_tool("list_tasks")] * 3, call_tool("compact"), complete_task_call(1)]
    )
    driver = await project.open_engine()
    driver.session.part(PinnedDecisions).add("No tabs.")
    await driver.run_turn()
    after = next(request for request in list_agent_requests(project, "ada") if "Things happened." in request.user_text)
    assert "the very details" in after.user_text and "No tabs." in after.user_text


def test_headless_exits_with_1_for_an_unfinished_task(project):
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))]
    )
    process_result = project.run_cli("-p", "Go")
    assert process_result.returncode == 1 and "task_1 is unfinished (ada: stalled)" in process_result.stderr


async def test_a_teammate_halted_by_the_budget_resumes_after_a_restart(project):
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=lambda request: call_tool("list_tasks"),
    )
    driver = await project.open_engine(interactive=False, max_budget_usd=0.03)
    await driver.run_turn()
    assert get_teammate_statuses(driver)["ada"].state == "halted" and list_task_states(driver) == [
        ("in_progress", "ada")
    ]
    await driver.close()
    set_agent_scripts(project, ada=[complete_task_call(1)])
    driver = await project.open_engine("latest", interactive=False)
    await driver.wait_until_idle()
    assert list_task_states(driver) == [("completed", "ada")]


async def test_a_task_is_not_completed_by_a_reply_whose_edit_failed(project):
    project.write_file("a.txt", "old\n")
    project.commit_all()
    edits = (call_tool("edit_file", path="a.txt", old_text=text, new_text="new") for text in ("typo", "old"))
    attempts = [combine_calls(call_tool("read_file", path="a.txt"), edit, complete_task_call(1)) for edit in edits]
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))], ada=attempts
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_tool_results(driver, "ada")[2].error_code == "earlier_call_failed"
    assert (list_task_states(driver), (project.root / "a.txt").read_text()) == ([("completed", "ada")], "new\n")


async def test_a_ready_task_prefers_a_finishing_teammate_over_a_blocked_one(project):
    project.commit_all()
    chain = create_task_call("a"), create_task_call("b", blockedBy=["1"]), create_task_call("c", blockedBy=["2"])
    set_agent_scripts(
        project,
        run_worker_script,
        lead=[combine_calls(*chain, spawn_teammate_call("lin", task_id="3"), spawn_teammate_call("ada", task_id="1"))],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada"), ("completed", "ada"), ("completed", "lin")]
    assert "it builds on changed task_2.txt." in list_received_mail(driver, "lin")[-1][1]


async def test_a_job_ends_with_the_worktree_that_it_runs_in(project):
    project.commit_all()
    server = call_tool("bash", command="sleep 600", run_in_background=True)
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="1"))],
        ada=[server, complete_task_call(1)],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert "job_1 was stopped, since the worktree of task_1 is gone" in list_agent_requests(project, "ada")[-1].news
    assert [job.state for job in driver.session.part(JobManager).list_jobs()] == ["stopped"]


async def test_nothing_runs_in_a_worktree_that_breaks_during_the_task(project):
    project.write_file("a.txt", "old\n")
    project.commit_all()
    project.write_file("a.txt", "unsaved\n")
    steps = [
        call_tool("bash", command="rm .git; git reset --hard; echo junk > .git"),
        call_tool("bash", command="touch ran"),
    ]
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="1"))],
        ada=[combine_calls(*steps)],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    assert (project.root / "a.txt").read_text() == "unsaved\n" and not find_files(project.root, "ran")
    assert any("task_1 is on hold" in text and "broken" in text for _, text in list_received_mail(driver))


async def test_an_ignored_file_from_write_file_is_excluded_from_the_check(project):
    project.write_file(".gitignore", "build/\n")
    project.commit_all()
    steps = combine_calls(write_file_call("build/util.py"), write_file_call("main.py"), complete_task_call(1))
    fixed_reply = combine_calls(call_tool("bash", command=": > .gitignore"), complete_task_call(1))
    first_reply = combine_calls(
        create_task_call("a", check="test -f build/util.py"), spawn_teammate_call("ada", task_id="1")
    )
    set_agent_scripts(project, lead=[first_reply], ada=[steps, fixed_reply])
    driver = await project.open_engine()
    await driver.run_turn()
    texts = [result.text for result in list_tool_results(driver, "ada")]
    assert "will not land" in texts[0] and "will not land" not in texts[1]
    assert "It ran without build/util.py" in texts[2]
    assert (project.root / "build/util.py").exists()


@pytest.mark.parametrize(
    "retry_call", [spawn_teammate_call("ada"), call_tool("send_message", to="ada", content="Again.")]
)
async def test_a_failed_teammate_tries_again_with_its_task(project, retry_call):
    set_agent_scripts(
        project,
        lead=[combine_calls(create_task_call("a"), spawn_teammate_call("ada", task_id="task_1"))],
        ada=[Failure(400, "no such model")],
    )
    driver = await project.open_engine()
    await driver.run_turn()
    set_agent_scripts(project, lead=[retry_call], ada=[write_file_call("a.txt"), complete_task_call(1)])
    await driver.run_turn()
    assert (project.root / "a.txt").exists() and list_task_states(driver) == [("completed", "ada")]


async def test_a_teammates_first_request_contains_its_task(project):
    set_agent_scripts(
        project, lead=[combine_calls(spawn_teammate_call("ada"), create_task_call("a"))], ada=run_worker_script
    )
    await (await project.open_engine()).run_turn()
    assert "Your task is task_1" in list_agent_requests(project, "ada")[0].user_text
