import asyncio
import os

from harness_tui.core.host.checks import CheckCommand, CheckStarted, TreeCheck
from tests.host.conformance.support import run_script


def create_command(text, timeout=60):
    return CheckCommand(text, "lead", timeout, is_sandboxed=False)


async def test_a_check_runs_on_a_private_copy_of_its_tree(project, host, root):
    for text in ("base\n", "changed\n"):
        project.write_file("a.txt", text)
        project.write_file("b.txt", "base\n")
        project.commit_all()
    base, tree = project.run_git("rev-parse", "HEAD^", "HEAD^{tree}").split()
    await run_script(host, root, "echo uncommitted > a.txt; echo base > b.txt")
    command, events = create_command("cat a.txt built; echo edited | tee a.txt b.txt > new.txt; exit 3"), []
    check = TreeCheck(command, tree, base, setup=create_command("cp a.txt built"))
    result = await host.checks.run_on_tree(check, listener=events.append)
    assert (result.process_result.exit_code, result.output) == (3, "changed\nchanged\n")
    assert (events[0], "".join(events[1:])) == (CheckStarted(), result.output)
    assert result.created_paths == ("b.txt", "new.txt")
    edited = await host.checks.run_on_tree(TreeCheck(create_command("cat *"), result.tree, base))
    assert (edited.has_passed, edited.output, edited.tree) == (True, "edited\nbase\n", result.tree)
    assert await run_script(host, root, "cat *") == "uncommitted\nbase\n"


async def test_a_check_in_a_directory_times_out_or_is_cancelled_with_its_processes(host, root):
    assert (await host.checks.run_in_directory(create_command("sleep 60", 0.01), root, {})).process_result.timed_out
    events, command = asyncio.Queue(), create_command("sleep $DURATION & echo started; wait")
    duration = f"654.{os.getpid()}"  # unique among concurrent test processes
    run = asyncio.create_task(
        host.checks.run_in_directory(command, root, {"DURATION": duration}, listener=events.put_nowait)
    )
    assert [await events.get(), await events.get()] == [CheckStarted(), "started\n"]
    run.cancel()
    await asyncio.wait([run])
    assert await run_script(host, root, f"pgrep -xf 'sleep {duration}' || true") == ""
