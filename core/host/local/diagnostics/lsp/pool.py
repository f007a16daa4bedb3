"""Bounds the number and memory of the language servers that all agents share."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness_tui.core.host.commands import MEGABYTE
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerLaunch
from harness_tui.core.host.local.diagnostics.lsp.connection import RequestRefusedError, ServerError
from harness_tui.core.host.local.diagnostics.lsp.server import LanguageServer
from harness_tui.core.settings.language_servers import DiagnosticsSettings

IDLE_TIMEOUT_SECONDS = 600
_MAX_FAILURES = 3
_ACTIVE_POLL_SECONDS = 2
_IDLE_POLL_SECONDS = 30

_SlotKey = tuple[str, Path, tuple[str, ...]]


@dataclass(eq=False)
class _Slot:
    server: LanguageServer
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    agent_names: set[str] = field(default_factory=set)
    lease_count: int = 0  # including those that wait for `lock`
    last_used_time: float = 0
    memory_bytes: int = 0


class ServerPool:
    """When it is full, the least recently used idle server makes room. If all are busy, a lease waits."""

    def __init__(self, settings: DiagnosticsSettings, create_server: Callable[[ServerLaunch], LanguageServer]) -> None:
        self._settings = settings
        self._create_server = create_server
        self._slots: dict[_SlotKey, _Slot] = {}
        self._slot_released = asyncio.Event()
        self._activity = asyncio.Event()
        self._stop_tasks: set[asyncio.Task[None]] = set()
        self._monitor: asyncio.Task[None] | None = None
        self._peak_bytes = Counter[str]()  # by server name
        self._failure_counts = Counter[tuple[str, str]]()  # consecutive, by server name and program

    def is_disabled(self, launch: ServerLaunch) -> bool:
        return self._failure_counts[launch.name, launch.argv[0]] >= _MAX_FAILURES

    @asynccontextmanager
    async def lease_server(self, launch: ServerLaunch, agent_name: str) -> AsyncIterator[LanguageServer]:
        """Yield the server for exclusive use. Repeated `ServerError`s from the block disable its program."""
        key = (launch.name, launch.root, launch.argv)
        while key not in self._slots and not self._evict_servers(launch.name):
            self._slot_released.clear()
            await self._slot_released.wait()
        slot = self._slots.get(key) or self._slots.setdefault(key, _Slot(self._create_server(launch)))
        slot.agent_names.add(agent_name)
        slot.lease_count += 1
        self._activity.set()
        if not self._monitor or self._monitor.done():
            self._monitor = asyncio.create_task(self._monitor_servers())
        try:
            async with slot.lock:
                if self._stop_tasks and not slot.server.process:  # so that the count never exceeds the limit
                    await asyncio.wait(self._stop_tasks)
                try:
                    yield slot.server
                except RequestRefusedError:
                    raise
                except ServerError as error:
                    slot.server.disconnect(str(error))
                    self._failure_counts[launch.name, launch.argv[0]] += 1
                    raise
                if not self.is_disabled(launch):
                    self._failure_counts[launch.name, launch.argv[0]] = 0
        finally:
            slot.lease_count -= 1
            slot.last_used_time = time.monotonic()
            if not slot.lease_count and not (slot.agent_names and slot.server.is_connected):
                self._evict(key)
            self._slot_released.set()

    async def release_agent(self, agent_name: str) -> None:
        """Stop the servers that only this agent has used."""
        for key, slot in list(self._slots.items()):
            slot.agent_names.discard(agent_name)
            if not slot.agent_names and not slot.lease_count:
                self._evict(key)
        if self._stop_tasks:
            await asyncio.wait(self._stop_tasks)

    async def close(self) -> None:
        for key in list(self._slots):
            self._evict(key)
        if self._monitor:
            self._monitor.cancel()
            await asyncio.wait([self._monitor, *self._stop_tasks])

    async def enforce_limits(self) -> None:
        """Stop the servers that have been idle too long, then others until their memory is within the limit."""
        slots_by_pid = {slot.server.process.pid: slot for slot in self._slots.values() if slot.server.process}
        for pid, size in (await asyncio.to_thread(measure_process_trees, slots_by_pid)).items():
            slot = slots_by_pid[pid]
            slot.memory_bytes = size
            self._peak_bytes[slot.server.launch.name] = max(self._peak_bytes[slot.server.launch.name], size)
        limit = self._settings.memory_limit_mb * MEGABYTE
        total = sum(slot.memory_bytes for slot in self._slots.values())
        for key, slot in sorted(self._slots.items(), key=lambda item: (item[1].lease_count, item[1].last_used_time)):
            is_expired = not slot.lease_count and time.monotonic() - slot.last_used_time > IDLE_TIMEOUT_SECONDS
            if total > limit or is_expired:
                total -= slot.memory_bytes
                launch = slot.server.launch
                if slot.memory_bytes > limit:
                    self._failure_counts[launch.name, launch.argv[0]] = _MAX_FAILURES
                slot.server.disconnect(f"it exceeded diagnostics.memory_limit_mb ({self._settings.memory_limit_mb})")
                slot.memory_bytes = 0
                if not slot.lease_count:
                    self._evict(key)

    def _evict_servers(self, name: str) -> bool:
        """Evict idle servers until one more of `name` fits, at the size that such servers have reached."""
        limit = self._settings.memory_limit_mb * MEGABYTE
        while self._slots and (
            len(self._slots) >= self._settings.max_servers
            or sum(self._peak_bytes[each] for each in (name, *(key[0] for key in self._slots))) > limit
        ):
            if not (idle_keys := [key for key, slot in self._slots.items() if not slot.lease_count]):
                return False
            self._evict(min(idle_keys, key=lambda key: self._slots[key].last_used_time))
        return True

    def _evict(self, key: _SlotKey) -> None:
        if slot := self._slots.pop(key, None):
            self._stop_tasks.add(task := asyncio.create_task(slot.server.stop()))
            task.add_done_callback(self._stop_tasks.discard)

    async def _monitor_servers(self) -> None:
        while self._slots:
            if not any(slot.lease_count for slot in self._slots.values()):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_POLL_SECONDS):
                        await self._activity.wait()
            self._activity.clear()
            await asyncio.sleep(_ACTIVE_POLL_SECONDS)
            await self.enforce_limits()


def measure_process_trees(root_pids: Collection[int]) -> dict[int, int]:
    """Return the resident bytes of each process together with its descendants."""
    import psutil

    children = defaultdict[int, list[int]](list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process.pid)
    sizes = dict.fromkeys(root_pids, 0)
    for root_pid in root_pids:
        pids = [root_pid]
        for pid in pids:
            pids += children.pop(pid, ())
            with suppress(psutil.Error):
                sizes[root_pid] += psutil.Process(pid).memory_info().rss
    return sizes
