"""Forwards to the engine the events of a lease's session that the user has to see."""

import asyncio
from contextlib import suppress

from harness_tui.core.cluster.worker.ports import PortPublisher
from harness_tui.core.events import Alert, EntryAppended, Event, Notice
from harness_tui.core.host.cluster.transport.interface import LeaseContext, LeaseLostError
from harness_tui.core.safety.events import PortsChanged


class WorkerEventForwarder:
    def __init__(self, context: LeaseContext) -> None:
        self._context = context
        self.port_publisher = PortPublisher(context)
        self._pending_calls: set[asyncio.Task[None]] = set()

    def handle_event(self, event: Event) -> None:
        match event:
            case Alert(text, level):
                self._start_call("report_alert", self._context.worker.name, text, level)
            case PortsChanged(ports):
                self.port_publisher.set_sandbox_ports(ports)
            case EntryAppended(agent_name, _, Notice() as notice):
                self._start_call("add_notice", agent_name, notice.text, notice.level)

    def _start_call(self, method: str, *args: object) -> None:
        async def call_engine() -> None:
            with suppress(LeaseLostError):
                await self._context.call_engine(method, *args)

        self._pending_calls.add(task := asyncio.create_task(call_engine()))
        task.add_done_callback(self._pending_calls.discard)
