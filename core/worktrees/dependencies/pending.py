"""Finds the installs that landed tasks call for and that the user's checkout has not had."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.installed_packages import has_requirement, read_install_time
from harness_tui.core.settings.files import write_private_file
from harness_tui.core.worktrees.dependencies.manifests import (
    Install,
    RequirementsByInstall,
    is_manifest_path,
    list_required_installs,
)
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES


class _TargetState(Struct):
    """The installs in one `node_modules` or virtual environment. Times are in nanoseconds since the epoch."""

    user_install_ns: int = 0  # the user's latest install before ours
    own_change_ns: int = 0  # a change until then is ours
    started_ns_by_command: dict[str, int] = {}  # of our latest successful run


class PendingInstalls:
    """An install is pending until we have run it, or an install by the user has provided its packages."""

    def __init__(self, worktrees: WorktreeManager, state_file: Path) -> None:
        self._worktrees = worktrees
        self._state_file = state_file
        self._installs_by_merge: dict[int, RequirementsByInstall] = {}
        self._running_targets: set[str] = set()

    async def list_pending(self, as_of_ns: int = 0) -> dict[Install, str]:
        """Return each install with the latest task that needs it.

        With `as_of_ns`, an install is also returned if its target has changed since then.
        """
        pending: dict[Install, str] = {}
        for merge_id, merge in reversed(self._worktrees.records.list_merges("landed", MAX_UNDOABLE_MERGES)):
            if not merge.landed_ns or not any(map(is_manifest_path, merge.files)):
                continue
            workspace = await self._worktrees.get_workspace()
            root = workspace.repository.root
            if merge_id not in self._installs_by_merge:
                trees = (merge.tree_before, merge.tree_after)
                with suppress(HarnessError):  # the user's git has pruned an object
                    self._installs_by_merge[merge_id] = await list_required_installs(workspace.git, root, *trees)
            for install, requirements in self._installs_by_merge.setdefault(merge_id, {}).items():
                changed_ns = read_install_time(root / install.target_path)
                is_installed = self._is_installed(root, install, requirements, merge.landed_ns, changed_ns)
                is_outdated = not is_installed or 0 < as_of_ns < changed_ns
                if is_outdated and (root / install.directory).is_dir():
                    pending[install] = merge.task
        return pending

    @contextmanager
    def track_install(self, root: Path, install: Install) -> Iterator[None]:
        """Enclose our run of `install`. Unless it raises, it covers the landings before its start, and no later one."""
        started_ns, target = time.time_ns(), install.target_path
        states = self._read_states()
        state = states.setdefault(target, _TargetState())
        if (changed_ns := read_install_time(root / target)) > state.own_change_ns:
            state.user_install_ns = changed_ns
        self._write_states(states)
        self._running_targets.add(target)
        try:
            yield
            state.started_ns_by_command[install.checkout_command] = started_ns
        finally:
            self._running_targets.remove(target)
            state.own_change_ns = read_install_time(root / target)
            self._write_states(states)

    def _is_installed(
        self, root: Path, install: Install, requirements: Sequence[tuple[str, str]], landed_ns: int, changed_ns: int
    ) -> bool:
        state = self._read_states().get(install.target_path, _TargetState())
        if state.started_ns_by_command.get(install.checkout_command, 0) >= landed_ns:
            return True
        is_user_change = changed_ns > state.own_change_ns and install.target_path not in self._running_targets
        return (changed_ns if is_user_change else state.user_install_ns) >= landed_ns and all(
            has_requirement(root / install.target_path, root / path, entry) for path, entry in requirements
        )

    def _read_states(self) -> dict[str, _TargetState]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._state_file.read_bytes(), type=dict[str, _TargetState])
        return {}

    def _write_states(self, states: dict[str, _TargetState]) -> None:
        write_private_file(self._state_file, msgspec.json.encode(states).decode())
