"""Applies the permission mode and rules to a task's write into the workspace."""

from collections.abc import Sequence
from typing import Literal

from harness_tui.core.agent.access import WriteAccess
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import format_changes_patch
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.merge.pending_merge import MergeRequest
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer


class MergeWriteAuthorizer:
    def __init__(self, permissions: PermissionAuthorizer, git: Git) -> None:
        self._permissions = permissions
        self._git = git

    async def get_verdict(
        self, request: MergeRequest, changes: Sequence[TreeChange]
    ) -> Literal["allow", "ask", "deny"]:
        """Return what the mode and rules say about writing `changes`. Nobody is asked."""
        verdict = await self._preview_verdict(request, changes)
        return "allow" if verdict == "ask" and request.review.is_approved_by_user else verdict

    async def authorize_write(self, request: MergeRequest, changes: Sequence[TreeChange]) -> None:
        """Authorise `changes` as an edit of the workspace, which may prompt. Raises `DeniedError` if it is refused."""
        if request.review.is_approved_by_user and await self._preview_verdict(request, changes) == "ask":
            return  # the user has seen this patch in the review
        if changes:
            await self._permissions.authorize(request.agent, self._build_access(changes), request.call)

    async def _preview_verdict(
        self, request: MergeRequest, changes: Sequence[TreeChange]
    ) -> Literal["allow", "ask", "deny"]:
        if not changes:
            return "allow"
        return (await self._permissions.preview_decision(request.agent, self._build_access(changes))).verdict

    def _build_access(self, changes: Sequence[TreeChange]) -> WriteAccess:
        paths = tuple(self._git.root / change.path for change in changes)
        return WriteAccess(paths, lambda: format_changes_patch(self._git, changes), is_merge=True)
