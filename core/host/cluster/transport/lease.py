"""The engine's end of a lease. It runs on the engine's event loop."""

import asyncio
import itertools
import logging
import pickle
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from operator import attrgetter
from typing import Any

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.cluster.transport import messages
from harness_tui.core.host.cluster.transport.interface import LeaseLostError, ServiceFactory
from harness_tui.core.host.cluster.transport.messages import PIECE_BYTES, Operation

RequestSender = Callable[[Operation, int, bytes], Awaitable[bytes]]
"""Sends one request to the lease's `LeaseServer`, once. Raises `LeaseLostError`."""


class RemoteLease:
    """Implements `Lease`. `holder` holds the slot until it is cancelled, or returns the error that ended the lease."""

    def __init__(
        self, worker_name: str, send_request: RequestSender, holder: asyncio.Future[LeaseLostError], callbacks: object
    ) -> None:
        self.worker_name = worker_name
        self._send_request = send_request
        self._holder = holder
        self._callbacks = callbacks
        self._ended: asyncio.Future[LeaseLostError] = asyncio.get_running_loop().create_future()
        self._call_ids = itertools.count()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._callback_tasks: dict[int, asyncio.Task[None]] = {}
        self._release_task: asyncio.Task[None] | None = None
        holder.add_done_callback(lambda _: None if holder.cancelled() else self._end(holder.result()))

    @property
    def error(self) -> LeaseLostError | None:
        return self._ended.result() if self._ended.done() else None

    async def open_service(self, create_service: ServiceFactory) -> None:
        self._start_task(self.call(messages.LISTEN_METHOD, listener=self._handle_callback_request))
        await self.call(messages.OPEN_METHOD, create_service)

    async def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        listener = kwargs.pop("listener") if kwargs.get("listener") else None
        request = messages.encode_value((method, args, kwargs, bool(listener)))
        call_id = next(self._call_ids)
        exchange = self._start_task(self._exchange(call_id, request, listener))
        try:
            return await asyncio.shield(exchange)
        except asyncio.CancelledError:
            if not exchange.done():
                self._start_task(self._send("cancel", call_id))
                await asyncio.wait([exchange])
            raise

    async def wait_until_ended(self) -> LeaseLostError:
        return await asyncio.shield(self._ended)

    async def release(self) -> None:
        self._release_task = self._release_task or self._start_task(self._close_and_end())
        await asyncio.shield(self._release_task)

    async def _close_and_end(self) -> None:
        with suppress(LeaseLostError):
            await self.call(messages.CLOSE_METHOD)
        self._end(self._create_released_error())

    def _create_released_error(self) -> LeaseLostError:
        return LeaseLostError(f"The lease on worker {self.worker_name} was released.")

    def _end(self, error: LeaseLostError) -> None:
        if not self._ended.done():
            self._ended.set_result(error)
            self._holder.cancel()
            for task in self._callback_tasks.values():
                task.cancel()

    def _start_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task whose error needs no handler, since it is also the caller's or the lease's."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        task.add_done_callback(self._tasks.discard)
        return task

    async def _send(self, operation: Operation, call_id: int, piece: bytes = b"") -> bytes:
        if not self._ended.done():
            response = asyncio.ensure_future(self._send_request(operation, call_id, piece))
            futures: list[asyncio.Future[Any]] = [response, self._ended]
            try:
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
                if response.done():
                    return response.result()
            except LeaseLostError as error:
                self._end(error)
            finally:
                response.cancel()
        cause = self._ended.result()
        raise type(cause)(str(cause))

    async def _exchange(self, call_id: int, request: bytes, listener: Callable[[Any], None] | None) -> Any:
        *offsets, last_offset = range(0, len(request), PIECE_BYTES)
        for offset in offsets:
            await self._send("upload", call_id, request[offset : offset + PIECE_BYTES])
        piece = await self._send("start", call_id, request[last_offset:])
        decoder = messages.FrameDecoder()
        listener_error: Exception | None = None
        while True:
            for kind, value in decoder.decode_piece(piece):
                if kind != "item":
                    if listener_error or kind == "error":
                        raise listener_error or value
                    if kind == "result":
                        return value
                    if self._release_task:
                        raise self._create_released_error()
                    raise HarnessError(f"The call was cancelled on worker {self.worker_name}.", "interrupted")
                if listener and not listener_error:
                    try:
                        listener(value)
                    except Exception as error:
                        listener_error = error
                        self._start_task(self._send("cancel", call_id))
            piece = await self._send("poll", call_id)

    def _handle_callback_request(self, request: tuple[int, bytes | None]) -> None:
        callback_id, body = request
        if body is not None and not self._ended.done():
            task = self._start_task(self._run_callback(callback_id, body))
            self._callback_tasks[callback_id] = task
            task.add_done_callback(lambda _: self._callback_tasks.pop(callback_id))
        elif callback_id in self._callback_tasks:
            self._callback_tasks[callback_id].cancel()

    async def _run_callback(self, callback_id: int, body: bytes) -> None:
        try:
            method, args, kwargs = pickle.loads(body)
            result = await attrgetter(method)(self._callbacks)(*args, **kwargs)
            await self.call(messages.REPLY_METHOD, callback_id, result, None)
        except Exception as error:
            if not isinstance(error, HarnessError | OSError):
                logging.getLogger(__name__).exception("A call from worker %s failed", self.worker_name)
            await self.call(messages.REPLY_METHOD, callback_id, None, messages.make_error_portable(error))
