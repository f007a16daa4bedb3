"""Runs a check on a worker, or on this machine if its result depends on files that do not travel."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.checks import CheckCommand, CheckListener, CheckResult, TreeCheck
from harness_tui.core.host.interface import Host
from harness_tui.core.host.remote import RemoteHost, get_loss_error, translate_path
from harness_tui.core.merge.checks import missing_inputs
from harness_tui.core.merge.checks.paths import PathRedirector
from harness_tui.core.merge.checks.references import is_document
from harness_tui.core.text import format_list
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.workspace import Workspace

if TYPE_CHECKING:
    from harness_tui.core.cluster.slots import SlotAllocator

_MAX_HOST_ATTEMPTS = 5  # the check itself may be what ends its workers
_CACHE_PATH_PATTERN = re.compile(r"cache|\.py[co]$")


class ClusterCheckRunner:
    def __init__(self, session: Session, worktrees: WorktreeManager, slots: SlotAllocator) -> None:
        self._session = session
        self._worktrees = worktrees
        self._slots = slots
        self._unprovided_data: set[str] = set()  # that a worker lacked after the setup command
        self._required_paths: dict[str, list[str]] = {}  # by command: compiled or emptied files that a worker lacked

    async def run_check(
        self,
        check: TreeCheck,
        tasks: Sequence[str],
        listener: CheckListener,
        build_local_check: Callable[[], Awaitable[TreeCheck]],
    ) -> CheckResult:
        """Return the result of `check`, or of the result of `build_local_check` if a worker's would not count."""
        workspace = await self._worktrees.get_workspace()
        inputs = await missing_inputs.find_local_inputs(workspace, self._create_redirector(workspace), check)
        paths = [path for path in inputs.data if not check.setup or path in self._unprovided_data]
        if not (paths := paths or self._required_paths.get(check.command.text, [])):
            result = await self.run_in_slot(replace(check, expected_paths=inputs.paths), tasks, listener)
            if not (paths := await self._list_required_paths(workspace, check, inputs, result)):
                return replace(
                    result,
                    emptied_paths=tuple(map(workspace.format_path, result.emptied_paths)),
                    missing_inputs=tuple(map(workspace.format_path, result.missing_inputs)),
                )
        names, host = tuple(map(workspace.format_path, paths)), self._session.host
        listener(f"\n[The check runs on this machine, since the workers lack {format_list(names, 8)}.]\n")
        local_check = await self._adapt_to_host(await build_local_check(), tasks, host)
        return replace(await host.checks.run_on_tree(local_check, listener=listener), local_only_inputs=names)

    async def run_in_slot(self, check: TreeCheck, tasks: Sequence[str], listener: CheckListener) -> CheckResult:
        """A check has no effect outside its copy of the tree, so one whose worker is lost starts again on another."""
        generated_paths = (path for each in check.worktrees for path in each.generated_paths)
        needs_packages = (
            len(tasks) == 1 and not check.setup and not all(map(_CACHE_PATH_PATTERN.search, generated_paths))
        )
        attempt_count = 0
        while True:
            attempt_count += 1
            async with self._slots.use_check_slot(tasks, tasks[0] if needs_packages else "") as host:
                try:
                    host_check = await self._adapt_to_host(check, tasks, host)
                    result = await host.checks.run_on_tree(host_check, listener=listener)
                    if isinstance(host, RemoteHost):
                        return replace(result, worker_name=host.name)
                    return replace(result, missing_inputs=())
                except HarnessError:
                    if not (loss_error := get_loss_error(host)) or attempt_count == _MAX_HOST_ATTEMPTS:
                        raise
                    listener(f"\n[The check was interrupted, and starts again. {loss_error}]\n")

    async def _list_required_paths(
        self, workspace: Workspace, check: TreeCheck, inputs: missing_inputs.LocalInputs, result: CheckResult
    ) -> list[str]:
        """Return the paths that the worker of `result` lacked, and that may have decided `result`."""
        if data_paths := [path for path in inputs.data if path in result.missing_inputs]:
            self._unprovided_data.update(data_paths)
            return data_paths
        absent_paths = set(result.missing_inputs).difference(result.created_paths)
        secret_paths = list(filter(workspace.is_secret, result.emptied_paths))
        readable_secrets = () if check.command.is_sandboxed else secret_paths  # this machine's sandbox hides them too
        if paths := [
            *(path for path in inputs.modules if path in absent_paths),
            *(path for path in result.emptied_paths if path not in secret_paths and not is_document(path)),
            *sorted(await missing_inputs.select_used_paths(workspace, check, readable_secrets)),
        ]:
            self._required_paths[check.command.text] = paths
            return paths
        paths = [path for path in inputs.dependencies if path in absent_paths and result.has_passed]
        return paths if paths and await missing_inputs.may_have_skipped_tests(workspace, check, result, paths) else []

    async def _adapt_to_host(self, check: TreeCheck, tasks: Sequence[str], host: Host) -> TreeCheck:
        """Return `check` with only the worktrees on `host`, and with the host's path for the main checkout."""
        checkouts = [await self._worktrees.find_checkout(task) for task in tasks]
        roots = {each.root for each in checkouts if each and each.machine is host}
        check = replace(check, worktrees=tuple(each for each in check.worktrees if each.root in roots))
        workspace = await self._worktrees.get_workspace()
        if (host_root := translate_path(host, workspace.repository.root)) == workspace.repository.root:
            return check
        redirector = self._create_redirector(workspace)

        def translate_command(command: CheckCommand) -> CheckCommand:
            return replace(command, text=redirector.rewrite_text(command.text, host_root, lambda _: False))

        setup = check.setup and translate_command(check.setup)
        return replace(check, command=translate_command(check.command), setup=setup)

    def _create_redirector(self, workspace: Workspace) -> PathRedirector:
        return PathRedirector(workspace.repository.root, self._session.paths.home)
