"""The slash commands that the engine supplies: skills, custom commands and MCP prompts."""

from harness_tui.core.agent.slash_commands import CommandInfo, CommandsChanged
from harness_tui.core.api.facade import Facade, operation

__all__ = ["CommandInfo", "CommandsApi", "CommandsChanged"]


class CommandsApi(Facade):
    @operation
    async def parse_invocation(self, text: str) -> tuple[str, str] | None:
        """Return the name and the arguments if `text` invokes one of these commands."""
        return self._services.slash_commands.parse_command(text)

    @operation
    async def run(self, name: str, arguments: str) -> None:
        await self._services.slash_commands.run(name, arguments)
