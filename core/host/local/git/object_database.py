"""Reads and writes single git objects without starting a process for each."""

import asyncio
import os
import re
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.host.local.processes.process import OutputSink, Process

ProcessStarter = Callable[[str, OutputSink], Awaitable[Process]]
"""Starts `git cat-file` with an option, an open stdin, and a receiver of its stdout."""

OBJECT_ID_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_IDLE_TIMEOUT_SECONDS = 2
_MAX_CACHED_BYTES = 2 * 2**20


class GitObject(NamedTuple):
    id: str
    size: int
    content: bytes  # empty if only the size was requested


class ObjectDatabase:
    """Reads through `git cat-file --batch`, which runs while it is in use, and writes loose objects."""

    def __init__(
        self, start_process: ProcessStarter, directory: Path, object_format: str, get_pack_stamp: Callable[[], object]
    ) -> None:
        """`directory` receives the objects. `get_pack_stamp` changes when a garbage collection deletes packs."""
        self._directory, self._object_format = directory, object_format
        self._contents = _BatchReader(start_process, "--batch", get_pack_stamp)
        self._sizes = _BatchReader(start_process, "--batch-check", get_pack_stamp)
        self._trees_by_id: dict[str, GitObject] = {}  # also by the id of a commit
        self._cached_bytes = 0

    async def read_object(self, object_id: str) -> GitObject | None:
        """Return the object, or None if it is missing or unreadable."""
        return await self._contents.request_object(object_id)

    async def read_size(self, object_id: str) -> int | None:
        """Return the object's size in bytes, or None if it is missing."""
        found = await self._sizes.request_object(object_id)
        return found.size if found else None

    async def read_tree(self, revision: str) -> GitObject | None:
        """Return the tree of `revision`, which names a tree or a commit, or None if it is missing."""
        revision = revision.removesuffix("^{tree}")
        if (tree := self._trees_by_id.get(revision)) is None:
            tree = await self._contents.request_object(f"{revision}^{{tree}}")
            if tree and OBJECT_ID_PATTERN.fullmatch(revision):
                self._cache_tree(revision, tree)
        return tree

    def write_object(self, kind: str, content: bytes) -> str:
        """Write a loose object of the type `kind`, without flushing it, and return its id."""
        import hashlib

        data = b"%b %d\0%b" % (kind.encode(), len(content), content)
        object_id = hashlib.new(self._object_format, data).hexdigest()
        path = self._directory / object_id[:2] / object_id[2:]
        path.parent.mkdir(exist_ok=True)
        write_file_atomically(
            path, zlib.compress(data, 1), mode=0o444, durability="none", temporary_name=f"tmp_{os.urandom(8).hex()}"
        )
        if kind == "tree":
            self._cache_tree(object_id, GitObject(object_id, len(content), content))
        return object_id

    def _cache_tree(self, revision: str, tree: GitObject) -> None:
        self._cached_bytes += tree.size
        if self._cached_bytes > _MAX_CACHED_BYTES:
            self._trees_by_id.clear()
            self._cached_bytes = tree.size
        self._trees_by_id[revision] = tree


class _BatchReader:
    """Starts a `git cat-file` process on demand, and replaces it once it may have deleted packs open."""

    def __init__(self, start_process: ProcessStarter, option: str, get_pack_stamp: Callable[[], object]) -> None:
        self._start_process, self._option, self._get_pack_stamp = start_process, option, get_pack_stamp
        self._lock = asyncio.Lock()
        self._connection: _BatchConnection | None = None
        self._pack_stamp: object = None

    async def request_object(self, name: str) -> GitObject | None:
        async with self._lock:
            pack_stamp = self._get_pack_stamp()
            if not (self._connection and self._connection.is_open and pack_stamp == self._pack_stamp):
                connection = _BatchConnection(has_content=self._option == "--batch")
                connection.attach_process(await self._start_process(self._option, connection.feed_output))
                self._connection, self._pack_stamp = connection, pack_stamp
            response = self._connection.send_request(name)
        return await response


class _BatchConnection:
    """The requests to one `git cat-file` process, which answers them in order. It ends the process when idle."""

    _process: Process

    def __init__(self, has_content: bool) -> None:
        self._has_content = has_content
        self._responses: deque[asyncio.Future[GitObject | None]] = deque()
        self._buffer = bytearray()
        self._was_used = False
        self._is_closing = False

    @property
    def is_open(self) -> bool:
        return not self._is_closing and not self._process.output_closed.is_set()

    def attach_process(self, process: Process) -> None:
        self._process = process
        self._supervisor = asyncio.create_task(self._supervise_process())

    def send_request(self, name: str) -> asyncio.Future[GitObject | None]:
        self._was_used = True
        self._responses.append(response := asyncio.get_running_loop().create_future())
        self._process.write(os.fsencode(f"{name}\n"))
        return response

    def feed_output(self, data: bytes) -> None:
        self._buffer += data
        while (header_end := self._buffer.find(b"\n")) >= 0:
            fields, end, found = self._buffer[:header_end].split(), header_end + 1, None
            if fields[-1].isdigit():  # otherwise `NAME missing`
                size = int(fields[-1])
                end += size + 1 if self._has_content else 0
                if len(self._buffer) < end:
                    return
                found = GitObject(fields[0].decode(), size, bytes(self._buffer[header_end + 1 : end - 1]))
            del self._buffer[:end]
            self._resolve_response(found)

    def _resolve_response(self, found: GitObject | None) -> None:
        if not (response := self._responses.popleft()).cancelled():
            response.set_result(found)

    async def _supervise_process(self) -> None:
        try:
            while await self._process.wait(_IDLE_TIMEOUT_SECONDS) is None:
                if not (self._was_used or self._responses):
                    self._is_closing = True
                    self._process.close_input()
                self._was_used = False
        finally:
            self._is_closing = True
            while self._responses:
                self._resolve_response(None)
