"""Decides which files a repository may include in a prompt: no secrets, and external files only with trust."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from harness_tui.core.agent.session import Session
from harness_tui.core.events import UserRequest
from harness_tui.core.host import path_lookup
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.settings import trust
from harness_tui.core.settings.files import get_last_change_time


class ExternalFilesRequest(UserRequest, frozen=True):
    """Asks to trust external files. True allows them permanently."""

    # each with the repository's file as its source, and the outside one as its value
    trust_items: tuple[trust.TrustItem, ...] = msgspec.field(name="wishes")


class IncludePolicy:
    def __init__(self, session: Session, permissions: PermissionAuthorizer) -> None:
        self._session = session
        self._permissions = permissions
        self._reported_warnings: set[str] = set()
        self._requested_items: set[trust.TrustItem] = set()
        self._pending_items: list[trust.TrustItem] = []
        self.trust_callbacks: list[Callable[[], object]] = []  # called when the user has agreed to more

    def can_include(self, path: Path, trusted_root: Path | None, included_by: Path) -> bool:
        """Return whether `included_by` may include `path`. `trusted_root` is its project, or None for a user's file."""
        real_path, format_path = Path(path_lookup.get_real_path(path)), self._session.paths.format_path
        is_inside = trusted_root is not None and real_path.is_relative_to(trusted_root)
        # People keep their own notes in directories that are otherwise private, such as ~/.claude.
        is_note = real_path.suffix.lower() == ".md" and not is_inside
        if (
            self._permissions.get_read_denial_reason(self._session.lead, real_path)
            if is_note
            else self._permissions.is_hidden(real_path)
        ):
            source = "" if real_path == included_by else f"{format_path(included_by)} leads to "
            self.warn_once(f"{source}{format_path(real_path)}: left out, since it is a secret or a rule hides it.")
            return False
        if trusted_root is None or is_inside:
            return True
        trust_item = self._session.config.create_trust_item(included_by, "reads", str(real_path))
        if self.is_trusted([trust_item], included_by):
            return True
        if trust_item not in self._requested_items:
            self._requested_items.add(trust_item)
            self._pending_items.append(trust_item)
            if len(self._pending_items) == 1:
                self._session.run_in_background(self._request_trust())
        return False

    def is_trusted(self, trust_items: Sequence[trust.TrustItem], source: Path, is_named_by_flag: bool = False) -> bool:
        """Return whether `trust_items` are trusted. No flag covers a `source` that changed after launch."""
        flags = self._session.config.flags
        is_covered = (flags.trust or is_named_by_flag) and get_last_change_time(source) < flags.started
        return is_covered or not trust.filter_untrusted(self._session.paths, trust_items)

    def grant_trust(self, trust_items: Sequence[trust.TrustItem]) -> None:
        trust.grant_trust(self._session.paths, trust_items)
        for callback in self.trust_callbacks:
            callback()

    def warn_once(self, warning: str) -> bool:
        """Alert `warning` once per session. Return whether it was new."""
        if warning in self._reported_warnings:
            return False
        self.mark_reported(warning)
        self._session.emit_alert(warning.replace(f"{self._session.paths.workspace}/", ""))
        return True

    def mark_reported(self, warning: str) -> None:
        self._reported_warnings.add(warning)

    async def _request_trust(self) -> None:
        await asyncio.sleep(0)  # so that one question covers a whole load
        session = self._session
        trust_items = tuple(self._pending_items)
        self._pending_items = []
        if await session.requests.ask(session.lead, ExternalFilesRequest(trust_items), bool, blocking=False):
            self.grant_trust(trust_items)
        elif not session.requests.interactive:
            for trust_item in trust_items:
                self.warn_once(
                    f"{trust_item.source} leads outside the project, to {trust_item.value}; "
                    "pass --trust to have that read."
                )
