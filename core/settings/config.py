"""The configuration that the engine starts with: flags, variables and trusted settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings import trust, variables
from harness_tui.core.settings.directories import ConfigDirectories
from harness_tui.core.settings.enforcement import LayerFilter, build_overrides
from harness_tui.core.settings.environment import WITHHELD_REASON, ProjectVariables, merge_environment
from harness_tui.core.settings.flags import Flags as Flags
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layer_reader import LayerReader
from harness_tui.core.settings.layers import PluginSettings, SettingsLayer, merge_layers
from harness_tui.core.settings.modes import PERMISSIVENESS, Mode, parse_mode
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.relative_paths import resolve_relative_paths
from harness_tui.core.settings.restrictions import Restrictions
from harness_tui.core.settings.schema import Settings

if TYPE_CHECKING:
    from harness_tui.core.credentials.redaction import Redactor
    from harness_tui.core.settings.plugins.plugin import Plugin

REDACTED_KEY_PLACEHOLDER = "[key hidden]"
_MAX_RUNTIME_SECRETS = 300  # a day of keys that last five minutes
_MIN_SECRET_LENGTH = 12  # local servers take keys like "ollama", and hiding such a word would garble output


@dataclasses.dataclass(frozen=True, repr=False)
class Config:
    paths: Paths
    flags: Flags
    env: Mapping[str, str]  # `process_env` with the settings' `env`; it beats `dotenv`, which beats `saved_keys`
    dotenv: Mapping[str, str]
    saved_keys: Mapping[str, str]
    layers: tuple[SettingsLayer, ...]  # lowest precedence first
    settings: Settings
    untrusted_items: tuple[trust.TrustItem, ...]  # while a directory has any, none of its gated settings has effect
    directories: ConfigDirectories
    all_layers: tuple[SettingsLayer, ...]  # `layers` with their untrusted parts, for reports only
    ignored_items: tuple[IgnoredItem, ...]
    restrictions: Restrictions
    process_env: Mapping[str, str]
    projects: Mapping[Path, Paths]  # by directory: those of `directories.project`, and of the main checkout
    settings_files: tuple[Path, ...]  # each file that may contain rules, whether or not it exists
    withheld_items: tuple[trust.TrustItem, ...]  # the keys and models in `.env` that would replace the user's own
    project_variables: Mapping[str, str]  # `dotenv` with its untrusted and withheld entries, for redaction only
    runtime_secrets: list[str] = dataclasses.field(default_factory=list, compare=False)  # see `add_secret`
    plugins: tuple["Plugin", ...] = ()
    untrusted_plugins: tuple["Plugin", ...] = ()  # enabled, but without any effect

    @classmethod
    def load(cls, workspace: Path, env: Mapping[str, str], flags: Flags) -> "Config":
        """Read all configuration for `workspace`. Raises `SettingsError` if it is unsafe to start without a part."""
        paths = Paths.find(workspace, env)
        directories = ConfigDirectories.find(paths, env)
        other_directories = filter(
            None, (directories.main_worktree, *directories.origin_project, *directories.project[:-1])
        )
        projects = {directory: Paths.find(directory, env) for directory in other_directories} | {paths.workspace: paths}
        create_trust_item = partial(trust.create_trust_item, paths, projects)

        reader = LayerReader(paths, directories, projects)
        reader.read_all(flags)
        restrictions = reader.restrictions
        if flags.permission_mode and (reason := restrictions.explain_disabled_mode(parse_mode(flags.permission_mode))):
            raise SettingsError(f"{reason} Pass another --permission-mode.")
        layer_filter = LayerFilter(restrictions)
        all_layers = tuple(map(layer_filter.apply, reader.layers))
        ignored = [*reader.ignored_items, *layer_filter.ignored_items]

        saved_keys = variables.read_dotenv(paths.keys_file, ignored)
        user_env = merge_environment(env, [layer for layer in all_layers if not layer.from_repository])
        user_env = {name: value for name, value in user_env.items() if value}
        user_env |= {"MODEL": flags.model} if flags.model else {}
        project = ProjectVariables(create_trust_item)
        project.read_files((*directories.origin_project, *directories.project))
        project.values = variables.filter_app_variables(project.values, saved_keys | user_env)
        project_variables = dict(project.values)

        server_items = trust.filter_untrusted(paths, project.list_server_items(user_env))
        items = [create_trust_item(each.path, *pair) for each in all_layers for pair in trust.list_gated_settings(each)]
        untrusted_items = (*server_items, *trust.filter_untrusted(paths, items))
        owners = [create_trust_item(layer.path, "", "").owner for layer in all_layers]
        trusted_layers = _remove_untrusted(all_layers, owners, untrusted_items)
        layers = tuple(resolve_relative_paths(layer, directories) for layer in trusted_layers)

        if server_items:
            project.remove(variables.list_server_variables(variables.list_dotenv_servers(project.values, user_env)))
        withheld_items = trust.filter_untrusted(paths, project.list_competing_items(user_env, saved_keys, layers))
        project.remove(item.setting for item in withheld_items)
        project.add_settings(layers)
        ignored += project.ignored_items
        ignored += [
            IgnoredItem(project.sources[item.setting], item.setting, WITHHELD_REASON) for item in withheld_items
        ]
        config = cls(
            paths=paths,
            flags=flags,
            env=merge_environment(env, layers),
            dotenv=project.values,
            saved_keys=saved_keys,
            layers=layers,
            settings=merge_layers([*layers, *build_overrides(layers, restrictions)]),
            untrusted_items=untrusted_items,
            directories=directories,
            all_layers=all_layers,
            ignored_items=tuple(ignored),
            restrictions=restrictions,
            process_env=dict(env),
            projects=projects,
            settings_files=tuple(reader.settings_files),
            withheld_items=withheld_items,
            project_variables=project_variables,
        )
        if flags.plugin_directories or any(each.values.get("enabledPlugins") for each in reader.plugin_settings):
            return config._add_plugins(reader.plugin_settings)
        return config

    def _add_plugins(self, plugin_settings: Sequence[PluginSettings]) -> "Config":
        """Return a copy with the enabled plugins, whose layers have the lowest precedence."""
        from harness_tui.core.settings.plugins.loader import PluginLoader

        layer_filter = LayerFilter(self.restrictions)
        loader = PluginLoader(
            self.paths, self.directories, self.env, self.flags, plugin_settings, layer_filter, self.create_trust_item
        )
        loader.load_all()
        layers = (*loader.layers, *self.layers)
        return dataclasses.replace(
            self,
            env=loader.extend_search_path(self.env),
            layers=layers,
            settings=merge_layers([*layers, *build_overrides(layers, self.restrictions)]),
            untrusted_items=(*self.untrusted_items, *loader.untrusted_items),
            all_layers=(*loader.all_layers, *self.all_layers),
            ignored_items=(*self.ignored_items, *loader.ignored_items, *layer_filter.ignored_items),
            plugins=tuple(loader.plugins),
            untrusted_plugins=tuple(loader.untrusted_plugins),
        )

    def reload(self) -> "Config":
        config = Config.load(self.paths.workspace, self.process_env, self.flags)
        return dataclasses.replace(config, runtime_secrets=self.runtime_secrets)

    def grant_trust(self) -> "Config":
        """Trust `untrusted_items`, but none added since this configuration was loaded, and return the reloaded one.

        Only `--trust` also trusts `withheld_items`, which the trust dialog does not list.
        """
        items = (*self.untrusted_items, *(self.withheld_items if self.flags.trust else ()))
        if not items:
            return self
        trust.grant_trust(self.paths, items)
        return self.reload()

    def create_trust_item(self, path: Path, setting: str, value: str) -> trust.TrustItem:
        """Return the item for `setting` in the file `path`. Trust in it holds wherever that file applies."""
        return trust.create_trust_item(self.paths, self.projects, path, setting, value)

    @property
    def initial_mode(self) -> Mode:
        """The mode at start. A flag may be stricter than the mode in managed settings, but not more permissive."""
        default_mode = parse_mode(self.settings.permissions.default_mode)
        mode = parse_mode(self.flags.permission_mode or default_mode)
        if any(layer.is_managed and "default_mode" in layer.data.get("permissions", {}) for layer in self.layers):
            mode = min(mode, default_mode, key=PERMISSIVENESS.__getitem__)
        return self.restrictions.limit_mode(mode)

    def get_variable(self, name: str) -> str:
        return (self.env.get(name) or self.dotenv.get(name) or self.saved_keys.get(name) or "").strip()

    def get_user_variable(self, name: str) -> str:
        """Like `get_variable`, but without the project's `.env`."""
        return (self.env.get(name) or self.saved_keys.get(name) or "").strip()

    def add_secret(self, key: str) -> None:
        """Redact `key` like those in `key_names`, also in this configuration's reloads."""
        if len(key) >= _MIN_SECRET_LENGTH and key not in self.runtime_secrets:
            self.runtime_secrets[:] = [key, *self.runtime_secrets[: _MAX_RUNTIME_SECRETS - 1]]

    @cached_property
    def key_names(self) -> frozenset[str]:
        """The variables that contain a provider's key. Child processes do not receive them."""
        services = (*self.settings.providers.values(), self.settings.web.search)
        key_variables = (getattr(service, "api_key_env", "") for service in services)
        return frozenset({*variables.KEY_VARIABLES, *self.saved_keys, *filter(None, key_variables)})

    @property
    def secrets(self) -> list[str]:
        """The provider keys, longest first."""
        if not self.runtime_secrets:
            return self._variable_secrets
        return sorted([*self.runtime_secrets, *self._variable_secrets], key=len, reverse=True)

    @cached_property
    def key_values(self) -> frozenset[str]:
        """The values of `key_names`, including those that are too short to redact."""
        sources = (self.env, self.process_env, self.dotenv, self.project_variables, self.saved_keys)
        return frozenset(source.get(name, "").strip() for source in sources for name in self.key_names)

    @cached_property
    def _variable_secrets(self) -> list[str]:
        return sorted((value for value in self.key_values if len(value) >= _MIN_SECRET_LENGTH), key=len, reverse=True)

    @cached_property
    def redactor(self) -> "Redactor":
        """Redacts every kind of credential from tool output. `redact` covers only provider keys, for authored text."""
        from harness_tui.core.credentials.redaction import Redactor

        return Redactor(self.redact, self.env, self.settings.sandbox.readable)

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, REDACTED_KEY_PLACEHOLDER)
        return text


def _remove_untrusted(
    layers: Sequence[SettingsLayer], owners: Sequence[Paths | None], untrusted_items: Sequence[trust.TrustItem]
) -> tuple[SettingsLayer, ...]:
    """Reduce each layer whose entry in `owners` has one of `untrusted_items`. An `env` item disables only `env`."""
    untrusted_owners = {item.owner for item in untrusted_items if not item.setting.startswith("env.")}
    untrusted_env_owners = {item.owner for item in untrusted_items}
    result: list[SettingsLayer] = []
    for layer, owner in zip(layers, owners, strict=True):
        if layer.from_repository and owner in untrusted_owners:
            layer = trust.remove_gated_settings(layer, merge_layers(result))
        elif layer.from_repository and owner in untrusted_env_owners:
            layer = layer.replace_data(layer.data | {"env": {}})
        result.append(layer)
    return tuple(result)
