"""Seeded faults during a team run of the installed command: 4 shards of 25, which may run concurrently."""

import itertools
import json
import random
import re
import threading
import time
from collections import Counter

import pytest

from tests.support.cluster import SCHEDULER_ADDRESS, open_cluster_project, wait_until
from tests.support.model_server import Call, Reply
from tests.team.support import get_agent_name

pytestmark = pytest.mark.campaign

FAULTS = ("kill_worker", "freeze_worker", "partition_worker", "kill_scheduler", "kill_engine")
FAULTS_PER_SHARD = 25
TEAMMATE_NAMES = ("ada", "lin", "max")
STEP_COUNT = 3
BATCH_SIZE = 6
LEDGER = "ledger/commands"  # under a worker's /srv. Each command appends its id before it does anything else
OUTAGE_SECONDS = (2, 8, 18)  # below the worker timeout, near it, and above the TCP timeout


class TeamScript:
    """Each command has a new id, and adds a file of that name to its task's directory."""

    def __init__(self, seed):
        self.is_finishing = False
        self.acknowledged_files = set()  # those whose command was reported to the model as a success
        self.completed_tasks = set()
        self.triggers = {"bash": threading.Event(), "complete_task": threading.Event()}
        self._random = random.Random(seed)
        self._ids = itertools.count(1)

    def __call__(self, request):
        results = "\n".join(text for text in request.results.values() if "may be lost" not in text)
        if get_agent_name(request) == "lead":
            return self._build_lead_reply(request, results)
        self.acknowledged_files.update(re.findall(r"^wrote (\S+)", results, re.M))
        self.completed_tasks.update(re.findall(r"^(task_\d+) completed", results, re.M))
        task = ["", *re.findall(r"Your task is (task_\d+)", request.user_text)][-1]
        if not task or f"{task} completed" in results:
            return Reply("Finished.")
        command_id = f"c{next(self._ids)}"
        file_counts = re.findall(rf"^{task} has (\d+)", results, re.M)
        if file_counts and int(file_counts[-1]) >= STEP_COUNT:
            call = Call("complete_task", {"task_id": task})
        else:
            command = (
                f"echo {command_id} >>/srv/{LEDGER} && sleep {self._random.uniform(1, 4):.1f} && mkdir -p {task} && "
                f"echo {command_id} >{task}/{command_id} && echo wrote {task}/{command_id} && "
                f"echo {task} has $(ls {task} | wc -l)"
            )
            call = Call("bash", {"command": command})
        self.triggers[call.name].set()
        return Reply(calls=[call], delay=0.2)

    def _build_lead_reply(self, request, results):
        created_count = len(re.findall(r"task_\d+ created", results))
        calls = []
        if not self.is_finishing and created_count - len(self.completed_tasks) < len(TEAMMATE_NAMES):
            for number in range(created_count + 1, created_count + BATCH_SIZE + 1):
                check = f"sleep 1; test $(ls task_{number} | wc -l) -ge {STEP_COUNT}"
                calls.append(Call("create_task", {"subject": f"part {number}", "check": check}))
        for name in (name for name in TEAMMATE_NAMES if f"{name} has joined" not in results):
            calls.append(Call("spawn_teammate", {"name": name, "role": "builder", "prompt": "Work."}))
        return Reply("" if calls else "Waiting.", calls)


class FaultCampaign:
    def __init__(self, machines, project, seed):
        self.machines = machines
        self.project = project
        self.script = project.script = TeamScript(seed)
        self.random = random.Random(seed)
        self.landed_files = set()
        self.engine = None
        self.engine_log = project.home / "engine.log"

    def start(self):
        self.machines.start(worker_count=2, slots=2)
        for machine in self.machines.workers:
            (machine.directory / LEDGER).parent.mkdir()
            (machine.directory / LEDGER).touch()
        self.project.write_file("README", "A project.\n")
        self.project.commit_all()
        self.project.write_settings(sandbox={"writable": ["/srv/ledger"]})
        self.machines.configure_project(self.project, SCHEDULER_ADDRESS)
        self.start_engine()

    def start_engine(self):
        self.engine = self.project.start_cli(*(["--continue"] if self.engine else []), "-p", "Go on")
        threading.Thread(target=self._copy_output, args=[self.engine.stderr], daemon=True).start()

    def _copy_output(self, stream):
        with self.engine_log.open("a", buffering=1) as log:
            log.writelines(stream)

    def inject_fault(self, fault):
        """Inject `fault` soon after a command or a completion starts, and wait until work has continued."""
        trigger = self.script.triggers[self.random.choice(["bash", "bash", "complete_task"])]
        delay_seconds = self.random.choice([0, 0.02, 0.1, 0.5, 1.5]) * self.random.random()
        trigger.clear()
        self._wait_while_running(trigger.is_set, "a tool call")
        time.sleep(delay_seconds)
        self.record_landed_files()
        getattr(self, fault)(self.random.choice(self.machines.workers), self.random.choice(OUTAGE_SECONDS))
        count = len(self.script.acknowledged_files)
        self._wait_while_running(lambda: len(self.script.acknowledged_files) > count, f"progress after {fault}")
        self.record_landed_files()

    def kill_worker(self, machine, _):
        machine.signal_process()
        wait_until(lambda: not machine.list_processes(), "the killed worker's commands to end")
        self.machines.start_worker(machine)

    def freeze_worker(self, machine, seconds):
        machine.freeze()
        time.sleep(seconds)
        machine.thaw()

    def partition_worker(self, machine, seconds):
        self.machines.partition(machine)
        time.sleep(seconds)
        self.machines.heal(machine)

    def kill_scheduler(self, _, seconds):
        self.machines.scheduler.signal_process()
        time.sleep(seconds / 4)
        self.machines.start_scheduler()

    def kill_engine(self, *_):
        self.engine.kill()
        self.engine.wait()
        self.wait_until_workers_are_idle()
        self.start_engine()

    def wait_until_workers_are_idle(self):
        wait_until(lambda: all(len(each.list_processes()) == 1 for each in self.machines.workers), "commands to end")

    def record_landed_files(self):
        """Fail if a file has left the workspace."""
        files = {str(path.relative_to(self.project.root)) for path in self.project.root.glob("task_*/c*")}
        assert not self.landed_files - files
        self.landed_files = files

    def _wait_while_running(self, condition, description):
        def is_met():
            assert self.engine.poll() is None, self.engine_log.read_text()[-2000:]
            return condition()

        wait_until(is_met, description, timeout_seconds=180)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(4))
def test_faults_lose_no_work_and_run_no_command_twice(tmp_path, seed):
    with open_cluster_project(tmp_path, worker_timeout=6) as (machines, project):
        campaign = FaultCampaign(machines, project, seed)
        faults = campaign.random.sample(FAULTS * (FAULTS_PER_SHARD // len(FAULTS)), FAULTS_PER_SHARD)
        campaign.start()
        try:
            for index, fault in enumerate(faults):
                print(time.strftime("%H:%M:%S"), index, fault, flush=True)
                campaign.inject_fault(fault)
            campaign.script.is_finishing = True
            assert campaign.engine.wait(300) == 0, campaign.engine_log.read_text()[-2000:]
        finally:
            campaign.engine.kill()
        campaign.wait_until_workers_are_idle()
        campaign.record_landed_files()
        tasks = json.loads(project.run_cli("tasks", "--json").stdout)

    run_counts = Counter(
        each for worker in machines.workers for each in (worker.directory / LEDGER).read_text().split()
    )
    acknowledged_files = campaign.script.acknowledged_files
    print(f"{len(tasks)} tasks, {len(run_counts)} commands, {len(run_counts) - len(acknowledged_files)} interrupted")
    assert [command_id for command_id, count in run_counts.items() if count > 1] == []
    assert {task["status"] for task in tasks} == {"completed"}
    assert all(len(list(project.root.glob(f"{task['id']}/c*"))) >= STEP_COUNT for task in tasks)
    assert all((project.root / name).read_text() == f"{name.partition('/')[2]}\n" for name in campaign.landed_files)
    assert acknowledged_files - campaign.landed_files == set()
    assert len(run_counts) > len(acknowledged_files)  # some faults did interrupt a command
