"""What a worker's service may call on the engine."""

from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.port_tunnels import PortTunnels
from harness_tui.core.events import NoticeLevel
from harness_tui.core.host.network import ConnectionAuthorizer


class EngineCallbacks:
    def __init__(self, session: Session, authorize_connection: ConnectionAuthorizer) -> None:
        self._session = session
        self.authorize_connection = authorize_connection
        self.port_tunnels = PortTunnels(session)

    async def report_alert(self, worker_name: str, text: str, level: NoticeLevel) -> None:
        self._session.emit_alert(f"{worker_name}: {text}", level)

    async def add_notice(self, agent_name: str, text: str, level: NoticeLevel) -> None:
        (self._session.agents.get(agent_name) or self._session.lead).add_notice(text, level)
