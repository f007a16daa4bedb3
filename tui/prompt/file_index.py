"""Incremental fuzzy search of file paths."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_MATCHES = 50
_MAX_CANDIDATES = 300
_PATHS_PER_CHUNK = 500
_FLUSH_INTERVAL_SECONDS = 0.1
_LARGE_INDEX_CHUNKS = 100
_FUZZY_DELAY_SECONDS = 0.2  # in a large index the fuzzy search is slow, so it waits in case another key follows


class _PathChunk(NamedTuple):
    """Paths of equal depth in one string, which is searched in C and is short enough not to delay input."""

    depth: int
    paths: str  # one path per line, each prefixed with a slash
    lowercase_paths: str


class FileIndex:
    def __init__(self) -> None:
        self._chunks: list[_PathChunk] = []
        # The last query, the chunk count at that time, and the chunks that contained the query.
        self._last_search: tuple[str, int, list[_PathChunk]] = (
            "",
            0,
            [],
        )

    def add_paths(self, paths: Iterable[str]) -> None:
        """Index `paths`. Call it on a worker thread; the paths added so far can be searched concurrently."""
        pending_by_depth: defaultdict[int, list[str]] = defaultdict(list)
        flush_deadline = time.monotonic() + _FLUSH_INTERVAL_SECONDS
        for path in paths:
            pending_by_depth[depth := path.count("/", 0, -1)].append(path)
            if len(pending_by_depth[depth]) == _PATHS_PER_CHUNK:
                self._append_chunks({depth: pending_by_depth.pop(depth)})
            elif time.monotonic() > flush_deadline:
                self._append_chunks(pending_by_depth)
                pending_by_depth, flush_deadline = defaultdict(list), time.monotonic() + _FLUSH_INTERVAL_SECONDS
        self._append_chunks(pending_by_depth)

    def search(self, query: str, matches: set[str]) -> Iterator[float]:
        """Add the paths that match `query` to `matches`, in short steps.

        It tries name prefixes, then substrings, and subsequences only if no path contains `query`. Each step yields the
        seconds to wait before the next.
        """
        query = query.lower()
        chunks, matching_chunks = sorted(self._chunks, key=lambda chunk: chunk.depth), []
        name_pattern = re.compile(f"/{re.escape(query)}[^/\n]*/?$", re.MULTILINE)
        last_query, last_chunk_count, last_matching_chunks = self._last_search
        for chunk in (
            last_matching_chunks if query.startswith(last_query) and last_chunk_count == len(chunks) else chunks
        ):
            if query in chunk.lowercase_paths:
                matching_chunks.append(chunk)
                matches.update(_find_matching_paths(chunk, name_pattern))
                if len(matches) >= _MAX_CANDIDATES:
                    return
            yield 0
        self._last_search = (query, len(chunks), matching_chunks)
        if not matching_chunks and len(chunks) > _LARGE_INDEX_CHUNKS:
            yield _FUZZY_DELAY_SECONDS
        rest = "".join(f"[^{re.escape(letter)}\n]*+{re.escape(letter)}" for letter in query[1:])
        pattern = re.compile(re.escape(query) if matching_chunks else re.escape(query[:1]) + rest)
        for chunk in matching_chunks or chunks:
            matches.update(_find_matching_paths(chunk, pattern))
            if len(matches) >= _MAX_CANDIDATES:
                return
            yield 0

    def _append_chunks(self, pending_by_depth: dict[int, list[str]]) -> None:
        for depth, paths in pending_by_depth.items():
            text = "/" + "\n/".join(path for path in paths if "\n" not in path)
            self._chunks.append(_PathChunk(depth, text, text if text.islower() else text.lower()))


def rank_matches(paths: Iterable[str], query: str) -> list[str]:
    """Return the best `paths` for `query`: the exact path, then name prefix matches, then shallow paths."""
    query = query.lower()

    def get_sort_key(path: str) -> tuple[object, ...]:
        path = path.lower()
        name = path.rstrip("/").rpartition("/")[2]
        starts = name.startswith(query) or ("/" in query and path.startswith(query))
        fuzzy_penalty = 0 if query in path else len(path)
        return (
            fuzzy_penalty,
            path != query,
            not starts,
            query not in name,
            path.count("/", 0, -1),
            name[:1] == ".",
            path,
        )

    return sorted(paths, key=get_sort_key)[:MAX_MATCHES]


def _find_matching_paths(chunk: _PathChunk, pattern: re.Pattern[str]) -> list[str]:
    if not pattern.search(chunk.lowercase_paths):
        return []
    pairs = zip(chunk.paths.split("\n"), chunk.lowercase_paths.split("\n"), strict=True)
    return [path[1:] for path, lowercase_path in pairs if pattern.search(lowercase_path) and path != "/"]
