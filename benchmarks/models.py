"""Measure the model layer's CPU time per request, with a short and a long history, and per streamed token."""

import asyncio
import tempfile
import time
from pathlib import Path

from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.exchange import Prompt, StreamListener
from harness_tui.core.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from tests.support.model_server import ModelServer, Reply
from tests.support.project import APIS, Project

REQUEST_COUNT, TOKEN_COUNT = 20, 4000


def add_round(prompt):
    id_ = f"call_{len(prompt.messages):09d}"
    prompt.messages += [
        AssistantMessage((ToolCall(id_, "bash", {"command": "ls"}),)),
        ToolResult(id_, "bash", "x" * 400),
    ]


async def measure_request_cpu(model, prompt):
    """Return the CPU seconds of this thread only, since the scripted server runs in the same process."""
    started = time.thread_time()
    await model.complete(prompt, "lead", "turn", StreamListener())
    return time.thread_time() - started


async def run_benchmark(project):
    models = ModelCatalog(project.load_config())
    model, prompt, row = models.resolve(""), Prompt("Be brief.", (), [UserMessage("Go")]), []
    project.set_replies()
    for rounds in (10, 1000):
        while len(prompt.messages) < 2 * rounds:
            add_round(prompt)
        times = []
        for _ in range(REQUEST_COUNT):
            add_round(prompt)
            times.append(await measure_request_cpu(model, prompt))
        row.append(sorted(times)[REQUEST_COUNT // 2] * 1000)
    project.set_replies(Reply("word" * TOKEN_COUNT, tokens_per_second=2000))
    row.append(await measure_request_cpu(model, Prompt("", (), [UserMessage("Go")])) / TOKEN_COUNT * 1e6)
    await models.close()
    return row


def main():
    print(f"{'API':<10} {'round 10, ms':>13} {'round 1,000, ms':>16} {'token, µs':>10}")
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory), server)
        for project.api in APIS:
            short, long, token = asyncio.run(run_benchmark(project))
            print(f"{project.api:<10} {short:>13.2f} {long:>16.2f} {token:>10.0f}")


if __name__ == "__main__":
    main()
