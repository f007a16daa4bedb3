"""The events of the cluster."""

from harness_tui.core.events import AgentEvent


class AgentHostChanged(AgentEvent, frozen=True):
    worker_name: str  # empty for the engine's own machine
