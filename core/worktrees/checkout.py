"""One task's worktree: its stored record, and the commits and merges that change it. Its host has the files."""

from collections.abc import Callable, Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.interface import Host
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.trees import diff_trees, make_tree, resolve_tree
from harness_tui.core.host.remote import translate_path
from harness_tui.core.host.worktrees import (
    TreeChange,
    UntrackedFiles,
    WorktreeSnapshot,
    WorktreeSpec,
    WorktreeStatus,
)
from harness_tui.core.locks import InterprocessLock
from harness_tui.core.text import format_list
from harness_tui.core.worktrees import missing_files, three_way_merge
from harness_tui.core.worktrees.git_store.repository import SAVED_REFS
from harness_tui.core.worktrees.store import MAX_UNDOABLE_MERGES, MergeRecord, WorktreeRecord, WorktreeStore
from harness_tui.core.worktrees.workspace import Workspace
from harness_tui.core.worktrees.writer_tracker import WriterTracker


class TaskCheckout:
    """The caller of every method that changes the worktree holds `lock`."""

    def __init__(
        self,
        workspace: Workspace,
        machine: Host,
        records: WorktreeStore,
        record: WorktreeRecord,
        report: Callable[[str], None],
    ) -> None:
        """`report` receives a sentence about each file that is moved out of the worktree or restored in it."""
        self.task = record.task
        self.name = record.name
        self.workspace = workspace
        self.report_recovery = report
        self._records = records
        self._git = workspace.git
        self.set_machine(machine)
        self.lock = InterprocessLock(workspace.state_directory / f"wt-{record.name}.lock")
        self.ref = f"refs/heads/{record.branch}"
        self.latest_snapshot: WorktreeSnapshot | None = None
        self._writers = WriterTracker()
        self.is_inspected = False  # for files that a power failure emptied
        self.suspect_paths: tuple[str, ...] = ()  # found empty then; they are not committed while they stay empty
        self.confirmed_reverts: set[str] = set()  # files whose uncommitted changes the agent means to discard
        self.reported_secret_paths: set[str] = set()  # files that the agent knows cannot land
        self.needs_provisioning = False  # provisioned files may have been emptied or deleted
        self.needs_setup = False  # it was recreated on another machine

    def set_machine(self, machine: Host) -> None:
        """Direct further operations to `machine`. No file is moved."""
        self.machine = machine
        self.host = machine.worktrees
        self.root = translate_path(machine, self.workspace.worktrees_directory) / self.name
        self.working_directory = self.root / self.workspace.repository.prefix  # where its agent works

    @property
    def record(self) -> WorktreeRecord:
        if record := self._records.find_worktree(self.task):
            return record
        raise HarnessError(
            f"The worktree of {self.task} was removed; claim the task again to get a new one.", "not_found"
        )

    @property
    def spec(self) -> WorktreeSpec:
        """The first argument of each operation of `host`."""
        record = self.record
        return WorktreeSpec(
            self.name,
            self.root,
            self.ref,
            record.head,
            self.workspace.repository.prefix,
            record.provisioned_paths,
            record.artifact_stamps,
            self.suspect_paths,
            record.written_ignored_paths,
        )

    def update_record(self, *, durable: bool = False, **changes: object) -> None:
        self._records.update(self.task, durable=durable, **changes)

    async def get_status(self) -> WorktreeStatus:
        return await self.host.get_status(self.spec)

    async def list_untracked_files(self) -> UntrackedFiles:
        return await self.host.list_untracked_files(self.spec)

    async def get_commit_tree(self, commit: str) -> str:
        return await resolve_tree(self._git, commit)

    def format_paths(self, paths: Sequence[str]) -> str:
        return format_list(map(self.workspace.format_path, paths), 8)

    async def take_snapshot(self) -> WorktreeSnapshot:
        self.latest_snapshot = await self.host.take_snapshot(self.spec)
        return self.latest_snapshot

    def list_undoable_merges(self) -> list[MergeRecord]:
        """Return the latest landings of all tasks, newest first."""
        return [record for _, record in self._records.list_merges("landed", MAX_UNDOABLE_MERGES)]

    def begin_change(self, is_running: Callable[[], bool] = lambda: False) -> None:
        """Count deletions as the task's work, until a snapshot that starts after `is_running` has returned False."""
        if self.machine.is_local:
            self._writers.add_writer(is_running)
            if self.record.idle_since_ns:
                self.update_record(idle_since_ns=0)

    def get_idle_time(self, time_ns: int) -> int:
        """Return `time_ns` as a value for `idle_since_ns`, or 0 if the task may be changing files."""
        return time_ns if self.machine.is_local and self._writers.is_idle() else 0

    async def _take_work_snapshot(self) -> tuple[WorktreeSnapshot, Callable[[], int]]:
        """Take a snapshot after restoring external deletions. The function returns its `idle_since_ns`."""
        was_idle, start_count = self._writers.is_idle(), self._writers.start_count
        snapshot, record = await self.take_snapshot(), self.record
        is_guarded = record.idle_since_ns and record.state in ("ready", "landed")
        if is_guarded and (paths := await missing_files.restore_external_deletions(self, snapshot.tree)):
            self.needs_provisioning = True
            self.report_recovery(
                f"{self.format_paths(paths)} was deleted while none of the task's commands ran, and is restored."
            )
            snapshot = await self.take_snapshot()

        def get_idle_time() -> int:
            return (
                self.get_idle_time(snapshot.started_ns) if was_idle and start_count == self._writers.start_count else 0
            )

        return snapshot, get_idle_time

    async def back_up_files(self) -> str:
        """Record the current files, from which a deleted worktree is restored. Return their tree if it has changed."""
        snapshot, get_idle_time = await self._take_work_snapshot()
        await self.back_up_ignored_files()
        record = self.record
        has_changed = snapshot.tree != (record.backup_tree or await self.get_commit_tree(record.head))
        if has_changed or self.machine.is_local:
            backup_tree = snapshot.tree if has_changed else record.backup_tree
            self.update_record(backup_tree=backup_tree, idle_since_ns=get_idle_time())
        return snapshot.tree if has_changed else ""

    async def back_up_ignored_files(self) -> None:
        """Copy the ignored files that a file tool has written into the private store."""
        if paths := self.record.written_ignored_paths:
            tree, record = await self.host.store_ignored_files(self.spec), self.record
            if tree != record.ignored_tree and paths == record.written_ignored_paths:  # or a later call has more files
                self.update_record(ignored_tree=tree)

    async def snapshot_tree(self) -> str:
        """Return the tree of the worktree's current files."""
        return (await self.take_snapshot()).tree

    async def commit(self, message: str) -> tuple[str, str]:
        """Commit the files with `message`, after any commits of the agent. Return the commit and its tree."""
        pack_stamp = self.workspace.store.get_pack_stamp()
        try:
            return await self._commit_once(message)
        except GitError:
            if pack_stamp == self.workspace.store.get_pack_stamp():
                raise
            return await self._commit_once(message)  # a concurrent garbage collection deleted an indexed object

    async def _commit_once(self, message: str) -> tuple[str, str]:
        status = await self.get_status()
        if fork_point := await self.find_fork_point(status):
            await self._merge_base_into_files(fork_point)
        snapshot, get_idle_time = await self._take_work_snapshot()
        await self.back_up_ignored_files()
        record = self.record
        head = record.head
        parents = dict.fromkeys(filter(None, (head, status.branch_commit, status.head_commit)))
        if len(parents) > 1 or snapshot.tree != await self.get_commit_tree(head):
            head = await self._git.create_commit(snapshot.tree, parents, message)
            async with self.workspace.store.objects.retain_objects([head], base_commit=record.head):
                self.update_record(
                    durable=True,
                    head=head,
                    synced_ns=snapshot.started_ns,
                    backup_tree="",
                    idle_since_ns=get_idle_time(),
                )
        elif record.backup_tree or not record.idle_since_ns:
            self.update_record(backup_tree="", idle_since_ns=get_idle_time())
        if fork_point or head != record.head:
            await self.host.set_head(self.spec)
        return head, snapshot.tree

    async def find_fork_point(self, status: WorktreeStatus) -> str:
        """Return the common ancestor of the worktree's HEAD and `record.base`, or "" if HEAD contains the base.

        Unrelated histories give the empty tree.
        """
        record = self.record
        if status.state != "intact" or status.head_commit == record.head:
            return ""
        if not status.head_commit:
            return "" if status.is_head_attached else await make_tree(self._git, {})
        ancestor = await self._git.read_output("merge-base", record.base, status.head_commit, ok_exit_codes=(0, 1, 128))
        return "" if ancestor == record.base else ancestor or await make_tree(self._git, {})

    async def _merge_base_into_files(self, fork_point: str) -> None:
        """Restore what a checkout or reset removed. Otherwise its absence would count as the task's work."""
        if paths := await self.merge_into_files(fork_point, self.record.base):
            self.report_recovery(
                f"HEAD left {self.record.branch}, which removed the workspace's changes to "
                f"{self.format_paths(paths)}. They are merged into the worktree again."
            )

    async def save_commit(self, commit: str) -> str:
        """Keep `commit` and its history under a new ref in the private store, and return the ref's name."""
        ref, store = f"{SAVED_REFS}/{self.name}-{commit[:8]}", self.workspace.store
        async with store.objects.retain_objects([commit], base_commit=self.record.head):
            await store.set_ref(ref, commit)
        return ref

    async def merge_snapshot(
        self, snapshot: str, *, abort_on_conflict: bool = False
    ) -> three_way_merge.ThreeWayMergeResult | None:
        """Merge the workspace tree `snapshot` into the committed work. Return None if it is already the base.

        With `abort_on_conflict`, a conflict leaves the worktree unchanged.
        """
        record = self.record
        await self.workspace.store.synchronize()
        if snapshot == await self.get_commit_tree(record.base):
            return None
        theirs = await self._git.create_commit(snapshot, [record.base], "The workspace")
        if record.head == record.base:
            await self._advance_head(theirs, theirs, ())
            return three_way_merge.ThreeWayMergeResult(snapshot, {}, ())
        merge = await three_way_merge.merge_commits(self._git, record.head, theirs)
        if not (merge.conflicted_paths and abort_on_conflict):
            tree = await three_way_merge.resolve_with_theirs(self._git, merge.tree, merge.unmergeable_changes)
            merged = await self._git.create_commit(tree, [record.head, theirs], f"Merge the workspace into {self.task}")
            await self._advance_head(merged, theirs, merge.conflicted_paths)
        return merge

    async def _advance_head(self, head: str, base: str, conflicts: Sequence[str]) -> None:
        """Move the worktree to `head`, whose first parent is the current head.

        The files are staged first, so a full disk normally fails the merge before anything has changed.
        """
        record = self.record
        conflicts = tuple(dict.fromkeys([*record.conflicts, *conflicts]))
        modified_paths = await self.host.stage_changes(self.spec, await diff_trees(self._git, record.head, head))
        async with self.workspace.store.objects.retain_objects([head], base_commit=record.head):
            self.update_record(durable=True, head=head, base=base, conflicts=conflicts, state="merging", backup_tree="")
        is_interrupted = bool(modified_paths or await self.host.install_changes(self.spec))
        await self.finish_merge(is_interrupted)

    async def finish_merge(self, is_interrupted: bool) -> None:
        """With `is_interrupted`, each file may be the old version, the new one, or an edit of either."""
        if is_interrupted:
            head = self.record.head
            await self.merge_into_files(f"{head}^", head)
        await self.host.set_head(self.spec, reset_index=True)
        self.update_record(state="ready")

    async def merge_into_files(self, ancestor: str, target: str) -> list[str]:
        """Merge the changes from `ancestor` to `target` into the worktree's files, and return the written paths."""
        record, current = self.record, await self.snapshot_tree()
        merge = await three_way_merge.merge_trees(self._git, ancestor, current, target)
        if merge.conflicted_paths:
            commit = await self._git.create_commit(current, [record.head], "Before a repeated merge")
            ref = await self.save_commit(commit)
            self.update_record(conflicts=tuple(dict.fromkeys([*record.conflicts, *merge.conflicted_paths])))
            self.report_recovery(
                f"A repeated merge conflicts with later edits to {self.format_paths(merge.conflicted_paths)}. "
                f"The files as they were before are saved as {ref}."
            )
        tree = await three_way_merge.resolve_with_theirs(self._git, merge.tree, merge.unmergeable_changes)
        changes = await diff_trees(self._git, current, tree)
        await self.write_changes(changes)
        return [change.path for change in changes]

    async def apply_edits(self, changes: Sequence[TreeChange]) -> bool:
        """Write `changes`, or write nothing and return False if one of their files differs from its old version."""
        return not await self._try_write(changes)

    async def write_changes(self, changes: Sequence[TreeChange]) -> None:
        """Write `changes`. An unexpected file, such as an ignored one, is saved first."""
        if paths := await self._try_write(changes):
            directory = await self.host.move_files(self.spec, paths)
            self.report_recovery(f"A merge had to replace {self.format_paths(paths)}, which is saved in {directory}.")
            changes = [change._replace(old_version="") if change.path in paths else change for change in changes]
            if paths := await self._try_write(changes):
                raise HarnessError(f"{self.format_paths(paths)} keeps changing in the worktree.", "file_changed")

    async def _try_write(self, changes: Sequence[TreeChange]) -> tuple[str, ...]:
        if not all(change.new_version for change in changes):
            self.begin_change()
        return await self.host.stage_changes(self.spec, changes) or await self.host.install_changes(self.spec)

    async def exclude_files_added_since(self, tree: str) -> None:
        """Exclude the files that are not in `tree` from the work, until they are modified."""
        changes = await diff_trees(self._git, tree, await self.snapshot_tree())
        states = await self.host.stat_files(self.spec, [change.path for change in changes if not change.old_version])
        stamps = {path: state.signature for path, state in states.items()}
        self.update_record(artifact_stamps=self.record.artifact_stamps | stamps)
        await self.host.remove_from_index(self.spec, list(stamps))
