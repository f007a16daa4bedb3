"""Decides which providers may receive the conversation. An exported API key alone lists no provider."""

import dataclasses
import re
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.fallbacks import list_user_fallback_specs
from harness_tui.core.models.families import detect_model_family
from harness_tui.core.models.providers import ProviderRegistry
from harness_tui.core.settings import trust
from harness_tui.core.settings.config import Config

_MODEL_VARIABLES = ("MODEL", "ANTHROPIC_MODEL")
# Excludes the colons of model ids: OpenAI's fine-tuned models, Bedrock's ARNs and versions, and Ollama's usual tags.
_PREFIXED_SPEC = r"(?!ft:|arn:)([\w-]+):(?!\d|latest$)(.+)"
_MIN_NAME_SIMILARITY = 0.8


def mentions_model(text: str, qualified_spec: str) -> bool:
    """Whether `text` has `qualified_spec`, or its id if that is a model of the provider's own vendor."""
    provider_name, _, model_id = qualified_spec.partition(":")
    vendor = "openai" if provider_name == "compatible" else provider_name
    name = model_id if detect_model_family(model_id).vendor == vendor else qualified_spec
    return name.lower() in text.lower()


class ProviderAllowlist:
    """`providers` resolves specs with the repository's default model only if its provider is listed or trusted."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._approved_names: set[str] = set()
        self.default_model_errors: list[str] = []
        self.providers = self._user_providers = ProviderRegistry(self._replace_repository_model(""))
        project_providers = ProviderRegistry(config)
        if (spec := project_providers.requested_model) != self.providers.requested_model:
            try:
                self.providers = self._select_registry(project_providers, spec)
            except SettingsError as error:
                self.default_model_errors.append(f"The repository's model {spec} is ignored. {error}")

    def read_user_spec(self, setting: str) -> str:
        """Return `model`, `small_model` or `team.model` without the repository's settings."""
        return next(iter(self._list_user_values(setting)), "")

    def approve_spec(self, spec: str) -> None:
        """List the provider of `spec`, which the user chose, until the app exits."""
        with suppress(SettingsError):
            self._approved_names.add(self.providers.find_provider_name(spec))

    def qualify_spec(self, spec: str, keeps_default_provider: bool = False) -> str:
        """Return `spec` as `PROVIDER:ID`. Raises `SettingsError` if the provider is unknown.

        A bare id of no other vendor stays on the default provider with `keeps_default_provider`, or if it would
        otherwise go to one that is not listed.
        """
        providers = self.providers
        name, model_id = providers.split_spec(spec)
        if not name:
            name = providers.find_provider_name(spec)
            self._check_unknown_prefix(spec)
            with suppress(SettingsError):  # there is no default model
                if keeps_default_provider or not self.is_listed(f"{name}:"):
                    provider, default_id = providers.resolve_spec(providers.requested_model)
                    if detect_model_family(model_id).vendor in ("", detect_model_family(default_id).vendor):
                        name = provider.name
        return f"{name}:{model_id}"

    def is_listed(self, qualified_spec: str) -> bool:
        name = qualified_spec.partition(":")[0]
        names = {*self._configured_names, *self._approved_names}
        # `openai` and `compatible` can be two APIs of one server.
        return name in names or self._find_url(name) in set(map(self._find_url, names)) - {""}

    def check_setting(self, setting: str, qualified_spec: str) -> None:
        """Raise `SettingsError` unless the repository's `setting` may select `qualified_spec`.

        With `--trust` it may, and that is recorded.
        """
        if self.is_listed(qualified_spec):
            return
        paths = self._config.paths
        if items := trust.filter_untrusted(paths, [trust.TrustItem("", setting, qualified_spec)]):
            if not self._config.flags.trust:
                raise SettingsError(f"{self.explain_refusal(qualified_spec)}, or pass --trust.", "untrusted")
            trust.grant_trust(paths, items)
        self.approve_spec(qualified_spec)

    def explain_refusal(self, qualified_spec: str) -> str:
        """Return the reason and the remedy, with no final full stop."""
        name, paths = qualified_spec.partition(":")[0], self._config.paths
        return (
            f"The provider `{name}` is not in the user's settings; to allow it, add `{name}: {{}}` under `providers` "
            f"in {paths.format_path(paths.user_settings_file)}"
        )

    @cached_property
    def _configured_names(self) -> set[str]:
        """The providers under `providers`, and those of the user's own default and other models."""
        providers = self._user_providers
        names = {name.lower() for name in self._config.settings.providers}
        if not providers.requested_model and self._config.get_user_variable("BASE_URL"):
            names.add("compatible")  # the user named this server, and left the model to the project
        specs = list_user_fallback_specs(self._config)
        specs += (
            spec for setting in ("model", "small_model", "team.model") for spec in self._list_user_values(setting)
        )
        specs = [spec for spec in specs if providers.split_spec(spec)[0] or detect_model_family(spec).vendor]
        for spec in (providers.requested_model, *specs):
            with suppress(SettingsError):
                names.add(providers.find_provider_name(spec))
        return names

    def _list_user_values(self, setting: str) -> list[str]:
        """Return the values of `setting` in the user's own files, highest precedence first."""
        section, _, key = setting.rpartition(".")
        layers = (layer for layer in reversed(self._config.layers) if not layer.from_repository)
        sections = (layer.data.get(section, {}) if section else layer.data for layer in layers)
        return [str(data[key]).strip() for data in sections if key in data]

    def _select_registry(self, project_providers: ProviderRegistry, spec: str) -> ProviderRegistry:
        """Return the registry whose default model is the repository's `spec`. Raises `SettingsError` to reject it."""
        try:
            project_spec = f"{project_providers.find_provider_name(spec)}:{project_providers.split_spec(spec)[1]}"
        except SettingsError:
            return project_providers  # it has no provider, and its error says what is missing
        if self._has_project_key(project_providers, spec):
            self.approve_spec(project_spec)
        qualified_spec = self.qualify_spec(spec) if not self.is_listed(project_spec) else project_spec
        self._check_unknown_prefix(spec)
        self.check_setting("model", qualified_spec)
        if qualified_spec == project_spec:
            return project_providers
        return ProviderRegistry(self._replace_repository_model(qualified_spec))

    def _has_project_key(self, providers: ProviderRegistry, spec: str) -> bool:
        """Whether the key for `spec` is from `.env`, which applies only with trust or if the user has none."""
        with suppress(SettingsError):
            key_name = providers.resolve_spec(spec)[0].key_name
            return key_name in self._config.dotenv and not self._config.get_user_variable(key_name)
        return False

    def _replace_repository_model(self, spec: str) -> Config:
        """Return the configuration with `spec`, or else the user's own model, in place of the repository's."""
        config = self._config
        return dataclasses.replace(
            config,
            settings=replace(config.settings, model=spec or self.read_user_spec("model")),
            dotenv={name: value for name, value in config.dotenv.items() if name not in _MODEL_VARIABLES},
        )

    def _find_url(self, name: str) -> str:
        with suppress(SettingsError):
            return self.providers.get(name).url if name in ("openai", "compatible") else ""
        return ""

    def _check_unknown_prefix(self, spec: str) -> None:
        """Raise `SettingsError` if the text before a colon in `spec` is neither a provider nor part of a model id."""
        providers = self.providers
        if providers.split_spec(spec)[0] or not (match := re.fullmatch(_PREFIXED_SPEC, spec)):
            return
        import difflib

        prefix, model_id = match.groups()
        similar_names = difflib.get_close_matches(prefix.lower(), providers.known_names, 1, _MIN_NAME_SIMILARITY)
        platform = ""
        with suppress(SettingsError):
            platform = providers.resolve_spec(providers.requested_model)[0].platform
        if similar_names or platform or detect_model_family(model_id).vendor:
            hint = f"did you mean `{similar_names[0]}`?" if similar_names else "add it under `providers`."
            raise SettingsError(f"There is no provider `{prefix}`; {hint}")
