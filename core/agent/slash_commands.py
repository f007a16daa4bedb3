"""Slash commands that the engine supplies: skills, custom commands and MCP prompts."""

from collections.abc import Awaitable, Callable, Iterable

from msgspec import Struct

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.events import Event
from harness_tui.core.text import expand_short_name


class SlashCommand(Struct, frozen=True):
    name: str  # without the slash
    description: str
    hint: str  # describes the arguments
    run: Callable[[str], Awaitable[None]]  # receives the arguments as typed


class CommandInfo(Struct, frozen=True):
    name: str
    description: str
    hint: str


class CommandsChanged(Event, frozen=True):
    commands: tuple[CommandInfo, ...]


class SlashCommandRegistry:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._commands_by_source: dict[str, tuple[SlashCommand, ...]] = {}

    def register_commands(self, source: str, commands: Iterable[SlashCommand]) -> None:
        """Replace the commands of `source` with `commands`."""
        self._commands_by_source[source] = tuple(commands)
        self._session.emit(
            CommandsChanged(tuple(CommandInfo(c.name, c.description, c.hint) for c in self.list_commands()))
        )

    def list_commands(self) -> list[SlashCommand]:
        return list(self._index_by_name().values())

    def parse_command(self, text: str) -> tuple[str, str] | None:
        """Return the command that `text` starts with and its arguments, or None, as for `/usr/bin is slow`."""
        word, *arguments = text.split(maxsplit=1) or [""]
        return (word[1:], "".join(arguments)) if word[:1] == "/" and self._find_command(word[1:]) else None

    async def run(self, name: str, arguments: str) -> None:
        if (command := self._find_command(name)) is None:
            raise HarnessError(f"There is no command /{name}; /help lists them.", "not_found")
        await command.run(self._session.config.redact(arguments))
        lead = self._session.lead
        if lead.busy or lead.inbox.pending_messages:  # a read-only command starts no conversation
            self._session.mark_updated(f"/{name} {arguments}")

    def _find_command(self, name: str) -> SlashCommand | None:
        """A prefix, such as a plugin's name, may be omitted if the rest is unique."""
        commands = self._index_by_name()
        return commands.get(name.lower()) or commands.get(expand_short_name(name.lower(), commands))

    def _index_by_name(self) -> dict[str, SlashCommand]:
        return {command.name.lower(): command for commands in self._commands_by_source.values() for command in commands}
