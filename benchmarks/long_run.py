"""3,000 rounds of one headless run in a 32,000-token window, with faults: memory and CPU time per round stay flat."""

import random
import tempfile
from pathlib import Path

import psutil

from tests.support.model_server import Call, Failure, ModelServer, Reply
from tests.support.project import Project

ROUND_COUNT, ROUNDS_PER_SAMPLE, CONTEXT_WINDOW = 3000, 500, 32_000
USER_PROMPT = "Print numbers until I say stop."


def main() -> None:
    rng, round_count, samples = random.Random(1), 0, []

    def make_reply(request):
        nonlocal round_count
        assert USER_PROMPT in request.user_text
        del server.requests[:-2]
        if rng.random() < 0.02:
            return Failure(529, "overloaded", "overloaded_error", {"retry-after": "0"})
        if round_count % ROUNDS_PER_SAMPLE == 0:
            process = psutil.Process(run.pid)
            samples.append((sum(process.cpu_times()[:2]), process.memory_info().rss))
        if (round_count := round_count + 1) > ROUND_COUNT:
            return Reply("Done.")
        command = f"seq -f 'round {round_count} printed line %g' {rng.choice([1, 20, 60, 400, 3000])}"
        return Reply(thinking=f"round {round_count}", calls=[Call("bash", {"command": command})])

    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(directory).resolve(), server)
        server.window, project.script = CONTEXT_WINDOW, make_reply
        project.side_script = lambda request: Reply("Work so far. " * 50)
        run = project.start_cli(
            "-p", USER_PROMPT, "--context-window", str(CONTEXT_WINDOW), "--permission-mode", "bypass"
        )
        _, errors = run.communicate()
    assert run.returncode == 0, errors
    assert not server.violations
    print(f"{'rounds':<14}{'CPU ms a round':>16}{'MiB':>8}")
    for index, (cpu, memory) in enumerate(samples[1:]):
        span = f"{index * ROUNDS_PER_SAMPLE + 1}-{(index + 1) * ROUNDS_PER_SAMPLE}"
        print(f"{span:<14}{(cpu - samples[index][0]) / ROUNDS_PER_SAMPLE * 1000:>16.1f}{memory / 2**20:>8.1f}")


if __name__ == "__main__":
    main()
