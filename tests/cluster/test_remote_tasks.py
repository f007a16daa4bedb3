"""Teammates' tasks on workers that have their own file trees."""

import asyncio
import re
import socket

import pytest

from harness_tui.core.agent.tool import Args, Tool
from harness_tui.core.events import Activity, RequestOpened
from harness_tui.core.host.cluster.transport.lease import RemoteLease
from harness_tui.core.safety.requests import PermissionAnswer
from tests.cluster.task_support import (
    bash_call,
    dump_objects,
    find_files_with,
    list_worker_names,
    open_cluster_engine,
    script_tasks,
    wait_for_output,
)
from tests.support.cluster import HUB_IP, ScratchCluster
from tests.support.project import call_tool
from tests.team.support import (
    BlockedReply,
    complete_task_call,
    create_task_call,
    list_agent_requests,
    list_task_states,
    list_tool_results,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)
from tests.team.test_attempts import choose_call, make_attempt_script, read_answer, set_model_scripts

pytestmark = pytest.mark.slow
WORKER_KEY = "sk-worker-0123456789abcdefghij"
USER_SECRET = "hunter2-9f8e7d6c5b4a39281706"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """One worker with one slot, so that every task and check contends for it."""
    directory = tmp_path_factory.mktemp("cluster")
    with ScratchCluster(directory, hidden_directories=[tmp_path_factory.getbasetemp()]) as cluster:
        cluster.start(worker_count=0)
        cluster.workers.append(worker := cluster.add_machine("worker1"))
        worker.env |= {"WORKER_MARK": "from-worker", "OPENAI_API_KEY": WORKER_KEY}
        (worker.home / "notes.txt").write_text(f"key {WORKER_KEY}\n")
        cluster.start_worker(worker, slots=1)
        yield cluster


async def test_a_task_runs_on_a_worker_under_the_users_rules_and_lands(project, machines):
    hook = {"matcher": "Edit", "hooks": [{"type": "command", "command": "bash $CLAUDE_PROJECT_DIR/format.sh"}]}
    files = {
        "src/a.py": "old\n",
        "src/AGENTS.md": "Be brief.",
        "format.sh": "hostname >> src/a.py\n",
        "private/a.txt": "private text\n",
        "vault/a.txt": "vault text\n",
        "dist/bundle.js": "built\n",
        "check.sh": "grep -q built dist/bundle.js\n",
        ".env.production": f"DATABASE_PASSWORD={USER_SECRET}-tracked\n",
        ".gitignore": ".env\n*.log\n",
    }
    project.write_file(".env", f"API_TOKEN={USER_SECRET}\n")
    files["notes.md"] = f"key = {project.env['ANTHROPIC_API_KEY']!r}\n"
    project.write_file("build.log", "ignored text\n")
    (project.root / "alias").symlink_to("private")
    allowed_calls = [
        bash_call('hostname; echo "$WORKER_MARK [$OPENAI_API_KEY$ANTHROPIC_API_KEY] $HARNESS_SANDBOX"'),
        call_tool("read_file", path=str(project.root / ".worktrees/task_1/src/a.py")),
        call_tool("edit_file", path="src/a.py", old_text="old", new_text="new"),
        call_tool("grep", pattern="new|text"),
        call_tool("glob", pattern="src/*.py"),
        bash_call("git diff HEAD --stat -- src; git log --format=%s; cp src/a.py copy.txt; cat ~/notes.txt"),
        bash_call("echo started; sleep 600", run_in_background=True),
        call_tool("stop_background", job_id="job_1"),
    ]
    denied_calls = [
        call_tool("read_file", path="alias/a.txt"),
        bash_call("cat vault/a.txt"),
        call_tool("read_file", path="~/.config/harness-tui/cluster.pem"),
        write_file_call(str(project.root / "a.txt")),
    ]
    check = f"cd {project.root} && grep -q new copy.txt && bash check.sh && test $(hostname) = worker1"
    script_tasks(project, check, ada=[*allowed_calls, *denied_calls, complete_task_call(1)])
    settings = {"permissions": {"deny": ["Read(private/**)", "Read(dist/**)", f"Read(/{project.root}/vault/**)"]}}
    driver = await open_cluster_engine(project, machines, files, settings | {"hooks": {"PostToolUse": [hook]}})
    await driver.run_turn()

    results = list_tool_results(driver, "ada")
    expected_codes = [""] * len(allowed_calls) + ["denied"] * len(denied_calls) + [""]
    assert [each.error_code for each in results] == expected_codes, [each.text for each in results]
    assert results[0].text.split("\n")[:2] == ["worker1", "from-worker [] 1"]
    assert "src/a.py" in results[5].text
    assert WORKER_KEY not in results[5].text
    assert list_task_states(driver)[0][0] == "completed"
    assert (project.root / "copy.txt").read_text() == "new\nworker1\n"
    assert (project.root / ".env.production").read_text() == files[".env.production"]
    assert any("Be brief." in request.news for request in list_agent_requests(project, "ada"))
    assert list_worker_names(driver, "ada") == ["worker1"]

    worker = machines.workers[0]
    objects = await dump_objects(worker)
    assert "Be brief." in objects
    for text in (USER_SECRET, "private text", "vault text", "ignored text", *driver.session.config.secrets):
        assert text not in objects
        assert find_files_with(worker.directory, text) == []
    await driver.close()
    assert list(worker.home.glob(".local/share/harness-tui/*/projects/*/tree/*/.worktrees/task_*")) == []


async def test_tasks_wait_visibly_for_the_only_slot_and_their_checks_are_not_starved(project, machines):
    first_reply = BlockedReply(write_file_call("ada.txt"))
    ada = [first_reply, complete_task_call(1)]
    script_tasks(project, "test $(hostname) = worker1", ada=ada, bob=[write_file_call("b.txt"), complete_task_call(2)])
    lead_script = project.script
    bob_spawn_count = 0

    def delay_second_spawn(request):
        nonlocal bob_spawn_count
        reply = lead_script(request)
        if "bob" in str(getattr(reply, "calls", "")) and "spawn" in str(reply.calls):
            bob_spawn_count += first_reply.request_received.wait(60)
        return reply

    project.script = delay_second_spawn
    driver = await open_cluster_engine(project, machines, settings={"merge": {"check": "test -f a.txt"}})
    turn = asyncio.create_task(driver.run_turn())
    await driver.wait_for_event(
        Activity, lambda event: (event.agent, event.detail) == ("bob", "waiting for a free slot")
    )
    first_reply.release()
    await turn
    assert [status for status, _ in list_task_states(driver)] == ["completed"] * 2
    assert list_worker_names(driver, "bob") == ["worker1"]


async def test_an_idle_teammate_gives_up_its_slot_and_keeps_its_work(project, machines):
    question = call_tool("send_message", to="lead", message="Waiting for bob.")
    lead = [create_task_call("A"), create_task_call("B"), spawn_teammate_call("ada", task_id="task_1"), "Waiting."]
    lead += [spawn_teammate_call("bob", task_id="task_2")]
    ada = [bash_call("echo work > ada.txt"), question, "Waiting."]
    set_agent_scripts(project, lead=lead, ada=ada, bob=[write_file_call("bob.txt"), complete_task_call(2)])
    driver = await open_cluster_engine(project, machines, settings={"team": {"nudges": 0}})
    await driver.run_turn()
    assert list_task_states(driver)[1][0] == "completed"
    assert (project.root / ".worktrees/task_1/ada.txt").read_text() == "work\n"


async def test_setup_output_is_reused_until_a_lock_file_changes(project, machines):
    setup = "mkdir -p .deps/bin && date +%N > .deps/stamp && echo $PWD > .deps/bin/tool"
    report = bash_call("cat .deps/stamp .deps/bin/tool")
    lead = [create_task_call("A"), create_task_call("B", blockedBy=["1"]), create_task_call("C", blockedBy=["2"])]
    ada = [report, write_file_call("one.txt"), complete_task_call(1), "Done."]
    ada += [report, bash_call("echo 2 > uv.lock"), complete_task_call(2), "Done.", report, complete_task_call(3)]
    set_agent_scripts(project, lead=[*lead, spawn_teammate_call("ada", task_id="task_1")], ada=ada)
    files = {"uv.lock": "1\n", ".gitignore": ".deps\n"}
    driver = await open_cluster_engine(project, machines, files, {"worktrees": {"setup": setup}})
    await driver.run_turn()
    first, second, third = (
        each.text.split() for each in list_tool_results(driver, "ada") if each.name == "bash" and "/" in each.text
    )
    assert first[0] == second[0] != third[0]
    assert second[1].endswith("/task_2")


async def test_a_guard_hook_that_exists_only_on_the_engine_blocks_the_call(project, machines):
    (script := project.home / "guard.sh").write_text("exit 0\n")
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": f"bash {script}"}]}
    script_tasks(project, ada=[write_file_call("b.txt"), bash_call("ls")])
    settings = {"hooks": {"PreToolUse": [hook]}, "team": {"nudges": 0}}
    driver = await open_cluster_engine(project, machines, settings=settings)
    await driver.run_turn()
    blocked, listing = list_tool_results(driver, "ada")
    assert (blocked.error_code, listing.text.split()) == ("denied", ["a.txt"])


async def test_a_conflict_is_resolved_on_the_worker_and_long_output_stays_readable(project, machines):
    def edit_workspace(request):
        project.write_file("a.txt", "user\n")
        return complete_task_call(1)

    def read_log(request):
        (output,) = request.results.values()
        return call_tool("read_file", path=re.search(r"/\S+\.txt", output)[0], offset=20000, limit=1)

    ada = [bash_call("seq 30000"), read_log, bash_call("echo ada > a.txt; echo x > b.txt"), edit_workspace]
    ada += [bash_call("cat a.txt; echo both > a.txt"), complete_task_call(1)]
    script_tasks(project, ada=ada)
    driver = await open_cluster_engine(project, machines)
    await driver.run_turn()
    _, log_line, _, conflict, markers, _ = list_tool_results(driver, "ada")
    assert "20000" in log_line.text
    assert conflict.error_code == "merge_conflict"
    assert all(text in markers.text for text in ("<<<<<<<", "user", "ada"))
    assert [(project.root / name).read_text() for name in ("a.txt", "b.txt")] == ["both\n", "x\n"]


async def test_a_reviewed_task_frees_its_slot_and_lands_after_approval(project, machines):
    lead = [create_task_call("A", check="test $(hostname) = worker1"), spawn_teammate_call("ada", task_id="task_1")]
    lead += ["Waiting.", call_tool("review_task", task_id="task_1", approve=True)]
    set_agent_scripts(project, lead=lead, ada=[write_file_call("b.txt"), complete_task_call(1)])
    driver = await open_cluster_engine(project, machines, settings={"merge": {"review": "lead"}})
    await driver.run_turn()
    assert list_task_states(driver)[0][0] == "completed", [each.text for each in list_tool_results(driver)]
    assert (project.root / "b.txt").exists()


@pytest.mark.parametrize("cause", ["local slot", "Python tool"])
async def test_a_task_stays_on_this_machine(project, machines, cause):
    async def run_tool(call, args):
        return "done"

    extras = [lambda session: session.add_tools(Tool("custom", "Custom.", Args, "read", run_tool))]
    options = {"extras": extras} if cause == "Python tool" else {"settings": {"cluster": {"local_slots": 1}}}
    script_tasks(project, "test $(hostname) != worker1", ada=[bash_call("pwd > b.txt"), complete_task_call(1)])
    driver = await open_cluster_engine(project, machines, **options)
    await driver.run_turn()
    assert (project.root / "b.txt").read_text() == f"{project.root}/.worktrees/task_1\n"


async def test_the_chosen_attempt_lands_although_all_shared_one_slot(project, machines):
    driver = await open_cluster_engine(project, machines)
    scripts = {name: make_attempt_script(f"good {name}\n") for name in "ab"}
    set_model_scripts(project, choice=choose_call("1b"), **scripts)
    await driver.run_turn()
    assert read_answer(project) == "good b\n"


async def test_a_subdirectory_workspace_a_subagent_and_a_commit_work_on_a_worker(project, machines):
    for name in ("app/a.txt", "library/b.txt"):
        project.write_file(name, "old\n")
    project.commit_all()
    machines.configure_project(project)
    repository, project.root = project.root, project.root / "app"
    commit = "echo new > ../library/b.txt; git -c user.name=a -c user.email=a@example.invalid commit -qam Work"
    ada = [call_tool("task", prompt="Write it."), bash_call(commit), complete_task_call(1)]
    lead = [create_task_call("A", check="grep worker1 a.txt"), spawn_teammate_call("ada", task_id="task_1")]
    set_agent_scripts(project, lead=lead, ada=ada, subagent=[bash_call("hostname > a.txt")])
    driver = await project.open_engine(mode="bypass")
    await driver.run_turn()
    assert [each.error_code for each in list_tool_results(driver, "ada")] == [""] * 3
    assert [(repository / name).read_text() for name in ("app/a.txt", "library/b.txt")] == ["worker1\n", "new\n"]


async def test_the_user_approves_a_workers_edit_and_connection_and_can_interrupt_its_command(project, machines):
    with machines.enter_network():
        server = socket.create_server((HUB_IP, 0))

    async def answer_connection(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        writer.close()

    authority = f"{HUB_IP}:{server.getsockname()[1]}"
    ada = [write_file_call("guarded.txt"), bash_call(f"curl -sS http://{authority}/; echo; sleep 600")]
    script_tasks(project, ada=ada)
    settings = {"permissions": {"ask": ["Edit(guarded.txt)"]}}
    driver = await open_cluster_engine(project, machines, settings=settings, interactive=True)
    async with await asyncio.start_server(answer_connection, sock=server):
        driver.engine.send("Go")
        edit_request = await driver.answer_request(PermissionAnswer("once"))
        connection_request = await driver.answer_request(PermissionAnswer("once"))
        await wait_for_output(driver, "hello")
    driver.engine.interrupt("ada")
    await driver.session.agents["ada"].wait_until_idle()
    assert (edit_request.subject, connection_request.subject) == (".worktrees/task_1/guarded.txt", authority)
    assert driver.get_events(RequestOpened)[-1].requesters == (("ada", ".worktrees/task_1 on worker1"),)
    assert [each.error_code for each in list_tool_results(driver, "ada")] == ["", "interrupted"]
    await driver.close()
    assert (project.root / ".worktrees/task_1/guarded.txt").exists()


async def test_a_worker_that_sees_the_users_checkout_cannot_use_it(project, machines):
    if not project.root.is_relative_to("/tmp"):
        pytest.skip("only the worker's /tmp can be given the project's path")
    shared_root = machines.workers[0].directory / project.root.relative_to("/")
    shared_root.mkdir(parents=True)
    (shared_root / "a.txt").write_text("main checkout\n")
    script_tasks(project, ada=[bash_call("bash show.sh")])
    files, settings = {"show.sh": f"cat {project.root}/a.txt\n"}, {"team": {"nudges": 0}}
    driver = await open_cluster_engine(project, machines, files, settings)
    await driver.run_turn()
    (result,) = list_tool_results(driver, "ada")
    assert result.is_error
    assert "main checkout" not in result.text


async def test_common_tool_calls_take_few_round_trips(project, machines, monkeypatch):
    counts, send_call = [], RemoteLease.call

    def count_call(lease, method, /, *args, **kwargs):
        if counts:
            counts[-1].append(method)
        return send_call(lease, method, *args, **kwargs)

    def start_count(reply):
        return lambda request: counts.append([]) or reply

    monkeypatch.setattr(RemoteLease, "call", count_call)
    monkeypatch.setattr("harness_tui.core.cluster.call_batching._MAX_AGE_SECONDS", 600)
    monkeypatch.setattr("harness_tui.core.worktrees.backups._MAX_AGE_SECONDS", 600)
    calls = [call_tool("read_file", path="src/b.txt"), call_tool("grep", pattern="old"), bash_call("ls")]
    calls += [call_tool("edit_file", path="src/b.txt", old_text="old", new_text="new"), complete_task_call(1)]
    script_tasks(project, ada=[bash_call("ls"), *map(start_count, calls)])
    driver = await open_cluster_engine(project, machines, {"src/b.txt": "old\n"})
    await driver.run_turn()
    assert [len(methods) for methods in counts[:4]] == [1, 1, 3, 4], counts
