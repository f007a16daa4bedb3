"""State accumulated from engine events, for widgets that are mounted later."""

import time
from dataclasses import dataclass, field

from harness_tui.core import events
from harness_tui.core.events import Activity, AgentEvent, Event, Retrying, UsageUpdated
from harness_tui.core.models.messages import AssistantMessage, ToolResult, UserMessage
from harness_tui.core.text import format_list, pluralize

LEAD = "lead"
_MAX_LIVE_OUTPUT_CHARS = 20_000  # per running command


@dataclass
class AgentState:
    activity: Activity
    kind: str = ""
    call_id: str = ""  # for a subagent, the tool call that started it
    model: str = ""
    effort: str = ""  # empty unless it differs from the settings
    usage: UsageUpdated | None = None
    queued_messages: tuple[UserMessage, ...] = ()
    retry: Retrying | None = None
    retry_at: float = 0
    shell_output: str = ""  # the running `!` command and its latest output
    text_deltas: list[str] = field(default_factory=list)  # of the reply being streamed
    thinking_deltas: list[str] = field(default_factory=list)
    output_by_call_id: dict[str, str] = field(default_factory=dict)  # each running call's latest output

    @property
    def is_busy(self) -> bool:
        return self.activity.state != "idle"

    @property
    def retry_deadline(self) -> float:
        """The Unix time of the next attempt of a request that is retried or suspended."""
        return self.retry_at + (self.retry.delay_seconds if self.retry else 0)

    def append_shell_output(self, text: str) -> None:
        command, _, output = self.shell_output.partition("\n")
        self.shell_output = f"{command}\n{(output + text)[-_MAX_LIVE_OUTPUT_CHARS:]}"

    def handle_event(self, event: AgentEvent) -> None:
        match event:
            case events.TextDelta():
                self.text_deltas.append(event.text)
            case events.ThinkingDelta():
                self.thinking_deltas.append(event.text)
            case events.ToolOutput() if event.call_id in self.output_by_call_id:
                self.output_by_call_id[event.call_id] = (self.output_by_call_id[event.call_id] + event.text)[
                    -_MAX_LIVE_OUTPUT_CHARS:
                ]
            case events.ToolStarted():
                self.output_by_call_id[event.call_id] = ""
            case events.EntryAppended(entry=ToolResult(call_id=call_id)):
                self.output_by_call_id.pop(call_id, None)
            case events.EntryAppended(entry=AssistantMessage()) | events.PartialReplyDiscarded() | Retrying():
                self.text_deltas = []
                self.thinking_deltas = []
                self.retry = event if isinstance(event, Retrying) else None
                self.retry_at = time.time()
            case events.EntryAppended(entry=UserMessage(origin="shell")) | events.TurnEnded():
                self.shell_output = ""
            case Activity():
                self.activity = event
            case events.AgentJoined():
                self.kind = event.kind
                self.call_id = event.call_id
            case events.ModelChanged():
                self.model = event.model
            case events.EffortChanged():
                self.effort = event.effort
            case events.InboxChanged():
                self.queued_messages = event.pending_messages
            case UsageUpdated():
                self.usage = event


class AppState:
    def __init__(self) -> None:
        self.agents: dict[str, AgentState] = {}
        self.session_id = self.title = self.mode = ""
        self.usage: UsageUpdated | None = None  # the latest event, which has the session's totals
        self.interrupted_agent = ""  # by the last Ctrl+C
        self.running_job_count = self.schedule_count = 0
        self.task_statuses: dict[str, str] = {}  # of this conversation's tasks, by id
        self.task_phases: dict[str, str] = {}  # in the merge queue, by task id

    def describe_running_work(self, ignored_agent: str = "") -> str:
        """Return the agents, merges and jobs that would stop with the session; empty if there are none."""
        agents = [
            name
            for name, agent in self.agents.items()
            if (agent.is_busy or agent.shell_output) and name != ignored_agent and not agent.call_id
        ]
        merge_count = sum(phase not in ("", "in_review") for phase in self.task_phases.values())
        counts = {"merge": merge_count, "job": self.running_job_count}
        return format_list([*agents, *(pluralize(count, noun) for noun, count in counts.items() if count)], 6)

    def describe_awaited_work(self) -> str:
        """Return the running work or, if there is none, the reviews and schedules that remain."""
        review_count = list(self.task_phases.values()).count("in_review")
        counts = {"review": review_count, "schedule": self.schedule_count}
        return self.describe_running_work() or format_list(pluralize(n, noun) for noun, n in counts.items() if n)

    def get_agent(self, name: str) -> AgentState:
        """Return the state of the agent `name`, or an idle state if it is unknown or has left."""
        return self.agents.get(name) or AgentState(Activity(name, "idle", "", 0))

    @property
    def teammates(self) -> list[str]:
        return [name for name, agent in self.agents.items() if agent.kind == "teammate"]

    def handle_event(self, event: Event) -> None:
        match event:
            case events.AgentLeft():
                self.agents.pop(event.agent, None)
            case AgentEvent():
                if isinstance(event, events.AgentJoined):
                    self.agents[event.agent] = self.get_agent(event.agent)
                self.get_agent(event.agent).handle_event(event)
                self.usage = event if isinstance(event, UsageUpdated) else self.usage
            case events.SessionOpened():
                self.agents = {}
                self.usage = None
                self.running_job_count = self.schedule_count = 0
                self.task_statuses = {}
                self.task_phases = {}
                self.session_id = event.id
                self.title = event.title
            case events.SessionTitled():
                self.title = event.title
            case events.ModeChanged():
                self.mode = event.mode
