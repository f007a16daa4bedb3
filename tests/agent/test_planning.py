import threading

from harness_tui.core.agent.budgets import BudgetRequest
from harness_tui.core.agent.goal import MAX_CHECKS
from harness_tui.core.agent.slash_commands import SlashCommandRegistry
from harness_tui.core.agent.todos import REMINDER, TodosChanged
from harness_tui.core.agent.tool import ToolOutcome
from harness_tui.core.events import AgentJoined, ToolOutput
from harness_tui.core.settings.config import REDACTED_KEY_PLACEHOLDER
from tests.support.model_server import Call, Reply
from tests.support.project import KEY, call_tool, script_replies


def build_todo_reply(*statuses):
    return call_tool(
        "todo_write", todos=[{"content": f"step {n}", "status": status} for n, status in enumerate(statuses)]
    )


def build_echo_replies(count):
    return [call_tool("bash", command=f"echo {n}") for n in range(count)]


async def test_todos_are_checked_shown_and_kept(project):
    project.set_replies(
        build_todo_reply("in_progress", "in_progress"),
        build_todo_reply(*["pending"] * 21),
        build_todo_reply("completed", "in_progress"),
    )
    engine = await project.open_engine()
    await engine.run_turn()
    assert project.error_codes[:2] == ["invalid_argument", "limit_exceeded"]
    await engine.close()
    event = await (await project.open_engine("latest")).wait_for_event(TodosChanged)
    assert [todo.status for todo in event.todos] == ["completed", "in_progress"]


async def test_reminder_follows_three_rounds_without_update_while_todos_are_open(project):
    project.set_replies(
        build_todo_reply("in_progress"), *build_echo_replies(3), build_todo_reply("completed"), *build_echo_replies(5)
    )
    await (await project.open_engine()).run_turn()
    assert [index for index, request in enumerate(project.requests) if REMINDER in request.news] == [4]


async def test_a_question_waits_for_the_user(project):
    project.set_replies(call_tool("ask_user", question="Which?", options=["a", "b"]))
    engine = await project.open_engine()
    engine.engine.send("Go")
    assert (await engine.answer_request("b")).options == ("a", "b")
    await engine.wait_until_idle()
    assert project.results == ["The user answered: b"]


async def test_question_in_non_interactive_mode_reports_no_user(project):
    project.set_replies(call_tool("ask_user", question="Which?"))
    await (await project.open_engine(interactive=False)).run_turn()
    assert "Nobody is there" in project.results[0]


async def test_a_loop_of_failing_calls_is_warned_of_and_broken(project):
    project.script = lambda request: call_tool("read_file", path="missing.txt")
    engine = await project.open_engine()
    end = await engine.run_turn()
    assert (end.limit, len(project.requests)) == ("loop", 6)
    assert "failed 3 times" in project.requests[3].news
    project.set_replies()
    assert (await engine.run_turn("Stop trying")).outcome == "done"


async def test_failing_again_after_a_change_is_no_loop(project):
    rounds = [
        reply
        for n in range(8)
        for reply in (call_tool("bash", command="false"), call_tool("bash", command=f"echo {n}"))
    ]
    project.set_replies(*rounds)
    assert (await (await project.open_engine()).run_turn()).outcome == "done"


async def test_a_budget_pauses_and_asks(project):
    project.set_replies(*build_echo_replies(5))
    engine = await project.open_engine(max_budget_usd=0.00001)
    engine.engine.send("Go")
    assert isinstance(await engine.answer_request(True), BudgetRequest)
    await engine.answer_request(False)
    assert (await engine.wait_until_idle()).limit == "max_budget_usd"
    assert len(project.requests) == 2


async def test_a_budget_is_not_ignored_when_the_price_is_unknown(project):
    project.api = "chat"
    end = await (await project.open_engine(max_budget_usd=1)).run_turn()
    assert "price is unknown" in end.text
    assert not project.requests


async def test_a_goal_keeps_the_lead_working_until_it_is_met(project):
    project.side_script = script_replies('{"ok": false, "reason": "2 tests fail"}', 'Sure:\n```json\n{"ok": true}\n```')
    engine = await project.open_engine()
    await engine.session.part(SlashCommandRegistry).run("goal", "all tests pass")
    assert (await engine.wait_until_idle()).outcome == "done"
    assert len(project.requests) == 2
    assert "2 tests fail" in project.requests[1].news
    assert "goal" in {request.headers["x-harness-purpose"] for request in project.server.requests}


async def test_a_goal_is_bounded(project):
    engine = await project.open_engine()
    await engine.session.part(SlashCommandRegistry).run("goal", "pigs fly")
    assert (await engine.wait_until_idle()).limit == "goal"
    assert len(project.requests) == MAX_CHECKS


def build_delegation_script(subagent, *calls):
    lead = script_replies(Reply(calls=list(calls)))
    return lambda request: (subagent if request.headers["x-harness-agent"] == "subagent" else lead)(request)


async def test_subagents_run_at_once_and_return_only_their_summaries(project):
    barrier = threading.Barrier(3, timeout=30)

    def subagent(request):
        if request.results:
            return Reply(f"Report on {request.user_text.split('part ')[1][0]}")
        barrier.wait()
        return call_tool("bash", command="echo private detail")

    project.script = build_delegation_script(
        subagent, *(Call("task", {"description": f"Study part {n}"}) for n in range(3))
    )
    engine = await project.open_engine()
    await engine.run_turn("Secret plan")
    assert sorted(project.results) == [f"Report on {n}" for n in range(3)]
    subagent_requests = [request for request in project.requests if request.headers["x-harness-agent"] == "subagent"]
    assert not any("Secret plan" in request.user_text or "task" in request.tools for request in subagent_requests)
    assert list(engine.session.agents) == ["lead"]
    assert "subagent" in {account.purpose for account in engine.session.usage_tracker.totals_by_key}


async def test_the_explorer_cannot_write(project):
    subagent = script_replies(
        call_tool("bash", command="touch a"), call_tool("write_file", path="b", content=""), "Nothing."
    )
    project.script = build_delegation_script(subagent, Call("task", {"description": "Look", "agent": "explore"}))
    await (await project.open_engine()).run_turn()
    assert project.results == ["Nothing."]
    assert not list(project.root.iterdir())


async def test_a_custom_agent_has_its_own_prompt_and_tools(project):
    project.write_file(
        ".claude/agents/critic.md", "---\nname: critic\ndescription: Finds faults\ntools: Read\n---\nBe harsh."
    )
    calls = [Call("task", {"description": "Judge", "agent": name}) for name in ("Critic", "nobody")]
    project.script = build_delegation_script(script_replies("Bad."), *calls)
    await (await project.open_engine()).run_turn()
    assert "Finds faults" in project.requests[0].system
    assert "Be harsh." in project.requests[1].system
    assert project.requests[1].tools == ["read_file"]
    assert any("critic" in result and "nobody" in result for result in project.results)


async def test_interrupting_the_lead_stops_its_subagents(project):
    subagent = script_replies(call_tool("bash", command="echo begun; sleep 100"))
    project.script = build_delegation_script(subagent, Call("task", {"description": "Wait"}))
    engine = await project.open_engine()
    engine.engine.send("Go")
    joined = await engine.wait_for_event(AgentJoined, lambda event: event.kind == "subagent")
    await engine.wait_for_event(ToolOutput)
    engine.engine.interrupt()
    await engine.wait_until_idle()
    assert list(engine.session.agents) == ["lead"]
    assert engine.engine.read_history(joined.agent)
    assert (await engine.run_turn("Next")).outcome == "done"


async def test_rewind_reverts_todos_and_undo_restores_them(project):
    project.set_replies(
        build_todo_reply("pending"),
        "One.",
        build_todo_reply("completed", "in_progress"),
        build_todo_reply("in_progress", "in_progress"),
    )
    engine = await project.open_engine()
    await engine.run_turn()
    first, last = engine.engine.read_history()[0][0], engine.engine.read_history()[-1][0]
    await engine.run_turn()
    conversation = engine.session.lead.conversation
    conversation.undo_rewind(conversation.rewind(last + 1))
    conversation.rewind(first)
    assert [len(event.todos) for event in engine.get_events(TodosChanged)] == [1, 2, 1, 2, 0]


async def test_a_teammates_subagent_works_in_its_worktree(project):
    project.commit_all()
    spawn = call_tool("spawn_teammate", name="ada", role="dev", prompt="Go", task_id="task_1")
    scripts = {
        "lead": script_replies(call_tool("create_task", subject="Write b"), spawn),
        "ada": script_replies(call_tool("task", description="Write b"), call_tool("complete_task", task_id="task_1")),
        "subagent": script_replies(call_tool("bash", command="pwd > b.txt")),
    }
    project.script = lambda request: scripts[request.headers["x-harness-agent"]](request)
    await (await project.open_engine()).run_turn()
    assert ".worktrees" in (project.root / "b.txt").read_text()


async def test_calls_that_were_interrupted_are_no_loop(project):
    async def return_interrupted(call, output):
        return ToolOutcome("The app stopped.", is_error=True, summary="interrupted")

    project.set_replies(*(call_tool("glob", pattern="*") for _ in range(7)))
    engine = await project.open_engine(extras=[lambda session: session.callbacks.after_tool.append(return_interrupted)])
    assert (await engine.run_turn()).outcome == "done"


async def test_a_key_in_a_goal_reaches_no_model(project):
    project.side_script = script_replies('{"ok": true}')
    engine = await project.open_engine()
    await engine.session.part(SlashCommandRegistry).run("goal", f"{KEY} works")
    await engine.wait_until_idle()
    assert f"{REDACTED_KEY_PLACEHOLDER} works" in project.requests[0].user_text


async def test_only_a_command_that_starts_work_gives_the_title(project):
    project.side_script = script_replies('{"ok": true}')
    engine = await project.open_engine()
    for arguments in ("", "clear", "it works"):
        await engine.session.part(SlashCommandRegistry).run("goal", arguments)
    assert engine.session.title == "/goal it works"


async def test_claude_code_argument_names_are_accepted_and_match_rules(project):
    project.write_settings(permissions={"deny": ["Edit(b)"]})
    writes = [Call("write_file", {"file_path": name, "content": "x"}) for name in "ab"]
    project.set_replies(Reply(calls=[*writes, Call("bash", {"command": "ls", "description": "List"})]))
    await (await project.open_engine()).run_turn()
    assert project.results[-1] == "a"
