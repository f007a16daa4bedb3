"""Implements `SearchOperations` on this machine."""

import asyncio
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.files.encoding import SNIFF_BYTES, Encoding, open_regular_file, replace_undecodable
from harness_tui.core.host.local.files.operations import verify_target
from harness_tui.core.host.local.files.pages import format_missing_file_error, read_context_lines
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.local.search import walker
from harness_tui.core.host.local.search.file_selection import select_files, split_literal_prefix
from harness_tui.core.host.local.search.grep import MAX_EXCERPT_CHARS, MAX_MATCHES, SearchMatch, search_files
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.host.search import SearchReport, SearchRequest
from harness_tui.core.settings.config import Config
from harness_tui.core.text import pluralize

MAX_LISTED_RESULTS = 300
MAX_CONTEXT_LINES = 50
_FOOTER_RESERVED_CHARS = 250
_GITIGNORE_HINT = "What .gitignore names is searched only from a path inside it."


class LocalSearchOperations:
    """See `SearchOperations` for each method."""

    def __init__(self, config: Config, executor: Executor, policy: HostPolicy) -> None:
        self._config = config
        self._executor = executor
        self._policy = policy

    async def split_glob(self, pattern: str, directory: Path) -> tuple[str, str]:
        return split_literal_prefix(pattern, directory, self._config.paths)

    async def find_files(self, request: SearchRequest) -> SearchReport:
        base, pattern = request.target.name, request.pattern
        root = verify_target(request.target)
        note = ""
        if not pattern and root.is_file():
            return SearchReport(base, summary="1 file")
        if not root.is_dir():
            return SearchReport(
                f"No files match: {format_missing_file_error(request.target.path, base)}".removesuffix(
                    " Find it with glob."
                )
            )
        is_readable = self._policy.build_read_filter(request.agent_name, root)
        only_directories = pattern.endswith("/")
        pattern = pattern.rstrip("/") or "*"

        async def find_paths(pattern: str) -> walker.FileList:
            kind: walker.EntryKind = "directories" if only_directories else "files" if "**" in pattern else "both"
            return await walker.find_paths(root, self._config.paths, pattern, kind, is_readable, MAX_MATCHES)

        found = await find_paths(pattern)
        if not found.paths and "/" not in pattern and pattern != "*":
            note = f"[Nothing matches at the top, so this is **/{pattern}.]\n"
            found = await find_paths(f"**/{pattern}")
        prefix = "" if base == "." else f"{base.rstrip('/')}/"
        paths = found.paths
        limit = f"at {MAX_MATCHES:,}" if len(paths) == MAX_MATCHES else f"after {walker.MAX_ENTRIES:,} files"
        stop_reason = "" if found.is_complete else f"The search was stopped {limit}"
        if not paths:
            return SearchReport(f"No files match. {stop_reason or _GITIGNORE_HINT}", summary="no files")
        total_text = pluralize(len(paths), "file")
        lines = [prefix + path for path in paths[:MAX_LISTED_RESULTS]]
        return SearchReport(
            note + _truncate_results(lines, len(paths), total_text, stop_reason, request.max_chars), summary=total_text
        )

    async def find_lines(
        self, request: SearchRequest, working_directory: Path, glob: str = "", context_line_count: int = 0
    ) -> SearchReport:
        name = request.target.name
        target = verify_target(request.target)
        if not target.exists():
            raise HarnessError(format_missing_file_error(request.target.path, name), "not_found")
        if target.is_dir():
            is_readable = self._policy.build_read_filter(request.agent_name, target)
        else:
            with open_regular_file(target, name) as file:
                start = file.read(SNIFF_BYTES) or b""
            if Encoding.detect(start).is_binary(start):
                raise HarnessError(f"{name} is a binary file; search it with bash.", "unsupported_file")
            is_readable = target.__eq__
        selection = await asyncio.to_thread(select_files, glob, target, working_directory, self._config.paths)
        found = await search_files(self._executor, self._config, request.pattern, selection, is_readable)
        if not found.matches:
            return SearchReport(
                f"No matches. {found.stop_reason or _GITIGNORE_HINT * target.is_dir()}".rstrip(), summary="no matches"
            )
        directory = f"{working_directory}/"
        total_text = pluralize(len(found.matches), "match", "matches")
        lines = _format_matches(
            found.matches[:MAX_LISTED_RESULTS], directory, min(context_line_count, MAX_CONTEXT_LINES)
        )
        summary = f"{total_text} in {pluralize(len({each.path for each in found.matches}), 'file')}"
        text = await asyncio.to_thread(
            _truncate_results, lines, len(found.matches), summary, found.stop_reason, request.max_chars
        )
        return SearchReport(text.removeprefix("--\n"), summary=total_text)

    async def list_directory(self, agent_name: str, real_path: Path, max_entries: int) -> tuple[str, ...]:
        is_readable = self._policy.build_read_filter(agent_name, real_path)
        found = await walker.find_paths(real_path, self._config.paths, "*", "both", is_readable, max_entries)
        return tuple(found.paths)

    async def list_files_printed_by_git(self, command: str, directory: Path, is_sandboxed: bool) -> tuple[str, ...]:
        return await self._policy.list_files_printed_by_git(command, directory, is_sandboxed)


def _format_matches(matches: Sequence[SearchMatch], directory: str, context: int) -> Iterator[str]:
    """Yield the text of each match. Context lines have dashes in place of colons, and no line is repeated."""
    for path, group in itertools.groupby(matches, lambda match: match.path):
        name = path.removeprefix(directory)
        found = {match.line: match.text for match in group}
        context_lines = read_context_lines(Path(path), found, context, MAX_EXCERPT_CHARS) if context else {}
        numbers = range(0)
        for line, following in itertools.pairwise([*found, sys.maxsize]):
            separator = "--\n" if context and (not numbers or line - context > numbers.stop) else ""
            numbers = range(max(line - context, numbers.stop), min(line + context + 1, following))
            yield separator + "\n".join(
                f"{name}:{line}:{found[line]}" if number == line else f"{name}-{number}-{context_lines[number]}"
                for number in numbers
                if number == line or number in context_lines
            )


def _truncate_results(lines: Iterable[str], total_count: int, total_text: str, stop_reason: str, max_chars: int) -> str:
    output_lines: list[str] = []
    for line in lines:
        if (max_chars := max_chars - len(line) - 1) < _FOOTER_RESERVED_CHARS and output_lines:
            break
        output_lines.append(line)
    if stop_reason or len(output_lines) < total_count:
        reason = stop_reason and f"{stop_reason}. "
        output_lines.append(f"[The first {len(output_lines):,} of {total_text}. {reason}Narrow the search for more.]")
    return replace_undecodable("\n".join(output_lines))
