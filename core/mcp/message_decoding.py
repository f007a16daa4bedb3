"""Repairs a server's raw messages before the SDK parses them."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2
import msgspec

from harness_tui.core.mcp.connection_context import MAX_MESSAGE_BYTES
from harness_tui.core.mcp.schemas import repair_tool
from harness_tui.core.text import replace_surrogates

_LARGE_MESSAGE_BYTES = 2**18
_SURROGATE_PATTERN = re.compile(rb"\\u[dD][89a-fA-F]")
_RawJsonObject = dict[str, msgspec.Raw]


def repair_message(message: bytes) -> bytes:
    """Return `message` in a form that the SDK accepts. Invalid JSON is returned unchanged."""
    # JavaScript can truncate a string inside a surrogate pair, and the SDK rejects lone surrogates.
    if _SURROGATE_PATTERN.search(message):
        with suppress(ValueError, RecursionError):
            message = replace_surrogates(json.dumps(json.loads(message), ensure_ascii=False)).encode()
    if b'"tools"' in message:
        message = _repair_tool_list(message)
    return _inline_structured_content(message) if len(message) > _LARGE_MESSAGE_BYTES else message


def _repair_tool_list(message: bytes) -> bytes:
    """Return `message` with each tool repaired, if it is the result of `tools/list`."""
    try:
        response = msgspec.json.decode(message, type=_RawJsonObject)
        result = msgspec.json.decode(response["result"], type=_RawJsonObject)
        tools = [repair_tool(tool) for tool in msgspec.json.decode(result["tools"], type=list)]
    except (msgspec.DecodeError, KeyError, RecursionError):
        return message
    return msgspec.json.encode({**response, "result": {**result, "tools": tools}})


def _inline_structured_content(message: bytes) -> bytes:
    """Convert `structuredContent` to text. It is only truncated and saved, and parsing it would block the UI."""
    try:
        response = msgspec.json.decode(message, type=_RawJsonObject)
        result = msgspec.json.decode(response["result"], type=_RawJsonObject)
        content = msgspec.json.decode(result.get("content", b"[]"), type=list[msgspec.Raw])
        text = str(result.pop("structuredContent"), "utf-8", "replace")
    except (msgspec.DecodeError, KeyError, RecursionError):
        return message
    return msgspec.json.encode(
        {**response, "result": {**result, "content": [*content, {"type": "text", "text": text}]}}
    )


class RepairedResponseStream(httpx2.AsyncByteStream):
    """Wraps a response body, either one message or an event stream, and repairs each message."""

    def __init__(self, response: httpx2.Response) -> None:
        self._source = httpx2.Response(200, headers=response.headers, stream=response.stream, request=response.request)
        self._is_event_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        buffer = bytearray()
        async for chunk in self._source.aiter_bytes():
            buffer += chunk
            if len(buffer) > MAX_MESSAGE_BYTES:
                raise httpx2.DecodingError(f"It sent a message of over {MAX_MESSAGE_BYTES >> 20} MB")
            if self._is_event_stream and b"\n" in chunk:
                *lines, buffer = buffer.split(b"\n")
                for line in map(bytes, lines):
                    yield (b"data:" + repair_message(line[5:]) if line.startswith(b"data:") else line) + b"\n"
        yield repair_message(bytes(buffer))

    async def aclose(self) -> None:
        await self._source.aclose()
