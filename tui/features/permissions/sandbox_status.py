"""Status line items for the sandbox state and the forwarded ports."""

from __future__ import annotations

from harness_tui.core.events import Event, ModeChanged, SessionOpened
from harness_tui.core.safety.events import ForwardedPort, PortsChanged, SandboxStatus
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.text import Line, join_lines

_MAX_PORTS = 3


class _SandboxStatusItem:
    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self._mode = ""
        self._ports_by_source: dict[str, tuple[ForwardedPort, ...]] = {}
        self._status: SandboxStatus | None = None

    def handle_event(self, event: Event) -> None:
        match event:
            case ModeChanged(mode):
                self._mode = mode
            case SandboxStatus():
                self._status = event
            case PortsChanged(ports, source):
                self._ports_by_source[source] = ports
                all_ports = tuple(port for each in self._ports_by_source.values() for port in each)
                self._app.status_line.set_item("ports", _format_ports(all_ports))
            case SessionOpened():
                self._ports_by_source.clear()
                self._app.status_line.set_item("ports", None)
        self._app.status_line.set_item("sandbox", self._format_status())

    def _format_status(self) -> Line | None:
        paths = self._app.config.paths
        if self._mode == "bypass":
            return [("unsandboxed", "error")]
        if self._mode == "auto" and paths.workspace_contains_home:
            return [("asks, in the home directory", "warning")]
        if self._status is None:
            return None
        return [("no sandbox", "warning")] if self._status.error else [("sandboxed", "muted")]


def _format_ports(ports: tuple[ForwardedPort, ...]) -> Line:
    port_labels: list[Line] = [
        [("" if port.agent == "lead" else f"{port.agent} ", "muted"), (f"localhost:{port.host_port}", "info")]
        for port in ports[:_MAX_PORTS]
    ]
    return join_lines(
        [*port_labels, [(f"+{len(ports) - _MAX_PORTS}", "muted")] if len(ports) > _MAX_PORTS else []], (" ", "")
    )


def install_sandbox_status(app: BaseApp) -> None:
    item = _SandboxStatusItem(app)
    for kind in (ModeChanged, SandboxStatus, PortsChanged, SessionOpened):
        app.event_bus.subscribe(None, kind, item.handle_event)
