"""A stdio transport that uses `Executor`. The SDK's transport would leave the server running if the app is killed."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import INTERNAL_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, jsonrpc_message_adapter

from harness_tui.core.host.local.processes.process import Process
from harness_tui.core.mcp.connection_context import MAX_MESSAGE_BYTES, McpConnectionContext
from harness_tui.core.mcp.http_transport import TransportStreams
from harness_tui.core.mcp.message_decoding import repair_message
from harness_tui.core.mcp.server_config import McpServerConfig

_EXIT_GRACE_SECONDS = 0.5
_MAX_LOG_LINE_BYTES = 2**16
_MAX_INVALID_LINES = 10_000


class _LineBuffer:
    """Buffers chunks and passes on complete lines."""

    def __init__(
        self, max_bytes: int, on_lines: Callable[[bytes], object], on_overflow: Callable[[bytes], object]
    ) -> None:
        self._max_bytes = max_bytes
        self._on_lines = on_lines
        self._on_overflow = on_overflow
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        complete_lines, newline, rest = data.rpartition(b"\n")
        if newline:
            self._buffer += complete_lines
            self.flush()
        self._buffer += rest
        if len(self._buffer) > self._max_bytes:
            self._on_overflow(bytes(self._buffer[:_MAX_LOG_LINE_BYTES]))
            self._buffer.clear()

    def flush(self) -> None:
        lines = bytes(self._buffer)
        self._buffer = bytearray()
        self._on_lines(lines)


@asynccontextmanager
async def open_stdio_transport(
    server_config: McpServerConfig, context: McpConnectionContext, on_disconnect: Callable[[str], None]
) -> AsyncIterator[TransportStreams]:
    incoming_writer, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
    outgoing, outgoing_reader = anyio.create_memory_object_stream[SessionMessage](math.inf)
    invalid_line_count = 0

    def log_output(data: bytes) -> None:
        context.log(data.decode(errors="replace"))

    def abort_connection(reason: str) -> None:
        on_disconnect(reason)
        incoming_writer.close()
        process.close_pipes()

    def receive_messages(lines: bytes) -> None:
        nonlocal invalid_line_count
        for line in filter(bytes.strip, lines.split(b"\n")):
            try:
                message = _parse_message(line)
            except (ValueError, RecursionError):
                log_output(b"stdout: " + line[:_MAX_LOG_LINE_BYTES])
                if (invalid_line_count := invalid_line_count + 1) > _MAX_INVALID_LINES:
                    return abort_connection("It floods stdout with text that is not MCP.")
            else:
                invalid_line_count = 0
                with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                    incoming_writer.send_nowait(SessionMessage(message))
        return None

    async def send_messages() -> None:
        async for each in outgoing_reader:
            process.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def wait_for_exit() -> None:
        status = await process.wait()
        stdout.flush()
        stderr.flush()
        abort_connection(f"It exited with status {status}.")

    stdout = _LineBuffer(
        MAX_MESSAGE_BYTES,
        receive_messages,
        lambda _: abort_connection(f"It sent a message of over {MAX_MESSAGE_BYTES >> 20} MB."),
    )
    stderr = _LineBuffer(_MAX_LOG_LINE_BYTES, log_output, log_output)
    paths = context.config.paths
    program = (
        str(paths.expand_path(server_config.command, paths.workspace))
        if server_config.command.startswith("~/")
        else server_config.command
    )
    argv = [program, *server_config.args]
    env = {"CLAUDE_PROJECT_DIR": str(context.config.directories.root), **server_config.env}
    with incoming_writer, incoming, outgoing, outgoing_reader:
        directory = paths.expand_path(server_config.cwd, paths.workspace)
        process = await context.executor.start(argv, directory, stdout.feed, stderr.feed, env=env, stdin=None)
        tasks = [asyncio.create_task(send_messages()), asyncio.create_task(wait_for_exit())]
        try:
            yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await _terminate_process(process)


def _parse_message(line: bytes) -> JSONRPCMessage:
    text = repair_message(line).decode("utf-8-sig", "replace")
    data = json.loads(text)
    try:
        return jsonrpc_message_adapter.validate_python(data, by_name=False)
    except ValueError:
        if not isinstance(data, dict) or "id" not in data or data.keys().isdisjoint(("result", "error")):
            raise
        # Fail the pending request now, rather than at its timeout.
        error = ErrorData(code=INTERNAL_ERROR, message=f"This is not a valid answer: {text[:300]}")
        return JSONRPCError(jsonrpc="2.0", id=data["id"], error=error)


async def _terminate_process(process: Process) -> None:
    process.close_input()
    try:
        await process.wait(_EXIT_GRACE_SECONDS)
    finally:
        process.stop()
