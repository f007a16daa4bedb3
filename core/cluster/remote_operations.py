"""The groups of `Host` operations on a worker, as the engine calls them. See `core/host/` for each operation."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from harness_tui.core.cluster.call_batching import CallBatcher, Query
from harness_tui.core.cluster.object_transfer import ObjectTransfer
from harness_tui.core.host.checks import CheckListener, CheckResult, CheckStarted, TreeCheck
from harness_tui.core.host.cluster.transport.interface import LeaseLostError
from harness_tui.core.host.commands import CommandSpec, EnvOverrides, JobResult, ProcessResult, ShellResult
from harness_tui.core.host.files import ChangePreview, ChangeRequest, ChangeResult, FileTarget
from harness_tui.core.host.interface import Host
from harness_tui.core.host.local.files.unicode_paths import has_other_spellings
from harness_tui.core.host.search import SearchRequest
from harness_tui.core.host.worktrees import SavedFiles, TreeChange, WorktreeSnapshot, WorktreeSpec, WorktreeStatus
from harness_tui.core.settings.config import Config

WorkerCall = Callable[..., Awaitable[Any]]
"""Calls the method of the worker's service that its first argument names."""


class RemoteOperations:
    """Forwards each operation that a subclass does not define."""

    def __init__(self, group_name: str, call_worker: WorkerCall) -> None:
        self._group_name = group_name
        self._call_worker = call_worker

    def __getattr__(self, operation_name: str) -> WorkerCall:
        return partial(self._forward, operation_name)

    async def _forward(self, operation_name: str, /, *args: Any, **kwargs: Any) -> Any:
        return await self._call_worker(f"{self._group_name}.{operation_name}", *args, **kwargs)


class RemoteReadOperations(RemoteOperations):
    """Files and search. Skills and stored tool results are read where they are, on the engine's machine."""

    def __init__(
        self, group_name: str, call_worker: WorkerCall, engine_host: Host, is_engine_path: Callable[[Path], bool]
    ) -> None:
        super().__init__(group_name, call_worker)
        self._engine_operations = getattr(engine_host, group_name)
        self._is_engine_path = is_engine_path

    async def _forward(self, operation_name: str, /, *args: Any, **kwargs: Any) -> Any:
        if operation_name in ("resolve_symlinks", "read_page", "find_files", "find_lines"):
            target: Path | FileTarget = args[0].target if isinstance(args[0], SearchRequest) else args[0]
            if self._is_engine_path(target if isinstance(target, Path) else target.path):
                return await getattr(self._engine_operations, operation_name)(*args, **kwargs)
        return await super()._forward(operation_name, *args, **kwargs)


class RemoteFileOperations(RemoteReadOperations):
    def __init__(
        self, call_worker: WorkerCall, batcher: CallBatcher, engine_host: Host, is_engine_path: Callable[[Path], bool]
    ) -> None:
        super().__init__("files", call_worker, engine_host, is_engine_path)
        self._batcher = batcher

    async def resolve_spelling(self, raw_path: str, directory: Path) -> str:
        if not has_other_spellings(raw_path):
            return raw_path
        return cast(str, await self._forward("resolve_spelling", raw_path, directory))

    async def apply_change(
        self,
        request: ChangeRequest,
        approved: ChangePreview | None = None,
        *,
        listener: Callable[[ChangeResult], object],
    ) -> None:
        def receive_result(result: ChangeResult) -> None:
            # The file keeps this version unless a hook runs, which discards the stored result.
            query = Query("files.get_digest_if_changed", (request.target.real_path, result.version))
            self._batcher.store_result(query, None)
            listener(result)

        await self._forward("apply_change", request, approved, listener=receive_result)


class RemoteCommandOperations(RemoteOperations):
    """The worker redacts its own credentials from output. The user's, which it does not know, are redacted here."""

    def __init__(self, call_worker: WorkerCall, config: Config, translate_path: Callable[[Path], Path]) -> None:
        super().__init__("commands", call_worker)
        self._translate_path = translate_path
        self._config = config

    async def run_program(self, argv: Sequence[str], cwd: Path, **options: Any) -> ProcessResult:
        options["env"] = self._remove_keys(options.get("env"))
        return cast(ProcessResult, await self._forward("run_program", argv, cwd, **options))

    async def start_command(self, spec: CommandSpec) -> int:
        spec = replace(spec, env=self._remove_keys(spec.env), log_path=self._translate_path(spec.log_path))
        try:
            return cast(int, await self._forward("start_command", spec))
        except LeaseLostError as error:
            raise _describe_interruption(error, "") from None

    async def wait_for_result(
        self, command_id: int, timeout: float | None, max_chars: int, *, listener: Callable[[str], object] | None = None
    ) -> ShellResult | None:
        redact, output_tail = self._config.redactor.redact, ""

        def receive_output(text: str) -> None:
            nonlocal output_tail
            output_tail = (output_tail + text)[-max_chars:]
            if listener:
                listener(redact(text))

        try:
            result: ShellResult | None = await self._forward(
                "wait_for_result", command_id, timeout, max_chars, listener=receive_output
            )
        except LeaseLostError as error:
            raise _describe_interruption(error, redact(output_tail)[-max_chars // 2 :]) from None
        return result and replace(result, text=redact(result.text))

    async def take_partial_output(self, command_id: int, max_chars: int) -> str:
        return await self._read_output("take_partial_output", command_id, max_chars)

    async def detach_command(self, command_id: int) -> None:
        with suppress(LeaseLostError):
            await self._forward("detach_command", command_id)

    async def wait_for_job(self, command_id: int, timeout: float | None = None) -> JobResult:
        try:
            return cast(JobResult, await self._forward("wait_for_job", command_id, timeout))
        except LeaseLostError as error:
            return JobResult(None, f"{error} The job is not run again.", is_lost=True)

    async def stop_command(self, command_id: int) -> None:
        with suppress(LeaseLostError):  # the end of a lease stops its commands
            await self._forward("stop_command", command_id)

    async def read_log_tail(self, log_path: Path, max_bytes: int) -> str:
        return await self._read_output("read_log_tail", log_path, max_bytes)

    async def follow_job(
        self, command_id: int, log_path: Path, max_bytes: int, *, listener: Callable[[str], object]
    ) -> None:
        redact = self._config.redactor.redact
        with suppress(LeaseLostError):
            await self._forward(
                "follow_job", command_id, log_path, max_bytes, listener=lambda text: listener(redact(text))
            )

    async def _read_output(self, operation_name: str, *args: object) -> str:
        try:
            return self._config.redactor.redact(await self._forward(operation_name, *args))
        except LeaseLostError:
            return ""

    def _remove_keys(self, env: EnvOverrides | None) -> EnvOverrides:
        """A SessionStart hook or a plugin may have added one of the user's credentials."""
        config = self._config
        return {
            name: value
            for name, value in (env or {}).items()
            if not value or (name not in config.key_names and config.redactor.redact(value) == value)
        }


def _describe_interruption(error: LeaseLostError, output: str) -> LeaseLostError:
    notice = f"[The command was interrupted, and is not run again; it may have had some of its effects. {error}]"
    return type(error)(f"{output.rstrip()}\n{notice}".lstrip("\n"))


class RemoteWorktreeOperations(RemoteOperations):
    """Sends the objects that an operation's arguments name, and fetches those of its result."""

    def __init__(
        self, call_worker: WorkerCall, batcher: CallBatcher, transfer: ObjectTransfer, worker_name: str
    ) -> None:
        super().__init__("worktrees", call_worker)
        self._batcher = batcher
        self._transfer = transfer
        self._worker_name = worker_name

    async def _forward(self, operation_name: str, /, *args: Any, **kwargs: Any) -> Any:
        if args and operation_name != "remove_worktree":
            await self._transfer.send_revisions(args[0].head)
        return await super()._forward(operation_name, *args, **kwargs)

    async def restore_worktree(self, worktree: WorktreeSpec, tree: str) -> int:
        await self._transfer.send_revisions(worktree.head, tree)
        return cast(int, await self._forward("restore_worktree", worktree, tree))

    async def provision_worktree(
        self, worktree: WorktreeSpec, untracked_paths: Sequence[str], copy_paths: Sequence[str]
    ) -> tuple[str, ...]:
        return ()  # ignored files never leave the engine's machine

    async def get_status(self, worktree: WorktreeSpec) -> WorktreeStatus:
        status: WorktreeStatus = await self._forward("get_status", worktree)
        for commit in {status.branch_commit, status.head_commit}:
            await self._transfer.fetch_commit(commit, worktree.head)
        return status

    async def take_snapshot(self, worktree: WorktreeSpec) -> WorktreeSnapshot:
        base_trees = await self._transfer.list_base_trees(worktree.head)
        snapshot, pack, status = await self._forward("export_snapshot", worktree, base_trees)
        self._batcher.store_result(Query("worktrees.get_status", (worktree,)), status)
        if pack:
            await self._transfer.store_tree(snapshot.tree, pack)
        return cast(WorktreeSnapshot, snapshot)

    async def has_missing_files(self, worktree: WorktreeSpec, tree: str, since_ns: int) -> bool:
        await self._transfer.send_revisions(worktree.head, tree)
        return cast(bool, await self._forward("has_missing_files", worktree, tree, since_ns))

    async def store_ignored_files(self, worktree: WorktreeSpec) -> str:
        tree: str = await self._forward("store_ignored_files", worktree)
        if tree:
            await self._transfer.fetch_tree(tree, worktree.head)
        return tree

    async def stage_changes(self, worktree: WorktreeSpec, changes: Sequence[TreeChange]) -> tuple[str, ...]:
        changes = await self._transfer.send_changes(changes)
        return cast(tuple[str, ...], await self._forward("stage_changes", worktree, changes))

    async def save_untracked_files(self, worktree: WorktreeSpec, tree: str, limit_output: bool) -> SavedFiles:
        saved: SavedFiles = await self._forward("save_untracked_files", worktree, tree, limit_output)
        await self._transfer.fetch_tree(saved.tree, tree)
        return replace(saved, description=saved.description and f" On {self._worker_name}:{saved.description}")


class RemoteCheckOperations(RemoteOperations):
    def __init__(self, call_worker: WorkerCall, transfer: ObjectTransfer, config: Config) -> None:
        super().__init__("checks", call_worker)
        self._transfer = transfer
        self._config = config

    async def run_on_tree(self, check: TreeCheck, *, listener: CheckListener | None = None) -> CheckResult:
        await self._transfer.send_revisions(check.base, check.tree)
        result = await self._forward("run_on_tree", replace(check, copy_patterns=()), listener=listener)
        await self._transfer.fetch_tree(result.tree, check.tree)
        emptied_paths = await self._call_worker("objects.list_emptied_paths", check.tree)
        return replace(result, emptied_paths=tuple(emptied_paths))

    async def _forward(self, operation_name: str, /, *args: Any, **kwargs: Any) -> CheckResult:
        redact, listener = self._config.redactor.redact, kwargs.pop("listener", None)

        def receive_event(event: str | CheckStarted) -> None:
            if listener:
                listener(redact(event) if isinstance(event, str) else event)

        result: CheckResult = await super()._forward(operation_name, *args, **kwargs, listener=receive_event)
        return replace(result, process_result=replace(result.process_result, text=redact(result.output)))
