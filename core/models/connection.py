"""One provider's HTTP client: sends encoded requests and parses streamed events as JSON."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.apis.reader import ReplyStreamReader
from harness_tui.core.models.errors import (
    ApiErrorResponse,
    RetryableError,
    UnexpectedBodyError,
    is_error_body,
    parse_body,
)
from harness_tui.core.models.exchange import ProviderUnavailableError
from harness_tui.core.models.providers import Provider
from harness_tui.core.models.retries import RateLimiter
from harness_tui.core.settings.variables import export_variables
from harness_tui.core.text import one_line

if TYPE_CHECKING:
    import httpx2

    from harness_tui.core.models.key_command import CommandKeyCache

T = TypeVar("T")
MAX_STREAM_BYTES = 256 * 2**20  # 128,000 tokens, each in a frame of its own, are about 40 MB
MAX_EVENT_BYTES = 16 * 2**20
_DRAIN_TIMEOUT_SECONDS = 0.5  # reading a finished stream to its end lets the connection be reused
_THROTTLE_AFTER_SECONDS, _EMPTY_BUFFER_SECONDS, _THROTTLE_DELAY_SECONDS = 0.5, 0.001, 0.04
_CREDENTIAL_VARIABLE_PREFIXES = ("AWS_", "GOOGLE_", "CLOUDSDK_", "AZURE_")
_SIGN_IN_COMMANDS = {"bedrock": "aws sso login", "vertex": "gcloud auth application-default login", "azure": "az login"}


class SharedTask(Generic[T]):
    """A task that callers share. Cancelling a caller does not cancel it, and a failure is not cached."""

    def __init__(self, factory: Callable[[], Awaitable[T]]) -> None:
        self._factory = factory
        self._task: asyncio.Future[T] | None = None

    async def get(self) -> T:
        if self._task is None or (self._task.done() and (self._task.cancelled() or self._task.exception())):
            self._task = asyncio.ensure_future(self._factory())
        return self._task.result() if self._task.done() else await asyncio.shield(self._task)

    async def stop(self) -> T | None:
        """Stop the task, and return its result if it has one."""
        task, self._task = self._task, None
        if task is None:
            return None
        task.cancel()
        await asyncio.wait([task])
        return None if task.cancelled() or task.exception() else task.result()


class ProviderConnection:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.rate_limiter = RateLimiter()
        self.has_responded = False  # whether the server was ever reached
        self._clients: SharedTask[tuple[Any, httpx2.AsyncClient]] = SharedTask(self._open_clients)
        self._key_cache: CommandKeyCache | None = None
        self._clients_by_key: dict[str, Any] = {}  # the SDK client for the latest key of `_key_cache`

    async def _open_clients(self) -> tuple[Any, httpx2.AsyncClient]:
        from harness_tui.core.models.sdk import open_client

        provider = self.provider
        if provider.endpoint:
            export_variables(provider.env, _CREDENTIAL_VARIABLE_PREFIXES)  # those in the settings' `env`
        if provider.key_command:
            from harness_tui.core.models.key_command import CommandKeyCache

            self._key_cache = self._key_cache or CommandKeyCache(provider.key_command)
            provider = replace(provider, key=await self._key_cache.get_key())
        with self._translate_credential_errors():
            return await asyncio.to_thread(open_client, provider)

    async def _get_client(self) -> tuple[Any, str]:
        """Return the SDK client, and its key if that came from a command."""
        client, http = await self._clients.get()
        if not self._key_cache:
            return client, ""
        if (key := await self._key_cache.get_key()) not in self._clients_by_key:
            from harness_tui.core.models.sdk import open_client

            self._clients_by_key = {key: open_client(replace(self.provider, key=key), http)[0]}
        return self._clients_by_key[key], key

    async def ensure_ready(self) -> None:
        await self._clients.get()

    async def close(self) -> None:
        if clients := await self._clients.stop():
            await clients[0].close()

    async def fetch_json(self, path: str, body: object = None) -> Any:
        """Return the JSON at `path`, using POST if there is a `body`."""
        client, _ = await self._get_client()
        import httpx2

        with self._translate_errors():
            options = {"cast_to": httpx2.Response}
            response = await (client.post(path, body=body, **options) if body else client.get(path, **options))
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            raise RetryableError("malformed_response") from None

    async def stream_response(
        self, path: str, body: bytes, headers: Mapping[str, str], reader: ReplyStreamReader
    ) -> None:
        client, key = await self._get_client()
        try:
            response = await self._post_request(client, path, body, headers)
        except ApiErrorResponse as error:
            if not (self._key_cache and error.status in (401, 403)):
                raise
            self._key_cache.reject_key(key)
            client, new_key = await self._get_client()
            if new_key == key:
                raise
            response = await self._post_request(client, path, body, headers)
        self.has_responded = True
        with self._translate_errors():
            try:
                await _read_stream(response, reader, is_bedrock=self.provider.platform == "bedrock")
            finally:
                await response.aclose()

    async def _post_request(self, client: Any, path: str, body: bytes, headers: Mapping[str, str]) -> httpx2.Response:
        import httpx2

        payload: dict[str, Any] = {"content": body}
        if self.provider.endpoint:  # a cloud's client moves fields between the body and the URL
            url, payload = f"/v1{path}" if self.provider.api == "anthropic" else path, {"body": json.loads(body)}
        else:
            url = f"{str(client.base_url).rstrip('/')}{path}"  # the SDK would parse a relative URL three times
        with self._translate_credential_errors(), self._translate_errors():
            options = {"headers": headers}
            response = await client.post(url, cast_to=httpx2.Response, stream=True, options=options, **payload)
        return cast("httpx2.Response", response)

    @contextmanager
    def _translate_credential_errors(self) -> Iterator[None]:
        """Convert the exceptions of a cloud's credential chain, which have no common base class."""
        try:
            yield
        except (RetryableError, ApiErrorResponse, HarnessError):
            raise
        except Exception as error:
            if not self.provider.endpoint or self.provider.key or self.provider.key_command:
                raise
            if type(error).__name__ == "APIConnectionError":  # the token endpoint
                raise RetryableError("unreachable", str(error)) from None
            cause = error.__cause__ or error
            detail = f"{type(cause).__name__}: {one_line(str(cause), 300).rstrip('.')}"
            command = _SIGN_IN_COMMANDS[self.provider.endpoint.cloud]
            message = f"Could not load {self.provider.key_name} ({detail}); sign in, for example with `{command}`."
            raise ProviderUnavailableError(message) from None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert the exceptions of both SDKs and their transport to ours."""
        import httpx2

        try:
            yield
        except (RetryableError, ApiErrorResponse, HarnessError):
            raise
        except Exception as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
            if isinstance(cause, ApiErrorResponse):
                self.has_responded = True
                raise cause from None
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                proxy = f", through the proxy in {name}" if (name := self.provider.proxy_variable) else ""
                raise RetryableError("unreachable", _describe_root_cause(cause) + proxy) from None
            if isinstance(cause, httpx2.TimeoutException):
                raise RetryableError("stalled", f"for {self.provider.stall_timeout_seconds:g} s") from None
            if isinstance(cause, httpx2.SSEError | httpx2.DecodingError):
                raise RetryableError("malformed_response") from None
            if isinstance(cause, httpx2.HTTPError | OSError) or isinstance(error, OSError):
                raise RetryableError("dropped") from None
            raise


async def _read_stream(response: httpx2.Response, reader: ReplyStreamReader, is_bedrock: bool) -> None:
    import httpx2

    kind = response.headers.get("content-type", "")
    if "json" in kind or "html" in kind:
        body = parse_body(await response.aread())
        raise ApiErrorResponse(body) if is_error_body(body) else UnexpectedBodyError(body)
    if is_bedrock and "text/event-stream" not in kind:
        from harness_tui.core.models.aws_event_stream import iter_aws_events

        source = iter_aws_events(response)
    else:
        response.headers["content-type"] = "text/event-stream"  # small servers label it as plain text
        source = cast("AsyncGenerator[httpx2.ServerSentEvent]", aiter(httpx2.EventSource(response, MAX_EVENT_BYTES)))
    async with aclosing(source) as events:
        started_at = polled_at = time.monotonic()
        async for event in events:
            received_at = time.monotonic()
            if event.event == "error":
                raise ApiErrorResponse(parse_body(event.data.encode()))
            _feed_event(reader, event.data)
            if reader.ended:
                break
            if received_at - polled_at > _EMPTY_BUFFER_SECONDS and received_at - started_at > _THROTTLE_AFTER_SECONDS:
                # A wake-up per token costs more than parsing it, so a long, drained stream sleeps for a frame.
                await asyncio.sleep(_THROTTLE_DELAY_SECONDS)
            polled_at = time.monotonic()
            if response.num_bytes_downloaded > MAX_STREAM_BYTES:
                raise RetryableError("malformed_response", "a stream without end")
        with suppress(Exception):
            async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                async for _ in events:
                    pass


def _feed_event(reader: ReplyStreamReader, data: str) -> None:
    try:
        if data == "[DONE]":
            reader.close()
        elif data:
            event = json.loads(data)
            reader.feed(event)  # first, so that usage sent together with an error is counted
            if is_error_body(event):
                raise ApiErrorResponse(event)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        logging.getLogger(__name__).warning("Unreadable event: %.300r", data, exc_info=True)
        raise UnexpectedBodyError(data) from None


def _describe_root_cause(error: BaseException) -> str:
    """Describe the innermost cause of `error`, such as "connection refused"."""
    for _ in range(10):
        cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
        if cause is None:
            break
        error = cause
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, asyncio.CancelledError | TimeoutError):
        return "no answer"
    return (getattr(error, "verify_message", "") or getattr(error, "strerror", "") or str(error))[:120]
