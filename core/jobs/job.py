"""The background job record and the events about jobs and shell commands."""

import time
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.events import AgentEvent, Event
from harness_tui.core.host.commands import CommandSpec
from harness_tui.core.host.interface import Host
from harness_tui.core.host.remote import translate_path
from harness_tui.core.text import one_line

JobState = Literal["running", "done", "failed", "stopped", "lost"]


class RunningCommand(NamedTuple):
    """A command that `host` has started."""

    host: Host
    id: int
    spec: CommandSpec
    started_at: float

    @classmethod
    async def start(cls, host: Host, spec: CommandSpec) -> "RunningCommand":
        spec = replace(spec, log_path=translate_path(host, spec.log_path))
        return cls(host, await host.commands.start_command(spec), spec, time.time())


class Job(Struct, frozen=True):
    number: int
    agent: str
    command: str
    log_path: str = msgspec.field(name="log")
    started_at: float = msgspec.field(name="started")
    # False for a user's command, and for the descendants that outlive a command.
    wakes_agent: bool = msgspec.field(default=True, name="wakes")
    state: JobState = "running"
    exit_status: int | None = msgspec.field(default=None, name="status")
    ended_at: float | None = msgspec.field(default=None, name="ended")

    @property
    def id(self) -> str:
        return f"job_{self.number}"

    @property
    def command_summary(self) -> str:
        return one_line(self.command, 120)

    @property
    def elapsed_seconds(self) -> float:
        return max((self.ended_at or time.time()) - self.started_at, 0)

    @property
    def status_text(self) -> str:
        """The job's state as a predicate that follows its id in a sentence."""
        if self.state == "running":
            return f"has been running for {self.elapsed_seconds:.0f} s"
        if self.state == "lost":
            return "was lost when the app stopped, and was not run again"
        if self.state == "stopped":
            return "was stopped"
        status = "" if self.exit_status is None else f" with exit status {self.exit_status}"
        return f"ended{status} after {self.elapsed_seconds:.0f} s"

    @property
    def log_path_note(self) -> str:
        return f"[The log is {self.log_path}]"

    def get_tail_size(self, max_chars: int) -> int:
        """Return how many bytes of the log fit in a report of `max_chars`."""
        return max(max_chars - len(self.log_path) - 400, 200)

    def format_report(self, log_tail: str, stop_reason: str = "") -> str:
        """Return the status and `log_tail` for a model. `stop_reason` is appended to "was stopped"."""
        output = log_tail.rstrip()
        output_section = f"Its output ends:\n{output}\n{self.log_path_note}" if output else "It has printed nothing."
        return f"{self._format_status_line(stop_reason)} {output_section}"

    def format_summary(self, log_tail: str, stop_reason: str = "") -> str:
        """Return the status and the last ten lines of `log_tail`, for display to the user."""
        return "\n".join([self._format_status_line(stop_reason), *log_tail.rstrip().split("\n")[-10:]]).rstrip()

    def _format_status_line(self, stop_reason: str) -> str:
        return f"{self.id} (`{self.command_summary}`) {self.status_text}{stop_reason}."


class JobsChanged(Event, frozen=True):
    jobs: tuple[Job, ...]  # the running jobs and the most recently ended ones, oldest first


class JobOutput(Event, frozen=True):
    """Output of the job that `JobManager.follow_output` selected."""

    job_id: str
    text: str


class ShellStarted(AgentEvent, frozen=True):
    """A user's `!` command started. A message with `origin="shell"` marks its end."""

    command: str


class ShellOutput(AgentEvent, frozen=True):
    text: str
