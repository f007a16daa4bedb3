"""Events that permissions and the sandbox emit to front ends."""

import msgspec
from msgspec import Struct

from harness_tui.core.events import AgentEvent, Event
from harness_tui.core.models.messages import Json


class PermissionDenied(AgentEvent, frozen=True):
    tool: str
    call_id: str
    arguments: Json
    reason: str
    # that would have allowed it without a question
    suggested_rules: tuple[str, ...] = msgspec.field(default=(), name="rules")
    is_from_hook: bool = False


class HookMessageReceived(Event, frozen=True):
    """A hook's `systemMessage`. It is also a notice in the transcript."""

    text: str


class HookStarted(Event, frozen=True):
    """Emitted only with `--include-hook-events`, for a hook from the settings."""

    hook_id: str
    event: str


class HookFinished(HookStarted, frozen=True):
    output: str  # its reason or its context
    is_error: bool


class SandboxStatus(Event, frozen=True):
    """Whether commands can be confined on this machine."""

    name: str
    error: str = msgspec.field(default="", name="problem")  # why they cannot
    remedy: str = ""


class ForwardedPort(Struct, frozen=True):
    agent: str
    sandbox_port: int = msgspec.field(name="inside")
    host_port: int = msgspec.field(name="outside")  # on the user's loopback: the same number, unless that was taken


class PortsChanged(Event, frozen=True):
    """It replaces the previous event with the same `source`: this machine, or else one lease on a worker."""

    ports: tuple[ForwardedPort, ...]
    source: str = ""
