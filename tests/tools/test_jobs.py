"""A job's completion is reported to its agent exactly once."""

from harness_tui.core.agent.role import Role
from harness_tui.core.agent.system_prompt import resend_context
from harness_tui.core.events import Alert, ToolOutput
from harness_tui.core.jobs.foreground import ForegroundCommands
from harness_tui.core.jobs.job import JobOutput, JobsChanged
from harness_tui.core.jobs.manager import JobManager
from tests.support.errors import raises_code
from tests.support.model_server import Call, Reply
from tests.support.project import call_tool
from tests.tools.conftest import ToolCaller, list_project_processes, unblock_command


def list_job_reports(project):
    text = "".join(turn.text for turn in project.requests[-1].turns)
    return [part.split("</harness-note>")[0].strip() for part in text.split('<harness-note from="job ')[1:]]


async def wait_for_jobs_to_end(driver, job_count=1):
    await driver.wait_for_event(
        JobsChanged, lambda event: sum(job.state != "running" for job in event.jobs) >= job_count
    )
    await driver.wait_until_idle()


async def test_job_exit_wakes_the_agent_with_status_output_and_path(tool_caller, project, blocking_command):
    started = await tool_caller(
        "bash", command=f"seq 50000; {blocking_command}; echo boom; exit 2", run_in_background=True
    )
    assert started.text.startswith("job_1 ")
    assert "has been running" in (await tool_caller("check_background", job_id="job_1")).text
    await unblock_command(project)
    await wait_for_jobs_to_end(tool_caller.driver)
    await tool_caller("check_background", job_id="job_1")
    (report,) = list_job_reports(project)
    assert all(text in report for text in ("exit status 2", "50000\nboom\n", started.text.split()[-1]))
    assert len(report) < 3500


async def test_concurrent_job_exits_are_each_reported_once(tool_caller, project):
    calls = [Call("bash", {"command": f"sleep 0.0{n % 10}; echo {n}", "run_in_background": True}) for n in range(20)]
    project.set_replies(Reply(calls=calls))
    await tool_caller.driver.run_turn()
    await wait_for_jobs_to_end(tool_caller.driver, 20)
    assert sorted(report.split('"')[0] for report in list_job_reports(project)) == sorted(
        f"job_{n + 1}" for n in range(20)
    )


async def test_a_job_can_be_stopped_by_the_agent_or_the_user(tool_caller, project):
    for _ in range(2):
        await tool_caller("bash", command="sleep 600", run_in_background=True)
    assert "was stopped" in (await tool_caller("stop_background", job_id="job_1")).text
    assert "there are job_1, job_2" in (await tool_caller("stop_background", job_id="job_9")).text
    await tool_caller.driver.session.part(JobManager).stop("job_2")
    await tool_caller.driver.wait_until_idle()
    (report,) = list_job_reports(project)
    assert "job_2 (`sleep 600`) was stopped by the user" in report
    assert not list_project_processes(project)


async def test_only_its_own_timeout_limits_a_job(project):
    project.write_settings(shell={"timeout": 0.01}, jobs={"max_running": 2})
    tool_caller = ToolCaller(project, await project.open_engine())
    await tool_caller("bash", command="sleep 600", run_in_background=True)
    await tool_caller("bash", command="sleep 600", run_in_background=True, timeout=0.1)
    await wait_for_jobs_to_end(tool_caller.driver)
    assert "stopped at its timeout" in list_job_reports(project)[0]
    await tool_caller("bash", command="sleep 600", run_in_background=True)
    assert (await tool_caller("bash", command="true", run_in_background=True)).error_code == "limit_exceeded"


async def test_the_user_sends_a_command_to_the_background_and_follows_it(tool_caller, project, blocking_command):
    foreground = tool_caller.driver.session.part(ForegroundCommands)
    with raises_code("invalid_state"):
        foreground.send_to_background("lead")
    tool_caller.start_call("bash", command=f"echo before; {blocking_command}; echo after")
    await tool_caller.driver.wait_for_event(ToolOutput)
    foreground.send_to_background("lead")
    assert (await tool_caller.wait_for_result()).text.startswith("job_1 ")
    tool_caller.driver.session.part(JobManager).follow_output("job_1")
    assert (await tool_caller.driver.wait_for_event(JobOutput)).text == "before\n"
    await unblock_command(project)
    assert (await tool_caller.driver.wait_for_event(JobOutput)).text == "after\n"
    await wait_for_jobs_to_end(tool_caller.driver)
    assert "before\nafter" in list_job_reports(project)[0]


async def test_a_headless_run_waits_for_a_job(project, blocking_command):
    project.set_replies(
        call_tool("bash", command=f"{blocking_command}; echo built", run_in_background=True), "Waiting.", "It is built."
    )
    driver = await project.open_engine(interactive=False)
    driver.engine.send("Build")
    await driver.session.lead.wait_until_idle()
    await unblock_command(project)
    assert (await driver.wait_until_idle()).text == "It is built."


async def test_a_server_cannot_hang_a_headless_run(project):
    project.write_settings(jobs={"headless_wait": 0.05})
    project.set_replies(
        call_tool("bash", command="sleep 600", run_in_background=True), call_tool("bash", command="sleep 600 &"), "Up."
    )
    driver = await project.open_engine(interactive=False)
    assert (await driver.run_turn()).text == "Up."
    assert any("job_1 (sleep 600) was stopped after" in alert.text for alert in driver.get_events(Alert))


async def test_a_subagents_job_passes_to_its_parent(tool_caller, project, blocking_command):
    project.set_replies(
        call_tool("task", description="Start it"), call_tool("bash", command=blocking_command, run_in_background=True)
    )
    await tool_caller.driver.run_turn()
    await unblock_command(project)
    await wait_for_jobs_to_end(tool_caller.driver)
    assert project.requests[-1].headers["x-harness-agent"] == "lead"
    assert "exit status 0" in list_job_reports(project)[0]


async def test_a_teammates_job_ends_when_it_leaves(tool_caller, project):
    session = tool_caller.driver.session
    ada = session.add_agent("ada", Role("teammate"))
    await session.part(ForegroundCommands).run_user_command(ada, "sleep 600 &")
    await ada.wait_until_idle()
    assert list_project_processes(project)
    await session.remove_agent(ada)
    await wait_for_jobs_to_end(tool_caller.driver)
    assert not list_project_processes(project)


async def test_jobs_are_resent_after_compaction_and_reported_stopped_on_resume(tool_caller, project):
    await tool_caller("bash", command="sleep 600", run_in_background=True)
    session = tool_caller.driver.session
    resend_context(session.lead, session.callbacks.context_providers)
    assert "job_1: sleep 600" in tool_caller.driver.session.lead.conversation.last_sent_context["background jobs"]
    await tool_caller.driver.close()
    await (await project.open_engine("latest")).run_turn()
    assert "stopped when the conversation was closed" in list_job_reports(project)[0]
