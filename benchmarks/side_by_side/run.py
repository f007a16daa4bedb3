"""Runs one subject in its temporary directory, headless or in a terminal."""

from __future__ import annotations

import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.side_by_side.peers import BenchmarkSubject
from tests.support.model_server import ModelServer, Reply, Request
from tests.support.terminal import MemoryUsage, Terminal, measure_cpu_seconds, measure_memory

Metrics = dict[str, float]
ReplyScript = Callable[[Request], Reply]
PROMPT, DONE_MARKER, PROBE_KEY = "Please do the scripted task", "Finished-4711", "§"


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


@dataclass
class BenchmarkRun:
    """One run of a subject in a temporary directory. Records the requests of its main conversation."""

    subject: BenchmarkSubject
    executable: str
    temp_directory: Path

    def __post_init__(self) -> None:
        self.repo, self.home = self.temp_directory / "repo", self.temp_directory / "home"
        self.requests: list[Request] = []
        self.final_cpu_seconds = 0.0  # killing the TUI loses the CPU time of its children

    @contextmanager
    def start_model_server(self, script: ReplyScript) -> Iterator[dict[str, str]]:
        def route_request(request: Request) -> Reply:
            purpose = request.headers.get("x-harness-purpose", "turn")
            if purpose != "turn" or self.subject.build_shell_call("")[0] not in request.tools:
                return Reply("A title")  # a side request
            self.requests.append(request)
            return script(request)

        with ModelServer(route_request) as self.server:
            yield self.subject.prepare_environment(self.server.url, self.home, self.repo)
            check_condition(not self.server.violations, f"invalid requests: {self.server.violations}")

    def run_headless(self, script: ReplyScript, sample_memory: bool = False) -> Metrics:
        argv = [self.executable, *(arg.format(PROMPT) for arg in self.subject.headless_args)]
        samples: list[MemoryUsage] = []
        with self.start_model_server(script) as env, tempfile.TemporaryFile("w+") as out:
            cpu, started = measure_cpu_seconds(), time.monotonic()
            process = subprocess.Popen(argv, env=env, cwd=self.repo, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
            while sample_memory and process.poll() is None:
                samples.append(measure_memory())
                time.sleep(0.1)
            process.wait()
            metrics = {"wall s": time.monotonic() - started, "CPU s": measure_cpu_seconds() - cpu}
            out.seek(0)
            output = out.read()
        check_condition(
            process.returncode == 0 and DONE_MARKER in output, f"exit {process.returncode}: {output[-2000:]}"
        )
        if sample_memory:  # minimum of two samples: before exec, a child reports its parent's memory
            metrics["peak PSS MiB"] = max(min(a.pss, b.pss) for a, b in itertools.pairwise(samples))
        return metrics

    @contextmanager
    def open_tui(self, script: ReplyScript) -> Iterator[Terminal]:
        """Yield the terminal once the TUI echoes a key. The probe key is resent, since early input may be lost."""
        with (
            self.start_model_server(script) as env,
            self.open_terminal(env) as terminal,
        ):
            probe_count = 0
            while True:
                if terminal.is_raw_mode:
                    terminal.send_keys(PROBE_KEY)
                    probe_count += 1
                with suppress(TimeoutError):
                    self.echoed_at = terminal.wait_for_text(PROBE_KEY, 0.05 if terminal.is_raw_mode else 0.005)
                    break
                if terminal.process.poll() is not None or time.monotonic() > terminal.started_at + 40:
                    raise RuntimeError(f"no echo:\n{terminal.dump_screen()}")
            erased_at = terminal.send_keys("\x7f" * probe_count)
            while PROBE_KEY in terminal.dump_screen(
                delay_seconds=0.005
            ):  # Textual can apply a late backspace to newer text
                check_condition(time.monotonic() < erased_at + 10, "backspace did not erase")
            yield terminal
            self.final_cpu_seconds = measure_cpu_seconds()

    def open_terminal(self, env: dict[str, str], *args: str) -> Terminal:
        """Start the subject in a terminal with `args`, by default those of its TUI."""
        return Terminal([self.executable, *(args or self.subject.tui_args)], env, self.repo)

    def submit_prompt(self, terminal: Terminal) -> Request:
        terminal.send_keys(PROMPT)
        terminal.wait_for_text(PROMPT)
        terminal.dump_screen(delay_seconds=0.2)  # an immediate Enter would be treated as part of a paste
        terminal.send_keys("\r")
        deadline = time.monotonic() + 30
        while not self.requests:
            screen = terminal.dump_screen(delay_seconds=0.01)
            check_condition(time.monotonic() < deadline, f"no request:\n{screen}")
        return self.requests[0]
