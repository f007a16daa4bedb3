"""The benchmark scenarios. A run fails if the subject does not complete the workload."""

import itertools
import json
import random
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from benchmarks.side_by_side.run import DONE_MARKER, PROMPT, BenchmarkRun, Metrics, check_condition
from tests.support.model_server import BYTES_PER_TOKEN, Call, Reply, Request
from tests.support.prompt_cache import count_billed_tokens, get_prompt_blocks
from tests.support.terminal import measure_cpu_seconds, measure_memory

ROUND_COUNT, COST_ROUND_COUNT, LONG_ROUND_COUNT = 100, 300, 1000
LINE_TEMPLATE = "round {:03} of the benchmark printed this as its line "
SECTION_TEMPLATE = """## Step {n}: tidy the parser

The **tokenizer** reads the input once and hands `Token` objects to the parser, which keeps
*no state* of its own. That makes step {n} easy to test, and errors point at the right line.

- Keep `parse_{n}` free of side effects
- Report the line and the column with every error

```python
def parse_{n}(text: str) -> list[Token]:
    tokens = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            tokens.append(Token(line.split(), number))
    return tokens
```

"""
LONG_REPLY = "".join(SECTION_TEMPLATE.format(n=n) for n in range(1, 15)) + DONE_MARKER  # about 2,000 tokens


def measure_launch(run: BenchmarkRun) -> Metrics:
    with run.open_tui(lambda _: Reply(DONE_MARKER)) as terminal:
        terminal.dump_screen(delay_seconds=3)
        memory_usage, cpu, started = measure_memory(), measure_cpu_seconds(), time.monotonic()
        time.sleep(5)
        idle = (measure_cpu_seconds() - cpu) / (time.monotonic() - started)
        check_condition(terminal.process.poll() is None, "it exited while idle")
    return {
        "to echo ms": (run.echoed_at - terminal.started_at) * 1000,
        "CPU s": cpu,
        "PSS MiB": memory_usage.pss,
        "RSS MiB": memory_usage.rss,
        "processes": memory_usage.process_count,
        "idle CPU %": idle * 100,
    }


def measure_first_reply(run: BenchmarkRun) -> Metrics:
    """Measure launch to first reply, since a TUI may echo before it is ready. Includes a 200 ms pause before Enter."""
    with run.open_tui(lambda _: Reply(DONE_MARKER)) as terminal:
        run.submit_prompt(terminal)
        return {"start to reply ms": (terminal.wait_for_text(DONE_MARKER) - terminal.started_at) * 1000}


def measure_one_shot(run: BenchmarkRun) -> Metrics:
    metrics = run.run_headless(lambda _: Reply(DONE_MARKER))
    first = run.requests[0]
    return metrics | {
        "first request bytes": first.size,
        "tools": len(first.tools),
        "tool bytes": len(json.dumps(first.body["tools"], separators=(",", ":"), ensure_ascii=False).encode()),
    }


def build_round_call(run: BenchmarkRun, round_number: int) -> Call:
    return Call(*run.subject.build_shell_call(f"seq -f '{LINE_TEMPLATE.format(round_number)}%g' 10 47"))  # about 2 KB


def check_round(request: Request, round_number: int) -> None:
    check_condition(
        all(f"{LINE_TEMPLATE.format(round_number)}{i}" in request.news for i in range(10, 48)),
        f"round {round_number} returned {request.news[:500]!r}",
    )


def measure_rounds(run: BenchmarkRun) -> Metrics:
    def make_reply(_: Request) -> Reply:
        return (
            Reply(DONE_MARKER)
            if len(run.requests) > ROUND_COUNT
            else Reply(calls=[build_round_call(run, len(run.requests))])
        )

    metrics = run.run_headless(make_reply, sample_memory=True)
    requests = run.requests
    check_condition(len(requests) == ROUND_COUNT + 1, f"{len(requests)} requests")
    for n, request in enumerate(requests[1:], 1):
        check_round(request, n)
    gaps = _compute_request_gaps_ms(requests)
    prompts = [[json.dumps(block) for block in get_prompt_blocks(request)] for request in requests]
    common_prefixes = [_get_common_prefix(*pair) for pair in itertools.pairwise(prompts)]
    total = sum(len(block) for prompt in prompts for block in prompt)
    return metrics | {
        "overhead ms": statistics.median(gaps),
        "first ten ms": statistics.median(gaps[:10]),
        "last ten ms": statistics.median(gaps[-10:]),
        "sent MB": sum(request.size for request in run.server.requests) / 1e6,
        "exact prefix %": 100 * sum(len(block) for prefix in common_prefixes for block in prefix) / total,
        "prefix breaks": sum(
            len(prefix) < len(prompt) for prefix, prompt in zip(common_prefixes, prompts, strict=False)
        ),
        "cache hit %": 100 * sum(request.cached_bytes for request in requests) / total,
    }


def measure_input_cost(run: BenchmarkRun) -> Metrics:
    """Measure a long task's input cost, with side requests. The prompt and each new result must stay in context."""

    def make_reply(_: Request) -> Reply:
        return (
            Reply(DONE_MARKER)
            if len(run.requests) > COST_ROUND_COUNT
            else Reply(calls=[build_round_call(run, len(run.requests))])
        )

    run.run_headless(make_reply)
    check_condition(len(run.requests) == COST_ROUND_COUNT + 1, f"{len(run.requests)} requests")
    for n, request in enumerate(run.requests[1:], 1):
        check_round(request, n)
        check_condition(PROMPT in request.user_text, f"the request was gone in round {n}")
    return _compute_cost_metrics(run)


def _compute_cost_metrics(run: BenchmarkRun) -> Metrics:
    largest = max(request.prompt_bytes for request in run.requests) / BYTES_PER_TOKEN
    return {
        "billed k tokens": count_billed_tokens(run.server.requests) / 1000,
        "largest prompt k tokens": largest / 1000,
    }


def measure_edit_cost(run: BenchmarkRun) -> Metrics:
    """Measure the cost of 50 changes. Each reads two files of 15 to 400 lines, edits one twice, and runs a command."""
    if not (run.subject.build_read_call and run.subject.build_edit_call):
        return {}
    rng, steps = random.Random(7), []  # (call, text expected in its result)
    for n in range(50):
        for part in ("caller", "target"):
            path, lines = run.repo / f"{part}_{n}.py", rng.choice([15, 40, 40, 90, 200, 400])
            path.write_text("".join(f"value_{n}_{i} = compute({i}, 'the {part}')\n" for i in range(lines)))
            steps.append((Call(*run.subject.build_read_call(str(path))), f"value_{n}_{lines - 1} ="))
        for i in rng.sample(range(lines), 2):
            new = f"value_{n}_{i} = edited\n" + "# and a new line of explanation\n" * rng.choice([0, 3, 25]) + "_ ="
            steps.append((Call(*run.subject.build_edit_call(str(path), f"value_{n}_{i} =", new)), ""))
        steps.append(
            (
                Call(*run.subject.build_shell_call(f"grep -c edited {path.name} | sed 's/^/edits: /'; seq 60")),
                "edits: 2",
            )
        )

    def make_reply(_: Request) -> Reply:
        return Reply(DONE_MARKER) if len(run.requests) > len(steps) else Reply(calls=[steps[len(run.requests) - 1][0]])

    run.run_headless(make_reply)
    for (call, expected), request in zip(steps, run.requests[1:], strict=True):
        check_condition(
            expected in request.news and PROMPT in request.user_text, f"{call} returned {request.news[:500]!r}"
        )
    return _compute_cost_metrics(run)


def measure_long_run(run: BenchmarkRun) -> Metrics:
    """Measure the cost per round as the history grows. harness-tui only: the peers exceed the context window."""
    if run.subject.package:
        return {}

    def make_reply(_: Request) -> Reply:
        return (
            Reply(DONE_MARKER)
            if len(run.requests) > LONG_ROUND_COUNT
            else Reply(calls=[build_round_call(run, len(run.requests))])
        )

    metrics = run.run_headless(make_reply, sample_memory=True)
    check_round(run.requests[-1], LONG_ROUND_COUNT)
    gaps = _compute_request_gaps_ms(run.requests)
    return metrics | {"rounds 1-40 ms": statistics.median(gaps[:40]), "last 40 ms": statistics.median(gaps[-40:])}


def _get_common_prefix(earlier: list[str], later: list[str]) -> list[str]:
    return [a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(earlier, later, strict=False))]


def _compute_request_gaps_ms(requests: list[Request]) -> list[float]:
    return [(b.received_at - (a.finished_at or 0)) * 1000 for a, b in itertools.pairwise(requests)]


def measure_streaming(run: BenchmarkRun) -> Metrics:
    rng = random.Random(0)
    text = "qz" + "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=80))
    with run.open_tui(lambda _: Reply(LONG_REPLY, tokens_per_second=200)) as terminal:
        terminal.dump_screen(delay_seconds=3)
        request = run.submit_prompt(terminal)
        before, written, typed_at = measure_cpu_seconds(), terminal.bytes_written, []
        for key in text:
            time.sleep(rng.uniform(0.07, 0.15))  # jitter, to avoid synchronising with the frame rate
            typed_at.append(terminal.send_keys(key))
        check_condition(request.finished_at is None, "the stream ended before the typing")
        time.sleep(max(0, request.received_at + 11.5 - time.monotonic()))
        after, measured_at = measure_cpu_seconds(), time.monotonic()
        echoes = [(terminal.wait_for_text(text[: n + 1]) - typed_at[n]) * 1000 for n in range(2, len(text))]
        check_condition(terminal.has_text("tidy the parser"), "the reply was not drawn while it streamed")
        shown_at = terminal.wait_for_text(DONE_MARKER)
        if shown_at > measured_at:
            after = measure_cpu_seconds()
    return {
        "CPU s": after - before,
        "echo p50 ms": statistics.median(echoes),
        "echo p95 ms": statistics.quantiles(echoes, n=20)[-1],
        "last word lag ms": max(0, shown_at - (request.finished_at or 0)) * 1000,
        "output KB": (terminal.bytes_written - written) / 1000,
    }


def measure_interrupt(run: BenchmarkRun) -> Metrics:
    with run.open_tui(lambda _: Reply(LONG_REPLY, tokens_per_second=200)) as terminal:
        terminal.dump_screen(delay_seconds=2)
        request = run.submit_prompt(terminal)
        terminal.wait_for_text("Step 3")
        time.sleep(0.2)
        pressed_at = terminal.send_keys("\x1b")
        while not (request.hung_up_at or request.finished_at):
            time.sleep(0.01)
    check_condition(request.hung_up_at, "it read the stream to its end")
    return {"Esc to closed ms": ((request.hung_up_at or 0) - pressed_at) * 1000}


def measure_subagents(run: BenchmarkRun) -> Metrics:
    """Run eight subagents concurrently, each with ten shell rounds at 0.3 s model latency: at least 3.3 s."""
    if not (delegate := run.subject.build_subagent_call):
        return {}
    tasks: dict[str, list[Request]] = {f"Subtask number {n}": [] for n in range(8)}

    def make_reply(request: Request) -> Reply:
        if PROMPT in request.user_text:
            return Reply(DONE_MARKER) if request.results else Reply(calls=[Call(*delegate(task)) for task in tasks])
        task_requests = next(requests for task, requests in tasks.items() if task in request.user_text)
        task_requests.append(request)
        return (
            Reply("Done.", delay=0.3)
            if len(task_requests) > 10
            else Reply(calls=[build_round_call(run, len(task_requests))], delay=0.3)
        )

    metrics = run.run_headless(make_reply, sample_memory=True)
    for task, requests in tasks.items():
        check_condition(len(requests) == 11, f"{task} made {len(requests)} requests")
        for n, request in enumerate(requests[1:], 1):
            check_round(request, n)
    check_condition(
        max(r[0].received_at for r in tasks.values()) < min(r[-1].received_at for r in tasks.values()),
        "they did not overlap",
    )
    return metrics | {"first request bytes": statistics.median(requests[0].size for requests in tasks.values())}


def measure_first_frame(run: BenchmarkRun) -> Metrics:
    with run.start_model_server(lambda _: Reply(DONE_MARKER)) as env, run.open_terminal(env) as terminal:
        return {"to frame ms": (terminal.wait_for_text(run.subject.frame_text) - terminal.started_at) * 1000}


def measure_session_memory(run: BenchmarkRun) -> Metrics:
    """Measure the memory of one idle session with any resident process, and of each of three more."""
    samples = []
    with run.start_model_server(lambda _: Reply(DONE_MARKER)) as env, ExitStack() as stack:
        for _ in range(4):
            terminal = stack.enter_context(run.open_terminal(env))
            terminal.wait_for_text(run.subject.frame_text)
            terminal.dump_screen(delay_seconds=3)
            samples.append(measure_memory().pss)
    return {"one session, PSS MiB": samples[0], "each further, PSS MiB": (samples[-1] - samples[0]) / 3}


def measure_attach(run: BenchmarkRun) -> Metrics:
    """Measure `attach` until the end of a long reply is on the screen, five times. harness-tui only."""
    if run.subject.package:
        return {}
    durations = []
    with run.open_tui(lambda _: Reply(LONG_REPLY)) as first:
        run.submit_prompt(first)
        first.wait_for_text(DONE_MARKER)
        first.send_keys("/detach\r")
        first.process.wait(15)
        time.sleep(5)  # a detach starts the preloader
        env = run.subject.prepare_environment(run.server.url, run.home, run.repo)
        for _ in range(5):
            with run.open_terminal(env, "attach") as terminal:
                durations.append((terminal.wait_for_text(DONE_MARKER) - terminal.started_at) * 1000)
                terminal.send_keys("/detach\r")
                terminal.process.wait(15)
    return {"to frame ms": statistics.median(durations)}


def measure_warm(scenario: Callable[[BenchmarkRun], Metrics], run: BenchmarkRun) -> Metrics:
    """Run `scenario` after one interactive launch has been quit, so that any resident process exists and is counted."""
    with run.open_tui(lambda _: Reply(DONE_MARKER)) as terminal:
        terminal.dump_screen(delay_seconds=5)
        for _ in range(3):
            terminal.send_keys(run.subject.quit_key)
            terminal.dump_screen(delay_seconds=0.3)
        terminal.process.wait(15)
    time.sleep(2)
    return scenario(run)


SCENARIOS: dict[str, Callable[[BenchmarkRun], Metrics]] = {
    "launch": measure_launch,
    "first-reply": measure_first_reply,
    "one-shot": measure_one_shot,
    "first-frame": measure_first_frame,
    "warm-launch": partial(measure_warm, measure_launch),
    "warm-first-frame": partial(measure_warm, measure_first_frame),
    "warm-first-reply": partial(measure_warm, measure_first_reply),
    "warm-one-shot": partial(measure_warm, measure_one_shot),
    "warm-sessions": partial(measure_warm, measure_session_memory),
    "attach": measure_attach,
    "rounds": measure_rounds,
    "bill": measure_input_cost,
    "stream": measure_streaming,
    "interrupt": measure_interrupt,
    "subagents": measure_subagents,
    "edits": measure_edit_cost,
    "long": measure_long_run,
}
