"""JSON-RPC with the framing of the Language Server Protocol."""

import asyncio
import itertools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from harness_tui.core.errors import ErrorCode, HarnessError
from harness_tui.core.models.messages import encode_json

_HEADER = re.compile(rb"content-length: *(\d{1,12})\r?\n(?:[^\r\n]+\r?\n)*\r?\n", re.IGNORECASE)
_MAX_MESSAGE_BYTES = 32 * 10**6
_MAX_HEADER_BYTES = 2**16
_RETRY_CODES = (-32800, -32801, -32802)  # cancelled, content modified, cancelled by the server
_RETRY_DELAY_SECONDS = 0.05
REQUEST_TIMEOUT_SECONDS = 90


class ServerError(HarnessError):
    """The server has exited, broken the protocol or timed out."""

    code: ErrorCode = "unavailable"


class RequestRefusedError(ServerError):
    """The server answered one request with an error, and is still usable."""


class Connection:
    def __init__(self, write: Callable[[bytes], object], handle_call: Callable[[str, Any], Any]) -> None:
        """`handle_call` receives each request and notification of the server, and returns a request's result."""
        self._write = write
        self._handle_call = handle_call
        self._buffer = bytearray()
        self._request_ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self.close_reason = ""

    def send_notification(self, method: str, params: object) -> None:
        self._send_message({"method": method, "params": params})

    async def send_request(self, method: str, params: object) -> Any:
        """Return the result, repeating a request that the server cancels. Raises `ServerError`."""
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                while isinstance(error := (reply := await self._exchange(method, params)).get("error"), dict):
                    if error.get("code") not in _RETRY_CODES:
                        raise RequestRefusedError(f"it refused {method}: {error.get('message')}")
                    await asyncio.sleep(_RETRY_DELAY_SECONDS)
        except TimeoutError:
            raise ServerError(f"it did not answer {method} in {REQUEST_TIMEOUT_SECONDS} s", "timeout") from None
        return reply.get("result")

    def feed(self, data: bytes) -> None:
        """Process the server's output. Text between messages, such as a launcher's banner, is skipped."""
        if self.close_reason:
            return
        self._buffer += data
        while header := _HEADER.search(self._buffer, 0, 2 * _MAX_HEADER_BYTES):
            if (size := int(header[1])) > _MAX_MESSAGE_BYTES:
                self.close(f"it sent a message of over {_MAX_MESSAGE_BYTES // 10**6} MB")
                return
            if len(self._buffer) < (end := header.end() + size):
                return
            body = self._buffer[header.end() : end]
            del self._buffer[:end]
            try:
                self._dispatch_message(msgspec.json.decode(body.decode(errors="replace"), type=dict[str, Any]))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                self.close(f"it sent an invalid message: {error}")
                return
        if len(self._buffer) > _MAX_HEADER_BYTES:
            self.close("its output is not LSP")

    def close(self, reason: str) -> None:
        """Make each pending and later request raise `ServerError` with the first `reason`."""
        self.close_reason = self.close_reason or reason
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)

    async def _exchange(self, method: str, params: object) -> dict[str, Any]:
        request_id = next(self._request_ids)
        reply: asyncio.Future[dict[str, Any] | None] = asyncio.get_running_loop().create_future()
        self._replies[request_id] = reply
        try:
            self._send_message({"id": request_id, "method": method, "params": params})
            if self.close_reason or (message := await reply) is None:
                raise ServerError(self.close_reason)
            return message
        finally:
            del self._replies[request_id]

    def _dispatch_message(self, message: dict[str, Any]) -> None:
        if "method" in message:
            result = self._handle_call(message["method"], message.get("params"))
            if "id" in message:
                self._send_message({"id": message["id"], "result": result})
        elif (reply := self._replies.get(message.get("id", 0))) and not reply.done():
            reply.set_result(message)

    def _send_message(self, message: dict[str, Any]) -> None:
        body = encode_json({"jsonrpc": "2.0", **message})
        self._write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
