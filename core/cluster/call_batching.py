"""Saves round trips to a worker.

The queries that a tool call is about to make are sent as one batch, and answered from its results. An operation with
no result is sent together with the next call.
"""

import time
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.cluster.transport.interface import Lease
from harness_tui.core.host.files import PathInfo
from harness_tui.core.safety.permissions.decision import PermissionDecision

_MAX_AGE_SECONDS = 1.0
_PATHS_METHOD = "files.resolve_paths"
_DEFERRED_METHODS = frozenset({"files.record_agent_write", "diagnostics.record_baseline"})
_COMMAND_GROUPS = ("commands.", "checks.")


class Query(NamedTuple):
    method: str
    args: tuple[object, ...]


class _Answer(NamedTuple):
    query: Query
    result: object
    expiry_time: float


class CallBatcher:
    """A stored result is used once, and never after an operation that could have changed it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._answers: list[_Answer] = []
        self._path_infos: dict[str, tuple[PathInfo, float]] = {}  # each with its expiry time
        self._deferred_queries: list[Query] = []

    async def prefetch_results(self, queries: Sequence[Query]) -> None:
        """Run the read-only `queries` in order. Those after a failure, or after a denied access, are skipped."""
        self._answers = [each for each in self._answers if each.query not in queries]
        for query, result in zip(queries, await self._send_call("batches.run_queries", queries), strict=False):
            self.store_result(query, result)

    def store_result(self, query: Query, result: Any) -> None:
        """Answer the next call that equals `query` with `result`."""
        now = time.monotonic()
        if query.method == _PATHS_METHOD:
            self._path_infos = {path: each for path, each in self._path_infos.items() if each[1] > now}
            self._path_infos |= {path: (info, now + _MAX_AGE_SECONDS) for path, info in result.items()}
        else:
            self._answers = [each for each in self._answers if each.expiry_time > now and each.query != query]
            self._answers.append(_Answer(query, result, now + _MAX_AGE_SECONDS))

    def discard_results(self) -> None:
        self._answers.clear()

    async def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """See `Lease.call`."""
        query, now = Query(method, args), time.monotonic()
        if self._lease.error:
            return await self._lease.call(method, *args, **kwargs)  # it raises
        if method in _DEFERRED_METHODS:
            self._deferred_queries.append(query)
            return None
        if method == _PATHS_METHOD:
            infos = {path: info for path, (info, expiry_time) in self._path_infos.items() if expiry_time > now}
            if infos.keys() >= set(args[0]):
                return infos
        elif answer := next((each for each in self._answers if each.query == query and each.expiry_time > now), None):
            self._answers.remove(answer)
            return answer.result
        self.discard_results()
        if method.startswith(_COMMAND_GROUPS):  # a file tool creates no symlink, but a command may
            self._path_infos.clear()
        return await self._send_call(method, *args, **kwargs)

    async def _send_call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not self._deferred_queries:
            return await self._lease.call(method, *args, **kwargs)
        queries, self._deferred_queries = self._deferred_queries, []
        return await self._lease.call("batches.call_after", queries, method, *args, **kwargs)


class BatchRunner:
    """The worker's side of `CallBatcher`."""

    def __init__(self, service: object) -> None:
        self._service = service

    async def run_queries(self, queries: Sequence[Query]) -> list[object]:
        results: list[object] = []
        for method, args in queries:
            try:
                results.append(result := await attrgetter(method)(self._service)(*args))
            except (HarnessError, OSError, ValueError):  # the engine repeats the query, and then gets the error
                break
            if isinstance(result, PermissionDecision) and result.verdict != "allow":
                break
        return results

    async def call_after(self, queries: Sequence[Query], method: str, /, *args: Any, **kwargs: Any) -> Any:
        for each in queries:
            await attrgetter(each.method)(self._service)(*each.args)
        return await attrgetter(method)(self._service)(*args, **kwargs)
