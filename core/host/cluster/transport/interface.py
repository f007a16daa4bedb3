"""Leases on a cluster's workers, and calls into the service that each lease holds.

Arguments, results, streamed items and errors are pickled, and may be of any size. A call is never retried.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from harness_tui.core.errors import ErrorCode, HarnessError


class ClusterError(HarnessError):
    """The cluster cannot be used until the user acts: Dask or the credentials are missing, or versions differ."""

    code: ErrorCode = "unavailable"


class SchedulerUnreachableError(ClusterError):
    """Nothing answers at the scheduler's address."""


class LeaseLostError(HarnessError):
    """The lease has ended. A call that raises this may have run in full, in part or not at all."""

    code: ErrorCode = "interrupted"


class WorkerLostError(LeaseLostError):
    """The worker exited, froze or became unreachable."""


class SchedulerLostError(LeaseLostError):
    """The connection to the scheduler ended, and every lease with it."""


class WorkerStatus(Struct, frozen=True):
    address: str
    name: str
    slots: int
    tasks: tuple[str, ...]  # the labels of its leases


class RefusedWorker(Struct, frozen=True):
    name: str
    reason: str


class ClusterStatus(Struct, frozen=True):
    workers: tuple[WorkerStatus, ...]
    waiting_tasks: tuple[str, ...]  # the labels of the leases that wait for a slot
    refused_workers: tuple[RefusedWorker, ...]


@dataclass(frozen=True, eq=False)
class WorkerContext:
    """The worker process, which all its leases share. Their services run on its main thread's event loop."""

    name: str
    slots: int
    data_directory: Path  # exists, has mode 0700, persists across restarts, and belongs to this worker alone
    environment: Mapping[str, str]  # unfiltered
    shared_objects: dict[object, Any] = field(default_factory=dict)  # for state that outlives a lease


class LeaseContext(Protocol):
    """A lease as its service sees it."""

    @property
    def worker(self) -> WorkerContext: ...

    async def call_engine(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the async `method` of the lease's `callbacks`, inside or outside a call from the engine.

        Cancelling it cancels the method. Raises the method's error, or `LeaseLostError` if the lease ends first.
        """


ServiceFactory = Callable[[LeaseContext], AbstractAsyncContextManager[object]]
"""A module-level function or a `functools.partial` of one, since it is pickled. The context is exited when the lease
ends for any reason, after the running calls have been cancelled and have finished."""


class Lease(Protocol):
    """One slot of one worker."""

    @property
    def worker_name(self) -> str: ...

    @property
    def error(self) -> LeaseLostError | None:
        """Why the lease ended, or None while it is held."""

    async def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the service's async `method`, which may be a dotted path such as `files.read_page`.

        A keyword argument `listener` stays here: the method gets a function whose items are passed to it in order,
        before the call returns. Cancelling the call cancels the method, and waits for it to finish.
        Raises the method's error, or `LeaseLostError`.
        """

    async def wait_until_ended(self) -> LeaseLostError:
        """Return `error` once the lease is lost or released."""

    async def release(self) -> None:
        """Close the service, wait for that, and free the slot. It is idempotent, and never raises `LeaseLostError`."""


class Cluster(Protocol):
    """The engine's connection to a scheduler. It connects on first use, and again after a loss."""

    async def acquire_lease(
        self,
        create_service: ServiceFactory,
        *,
        label: str,
        priority: int = 0,
        callbacks: object = None,
        on_wait: Callable[[str], None] | None = None,
    ) -> Lease:
        """Wait for the scheduler and a free slot, and enter `create_service` on that worker.

        `label` appears in `cluster status`. A higher `priority` is served first, and equal ones in order. `on_wait`
        is called with what it waits for, such as "a free slot", whenever that changes. Cancellation leaves no lease.
        Raises `ClusterError`, or the error of `create_service`. It tries again if the lease is lost before it returns.
        """

    async def get_status(self) -> ClusterStatus:
        """Raises `ClusterError` if the scheduler is unreachable."""

    async def close(self) -> None:
        """Release every lease and disconnect."""
