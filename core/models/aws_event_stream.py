"""Converts Bedrock's binary event stream to the server-sent events of the Messages API."""

import base64
import json
import struct
from collections.abc import AsyncGenerator
from importlib import import_module

import httpx2

from harness_tui.core.models.errors import ApiErrorResponse, RetryableError, parse_body

_STATUS_BY_EXCEPTION = {"throttlingexception": 429, "validationexception": 400, "serviceunavailableexception": 503}


async def iter_aws_events(response: httpx2.Response) -> AsyncGenerator[httpx2.ServerSentEvent]:
    """Yield the events in `response`. Raises `ApiErrorResponse` for an exception frame, or `RetryableError`."""
    eventstream = import_module("botocore.eventstream")
    buffer = eventstream.EventStreamBuffer()
    async for chunk in response.aiter_bytes():
        buffer.add_data(chunk)
        try:
            for frame in buffer:
                if frame.headers.get(":message-type", "event") != "event":
                    raise _create_error(frame.headers, frame.payload)
                if frame.headers.get(":event-type") == "chunk":
                    yield httpx2.ServerSentEvent(data=base64.b64decode(json.loads(frame.payload)["bytes"]).decode())
        except (eventstream.ParserError, struct.error, ValueError, LookupError, TypeError):
            raise RetryableError("malformed_response", "an invalid AWS event stream") from None


def _create_error(headers: dict[str, str], payload: bytes) -> ApiErrorResponse:
    name = headers.get(":exception-type") or headers.get(":error-code", "")
    body = parse_body(payload) if payload else headers.get(":error-message", "")
    return ApiErrorResponse({"error": body or name}, _STATUS_BY_EXCEPTION.get(name.lower(), 0))
