"""A loaded plugin, and the expansion of its variables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"
DATA_VARIABLE = "CLAUDE_PLUGIN_DATA"
OPTION_PATTERN = re.compile(r"\$\{user_config\.(\w+)\}")
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")


class Plugin(Struct, frozen=True, kw_only=True):
    id: str  # `NAME@MARKETPLACE`, or `NAME@inline` for `--plugin-dir`
    name: str  # the prefix of its skills, commands, agents and servers
    version: str
    description: str
    root: Path  # a real path
    data_directory: Path  # kept across its updates
    source: str  # the settings file or option that enables it
    is_in_project: bool  # if so, a checkout or an agent can change its files
    is_from_flag: bool
    skill_paths: tuple[Path, ...]  # each is a skill's directory, or contains such directories
    command_paths: tuple[Path, ...]  # files and directories
    agent_paths: tuple[Path, ...]
    variables: tuple[tuple[str, str], ...]  # expanded in its Markdown files; without sensitive options
    hook_count: int
    mcp_servers: tuple[str, ...]
    language_servers: tuple[str, ...]

    def qualify_name(self, name: str) -> str:
        return f"{self.name}:{name.removeprefix(f'{self.name}:')}"

    def create_data_directory(self) -> None:
        """Create `data_directory` for the plugin's programs, which report it themselves if that fails."""
        if self.hook_count or self.mcp_servers or self.language_servers:
            with suppress(OSError):
                self.data_directory.mkdir(parents=True, exist_ok=True)

    def rewrite_options(self, text: str) -> str:
        """Return `text` with each option written as one of `variables`, for a template that expands those."""
        return rewrite_option_references(text)

    def expand_text(self, text: str) -> str:
        """Return `text` with this plugin's variables and options expanded."""
        return expand_variables(text, dict(self.variables))


def format_option_variable(key: str) -> str:
    return f"CLAUDE_PLUGIN_OPTION_{key.upper()}"


def rewrite_option_references(text: str) -> str:
    """Replace each `${user_config.KEY}` in `text` with a reference to that option's variable."""
    return OPTION_PATTERN.sub(lambda match: f"${{{format_option_variable(match[1])}}}", text)


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """Return `text` with each option and `${NAME}` of `variables` expanded. Other references are kept."""
    return VARIABLE_PATTERN.sub(lambda match: variables.get(match[1], match[0]), rewrite_option_references(text))
