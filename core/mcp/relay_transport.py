"""The transport of an `sdk` server, which runs inside the script that drives the engine."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import INTERNAL_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, JSONRPCRequest, jsonrpc_message_adapter

from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp.connection_context import McpConnectionContext
from harness_tui.core.mcp.http_transport import TransportStreams


@asynccontextmanager
async def open_relay_transport(name: str, context: McpConnectionContext) -> AsyncIterator[TransportStreams]:
    """Each message to the server `name` is one exchange, so the server cannot send a message of its own."""
    if (relay := context.relay) is None:
        raise HarnessError("Its type is sdk, which needs --input-format stream-json.", "invalid_settings")
    incoming_writer, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
    outgoing, outgoing_reader = anyio.create_memory_object_stream[SessionMessage](math.inf)
    tasks: set[asyncio.Task[None]] = set()

    async def exchange_message(message: JSONRPCMessage) -> None:
        reply: JSONRPCMessage
        try:
            response = await relay(name, message.model_dump(mode="json", by_alias=True, exclude_unset=True))
            if not isinstance(message, JSONRPCRequest):
                return
            reply = jsonrpc_message_adapter.validate_python(response, by_name=False)
        except (HarnessError, ValueError) as error:
            if not isinstance(message, JSONRPCRequest):
                return
            reply = JSONRPCError(jsonrpc="2.0", id=message.id, error=ErrorData(code=INTERNAL_ERROR, message=str(error)))
        incoming_writer.send_nowait(SessionMessage(reply))

    async def send_messages() -> None:
        async for each in outgoing_reader:
            tasks.add(task := asyncio.create_task(exchange_message(each.message)))
            task.add_done_callback(tasks.discard)

    with incoming_writer, incoming, outgoing, outgoing_reader:
        tasks.add(asyncio.create_task(send_messages()))
        try:
            yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
