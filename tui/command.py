"""The slash command type and registry. Every shortcut key runs a named command."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from harness_tui.core.errors import HarnessError
from harness_tui.core.text import expand_short_name
from harness_tui.tui.terminal.keys import format_key, parse_key

A = TypeVar("A")  # the app that a command is given

_BUILTIN_PREFIX = "builtin:"
_ALIASES = {"exit": "quit"}


class Command(NamedTuple, Generic[A]):
    name: str
    help: str
    run: Callable[[A, str], Awaitable[None]]
    argument_hint: str = ""  # usage of the arguments; optional ones are in brackets
    key: str = ""
    runs_before_session: bool = False  # whether it may run before a conversation is open
    is_overridable: bool = False  # a skill or command file of this name takes it, and this one is then `builtin:NAME`


def split_verb(arguments: str) -> tuple[str, str]:
    """Return the first word of `arguments` in lower case, and the remainder."""
    verb, *rest = arguments.split(maxsplit=1) or [""]
    return verb.lower(), "".join(rest)


class CommandRegistry(Generic[A]):
    """Built-in commands with the user's key bindings applied, followed by the engine's commands."""

    def __init__(self, built_in: Iterable[Command[A]], keys: Mapping[str, str]) -> None:
        self._builtin_commands = {
            command.name: command for command in sorted(built_in, key=lambda command: command.name)
        }
        self._engine_commands: dict[str, Command[A]] = {}
        self.binding_errors: list[str] = []
        for name, key_spec in keys.items():
            self._rebind_key(name.strip().lower().removeprefix("/"), key_spec)
        self.commands_by_key = {command.key: command for command in self._builtin_commands.values() if command.key}

    def set_engine_commands(self, commands: Iterable[Command[A]]) -> None:
        self._engine_commands = {command.name.lower(): command for command in commands}

    def list_commands(self) -> list[Command[A]]:
        built_in = [
            command._replace(name=_BUILTIN_PREFIX + name) if self._is_overridden(name) else command
            for name, command in self._builtin_commands.items()
        ]
        engine_commands = self._engine_commands.items()
        return [
            *built_in,
            *(
                each
                for name, each in engine_commands
                if name not in self._builtin_commands or self._is_overridden(name)
            ),
        ]

    def get(self, name: str) -> Command[A] | None:
        name = name.lower()
        if self._is_overridden(name):
            return self._engine_commands[name]
        if self._is_overridden(builtin_name := name.removeprefix(_BUILTIN_PREFIX)):
            return self._builtin_commands[builtin_name]._replace(name=name)
        return (
            self._builtin_commands.get(builtin_name)
            or self._engine_commands.get(name)
            or self._builtin_commands.get(_ALIASES.get(name, ""))
            or self._engine_commands.get(expand_short_name(name, self._engine_commands))
        )

    def get_or_raise(self, name: str) -> Command[A]:
        if command := self.get(name):
            return command
        import difflib  # slow to import

        close_matches = difflib.get_close_matches(name.lower(), [command.name for command in self.list_commands()], n=1)
        suggestion = f"did you mean /{close_matches[0]}?" if close_matches else "/help lists them."
        raise HarnessError(f"There is no command /{name}; {suggestion}")

    def get_shortcut_label(self, name: str) -> str:
        """Return the key bound to the command `name`, or `/name` if it has none."""
        return format_key(command.key) if (command := self.get(name)) and command.key else f"/{name}"

    def _is_overridden(self, name: str) -> bool:
        command = self._builtin_commands.get(name)
        return command is not None and command.is_overridable and name in self._engine_commands

    def _rebind_key(self, name: str, key_spec: str) -> None:
        key = "" if key_spec.strip().lower() in ("", "none") else parse_key(key_spec)
        try:
            command = self.get_or_raise(name)
            if key is None:
                raise HarnessError(f"{key_spec!r} cannot be a command's key; write one like ctrl+l, alt+k or f2.")
        except HarnessError as error:
            self.binding_errors.append(f"The setting ui.keys.{name} is ignored. {error}")
            return
        self._builtin_commands = {
            each: old._replace(key="") if old.key == key else old for each, old in self._builtin_commands.items()
        }
        self._builtin_commands[command.name] = command._replace(key=key)
