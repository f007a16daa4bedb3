"""Implements `FileOperations` on this machine."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.core.host import path_lookup
from harness_tui.core.host.files import (
    ChangePreview,
    ChangeRequest,
    ChangeResult,
    FilePage,
    FileTarget,
    FileVersion,
    MentionList,
    PathInfo,
)
from harness_tui.core.host.local.files import changes, mentions, pages, unicode_paths
from harness_tui.core.host.local.files.encoding import read_file_bytes
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.policy import HostPolicy
from harness_tui.core.locks import run_shielded
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.files import read_text
from harness_tui.core.settings.paths import resolve_symlinks

_MAX_SYNC_WRITE_BYTES = 2**18  # a smaller write is faster than a thread handoff


def verify_target(target: FileTarget) -> Path:
    """Return `target.real_path`. Raises `HarnessError` if a symlink was retargeted since the authorisation."""
    if resolve_symlinks(target.path) != target.real_path:
        raise HarnessError(f"{target.path} was pointed elsewhere while this call waited; call again.", "file_changed")
    return target.real_path


class LocalFileOperations:
    """See `FileOperations` for each method."""

    def __init__(self, config: Config, executor: Executor, policy: HostPolicy) -> None:
        self._config = config
        self._executor = executor
        self._policy = policy
        self._write_lock = asyncio.Lock()  # excludes other agents between the digest comparison and the write

    async def resolve_symlinks(self, path: Path) -> Path:
        return resolve_symlinks(path)

    async def resolve_spelling(self, raw_path: str, directory: Path) -> str:
        if not unicode_paths.has_other_spellings(raw_path):
            return raw_path
        return await asyncio.to_thread(unicode_paths.resolve_spelling, raw_path, directory, self._config.paths)

    async def resolve_paths(self, paths: Sequence[str]) -> Mapping[str, PathInfo]:
        infos = {path: self._describe_path(path) for path in {*paths, *map(os.path.normpath, paths)}}
        real_paths = {info.real_path for info in infos.values()}
        return infos | {path: self._describe_path(path) for path in real_paths - infos.keys()}

    def _describe_path(self, path: str) -> PathInfo:
        if "\0" in path:
            return PathInfo(os.path.normpath(path))
        return PathInfo(
            path_lookup.get_real_path(path),
            path_lookup.get_entry_size(path),
            path_lookup.exists(path),
            path_lookup.is_file(path),
            path_lookup.is_directory(path),
            self._policy.is_secret_file(path),
        )

    async def expand_glob(self, pattern: str, directory: Path, max_matches: int) -> Sequence[str]:
        return await asyncio.to_thread(path_lookup.expand_glob, pattern, directory, max_matches)

    async def resolve_mentions(self, text: str, directory: Path, agent_names: Sequence[str]) -> MentionList:
        return await asyncio.to_thread(mentions.resolve_mentions, text, directory, self._config.paths, agent_names)

    async def read_page(
        self, target: FileTarget, max_chars: int, first_line: int = 1, max_lines: int | None = None
    ) -> FilePage:
        name = target.name
        if (path := verify_target(target)).is_dir():
            raise HarnessError(f"{name} is a directory; list it with glob, as {Path(name) / '*'}.", "unsupported_file")
        try:
            page = await asyncio.to_thread(pages.read_page, path, name, max_chars, first_line, max_lines)
        except FileNotFoundError:
            raise HarnessError(pages.format_missing_file_error(target.path, name), "not_found") from None
        if page:
            return page
        from harness_tui.core.host.local.files import pdfs
        from harness_tui.core.host.local.processes.python_call import call_in_child

        request = pdfs.PdfRequest(os.fsencode(path), name, max_chars, first_line, max_lines)
        return await call_in_child(self._executor, pdfs.read_pdf, request, pdfs.TIMEOUT_SECONDS)

    async def read_text(self, path: Path, max_bytes: int) -> str | None:
        return read_text(path, max_bytes)

    async def preview_change(self, request: ChangeRequest) -> ChangePreview:
        return (await asyncio.to_thread(changes.plan_change, request, self._config)).preview

    async def apply_change(
        self,
        request: ChangeRequest,
        approved: ChangePreview | None = None,
        *,
        listener: Callable[[ChangeResult], object],
    ) -> None:
        target = request.target
        plan = await asyncio.to_thread(changes.plan_change, request, self._config, approved)
        async with self._write_lock:
            if len(plan.new_content) <= _MAX_SYNC_WRITE_BYTES:
                changes.write_plan(target, plan)
            else:
                try:
                    await run_shielded(asyncio.to_thread(changes.write_plan, target, plan))
                except asyncio.CancelledError:
                    listener(plan.result)
                    raise
        listener(replace(plan.result, version=_read_version(target.real_path)))

    async def get_digest_if_changed(self, real_path: Path, version: FileVersion) -> str | None:
        with suppress(OSError, HarnessError):
            if _read_version(real_path) not in (version, None):
                return pages.compute_digest(read_file_bytes(real_path, real_path.name) or b"")
        return None

    async def record_agent_write(self, path: Path) -> None:
        self._policy.record_agent_write(os.path.realpath(path))

    async def scan_for_secrets(self, checkout: Path) -> None:
        await self._policy.scan_for_secrets(checkout)

    async def list_known_secrets(self) -> Sequence[str]:
        return self._policy.list_known_secrets()


def _read_version(path: Path) -> FileVersion | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ctime_ns, status.st_size
