"""Measure the CPU time that instructions, skills, memories and hooks add to start-up, a message and a round."""

import asyncio
import tempfile
import time
from pathlib import Path

from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.memory.retrieval import MemoryRetriever
from tests.support.model_server import ModelServer
from tests.support.project import Project, call_tool

ROUND_COUNT = 50


def populate_project(project, count):
    memory = project.load_config().paths.project / "memory"
    for number in range(count):
        description = f"Handles topic{number}: 第{number}个主题的说明. " + "Some more words about it. " * 6
        body = f"Advice number{number} on the matter.\n" * 30
        text = f"---\nname: item-{number}\ndescription: >\n  {description}\n"
        text += f"allowed-tools:\n  - Read\n  - Grep\n---\n{body}"
        project.write_file(f".claude/skills/item-{number}/SKILL.md", text)
        project.write_file(memory / f"item-{number}.md", text)
    project.write_file("AGENTS.md", "A line of advice, with `code` in it.\n" * (count + 1))


async def measure_cpu_ms(operation):
    started = time.process_time()
    result = operation()
    result = await result if asyncio.iscoroutine(result) else result
    return result, (time.process_time() - started) * 1000


async def run_benchmark(project, count, hooks):
    populate_project(project, count)
    project.write_settings(hooks=hooks)
    driver, start = await measure_cpu_ms(lambda: project.open_engine(interactive=False))
    recall = driver.session.part(MemoryRetriever)
    _, first = await measure_cpu_ms(lambda: recall.find_relevant("What about topic7?", 5))
    _, later = await measure_cpu_ms(lambda: recall.find_relevant("Is there advice on topic9 and 主题?", 5))
    _, find = await measure_cpu_ms(lambda: driver.session.part(SkillRegistry).find("pdf"))
    await driver.run_turn()
    project.set_replies(
        *(call_tool("write_file", path=f"src/deep/{number}.txt", content="x") for number in range(ROUND_COUNT))
    )
    _, rounds = await measure_cpu_ms(driver.run_turn)
    await driver.close()
    return start, first, later, find, rounds / ROUND_COUNT, len(project.requests[0].system) / 1000


async def main():
    print(f"{'ms of CPU':<28}{'open':>8}{'1st recall':>12}{'recall':>8}{'use skill':>11}{'round':>8}{'prompt KB':>11}")
    command_hooks = {"PreToolUse": [{"command": "true"}]}
    for label, count, hooks in [("", 0, {}), ("nothing", 0, {}), ("a command hook", 0, command_hooks)] + [
        (f"{count:,} skills and memories", count, {}) for count in (50, 500, 5000)
    ]:
        with tempfile.TemporaryDirectory() as directory, ModelServer(None) as server:
            project = Project(Path(directory).resolve(), server)
            server.script = project.handle_request
            row = await run_benchmark(project, count, hooks)
        if label:  # the first run includes import time
            print(f"{label:<28}" + "".join(f"{n:>{w}.1f}" for n, w in zip(row, (8, 12, 8, 11, 8, 11), strict=True)))


if __name__ == "__main__":
    asyncio.run(main())
