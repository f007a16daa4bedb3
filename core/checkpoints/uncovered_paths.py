"""Detects changes to ignored paths that no checkpoint covers, so that the rewind preview can name them."""

import asyncio
import json
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.checkpoints.repository import CheckpointRepository
from harness_tui.core.host.local.git.snapshots import GENERATED_PATTERNS
from harness_tui.core.host.local.git.trees import TreeChange, format_git_path

_MAX_ENTRIES_PER_PATH = 2000
_MAX_TOTAL_ENTRIES = 6000
_MAX_NAMES = 200
_MAX_PATHS = 2000
_STATE_KEY = "uncovered_changes"


class _UncoveredState(Struct, frozen=True):
    fingerprints_json: str = "{}"  # at the latest snapshot of a running turn; `json` keeps names that are not UTF-8
    is_incomplete: bool = False  # there were too many such paths to list
    entry_id_by_name: dict[str, int] = {}  # the latest turn in which each may have changed


class UncoveredChanges:
    def __init__(self, session: Session) -> None:
        self._session = session

    def list_names_since(self, entry_id: int) -> list[str]:
        """Return the names of the paths outside checkpoints that may have changed since the turn `entry_id` began."""
        return sorted(name for name, turn_id in self._load_state().entry_id_by_name.items() if turn_id >= entry_id)

    async def watch_paths(self, root: Path, paths: Sequence[str]) -> None:
        """Store the fingerprints of `paths`, for the next `record_changes`."""
        if paths:
            fingerprints_json = json.dumps(await asyncio.to_thread(compute_fingerprints, root, paths[:_MAX_PATHS]))
            state = replace(
                self._load_state(), fingerprints_json=fingerprints_json, is_incomplete=len(paths) > _MAX_PATHS
            )
            self._session.save_value(_STATE_KEY, state)

    async def record_changes(
        self,
        repository: CheckpointRepository,
        covered_changes: Sequence[TreeChange],
        lost_paths: Sequence[str],
        entry_id: int,
        has_calls: bool,
    ) -> None:
        """Record `lost_paths` under the turn `entry_id`, and with `has_calls`, the watched paths that changed."""
        state = self._load_state()
        root, names = repository.git.root, [format_git_path(path, repository.prefix) for path in lost_paths]
        if has_calls and (previous_fingerprints := json.loads(state.fingerprints_json)):
            recorded_paths = {change.path for change in covered_changes}
            changed_paths = await asyncio.to_thread(find_changed_paths, root, previous_fingerprints)
            names += [format_git_path(path, repository.prefix) for path in changed_paths if path not in recorded_paths]
        if has_calls and state.is_incomplete:
            names.append("ignored files past the limits")
        entry_id_by_name = state.entry_id_by_name | dict.fromkeys(names, entry_id)
        newest_items = sorted(entry_id_by_name.items(), key=lambda item: -item[1])[:_MAX_NAMES]
        new_state = _UncoveredState(entry_id_by_name=dict(newest_items))
        if new_state != state:
            self._session.save_value(_STATE_KEY, new_state)

    def _load_state(self) -> _UncoveredState:
        return self._session.load_value(_STATE_KEY, _UncoveredState, _UncoveredState())


def compute_fingerprints(root: Path, paths: Iterable[str]) -> dict[str, int | None]:
    """Return a checksum of the file metadata under each of `paths`, or None where there are too many entries."""
    fingerprints: dict[str, int | None] = {}
    remaining_count = _MAX_TOTAL_ENTRIES
    for path in paths:
        limit = max(1, min(remaining_count, _MAX_ENTRIES_PER_PATH))
        entries = list(islice(_walk_metadata(f"{root}/{path}"), limit + 1))
        remaining_count -= len(entries)
        fingerprints[path] = zlib.crc32(ascii(sorted(entries)).encode()) if len(entries) <= limit else None
    return fingerprints


def find_changed_paths(root: Path, fingerprints: Mapping[str, int | None]) -> list[str]:
    """Return the paths of `fingerprints` that have changed under `root`, or that are too large to compare."""
    current = compute_fingerprints(root, (path for path, value in fingerprints.items() if value is not None))
    return [path for path, value in fingerprints.items() if value is None or current[path] != value]


def _walk_metadata(path: str) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError):
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode):
            yield path, status.st_size, status.st_mtime_ns
            return
        yield path, 0, 0
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name != ".git" and entry.name not in GENERATED_PATTERNS:
                    yield from _walk_metadata(entry.path)
