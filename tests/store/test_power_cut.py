"""Changes that the installed command reported as complete survive a power failure."""

import json
import threading
import time
from contextlib import closing

import pytest

from harness_tui.core.agent.session_store import open_store
from harness_tui.core.settings.files import write_private_file
from tests.checkpoints.test_rewind import apply_rewind, run_turn
from tests.support.filesystems import Ext4Disk
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import Project, call_tool, script_replies
from tests.team.support import get_agent_name


@pytest.fixture
def disk(tmp_path):
    with Ext4Disk(tmp_path.resolve() / "disk") as disk:
        yield disk


@pytest.fixture
async def project(disk):
    with ModelServer(lambda request: project.handle_request(request)) as server:
        project = Project(disk.directory, server, use_fork_server=True)
        project.write_file("app.py", "VALUE = 1\n")
        project.commit_all()
        project.run_git("remote", "add", "origin", str(project.root))
        project.write_file("notes.txt", "uncommitted\n")
        disk.flush()
        yield project
        for driver in project.engines:
            await driver.close()


def run_until_power_cut(project, disk, script, should_cut_power):
    """Run `script` with the installed command, and cut the power at the first request that satisfies `is_due`."""
    trigger_event, finished = threading.Event(), threading.Event()

    def make_reply(request):
        if should_cut_power(request):
            trigger_event.set()
            finished.wait(60)
        return script(request)

    project.script = make_reply
    with project.start_cli("--permission-mode", "bypass", "-p", "go") as process:
        try:
            assert trigger_event.wait(90)
            disk.commit_journal()
            disk.simulate_power_loss(process)
        finally:
            process.kill()
            finished.set()


@pytest.mark.slow
def test_merged_task_and_user_repository_survive_power_loss(project, disk):
    spawn = Call("spawn_teammate", {"name": "ada", "role": "builder", "prompt": "Work."})
    lead = script_replies(Reply(calls=[Call("create_task", {"subject": "Change it", "check": "true"}), spawn]))
    edit = call_tool("bash", command="echo 'VALUE = 2' > app.py; mkdir lib; echo new > lib/new.py")
    teammate = script_replies(edit, call_tool("complete_task", task_id="task_1"))
    run_until_power_cut(
        project,
        disk,
        lambda request: (lead if get_agent_name(request) == "lead" else teammate)(request),
        lambda request: any(text.startswith("task_1 completed") for text in request.results.values()),
    )
    assert [(project.root / name).read_text() for name in ("app.py", "lib/new.py")] == ["VALUE = 2\n", "new\n"]
    assert [task["status"] for task in json.loads(project.run_cli("tasks", "--json").stdout)] == ["completed"]
    for command in ("fsck --full", "fetch", "add -A", "commit -m Landed", "gc", "fsck --full"):
        project.run_git(*command.split())


async def test_edit_survives_power_loss_and_can_be_rewound(project, disk):
    script = script_replies(
        call_tool("read_file", path="notes.txt"), call_tool("write_file", path="notes.txt", content="edited\n")
    )
    run_until_power_cut(project, disk, script, lambda request: len(request.results) == 2)
    assert (project.root / "notes.txt").read_text() == "edited\n"
    await apply_rewind(await project.open_engine("latest"), "go")
    assert (project.root / "notes.txt").read_text() == "uncommitted\n"


async def test_restored_files_and_saved_settings_survive(project, disk):
    driver = await project.open_engine()
    await run_turn(project, driver, "go", "rm notes.txt; echo broken > app.py")
    await apply_rewind(driver, "go")
    await driver.close()
    write_private_file(project.home / "keys.env", "API_KEY=dummy\n")
    disk.commit_journal()
    disk.simulate_power_loss()
    assert [(project.root / name).read_text() for name in ("app.py", "notes.txt")] == ["VALUE = 1\n", "uncommitted\n"]
    assert (project.home / "keys.env").read_text() == "API_KEY=dummy\n"


@pytest.mark.parametrize("has_rebooted", [True, False])
async def test_an_interrupted_agent_is_warned_of_lost_writes_after_a_reboot(tmp_path, has_rebooted):
    with ModelServer(lambda request: project.handle_request(request)) as server:
        project = Project(tmp_path.resolve(), server)
        driver = await project.open_engine()
        await driver.run_turn()
        await driver.close()
        with closing(open_store(project.load_config().paths)) as store:
            store.execute("UPDATE agents SET working = 1")
            store.execute("UPDATE sessions SET updated = ?", 1 if has_rebooted else time.time())
        driver = await project.open_engine("latest")
        await driver.run_turn()
        await driver.close()
    assert ("may be empty" in project.requests[-1].user_text) == has_rebooted
