"""Finds the errors that one agent's edits introduce, by having a language server analyse both versions."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.diagnostics import AnalysisScope, Diagnostic
from harness_tui.core.host.local.diagnostics.definitions import list_changed_definitions
from harness_tui.core.host.local.diagnostics.line_map import LineMap
from harness_tui.core.host.local.diagnostics.lsp.catalog import ServerLaunch, get_extension
from harness_tui.core.host.local.diagnostics.lsp.client import LanguageClient
from harness_tui.core.host.local.diagnostics.lsp.pool import ServerPool
from harness_tui.core.host.local.diagnostics.python_imports import omit_third_party_imports
from harness_tui.core.host.local.diagnostics.sources import (
    SourceSnapshot,
    iter_files_with_words,
    read_source,
    take_snapshot,
)
from harness_tui.core.host.local.diagnostics.syntax.checker import SyntaxRequest, check_syntax, has_parser
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.settings.paths import Paths

MAX_DEPENDENT_FILES = 12
_DEPENDENT_SEARCH_TIMEOUT_SECONDS = 3
_LATE_PUBLICATION_SECONDS = 60
_SYNTAX_ERROR_CODE = re.compile(r"invalid-syntax|syntax-error|1[01]\d\d")  # ty; rust-analyzer and gopls; TypeScript


class _Findings(Struct, frozen=True):
    errors: list[Diagnostic]
    snapshot: SourceSnapshot
    texts: Mapping[Path, str]


class ServerCheck:
    """The edits of one agent that one server has yet to report on.

    Each file's baseline is its text before the first of those edits. A further edit discards undelivered findings, so
    an error that is fixed before it could be reported never is.
    """

    def __init__(
        self, scope: AnalysisScope, launch: ServerLaunch, pool: ServerPool, policy: HostPolicy, paths: Paths
    ) -> None:
        self.scope = scope
        self.launch = launch
        self._task: asyncio.Task[None] | None = None
        self._failure = ""
        self._pool = pool
        self._policy = policy
        self._paths = paths
        self._baselines: dict[Path, str] = {}
        self._is_outdated = False
        self._findings: _Findings | None = None
        self._watch_deadline = 0.0

    @property
    def is_running(self) -> bool:
        return bool(self._task and not self._task.done())

    @property
    def is_pending(self) -> bool:
        return self.is_running or bool(self._baselines) or time.monotonic() < self._watch_deadline

    def add_changes(self, baselines: Mapping[Path, str]) -> None:
        """Check the files of `baselines` in the background, against those earlier texts."""
        self._baselines = {**baselines, **self._baselines}
        self._findings = None
        self._is_outdated = True
        if not self.is_running:
            self._task = asyncio.create_task(self._run_checks())

    def withdraw_change(self, path: Path) -> str | None:
        """Leave `path` out of the pending check, and return its baseline if it had one."""
        baseline = self._baselines.pop(path, None)
        if self._baselines or baseline is not None:
            self.add_changes({})
        return baseline

    async def wait_until_done(self, timeout: float) -> None:
        if self._task and timeout > 0:
            await asyncio.wait([self._task], timeout=timeout)

    async def repeat_if_outdated(self) -> None:
        """Discard the findings and check again if a file has changed since, as by a command."""
        if (findings := self._findings) and not await asyncio.to_thread(self._is_current, findings):
            self.add_changes({})

    def take_errors(self) -> list[Diagnostic]:
        if not (findings := self._findings):
            return []
        self._findings = None
        self._baselines = {}
        return findings.errors

    def take_failure(self) -> str:
        """Return why the last check failed, or "", once."""
        failure, self._failure = self._failure, ""
        return failure

    async def cancel(self) -> None:
        self._watch_deadline = 0
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _is_current(self, findings: _Findings) -> bool:
        snapshot = take_snapshot(self.launch.root, self.launch.settings.language_ids)
        return snapshot == findings.snapshot and all(read_source(path) == text for path, text in findings.texts.items())

    async def _run_checks(self) -> None:
        try:
            while self._is_outdated and self._baselines:
                await self._run_check()
        except (HarnessError, OSError) as error:
            self._failure = str(error)
            self._baselines = {}

    async def _run_check(self) -> None:
        scope = self.scope
        is_readable = self._policy.build_read_filter(scope.agent_name, scope.working_directory)
        async with self._pool.lease_server(self.launch, scope.agent_name) as server:
            self._is_outdated = False
            baselines = dict(self._baselines)
            should_scan = server.is_scan_due
            client = await server.connect(scope, should_scan)
            texts = await asyncio.to_thread(self._read_affected_files, baselines, is_readable)
            errors = await self._compare_versions(client, baselines, texts)
            if errors and not should_scan:  # they may come from the server's outdated view of other files
                snapshot = server.snapshot
                if (connected := await server.connect(scope)) is not client or server.snapshot != snapshot:
                    client = connected
                    errors = await self._compare_versions(client, baselines, texts)
            if errors and not server.has_python_environment:
                errors = await asyncio.to_thread(
                    omit_third_party_imports, errors, self.launch.root, server.snapshot.sources
                )
            if self._is_outdated:
                return
            if errors:
                self._findings = _Findings(errors, server.snapshot, texts)
                return
            self._baselines = {}
            if client.may_publish:
                self._watch_deadline = time.monotonic() + _LATE_PUBLICATION_SECONDS
                client.on_late_errors = lambda: self._recheck_changes(baselines)

    def _recheck_changes(self, baselines: Mapping[Path, str]) -> None:
        if time.monotonic() < self._watch_deadline:
            self._baselines |= baselines
            self.add_changes({})

    def _read_affected_files(
        self, baselines: Mapping[Path, str], is_readable: Callable[[Path], bool]
    ) -> dict[Path, str]:
        """Return the text of the edited files, and of some files that use a definition that the edits changed."""
        existing = (path for path in baselines if path.is_file() and is_readable(path))
        texts = {path: text for path in existing if (text := read_source(path)) is not None}
        names = {name for path, text in texts.items() for name in list_changed_definitions(baselines[path], text)}
        if not names:
            return texts
        extensions = self.launch.settings.language_ids
        users = iter_files_with_words(
            self.launch.root,
            self._paths,
            names,
            lambda name: get_extension(name, extensions),
            is_readable,
            _DEPENDENT_SEARCH_TIMEOUT_SECONDS,
        )
        candidates = list(islice((each for each in users if each[0] not in texts), 10 * MAX_DEPENDENT_FILES))
        stems = {path.stem for path in texts}
        candidates.sort(key=lambda each: -sum(word in each[1] for word in names) - 5 * any(s in each[1] for s in stems))
        return texts | dict(candidates[:MAX_DEPENDENT_FILES])

    async def _compare_versions(
        self, client: LanguageClient, baselines: Mapping[Path, str], texts: Mapping[Path, str]
    ) -> list[Diagnostic]:
        """The earlier version is analysed only if the current one has errors that it could have had too."""
        after = {path: errors for path, errors in (await client.collect_errors(texts)).items() if errors}
        old_texts = {path: baselines.get(path, text) for path, text in texts.items()}
        if self._is_outdated or not any(old_texts[path] for path in after):
            return [error for errors in after.values() for error in errors]
        before = await client.collect_errors(old_texts)

        def select_new_errors() -> list[Diagnostic]:
            # A syntax error hides other errors, also in dependent files, so only changed lines can be compared.
            edited_paths = baselines.keys() & texts.keys()
            unparsed_paths = {
                path
                for path in edited_paths
                if _had_syntax_error(path, old_texts[path], before[path], after.get(path, ()))
            }
            if unparsed_paths == edited_paths:
                unparsed_paths = set(texts)
            new_errors = []
            for path, errors in after.items():
                lines = LineMap(old_texts[path], texts[path])
                skipped_lines = lines.unchanged_new_lines if path in unparsed_paths else ()
                candidates = lines.select_new_errors(before[path], errors)
                new_errors += [error for error in candidates if error.line not in skipped_lines]
            return new_errors

        return await asyncio.to_thread(select_new_errors)


def _had_syntax_error(path: Path, old_text: str, before: Sequence[Diagnostic], after: Sequence[Diagnostic]) -> bool:
    """Return whether `old_text` did not parse. Without a built-in parser, the server's codes must show a repair."""
    if before and has_parser(path):
        return not check_syntax(SyntaxRequest(str(path), "", old_text)).is_valid
    old_count, new_count = (
        sum(bool(_SYNTAX_ERROR_CODE.fullmatch(error.code)) for error in errors) for errors in (before, after)
    )
    return old_count > new_count
