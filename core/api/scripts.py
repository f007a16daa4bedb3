"""Operations for a script that drives the engine through Claude Code's two-way protocol."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from harness_tui.core.agent.message_ids import find_entry_id, format_message_id, save_message_id
from harness_tui.core.agent.slash_commands import CommandInfo
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import Image, Json, UserMessage
from harness_tui.core.safety.tool_names import to_claude_tool_name
from harness_tui.core.scripting.tool_inputs import format_tool_input
from harness_tui.core.settings.modes import Mode

__all__ = ["ScriptsApi", "SessionCatalog", "format_message_id", "format_tool_input", "to_claude_tool_name"]


class SessionCatalog(Struct, frozen=True):
    """What the lead has at one time."""

    workspace: Path
    model: str
    mode: Mode
    tool_names: tuple[str, ...]
    commands: tuple[CommandInfo, ...]
    agents: tuple[tuple[str, str], ...]  # each name and description
    skill_names: tuple[str, ...]
    plugins: tuple[tuple[str, str], ...]  # each name and directory


class ScriptsApi(Facade):
    @operation
    async def get_catalog(self) -> SessionCatalog:
        session, services = self._session, self._services
        is_enabled = services.get_script_services().tool_selection.is_enabled
        return SessionCatalog(
            session.paths.workspace,
            session.lead.model.spec,
            session.mode,
            tuple(
                name
                for name, tool in session.tools.items()
                if session.lead.role.allows_tool(tool) or (name.startswith("mcp__") and is_enabled(name))
            ),
            tuple(
                CommandInfo(each.name, each.description, each.hint) for each in services.slash_commands.list_commands()
            ),
            tuple((each.name, each.description) for each in services.custom_agents.list_agents()),
            tuple(each.name for each in services.skills.list_skills()),
            tuple((plugin.name, str(plugin.root)) for plugin in session.config.plugins),
        )

    @operation
    async def resolve_request(self, request_id: str, response: Json | str) -> None:
        """Answer a `ClientRequestOpened` event. A string is the message of an error."""
        self._services.get_script_services().channel.resolve_request(request_id, response)

    @operation
    async def close_channel(self) -> None:
        """Fail every pending and later request to the script."""
        self._services.get_script_services().channel.close()

    @operation
    async def send_verbatim_message(self, text: str, images: Sequence[Image]) -> None:
        """Send the lead a user message in which `@path` attaches no file."""
        session = self._session
        with session.store.transaction():
            session.mark_updated(text.strip() or "An image")
            session.lead.post_message(UserMessage(session.config.redact(text), images=tuple(images), is_verbatim=True))

    @operation
    async def wait_for_lead(self) -> None:
        await self._session.lead.wait_until_idle()

    @operation
    async def save_message_id(self, message_id: str, entry_id: int) -> None:
        """Record the UUID that the script gave to the user message `entry_id`."""
        save_message_id(self._engine.store, self._session.id, message_id, entry_id)

    @operation
    async def rewind_files(self, message_id: str, is_dry_run: bool) -> tuple[str, ...]:
        """Restore the files as they were before the user message `message_id`, and return their paths.

        Raises `HarnessError`, and changes nothing, if a file cannot be restored or somebody else has changed it.
        """
        rewinder = self._services.rewinder
        plan = await rewinder.plan_rewind(find_entry_id(self._engine.store, self._session.id, message_id))
        conflicts = [f"{each.display_path}: {each.conflict_reason}" for each in plan.reverts if each.conflict_reason]
        if conflicts:
            raise HarnessError(f"No file was restored. {'; '.join(conflicts[:10])}.", "file_changed")
        if plan.incomplete_reason:
            self._session.emit_alert(plan.incomplete_reason)
        if not is_dry_run:
            await rewinder.apply_plan(plan, conversation=False)
        return tuple(each.display_path for each in plan.reverts)
