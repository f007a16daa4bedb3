"""Rewinds the files, the conversation or both to before one of the user's messages."""

from __future__ import annotations

import asyncio
import bisect
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.checkpoints.build_artifacts import BuildArtifactMatcher
from harness_tui.core.checkpoints.recorder import CheckpointRecorder
from harness_tui.core.checkpoints.store import AGENT_AUTHOR, EXTERNAL_AUTHOR, REWIND_AUTHOR
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.staged_write import StagedWrite, read_current_versions
from harness_tui.core.host.local.git.trees import TreeChange, format_changes_patch, format_git_path
from harness_tui.core.locks import run_shielded
from harness_tui.core.models.messages import UserMessage, create_note
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.text import format_list, pluralize

_UNDO_STATE_KEY = "rewind"


class RewindPoint(Struct, frozen=True):
    entry_id: int
    text: str  # as the user typed it
    file_count: int  # that were changed in its turn


class FileRevert(Struct, frozen=True):
    change: TreeChange  # from the current version to the earlier one
    display_path: str
    conflict_reason: str = ""  # why it is skipped by default


class RewindPlan(Struct, frozen=True):
    entry_id: int  # 0 for an undo of the latest rewind
    reverts: tuple[FileRevert, ...]
    diff: str  # of the reverts without a conflict
    conflict_diff: str
    message_count: int  # user messages that are removed or restored
    incomplete_reason: str = ""  # what it cannot restore


class _UndoState(Struct, frozen=True):
    """The data needed to undo the latest rewind."""

    rewind_marker: int = msgspec.field(default=0, name="mark")
    message_count: int = msgspec.field(default=0, name="messages")
    changes_json: str = msgspec.field(default="[]", name="changes")


class Rewinder:
    def __init__(self, session: Session, checkpoints: CheckpointRecorder) -> None:
        self._session = session
        self._checkpoints = checkpoints

    @property
    def can_undo(self) -> bool:
        return self._undo_state != _UndoState()

    @property
    def _undo_state(self) -> _UndoState:
        return self._session.load_value(_UNDO_STATE_KEY, _UndoState, _UndoState())

    async def list_points(self) -> list[RewindPoint]:
        """Return the user's messages as rewind points, newest first."""
        await self._checkpoints.record_pending_changes(include_external=False)
        messages = self._list_user_messages()
        starts, changed_paths = [id_ for id_, _ in messages], defaultdict[int, set[str]](set)
        for record in self._checkpoints.history.list_records_since(0):
            if record.author not in (EXTERNAL_AUTHOR, REWIND_AUTHOR):
                changed_paths[bisect.bisect(starts, record.entry_id) - 1].update(
                    change.path for change in record.changes or ()
                )
        return [RewindPoint(id_, text, len(changed_paths[index])) for index, (id_, text) in enumerate(messages)][::-1]

    async def plan_rewind(self, entry_id: int) -> RewindPlan:
        """Return the plan for a rewind to before the message `entry_id`."""
        await self._checkpoints.record_pending_changes()
        records = self._checkpoints.history.list_records_since(entry_id)
        chains = defaultdict[str, list[tuple[str, TreeChange]]](list)
        for record in records:
            for change in record.changes or ():
                chains[change.path].append((record.author, change))
        conflict_by_change = {}
        for path, chain in chains.items():
            reverse_change = TreeChange(path, chain[-1][1].new_version, chain[0][1].old_version)
            conflict_by_change[reverse_change] = _describe_conflict([author for author, _ in chain])
        incomplete_reason = ""
        if any(record.changes is None for record in records):
            incomplete_reason = "The oldest of these changes are no longer kept, so files go back only part of the way."
        elif self._checkpoints.file_tools_only:
            incomplete_reason = (
                "This directory is too large for snapshots, so changes made by the shell are not covered."
            )
        if names := self._checkpoints.list_uncovered_changes(entry_id):
            incomplete_reason = (
                f"{incomplete_reason} No checkpoint covers {format_list(names, 12)}, so what was changed or deleted "
                "there is not restored, unless it is listed above."
            ).lstrip()
        return await self._build_plan(
            entry_id,
            conflict_by_change,
            sum(id_ >= entry_id for id_, _ in self._list_user_messages()),
            incomplete_reason,
        )

    async def plan_undo(self) -> RewindPlan:
        """Return the plan that reverts the latest rewind. Raises `HarnessError` if there is none."""
        if not self.can_undo:
            raise HarnessError("There is no rewind to undo.", "invalid_state")
        await self._checkpoints.record_pending_changes()
        undo_state = self._undo_state
        return await self._build_plan(
            0,
            {TreeChange(*each).invert(): "" for each in json.loads(undo_state.changes_json)},
            undo_state.message_count,
        )

    async def apply_plan(
        self, plan: RewindPlan, files: bool = True, conversation: bool = True, everything: bool = False
    ) -> str:
        """Apply `plan` to the `files`, the `conversation` or both. With `everything`, conflicting files too.

        Returns the rewound message, or "" without `conversation`. Raises `ConcurrentModificationError` if a file has
        changed since the plan.
        """
        await self._stop_lead()
        items = [item for item in plan.reverts if files and (everything or not item.conflict_reason)]
        message_text = dict(self._list_user_messages()).get(plan.entry_id, "") if conversation else ""
        repository, changes = await self._checkpoints.get_repository(), [item.change for item in items]
        staged_write = StagedWrite(
            repository.git, changes, repository.directory / f"staging-{self._session.id}", has_secret_name
        )
        async with self._checkpoints.record_file_changes(
            [repository.git.root / change.path for change in changes], REWIND_AUTHOR
        ):
            try:
                await staged_write.prepare()
                await run_shielded(self._commit_rewind(plan, staged_write, items, conversation))
            finally:
                staged_write.discard()
        return message_text

    async def format_session_diff(self) -> str:
        """Return the diff of the files that this conversation has changed."""
        await self._checkpoints.record_pending_changes()
        first_versions: dict[str, str] = {}
        last_versions: dict[str, str] = {}
        for record in self._checkpoints.history.list_records_since(0):
            for change in record.changes or ():
                if record.author != EXTERNAL_AUTHOR:
                    first_versions.setdefault(change.path, change.old_version)
                last_versions[change.path] = change.new_version
        changes = [
            TreeChange(path, old, last_versions[path])
            for path, old in first_versions.items()
            if old != last_versions[path]
        ]
        if not changes:
            return ""
        repository = await self._checkpoints.get_repository()
        is_build_artifact = cache(BuildArtifactMatcher(repository.git.root))
        build_output = await repository.git.filter_ignored_paths(
            path
            for path, _, new_version in changes
            if not new_version and any(is_build_artifact(str(each), True) for each in Path(path).parents[:-1])
        )
        changes = [change for change in changes if change.path not in build_output]
        missing_versions = await repository.find_missing_versions(version for each in changes for version in each[1:])
        return await self._format_diff([change for change in changes if missing_versions.isdisjoint(change[1:])])

    async def _format_diff(self, changes: Sequence[TreeChange]) -> str:
        """Return the redacted diff of `changes`, without secret files."""
        if not (visible := [change for change in changes if not has_secret_name(change.path)]):
            return ""
        return self._session.config.redact(
            await format_changes_patch((await self._checkpoints.get_repository()).git, visible)
        )

    async def _build_plan(
        self, entry_id: int, conflict_by_change: dict[TreeChange, str], message_count: int, incomplete_reason: str = ""
    ) -> RewindPlan:
        if not conflict_by_change:
            return RewindPlan(entry_id, (), "", "", message_count, incomplete_reason)
        repository = await self._checkpoints.get_repository()
        current_versions = await read_current_versions(repository.git, list(conflict_by_change))
        items = []
        missing_versions = await repository.find_missing_versions(
            [*current_versions.values(), *(change.new_version for change in conflict_by_change)]
        )
        unrestorable_paths = []
        for (path, expected, target_version), conflict_reason in sorted(conflict_by_change.items()):
            if target_version in missing_versions or current_versions[path] in missing_versions:
                unrestorable_paths.append(format_git_path(path, repository.prefix))
            elif current_versions[path] != target_version:
                reason = conflict_reason or ("changed since" if current_versions[path] != expected else "")
                items.append(
                    FileRevert(
                        TreeChange(path, current_versions[path], target_version),
                        format_git_path(path, repository.prefix),
                        reason,
                    )
                )
        if unrestorable_paths:
            incomplete_reason = (
                f"{incomplete_reason} {format_list(unrestorable_paths, 12)} stays as it is: one of its versions is in "
                "no checkpoint."
            ).lstrip()
        diffs = [
            await self._format_diff([i.change for i in items if bool(i.conflict_reason) == kind]) for kind in (0, 1)
        ]
        return RewindPlan(entry_id, tuple(items), diffs[0], diffs[1], message_count, incomplete_reason)

    async def _commit_rewind(
        self, plan: RewindPlan, staged_write: StagedWrite, items: Sequence[FileRevert], include_conversation: bool
    ) -> None:
        session, lead, undo_state = self._session, self._session.lead, self._undo_state
        await asyncio.to_thread(staged_write.commit)
        await self._stop_lead()  # a message may have started a turn since
        with session.store.transaction(durable=True):
            rewind_marker = 0
            if include_conversation and plan.entry_id:
                rewind_marker = lead.conversation.rewind(plan.entry_id)
            elif include_conversation and undo_state.rewind_marker:
                lead.conversation.undo_rewind(undo_state.rewind_marker)
            conversation_changed = bool(rewind_marker or (include_conversation and undo_state.rewind_marker))
            new_undo_state = _UndoState(
                rewind_marker, plan.message_count if rewind_marker else 0, json.dumps([item.change for item in items])
            )
            session.save_value(_UNDO_STATE_KEY, new_undo_state if plan.entry_id else _UndoState())
            restored = set(items)
            skipped_paths = (
                [item.display_path for item in plan.reverts if item not in restored] if conversation_changed else []
            )
            if items and not conversation_changed:
                lead.post_message(
                    create_note(
                        f"The user changed these files back: {format_list(item.display_path for item in items)}."
                    ),
                    trigger_turn=False,
                )
            if skipped_paths:
                lead.post_message(
                    create_note(f"The conversation was rewound; these files were not: {format_list(skipped_paths)}."),
                    trigger_turn=False,
                )
            parts = [
                *(["the conversation"] if conversation_changed else []),
                *([pluralize(len(items), "file")] if items else []),
            ]
            summary = " and ".join(parts) or "nothing"
            session.emit_alert(
                f"Rewound {summary}; /rewind can undo it." if plan.entry_id else f"Brought back {summary}.", "success"
            )

    async def _stop_lead(self) -> None:
        lead = self._session.lead
        lead.interrupt()
        await lead.wait_until_idle()

    def _list_user_messages(self) -> list[tuple[int, str]]:
        entries = self._session.lead.conversation.read_history()
        user_messages = (
            (id_, each) for id_, each in entries if isinstance(each, UserMessage) and each.origin == "user"
        )
        return [(id_, each.display_text or each.text) for id_, each in user_messages]


def _describe_conflict(authors: Sequence[str]) -> str:
    if tasks := [
        author for author in dict.fromkeys(authors) if author not in (AGENT_AUTHOR, REWIND_AUTHOR, EXTERNAL_AUTHOR)
    ]:
        return f"landed by {format_list(tasks, 3)}"
    if EXTERNAL_AUTHOR not in authors:
        return ""
    return "also changed by you or a program" if AGENT_AUTHOR in authors else "changed by you or a program"
