"""Settings of diagnostics and language servers."""

import shlex
from typing import Any

from msgspec import field

from harness_tui.core.settings.section import PositiveInt, Section


class LanguageServerSettings(Section, frozen=True):
    """An entry that has a built-in server's name keeps that server's value for each field that it omits."""

    command: str | tuple[str, ...] = ()
    """The program and its arguments: a list, or a string that is split as in a shell. It speaks LSP on stdio."""
    args: tuple[str, ...] = ()
    """More arguments, after those of `command`."""
    extensions: str | tuple[str, ...] | dict[str, str] = ()
    """The file extensions that it serves, or a map from each to its LSP language identifier."""
    env: dict[str, str] = field(default_factory=dict)
    initialization_options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The answers to its `workspace/configuration` requests."""
    enabled: bool = True

    def __post_init__(self) -> None:
        _ = self.argv  # msgspec reports the `ValueError` of an unclosed quote as a validation error

    @property
    def argv(self) -> tuple[str, ...]:
        return (*(shlex.split(self.command) if isinstance(self.command, str) else self.command), *self.args)

    @property
    def language_ids(self) -> dict[str, str]:
        """The language identifier, or "" if none is given, by lower-case extension with its leading dot."""
        extensions = self.extensions.replace(",", " ").split() if isinstance(self.extensions, str) else self.extensions
        language_ids = extensions if isinstance(extensions, dict) else dict.fromkeys(extensions, "")
        return {f".{extension.strip().lstrip('*.').lower()}": name for extension, name in language_ids.items()}


class DiagnosticsSettings(Section, frozen=True):
    enabled: bool = True
    """Report the errors that an edit introduces."""
    detect_servers: bool = True
    """Use the known language servers that are installed, beside those in `language_servers`."""
    max_servers: PositiveInt = 6
    """The most language servers that run at once on one machine, for all agents."""
    memory_limit_mb: PositiveInt = 3000
    """The most resident memory of all language servers on one machine."""
