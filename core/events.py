"""The events that the engine emits to a front end. A feature defines its own event types in its package."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.models.messages import Message, Record, UserMessage
from harness_tui.core.settings.modes import Mode

NoticeLevel = Literal["info", "success", "warning", "error"]
ActivityState = Literal["idle", "thinking", "running", "retrying", "suspended", "needs_you"]
TurnOutcome = Literal["done", "interrupted", "halted", "failed"]


class Notice(Record, frozen=True, tag="notice"):
    """A line in a transcript that no model sees."""

    text: str
    level: NoticeLevel = "info"
    ends_turn: bool = False  # it duplicates the text of the following `TurnEnded`
    echo: bool = False  # it records an answer that the user has just given


Entry = Message | Notice


class Event(Struct, frozen=True):
    """An event is emitted only once what it reports is stored."""


class SessionOpened(Event, frozen=True):
    """A session was opened. A front end clears its display and reads the lead's history."""

    id: str
    title: str
    workspace: str
    resumed: bool


class SessionTitled(Event, frozen=True):
    title: str


class ModeChanged(Event, frozen=True):
    mode: Mode


class Alert(Event, frozen=True):
    """A one-time message that belongs to no conversation, such as an invalid skill file."""

    text: str
    level: NoticeLevel = "warning"


class ModelUnavailable(Event, frozen=True):
    """`model` has an outage. `fallback` replaces it, or is empty if its agents are `suspended`."""

    model: str
    cause: str
    fallback: str
    reset_at: float | None  # a Unix timestamp, if the server named one


class ModelRecovered(Event, frozen=True):
    """`model` has replied again after a `ModelUnavailable`."""

    model: str


class AgentEvent(Event, frozen=True):
    agent: str


class AgentJoined(AgentEvent, frozen=True):
    kind: str
    call_id: str = ""  # the tool call that started this subagent


class AgentLeft(AgentEvent, frozen=True):
    pass


class ModelChanged(AgentEvent, frozen=True):
    model: str


class EffortChanged(AgentEvent, frozen=True):
    effort: str  # empty: the effort that the settings give its model


class Activity(AgentEvent, frozen=True):
    """An agent's state since `started_at`, a Unix timestamp."""

    state: ActivityState
    detail: str
    started_at: float
    working_directory: str = ""


class InboxChanged(AgentEvent, frozen=True):
    pending_messages: tuple[UserMessage, ...]  # excludes notes


class TextDelta(AgentEvent, frozen=True):
    text: str


class ThinkingDelta(AgentEvent, frozen=True):
    text: str


class PartialReplyDiscarded(AgentEvent, frozen=True):
    """The deltas since the last assistant message are discarded."""


class Retrying(AgentEvent, frozen=True):
    """The request is retried. The deltas since the last assistant message are discarded."""

    reason: str
    attempt: int
    delay_seconds: float


class EntryAppended(AgentEvent, frozen=True):
    """An entry was stored. An assistant message replaces the deltas before it."""

    id: int
    entry: Entry


class HistoryReplaced(AgentEvent, frozen=True):
    """The conversation was rewound, and must be read again."""


class ToolStarted(AgentEvent, frozen=True):
    call_id: str


class ToolOutput(AgentEvent, frozen=True):
    """More output of a running call."""

    call_id: str
    text: str


class EpochStarted(AgentEvent, frozen=True):
    cause: str
    summary: bool = False


class TurnEnded(AgentEvent, frozen=True):
    """A turn ended. `text` is the last reply or the error message."""

    outcome: TurnOutcome
    text: str
    limit: str = ""  # the limit that halted the turn
    misconfigured: bool = False  # the settings are invalid, so a retry will not help
    provider_unavailable: bool = False  # the provider's account or server failed, so the turn can be resumed later


class UsageUpdated(AgentEvent, frozen=True):
    """A cost is None if a price is unknown. `cache_hit_ratio` is the share of the session's input read from cache."""

    context_tokens: int
    context_window: int
    agent_cost: float | None
    total_cost: float | None
    cache_hit_ratio: float


class ReplyUsageReported(AgentEvent, frozen=True):
    """The tokens of the reply that is stored next. It is emitted only for a script that receives them."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class UserRequest(Struct, frozen=True):
    """An approval or question for the user. Each subclass has its own answer type."""


class RequestOpened(Event, frozen=True):
    """Sent again with the same id when the agents that wait on the request change."""

    id: int
    request: UserRequest
    requesters: tuple[tuple[str, str], ...]  # each agent's name and working directory, with its worker if it has one


class RequestClosed(Event, frozen=True):
    """The request was answered or withdrawn."""

    id: int
