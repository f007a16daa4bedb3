"""Detaches, attaches, resizes and kills clients at random during a team run."""

import random
import re
import signal
import threading
from contextlib import ExitStack

import psutil
import pytest

from harness_tui.tui.dialogs.debounced import DEBOUNCE_SECONDS, INPUT_GRACE_SECONDS
from tests.process.support import is_alive, list_socket_paths, start_in_background, wait_for_session, wait_until
from tests.support.app import open_terminal
from tests.support.model_server import Reply
from tests.support.project import call_tool
from tests.team.support import combine_calls, create_task_call, set_agent_scripts, spawn_teammate_call

TASK_COUNT, STEPS_PER_TASK = 6, 4
GUARDED_TASKS = ("task_2", "task_5")  # writing their files needs an approval


def script_team(project, turnstile):
    """Each task takes one permit of `turnstile`, which spreads the team's work over the clients' lives."""

    def run_worker(request):
        if not (match := re.search(r"Your task is (task_\d+)", request.news)):
            return Reply("Finished.")
        turnstile.acquire(timeout=100)
        write = call_tool("write_file", path=f"{match[1]}.txt", content="x\n")
        reply = combine_calls(write, call_tool("complete_task", task_id=match[1]))
        return Reply("Writing it now. " * 20, reply.calls, tokens_per_second=200)

    tasks = [create_task_call(f"Part {number}", check="true") for number in range(TASK_COUNT)]
    teammates = map(spawn_teammate_call, ("ada", "lin", "max"))
    set_agent_scripts(project, run_worker, lead=[combine_calls(*tasks, *teammates)])


def list_project_processes(project):
    def belongs_to_project(process):
        return (process.info["cwd"] or "").startswith(str(project.root)) and is_alive(process.pid)

    return list(filter(belongs_to_project, psutil.process_iter(["cwd"])))


@pytest.mark.campaign
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(20))
async def test_no_key_request_or_task_is_lost_and_no_process_is_left(project, seed):
    rng, turnstile = random.Random(seed), threading.Semaphore(0)
    rules = [f"Edit({task_id}.txt)" for task_id in GUARDED_TASKS]
    project.write_settings(session={"on_hangup": "detach"}, permissions={"ask": rules}, ui={"keys": {"detach": "f5"}})
    project.commit_all()
    script_team(project, turnstile)
    session_id = start_in_background(project, "Build it")
    draft = "".join(rng.choices("0123456789", k=2))  # letters could answer a dialog

    with ExitStack() as stack:

        def attach():
            size = rng.randrange(80, 180), rng.randrange(16, 50)
            command = rng.choice([("attach",), ("attach", session_id[:8]), ("--continue",)])
            term = stack.enter_context(open_terminal(project, *command, size=size))
            wait_until(lambda: term.is_raw_mode, "raw mode")
            return term

        def type_keys(term):
            """Type at once, so that some keys precede the first frame."""
            nonlocal draft
            keys = "".join(rng.choices("0123456789", k=2))
            term.send_keys(keys)
            draft += keys
            term.wait_for_text(f"│ › {draft}")

        term = attach()
        term.send_keys(draft)
        for step in range(TASK_COUNT * STEPS_PER_TASK):
            if step % STEPS_PER_TASK == 0:
                turnstile.release()
            type_keys(term)
            action = rng.choice(["detach", "take over", "resize", "kill", "hang up", "suspend"])
            if action == "resize":
                term.resize(rng.randrange(80, 180), rng.randrange(16, 50))
                continue
            previous = term
            if action == "detach":
                term.send_keys("\x1b[15~")
            elif action == "suspend":
                term.send_keys("\x1a")
                wait_until(lambda pid=term.process.pid: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
            elif action != "take over":
                term.process.send_signal(signal.SIGKILL if action == "kill" else signal.SIGHUP)
            term = attach()
            term.wait_for_text(f"│ › {draft}")
            previous.process.send_signal(signal.SIGCONT)
            previous.process.wait(30)

        term.send_keys("\x15")
        approved = []
        while (status := wait_for_session(project, id=session_id))["tasks_done"] < TASK_COUNT:
            if status["state"] == "needs_input":
                wait_until(lambda: "allow once" in term.dump_screen(delay_seconds=0.05), "the dialog")
                term.dump_screen(delay_seconds=INPUT_GRACE_SECONDS + 0.8)
                term.send_keys("y")
                approved.append(status["waiting_for"].partition(" (+")[0])
                term.dump_screen(delay_seconds=DEBOUNCE_SECONDS + 0.5)
        assert len(set(approved)) == len(approved), "an approval was ignored"
        assert all(any(f"{task_id}.txt" in each for each in approved) for task_id in GUARDED_TASKS)
        assert project.run_cli("stop", session_id).returncode == 0
        term.process.wait(30)

    assert len(list(project.root.glob("task_*.txt"))) == TASK_COUNT
    assert list_project_processes(project) == [] and list_socket_paths(project) == []
