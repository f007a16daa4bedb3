"""The worker's end of a lease: runs the engine's calls on the service, and passes the service's calls back."""

import asyncio
import itertools
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from harness_tui.core.host.cluster.transport import messages
from harness_tui.core.host.cluster.transport.interface import LeaseLostError, ServiceFactory, WorkerContext
from harness_tui.core.host.cluster.transport.messages import PIECE_BYTES, FrameKind, Operation

_BATCH_SECONDS = 0.02  # how long a streamed item waits for further items or the result, to save round trips


class _Call:
    def __init__(self) -> None:
        self.request = bytearray()
        self.task: asyncio.Task[Any] | None = None
        self.is_cancelled = False
        self.is_urgent = False  # its items are not batched
        self._response = bytearray()
        self._has_response = asyncio.Event()
        self._finished = asyncio.Event()

    @property
    def is_drained(self) -> bool:
        return self._finished.is_set() and not self._response

    def write_frame(self, kind: FrameKind, value: object) -> None:
        if not self._finished.is_set():
            self._response += messages.encode_frame(kind, value)
            self._has_response.set()
            if kind != "item":
                self._finished.set()

    def write_outcome(self, task: asyncio.Task[Any]) -> None:
        try:
            self.write_frame("result", task.result())
        except asyncio.CancelledError:
            self.write_frame("cancelled", None)
        except Exception as error:
            self.write_frame("error", messages.make_error_portable(error))

    async def read_piece(self) -> bytes:
        await self._has_response.wait()
        if not self.is_urgent and len(self._response) < PIECE_BYTES:
            with suppress(TimeoutError):
                async with asyncio.timeout(_BATCH_SECONDS):
                    await self._finished.wait()
        piece = bytes(self._response[:PIECE_BYTES])
        del self._response[:PIECE_BYTES]
        if not self._response:
            self._has_response.clear()
        return piece


class LeaseServer:
    """Implements `LeaseContext`. Every method runs on the event loop of the worker's main thread."""

    def __init__(self, worker: WorkerContext) -> None:
        self.worker = worker
        self._calls: dict[int, _Call] = {}
        self._service: object = None
        self._service_task: asyncio.Task[None] | None = None
        self._service_calls: set[asyncio.Task[Any]] = set()
        self._is_closing = False
        self._is_ended = False
        self._callback_ids = itertools.count()
        self._callback_requests: asyncio.Queue[tuple[int, bytes | None]] = asyncio.Queue()  # None cancels
        self._callback_replies: dict[int, asyncio.Future[Any]] = {}

    async def handle_request(self, operation: Operation, call_id: int, piece: bytes) -> bytes | None:
        """Return the next piece of the call's response, if `operation` asks for one. None: the lease has ended."""
        if self._is_ended:
            return None
        call = self._calls.setdefault(call_id, _Call())  # a cancellation may overtake its call
        if operation == "cancel":
            call.is_cancelled = True
            if call.task:
                call.task.cancel()
            return b""
        call.request += piece
        if operation == "upload":
            return b""
        if operation == "start":
            call.task = asyncio.create_task(self._run_call(call))
            call.task.add_done_callback(call.write_outcome)
        response = await call.read_piece()
        if call.is_drained:
            del self._calls[call_id]
        return None if self._is_ended else response

    async def call_engine(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_ended:
            raise self._create_ended_error()
        callback_id = next(self._callback_ids)
        self._callback_requests.put_nowait((callback_id, messages.encode_value((method, args, kwargs))))
        reply = self._callback_replies[callback_id] = asyncio.get_running_loop().create_future()
        try:
            return await reply
        except asyncio.CancelledError:
            self._callback_requests.put_nowait((callback_id, None))
            raise
        finally:
            del self._callback_replies[callback_id]

    async def end(self) -> None:
        """Refuse further requests, and close the service."""
        self._is_ended = True
        for reply in self._callback_replies.values():
            if not reply.done():
                reply.set_exception(self._create_ended_error())
        await self._close_service()
        for call in self._calls.values():
            if call.task:
                call.task.cancel()

    def _create_ended_error(self) -> LeaseLostError:
        return LeaseLostError(f"The lease on worker {self.worker.name} has ended.")

    async def _run_call(self, call: _Call) -> Any:
        method, args, kwargs, has_listener = pickle.loads(call.request)
        call.request.clear()
        if has_listener:
            kwargs["listener"] = lambda item: call.write_frame("item", item)
        if method == messages.LISTEN_METHOD:
            call.is_urgent = True
            return await self._forward_callbacks(**kwargs)
        if method == messages.REPLY_METHOD:
            return self._resolve_callback(*args)
        if method == messages.CLOSE_METHOD:
            return await self._close_service()
        if call.is_cancelled or self._is_closing or self._is_ended:
            raise asyncio.CancelledError
        if method == messages.OPEN_METHOD:
            return await self._open_service(*args)
        assert call.task
        self._service_calls.add(call.task)
        call.task.add_done_callback(self._service_calls.discard)
        return await attrgetter(method)(self._service)(*args, **kwargs)

    async def _forward_callbacks(self, listener: Callable[[object], None]) -> None:
        while True:
            listener(await self._callback_requests.get())

    def _resolve_callback(self, callback_id: int, result: object, error: Exception | None) -> None:
        if (reply := self._callback_replies.get(callback_id)) and not reply.done():
            reply.set_exception(error) if error else reply.set_result(result)

    async def _open_service(self, create_service: ServiceFactory) -> None:
        opened = asyncio.get_running_loop().create_future()
        self._service_task = asyncio.create_task(self._run_service(create_service, opened))
        self._service_task.add_done_callback(lambda _: opened.cancel())
        await opened

    async def _run_service(self, create_service: ServiceFactory, opened: asyncio.Future[None]) -> None:
        """Enter and exit the service's context in one task, as context managers expect."""
        try:
            async with create_service(self) as self._service:
                if not opened.done():
                    opened.set_result(None)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
                if task := asyncio.current_task():
                    task.uncancel()
                for call_task in self._service_calls:
                    if not call_task.cancelling():  # a second cancellation would interrupt its clean-up
                        call_task.cancel()
                await asyncio.gather(*self._service_calls, return_exceptions=True)
        except Exception as error:
            if opened.done():
                logging.getLogger(__name__).exception("Closing a lease's service failed")
            else:
                opened.set_exception(error)

    async def _close_service(self) -> None:
        was_closing, self._is_closing = self._is_closing, True
        if self._service_task:
            if not was_closing:
                self._service_task.cancel()
            await asyncio.wait([self._service_task])
