"""Benchmark the delay that diagnostics add to an edit, and the language servers of a team, with ty on this package."""

import argparse
import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness_tui.core.agent.role import Role
from harness_tui.core.diagnostics.reporter import SERVER_TIMEOUT_SECONDS
from tests.diagnostics.support import Editor
from tests.support.model_server import ModelServer
from tests.support.project import Project

SOURCE = Path(__file__).parents[1] / "core"
EDITED_FILE = "harness_tui/core/agent/agent.py"


async def measure_edits(label, editor, name, texts, edit_count):
    """Print the delay of `edit_count` edits, each from the first of `texts` to the second."""
    delays, reported_count = [], 0
    for _ in range(edit_count):
        await editor.write_file(name, texts[0])
        start = time.perf_counter()
        reported_count += bool((await editor.write_file(name, texts[1], SERVER_TIMEOUT_SECONDS)).errors)
        delays.append(1000 * (time.perf_counter() - start))
        await editor.operations.take_late_errors("lead", 60)
    print(f"| {label} | {statistics.median(delays):.0f} | {max(delays):.0f} | {reported_count} of {edit_count} |")


async def measure_delays(project, session, edit_count):
    text = (project.root / EDITED_FILE).read_text()
    editor = Editor(session)
    print("| Edit | Median ms | Maximum ms | Errors in the result |\n|---|---|---|---|")
    await measure_edits("JSON, no server", editor, "a.json", ("[1]", "[2]"), edit_count)
    await measure_edits("Python, syntax error", editor, EDITED_FILE, (text, f"{text}if\n"), edit_count)
    await measure_edits("ty, clean", editor, EDITED_FILE, (text, f"{text}assert True\n"), edit_count)
    await measure_edits("ty, type error", editor, EDITED_FILE, (text, f"{text}print(missing)\n"), edit_count)
    renamed = text.replace("def post_message", "def post")
    await measure_edits("ty, errors in other files", editor, EDITED_FILE, (text, renamed), edit_count)
    await editor.operations.release_agent("lead")
    editor = Editor(session, "pull")
    project.write_file("paused", "")
    delays = []
    for index in range(edit_count):
        start = time.perf_counter()
        await editor.write_file("a.fake", f"bad {index}", SERVER_TIMEOUT_SECONDS)
        delays.append(1000 * (time.perf_counter() - start))
        await editor.operations.release_agent("lead")
    print(f"| stalled server | {statistics.median(delays):.0f} | {max(delays):.0f} | 0 of {edit_count} |")


async def measure_team(project, session, teammate_count):
    """Every teammate introduces an error at the same moment, in its own copy of the package."""
    editors = []
    for index in range(teammate_count):
        directory = project.root / f".teammate{index}"
        shutil.copytree(project.root / "harness_tui", directory / "harness_tui")
        session.add_agent(name := f"teammate{index}", Role("subagent"), working_directory=directory)
        editors.append(Editor(session, None, directory, name))
    peak_count = peak_bytes = 0

    async def sample_servers():
        nonlocal peak_count, peak_bytes
        while True:
            pids = {each.pid for each in psutil.Process().children(recursive=True)}
            children = [each.info for each in psutil.process_iter(["name", "memory_info"]) if each.pid in pids]
            sizes = [each["memory_info"].rss for each in children if each["name"] == "ty" and each["memory_info"]]
            peak_count, peak_bytes = max(peak_count, len(sizes)), max(peak_bytes, sum(sizes))
            await asyncio.sleep(0.1)

    async def introduce_error(editor):
        name = editor.scope.agent_name
        report = await editor.write_file(EDITED_FILE, f"{text}print({name})\n", SERVER_TIMEOUT_SECONDS)
        (error,) = report.errors or (await editor.wait_for_late_errors()).errors
        assert f"`{name}`" in error.message

    text = (SOURCE.parent / EDITED_FILE.partition("/")[2]).read_text()
    start = time.perf_counter()
    sampler = asyncio.create_task(sample_servers())
    await asyncio.gather(*map(introduce_error, editors))
    assert not sampler.done(), sampler.exception()
    sampler.cancel()
    print(
        f"\n{teammate_count} teammates each got their own error within {time.perf_counter() - start:.1f} s, "
        f"from at most {peak_count} servers and {peak_bytes / 2**20:.0f} MiB."
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=10)
    parser.add_argument("--teammates", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ModelServer(lambda request: None) as server:
        project = Project(Path(directory).resolve(), server)
        project.extra_env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        shutil.copytree(SOURCE, project.root / "harness_tui/core", ignore=shutil.ignore_patterns("__pycache__"))
        driver = await project.open_engine(mode="auto")
        try:
            await measure_delays(project, driver.session, options.edits)
            await measure_team(project, driver.session, options.teammates)
        finally:
            await driver.close()


if __name__ == "__main__":
    asyncio.run(main())
