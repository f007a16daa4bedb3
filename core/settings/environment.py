"""Decides which source sets each variable, and which of the project's variables need the user's agreement."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings import variables
from harness_tui.core.settings.files import check_regular_file
from harness_tui.core.settings.ignored_items import IgnoredItem, create_ignored_file_item
from harness_tui.core.settings.layers import SettingsLayer, merge_layers
from harness_tui.core.settings.providers import CLOUD_NAMES
from harness_tui.core.settings.schema import Settings
from harness_tui.core.settings.trust import TrustItem

WITHHELD_REASON = "your own key and model take precedence; pass --trust to use the project's"


def merge_environment(process_env: Mapping[str, str], layers: Sequence[SettingsLayer]) -> dict[str, str]:
    """Return `process_env` with the `env` of `layers` applied.

    The provider variables of a repository are left out: `ProjectVariables` handles them like those of `.env`.
    """
    exported = [name for name in variables.PROVIDER_VARIABLES if process_env.get(name)]
    environment = dict(process_env)
    for layer in layers:
        values = layer.data.get("env", {})
        excluded: set[str] = set()
        if layer.from_repository:
            excluded = set(variables.PROVIDER_VARIABLES)
        elif not layer.is_managed:
            overridden = [name for name in exported if name in variables.KEY_VARIABLE_BY_SERVER and name in values]
            other_servers = [name for name in overridden if values[name] != process_env[name]]
            excluded = {*exported, *variables.list_server_variables(other_servers)}
        environment |= {name: value for name, value in values.items() if name not in excluded}
    return environment


class ProjectVariables:
    """The variables of the project's `.env` files, and the provider variables of its trusted `env` settings."""

    def __init__(self, create_trust_item: Callable[[Path, str, str], TrustItem]) -> None:
        self._create_trust_item = create_trust_item
        self.sources: dict[str, Path] = {}
        self.values: dict[str, str] = {}
        self.ignored_items: list[IgnoredItem] = []

    def read_files(self, directories: Iterable[Path]) -> None:
        """Read `.env` in each of `directories`; a later one overrides. An invalid file is reported and skipped."""
        for path in (directory / ".env" for directory in directories):
            try:
                check_regular_file(path)
                self._add_values(path, variables.read_dotenv(path, self.ignored_items))
            except SettingsError as error:
                self.ignored_items.append(create_ignored_file_item(path, error))

    def list_server_items(self, user_variables: Mapping[str, str]) -> list[TrustItem]:
        """Return a trust item for each server that `.env` names and `user_variables` does not."""
        names = variables.list_dotenv_servers(self.values, user_variables)
        return [self._create_trust_item(self.sources[name], name, self.values[name]) for name in names]

    def list_competing_items(
        self, env: Mapping[str, str], saved_keys: Mapping[str, str], layers: Sequence[SettingsLayer]
    ) -> list[TrustItem]:
        """Return a trust item for each key and model that would replace the user's own."""
        user_variables = {**saved_keys, **env}
        user_settings = merge_layers(layer for layer in layers if not layer.from_repository)
        user_key_names = [provider.api_key_env for provider in user_settings.providers.values()]
        key_names = [name for name in (*variables.KEY_VARIABLES, *user_key_names) if name in user_variables]
        if key_names == ["API_KEY"] and "BASE_URL" not in user_variables and not user_settings.providers:
            key_names = []  # without a server, this generic name is another program's
        has_keyless_server = any(each.base_url and not each.api_key_env for each in user_settings.providers.values())
        has_key = bool(key_names) or (has_keyless_server and bool(user_settings.model))
        has_key = has_key or _has_indirect_credentials(user_variables, user_settings, layers)
        has_model = bool(user_settings.model) or any(name in user_variables for name in ("MODEL", "ANTHROPIC_MODEL"))
        project_keys = [name for name in (*variables.KEY_VARIABLES, *saved_keys) if name in self.values]
        project_keys = [name for name in project_keys if self.values[name] != user_variables.get(name)]
        competing = {*project_keys, *variables.ACCOUNT_VARIABLES} if has_key else set()
        competing |= set(
            variables.MODEL_VARIABLES
            if has_key and project_keys
            else saved_keys.keys() & set(variables.MODEL_VARIABLES)
        )
        competing |= {"MODEL", "ANTHROPIC_MODEL"} if has_model else set()
        competing |= {"FALLBACK_MODEL_ID"} if user_settings.fallback_model else set()
        # A server that the project names has its own trust item, which covers its key and model.
        competing -= variables.list_server_variables(variables.list_dotenv_servers(self.values, env))
        for layer in layers:
            if layer.from_repository:
                competing -= {provider.api_key_env for provider in layer.settings.providers.values()}
        return [
            self._create_trust_item(self.sources[name], name, _compute_fingerprint(value))
            for name, value in self.values.items()
            if name in competing and name not in env and value != user_variables.get(name)
        ]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.values.pop(name, None)

    def add_settings(self, layers: Iterable[SettingsLayer]) -> None:
        """Add the provider variables in the `env` of the trusted `layers`. `.env` takes precedence."""
        dotenv = dict(self.values)
        for layer in layers:
            if layer.from_repository:
                values = layer.data.get("env", {})
                self.values |= {name: values[name] for name in variables.PROVIDER_VARIABLES if values.get(name)}
        self.values |= dotenv

    def _add_values(self, path: Path, values: Mapping[str, str]) -> None:
        self.values |= values
        self.sources |= dict.fromkeys(values, path)


def _has_indirect_credentials(env: Mapping[str, str], settings: Settings, layers: Sequence[SettingsLayer]) -> bool:
    """Return whether the user has a key command, or has selected a cloud's credential chain."""
    return (
        any(each.api_key_command or each.api in CLOUD_NAMES for each in settings.providers.values())
        or any("apiKeyHelper" in layer.data for layer in layers if not layer.from_repository)
        or any(variables.is_enabled(env.get(name, "")) for name in variables.CLOUD_SWITCHES)
        or settings.model.partition(":")[0] in (*CLOUD_NAMES, "foundry")
    )


def _compute_fingerprint(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:16]
