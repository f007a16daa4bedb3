"""Kill a four-teammate run of the installed command, or cut its power, at seeded random points, then resume it."""

import itertools
import json
import random
import re
import sqlite3
import threading
from collections import Counter
from contextlib import closing, nullcontext, suppress
from subprocess import TimeoutExpired

import msgspec
import pytest

from harness_tui.core.agent import session_store
from harness_tui.core.agent.conversation import read_entries
from harness_tui.core.models.messages import AssistantMessage, ToolResult, UserMessage
from tests.safety.support import is_bubblewrap_available, require_sandbox
from tests.support.filesystems import Ext4Disk
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import Project
from tests.team.support import get_agent_name

TEAMMATE_NAMES = ("ada", "lin", "max", "zoe")
QUEUE_STATES = ("queued", "checking", "applying")
MAX_KILL_DELAY_SECONDS = 0.25  # seconds from a trigger to the kill


class KillScenario:
    """The model script is stateless: it derives each reply from the conversation."""

    def __init__(self, directory, task_count, seed, disk=None):
        """With `disk`, the project and the home directory are on it, and each kill is a power cut."""
        self.disk = disk
        self.reported_tasks = set()  # tasks whose completion was reported to the model
        self.completion_reported = threading.Event()
        self.task_count, self.random, self.serial = task_count, random.Random(seed), itertools.count()
        self.server = ModelServer(self.handle_request)
        self.project = Project(disk.directory if disk else directory, self.server, use_fork_server=True)
        self.log_path = directory / "shared/commands.log"
        self.mode = "auto" if seed % 2 and is_bubblewrap_available() else "bypass"
        self.replies_until_trigger, self.merges_only, self.kill_trigger = 0, False, threading.Event()

    def prepare_project(self):
        project = self.project
        self.log_path.parent.mkdir()
        project.write_settings(sandbox={"writable": [str(self.log_path.parent)]})
        project.write_file(
            "shared.txt", "".join(f"task_{n} open\n-\n-\n-\n" for n in range(1, self.task_count + 1)) + "end\n"
        )
        project.write_file("staged.txt", "old\n")
        project.write_file(".gitignore", "*.note\n")
        project.commit_all()
        project.write_file("staged.txt", "staged\n")
        project.run_git("add", "staged.txt")
        project.write_file("staged.txt", "staged, then edited\n")
        project.write_file("untracked.txt", "mine\n")
        project.write_file("shared.txt", (project.root / "shared.txt").read_text().replace("end", "the user's end"))
        if self.disk:
            self.disk.flush()

    def read_user_state(self):
        files = [(self.project.root / name).read_text() for name in ("staged.txt", "untracked.txt", ".git/HEAD")]
        return files, *(
            self.project.run_git(*args) for args in (["rev-parse", "HEAD"], ["ls-files", "-s"], ["stash", "list"])
        )

    def handle_request(self, request):
        if request.headers.get("x-harness-purpose") != "turn":
            return Reply("")
        completed = set(re.findall(r"^(task_\d+) completed", "\n".join(request.results.values()), re.M))
        if not completed <= self.reported_tasks:
            self.reported_tasks |= completed
            self.completion_reported.set()
        reply = (
            self.build_lead_reply(request) if get_agent_name(request) == "lead" else self.build_teammate_reply(request)
        )
        if not self.merges_only or any(each.name == "complete_task" for each in reply.calls):
            self.replies_until_trigger -= 1
            if self.replies_until_trigger == 0:
                self.kill_trigger.set()
        return reply

    def build_lead_reply(self, request):
        result_text = "\n".join(request.results.values())
        calls = []
        for n in range(len(re.findall(r"task_\d+ created", result_text)) + 1, self.task_count + 1):
            blockers = [f"task_{n - 3}"] if n > 4 else []
            check = (
                f"grep -q 'task_{n} done' shared.txt && test ! -e task_{n}.note && test -s task_{n}.txt && touch report"
            )
            calls.append(Call("create_task", {"subject": f"part {n}", "blockedBy": blockers, "check": check}))
        for name in (name for name in TEAMMATE_NAMES if f"{name} has joined" not in result_text):
            calls.append(Call("spawn_teammate", {"name": name, "role": "builder", "prompt": "Work."}))
        return Reply("" if calls else "Waiting.", calls)

    def build_teammate_reply(self, request):
        token = f"<{next(self.serial)}>"
        task = ["", *re.findall(r"Your task is (task_\d+)", request.user_text)][-1]
        if not task or any(text.startswith(f"{task} completed") for text in request.results.values()):
            return Reply(f"Report {token}")
        done = {id_.rpartition("-")[0] for id_, text in request.results.items() if "interrupted" not in text.lower()}
        edit = f"sed 's/{task} open/{task} done/' shared.txt > {task}.new && mv {task}.new shared.txt"
        if self.disk and _was_completion_refused(request, task):  # the power cut emptied the edited files
            done.discard(f"{task}-bash")
            edit = f"cat {self.project.root}/shared.txt > shared.txt; {edit}"
        recipient = (*TEAMMATE_NAMES, "lead")[TEAMMATE_NAMES.index(get_agent_name(request)) + 1]
        steps = {
            "bash": {
                "command": f"echo '{token}' >> {self.log_path}; echo {task} | tee {task}.note > {task}.txt; {edit}"
            },
            "send_message": {"to": recipient, "content": f"Mail {token}"},
        }
        remaining_steps = [(tool, args) for tool, args in steps.items() if f"{task}-{tool}" not in done]
        remaining_steps = remaining_steps or [("complete_task", {"task_id": task})]
        return Reply(calls=[Call(tool, args, f"{task}-{tool}-{token[1:-1]}") for tool, args in remaining_steps])

    def run_with_kills(self, kill_count):
        """Run the team to completion, and return the number of kills performed."""
        performed_kills = 0
        should_resume = False
        while True:
            process = self.project.start_cli(
                "--permission-mode", self.mode, *(["-c"] if should_resume else []), "-p", "Go on"
            )
            should_resume = True
            if performed_kills < kill_count and self.wait_for_kill_point(
                process, allow_startup_kill=performed_kills > 0
            ):
                if self.disk:
                    should_resume = self.simulate_power_loss(process)
                process.kill()
            output = process.communicate(timeout=300)
            if process.returncode != -9:
                assert process.returncode == 0, output
                return performed_kills
            performed_kills += 1

    def simulate_power_loss(self, process):
        """Check the disk contents before recovery. Return whether the conversation was stored."""
        project, reported_tasks = self.project, set(self.reported_tasks)
        if self.random.random() < 0.7:
            self.disk.commit_journal()
        self.disk.simulate_power_loss(process)
        project.run_git("fsck", "--full", "--strict")
        shared_text = (project.root / "shared.txt").read_text()
        assert shared_text.endswith("the user's end\n")
        with closing(session_store.open_store(project.load_config().paths)) as store:
            assert not store.repair_notice
            completed = {
                f"task_{id_}" for (id_,) in store.fetch_rows("SELECT id FROM tasks WHERE status = 'completed'")
            }
            assert completed >= reported_tasks
            for task in completed:
                assert f"{task} done" in shared_text and (project.root / f"{task}.txt").read_text() == f"{task}\n"
            return bool(session_store.list_sessions(store))

    def wait_for_kill_point(self, process, allow_startup_kill):
        """Wait for a random kill point: after a reply, in a state of the merge queue, or during recovery."""
        kind = self.random.choice(
            ["reply", "reply", "landing", *QUEUE_STATES, *(["start"] if allow_startup_kill else [])]
        )
        if kind in QUEUE_STATES:
            return self.wait_for_queue_state(process, kind)
        self.merges_only, delay_seconds = kind == "landing", self.random.uniform(0, MAX_KILL_DELAY_SECONDS)
        self.kill_trigger.clear()
        if self.disk and self.random.random() < 0.5:
            return self.wait_for_completion(process)
        self.replies_until_trigger = self.random.randint(1, 2 if self.merges_only else 10)
        while kind != "start" and not self.kill_trigger.wait(0.05):
            if process.poll() is not None:
                return False
        with suppress(TimeoutExpired):
            process.wait(delay_seconds * self.random.choice([1, 4]) if kind != "reply" else delay_seconds / 4)
        return process.poll() is None

    def wait_for_queue_state(self, process, state):
        """Wait until an entry of the merge queue is in `state`. False if `process` exits first."""
        uri = f"file:{self.project.load_config().paths.database}?mode=ro"
        sql, earlier_owners = "SELECT owner FROM merge_queue WHERE state = ?", None
        while process.poll() is None:
            with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
                if earlier_owners is None:  # those of killed processes
                    earlier_owners = set(database.execute("SELECT owner FROM merge_queue"))
                if set(database.execute(sql, [state])) - earlier_owners:
                    return True
            with suppress(TimeoutExpired):
                process.wait(0.005)
        return False

    def wait_for_completion(self, process):
        """Wait until one more task is reported as completed. False if `process` exits first."""
        self.completion_reported.clear()
        while not self.completion_reported.wait(0.05):
            if process.poll() is not None:
                return False
        return process.poll() is None

    def verify_final_state(self):
        """Return the number of `complete_task` calls that a kill interrupted."""
        project, numbers = self.project, range(1, self.task_count + 1)
        assert [task["status"] for task in json.loads(project.run_cli("tasks", "--json").stdout)] == [
            "completed"
        ] * self.task_count
        expected = "".join(f"task_{n} done\n-\n-\n-\n" for n in numbers) + "the user's end\n"
        assert (project.root / "shared.txt").read_text() == expected
        assert all((project.root / f"task_{n}.txt").read_text() == f"task_{n}\n" for n in numbers)
        assert len(project.run_git("status", "--porcelain").splitlines()) == self.task_count + 3
        saved = project.run_store_git("for-each-ref", "--format=%(refname)", "refs/harness/saved").split()
        notes = {
            name
            for ref in saved
            for name in project.run_store_git("ls-tree", "--name-only", ref).split()
            if ".note" in name
        }
        assert len(notes) == self.task_count
        project.run_git("fsck", "--full", "--strict")
        histories = self.read_histories()
        run_counts, received_messages, expected_messages, interrupted_count = (
            Counter(self.log_path.read_text().split()),
            Counter(),
            Counter(),
            0,
        )
        assert max(run_counts.values()) == 1
        for name, entries in histories.items():
            outcomes = {entry.call_id: entry for entry in entries if isinstance(entry, ToolResult)}
            received_messages.update(
                (name, e.text) for e in entries if isinstance(e, UserMessage) and re.match("Mail|Report", e.text)
            )
            for reply in (entry for entry in entries if isinstance(entry, AssistantMessage) and name != "lead"):
                expected_messages.update([] if reply.calls else [("lead", reply.text)])
                for request in reply.calls:
                    outcome = outcomes[request.id]
                    if request.name == "send_message" and not outcome.is_error:
                        expected_messages[request.arguments["to"], request.arguments["content"]] += 1
                    elif request.name == "bash" and not outcome.is_error:
                        assert request.arguments["command"].split("'")[1] in run_counts
                    elif request.name == "complete_task" and outcome.is_error:
                        assert outcome.summary == "interrupted" or self.disk, outcome.text
                        interrupted_count += outcome.summary == "interrupted"
        assert received_messages == expected_messages and not self.server.violations
        return interrupted_count

    def read_histories(self):
        """Return each agent's stored conversation, followed by its pending inbox items."""
        with closing(session_store.open_store(self.project.load_config().paths)) as store:
            (session,) = session_store.list_sessions(store)
            histories = {}
            for name in ("lead", *TEAMMATE_NAMES):
                id_ = session_store.find_agent_id(store, session.id, name)
                waiting = store.fetch_rows("SELECT body, wakes FROM inbox WHERE agent = ?", id_)
                assert not any(wakes for _, wakes in waiting)
                histories[name] = [entry for _, entry in read_entries(store, id_)]
                histories[name] += [msgspec.json.decode(body, type=UserMessage) for body, _ in waiting]
            return histories


def _was_completion_refused(request, task):
    """Whether the latest result is that of a `complete_task` call which ran to its end and failed."""
    call_id, text = [("", ""), *request.results.items()][-1]
    return call_id.startswith(f"{task}-complete_task") and "interrupted" not in text.lower()


def run_kill_campaign(tmp_path_factory, kill_count, task_count, simulate_power_loss=False):
    interrupted_count = 0
    for seed in itertools.count():
        directory = tmp_path_factory.mktemp("kill").resolve()
        with Ext4Disk(directory / "disk") if simulate_power_loss else nullcontext() as disk:
            run = KillScenario(directory, task_count, seed, disk)
            with run.server:
                run.prepare_project()
                before = run.read_user_state()
                kill_count -= run.run_with_kills(kill_count)
                interrupted_count += run.verify_final_state()
            assert run.read_user_state() == before
        print(f"run {seed}: {kill_count} kills to go; {interrupted_count} landings cut short so far")
        if not kill_count:
            return


@pytest.mark.slow
def test_a_killed_team_resumes(tmp_path_factory):
    run_kill_campaign(tmp_path_factory, kill_count=3, task_count=5)


@pytest.mark.campaign
@pytest.mark.timeout(7200)
def test_two_hundred_kills_lose_and_repeat_nothing(tmp_path_factory):
    require_sandbox()
    run_kill_campaign(tmp_path_factory, kill_count=200, task_count=8)


@pytest.mark.campaign
@pytest.mark.timeout(7200)
def test_forty_power_failures_lose_no_completed_task(tmp_path_factory):
    require_sandbox()
    run_kill_campaign(tmp_path_factory, kill_count=40, task_count=6, simulate_power_loss=True)
