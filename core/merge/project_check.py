"""Applies a `merge.check` that was set or changed during the session, once the user has approved it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import SettingsError
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.merge.events import ProjectCheckRequest
from harness_tui.core.settings import trust
from harness_tui.core.settings.config import Config

_SETTING_NAME = "merge.check"


class ProjectCheckMonitor:
    """A model may have written the file, so each new command is a question, and a removal waits for a restart."""

    def __init__(self, session: Session, reload_rules: Callable[[], None]) -> None:
        self._session = session
        self._reload_rules = reload_rules
        self._signatures = self._read_signatures()
        self._declared_command = _find_declared_check(session.config).command
        self._update_task: asyncio.Task[None] | None = None
        self.is_question_open = False
        session.watcher.watch_paths(session.config.settings_files, self._start_update)

    async def wait_until_current(self) -> None:
        """Return once the user has decided on the command that the settings files have now."""
        self._start_update()
        if self._update_task:
            await asyncio.shield(self._update_task)

    def _read_signatures(self) -> list[FileSignature]:
        return [read_file_signature(path, follow_symlinks=True) for path in self._session.config.settings_files]

    def _start_update(self) -> None:
        if self._update_task is None and self._read_signatures() != self._signatures:
            self._update_task = self._session.run_in_background(self._apply_changes())

    async def _apply_changes(self) -> None:
        try:
            while (signatures := self._read_signatures()) != self._signatures:
                self._signatures = signatures
                try:
                    config = await asyncio.to_thread(self._session.config.reload)
                except SettingsError:  # the rule set reports it
                    continue
                request = _find_declared_check(config)
                if request.command not in ("", self._declared_command, self._session.settings.merge.check.strip()):
                    await self._request_approval(config, request)
                self._declared_command = request.command
        finally:
            self._update_task = None

    async def _request_approval(self, config: Config, request: ProjectCheckRequest) -> None:
        session = self._session
        self.is_question_open = True
        try:
            is_approved = await session.requests.ask(session.lead, request, bool, blocking=False)
        finally:
            self.is_question_open = False
        if not is_approved:
            effect = "It does not run, and a repository's allow rules wait for your trust. Restart to review it."
            session.emit_alert(f"The new {_SETTING_NAME} in {request.source} is not approved. {effect}")
            return
        session.settings = replace(session.settings, merge=replace(session.settings.merge, check=request.command))
        items = [item for item in config.untrusted_items if item.setting == _SETTING_NAME]
        trust.grant_trust(session.paths, (item for item in items if item.value.strip() == request.command))
        with suppress(SettingsError):
            self._reload_rules()  # the project's allow rules were suspended while its file had an untrusted setting


def _find_declared_check(config: Config) -> ProjectCheckRequest:
    """Return the command that applies if every file of `config` is trusted, which may be empty, with its file."""
    for layer in reversed(config.all_layers):
        if "check" in layer.data.get("merge", {}):
            return ProjectCheckRequest(layer.settings.merge.check.strip(), config.paths.format_path(layer.path))
    return ProjectCheckRequest("", "")
