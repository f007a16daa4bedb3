"""Decides which variable or command supplies a provider's key."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness_tui.core.settings.config import Config
from harness_tui.core.settings.providers import ProviderSettings


@dataclass(frozen=True)
class KeyCommand:
    """A shell command that prints a key. `source` names its setting, and `config` redacts its output."""

    text: str
    source: str
    directory: Path
    ttl_seconds: float
    from_repository: bool
    config: Config = field(repr=False, compare=False)


class KeySource(NamedTuple):
    """A key or a command. `name` is the variable or a description of the command, and is empty if there is neither."""

    key: str = ""
    name: str = ""
    command: KeyCommand | None = None


def find_key_command(config: Config, provider_name: str, use_helper: bool) -> KeyCommand | None:
    """Return the provider's `api_key_command`, or else with `use_helper` Claude Code's `apiKeyHelper`.

    `provider_name` is spelled as in the settings. Untrusted settings are not in `config.layers`.
    """
    entry = config.settings.providers.get(provider_name, ProviderSettings())
    ttl_seconds = entry.api_key_ttl_seconds
    if text := entry.api_key_command:
        layer = next(layer for layer in reversed(config.layers) if provider_name in layer.data.get("providers", {}))
        source = f"`providers.{provider_name}.api_key_command`"
    elif use_helper and (layers := [layer for layer in config.layers if "apiKeyHelper" in layer.data]):
        layer, source = layers[-1], "`apiKeyHelper`"
        text = layer.data["apiKeyHelper"]["command"]
        if (milliseconds := config.get_user_variable("CLAUDE_CODE_API_KEY_HELPER_TTL_MS")).isdecimal():
            ttl_seconds = float(milliseconds) / 1000
    else:
        return None
    # The user's command must not pick up a script or module that an agent wrote to the workspace.
    directory = layer.root if layer.from_repository else config.paths.home
    return KeyCommand(text, source, directory, ttl_seconds, layer.from_repository, config)


def select_key_source(
    config: Config, key_names: Sequence[str], command: KeyCommand | None, untrusted_url: bool, use_dotenv: bool = True
) -> KeySource:
    """Return the first of the variables `key_names` that is set, or else `command`.

    With `untrusted_url`, only the repository's own key or command qualifies. Otherwise the project's `.env` counts
    only with `use_dotenv`, and never replaces a command.
    """
    if command and untrusted_url and not command.from_repository:
        command = None
    read_variable = config.get_variable if use_dotenv and not command else config.get_user_variable
    for name in filter(None, key_names):
        key = config.dotenv.get(name.upper()) if untrusted_url else read_variable(name) or read_variable(name.upper())
        if key:
            return KeySource(key, name)
    return KeySource("", f"the output of {command.source}", command) if command else KeySource()
