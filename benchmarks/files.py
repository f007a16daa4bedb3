"""Benchmark the file tools on large input, through the engine in the default mode. `--scale` multiplies the size."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from harness_tui.core.events import EntryAppended, ToolStarted
from harness_tui.core.host.local.search.walker import find_paths
from harness_tui.core.models.messages import AssistantMessage, ToolResult
from tests.support.model_server import ModelServer
from tests.support.project import Project, call_tool

IGNORE_PATTERNS = [
    *(f"*.tmp{n}" for n in range(60)),
    *(f"cache{n}/" for n in range(60)),
    *(f"/a{n}/**/b" for n in range(20)),
]


def build_tool_calls(line_count):
    def build_edit_call(old, new, **extra_arguments):
        return call_tool("edit_file", path="large.log", old_text=old, new_text=new, **extra_arguments)

    return {
        "glob, one match": call_tool("glob", pattern="**/unique.txt"),
        "glob, half of the files": call_tool("glob", pattern="**/*.py"),
        "grep, one match": call_tool("grep", pattern=r"needle_\d+"),
        "grep, every file": call_tool("grep", pattern="value", context=2),
        "read the start of the large file": call_tool("read_file", path="large.log"),
        "read its end": call_tool("read_file", path="large.log", offset=line_count - 10),
        "edit two lines of it": build_edit_call(f"x\nline {line_count - 100:07} ", "y\nz\nline "),
        "miss in it": build_edit_call(f"line {line_count - 200:07} Zoe", "y"),
        "replace in every hundredth line": build_edit_call("77 Zoë", "77", replace_all=True),
        "a command that prints 50 MB": call_tool("bash", command="yes 0123456789 | head -c 50000000"),
    }


def populate_project(project, file_count, line_count):
    project.write_file(".gitignore", "\n".join([*IGNORE_PATTERNS, "large.log"]))
    for number in range(file_count):
        name = f"src/{number // 2000}/{number // 50}/file{number}.{'py' if number % 2 else 'ts'}"
        project.write_file(name, f"value = {number}\n")
    project.write_file("src/0/unique.txt", "needle_1\n")
    with (project.root / "large.log").open("w", encoding="utf-8", newline="\r\n") as large:
        large.writelines(f"line {number:07} Zoë {'x' * 30}\n" for number in range(line_count))


async def record_loop_stalls(stalls):
    while True:
        before = time.perf_counter()
        await asyncio.sleep(0.002)
        stalls.append(time.perf_counter() - before)


async def run_benchmark(project, line_count):
    times, stalls = [], []

    async def handle_checkpoint(agent):
        times.insert(0, (AssistantMessage, time.perf_counter()))
        stalls.clear()

    def install_listeners(session):
        session.callbacks.before_change.append(handle_checkpoint)
        session.subscribe(EntryAppended, lambda event: times.append((type(event.entry), time.perf_counter())))
        session.subscribe(ToolStarted, lambda event: stalls.clear())

    driver = await project.open_engine(mode="auto", extras=[install_listeners])
    project.set_replies(call_tool("bash", command="true"))
    await driver.run_turn()
    watcher = asyncio.create_task(record_loop_stalls(stalls))
    print("| Call | ms | Longest stall of the engine, ms | Result |\n|---|---:|---:|---|")
    for name, reply in build_tool_calls(line_count).items():
        times.clear()
        project.set_replies(reply)
        await driver.run_turn()
        start_time, end_time = (
            next(timestamp for kind, timestamp in times if kind is each) for each in (AssistantMessage, ToolResult)
        )
        result = next(
            event.entry for event in reversed(driver.get_events(EntryAppended)) if isinstance(event.entry, ToolResult)
        )
        outcome = result.summary or ("error" if result.is_error else "done")
        print(f"| {name} | {1000 * (end_time - start_time):.0f} | {1000 * max(stalls, default=0):.0f} | {outcome} |")
    start_time = time.perf_counter()
    path_count = len((await find_paths(project.root, project.load_config().paths)).paths)
    print(f"| list for `@` | {1000 * (time.perf_counter() - start_time):.0f} | | {path_count:,} names |")
    watcher.cancel()
    await driver.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    scale = parser.parse_args().scale
    file_count, line_count = int(100_000 * scale), int(400_000 * scale)
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory).resolve(), server)
        populate_project(project, file_count, line_count)
        print(
            f"{file_count:,} files, {len(IGNORE_PATTERNS)} ignore rules, one file of {20 * scale:g} MB. "
            "Checkpoints are not timed.\n"
        )
        asyncio.run(run_benchmark(project, line_count))


if __name__ == "__main__":
    main()
