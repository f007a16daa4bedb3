"""The models of a configuration. All agents share them, with each provider's connections and rate limiter."""

from contextlib import suppress

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.claude_provider import find_claude_provider
from harness_tui.core.models.connection import ProviderConnection
from harness_tui.core.models.exchange import ModelError
from harness_tui.core.models.fallbacks import list_fallback_specs
from harness_tui.core.models.families import ALIASES, SMALL_MODELS, detect_model_family
from harness_tui.core.models.model import Model
from harness_tui.core.models.model_list import ModelInfo, list_models
from harness_tui.core.models.outages import OutageTracker
from harness_tui.core.models.provider_allowlist import ProviderAllowlist
from harness_tui.core.models.providers import Provider
from harness_tui.core.settings.config import Config


class ModelCatalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.allowlist = ProviderAllowlist(config)
        self.providers = self.allowlist.providers
        self.outages = OutageTracker()
        self._connections: dict[tuple[str, object], ProviderConnection] = {}  # by provider name and endpoint
        self._models: dict[str, Model] = {}  # by spec, and by each name that resolved to them

    def resolve(self, spec: str) -> Model:
        """Return the model for `spec`: `ID`, `PROVIDER:ID`, a Claude Code alias, or "" for the default model."""
        if spec not in self._models:
            self._models[spec] = self._resolve_spec(spec.strip())
        return self._models[spec]

    def get_small_model(self, model: Model) -> Model:
        """Return the model for side requests.

        Only a vendor's own server is known to have a cheaper one than `model`.
        """
        if configured_spec := self.find_small_model_spec()[0]:
            return self.resolve(configured_spec)
        variable = self._config.get_variable
        claude_small = variable("ANTHROPIC_DEFAULT_HAIKU_MODEL") or variable("ANTHROPIC_SMALL_FAST_MODEL")
        if claude_small and _uses_claude_variables(model.provider):
            return self._get_if_allowed(claude_small, model)
        vendor = model.provider.vendor
        return self._get_if_allowed(SMALL_MODELS[vendor], model) if vendor else model

    def resolve_preferred_model(self, name: str, model: Model) -> Model:
        """Return the model for an agent, skill or hook on `model` that requests `name`.

        A Claude model without a provider uses that of `model` if it serves Claude, or else one that the user listed.
        With neither, the result is `model` or its small model. Raises `SettingsError` for a provider that is unknown
        or not listed.
        """
        name = name.strip().removesuffix("[1m]")
        if name.lower() in ("", "inherit"):
            return model
        if unlisted_spec := self.find_unlisted_spec(name):
            reason = self.allowlist.explain_refusal(unlisted_spec)
            raise SettingsError(f"{reason}, or the user can name that model in a message.", "untrusted")
        if not _is_claude_name(name):
            return self.resolve(self.allowlist.qualify_spec(name))
        model_id = self.providers.expand_alias(name, model.provider)
        remapped = _uses_claude_variables(model.provider) and model_id != ALIASES.get(name.lower(), name)
        if remapped or (model.provider.api == "anthropic" and detect_model_family(model.id).vendor == "anthropic"):
            return self._get_if_allowed(model_id, model)
        if provider := find_claude_provider(self._config, self.providers):
            model_id = self.providers.expand_alias(name, provider)
            if self._config.restrictions.allows_model(model_id):
                return self.get_model(provider, model_id)
        return self.get_small_model(model) if "haiku" in name.lower() else model

    def find_unlisted_spec(self, name: str) -> str:
        """Return `name` as `PROVIDER:ID` if `resolve_preferred_model` needs the user's approval for it, or else ""."""
        if not _may_select_provider(name):
            return ""
        with suppress(SettingsError):
            spec = self.allowlist.qualify_spec(name.strip())
            return "" if self.allowlist.is_listed(spec) else spec
        return ""

    def approve_model(self, name: str) -> None:
        """Let `resolve_preferred_model` use the provider of `name`, which the user wrote or trusts."""
        if spec := self.find_unlisted_spec(name):
            self.allowlist.approve_spec(spec)

    def describe_substitution(self, name: str, model: Model) -> str:
        """Return a warning if `model`, which `resolve_preferred_model` returned for `name`, is another model."""
        name = name.strip().removesuffix("[1m]")
        if not _is_claude_name(name) or model.id == (model_id := self.providers.expand_alias(name, model.provider)):
            return ""
        if not self._config.restrictions.allows_model(model_id):
            return f"{model.spec} is used instead of {name}, which your settings do not allow."
        settings_path = self._config.paths.format_path(self._config.paths.user_settings_file)
        return (
            f"{model.spec} is used instead of {name}. For Claude, set ANTHROPIC_API_KEY, and either name "
            f"anthropic:{name} or list `anthropic: {{}}` under `providers` in {settings_path}."
        )

    def list_fallback_models(self) -> tuple[list[Model], list[str]]:
        """Return the usable models of `fallback_model` in order, and a sentence about each of the others."""
        models, errors = [], []
        for spec in list_fallback_specs(self._config):
            try:
                models.append(self._resolve_listed_model("fallback_model", spec))
            except SettingsError as error:
                errors.append(f"The fallback {spec} cannot be used. {error}")
        return models, errors

    def find_small_model_spec(self) -> tuple[str, list[str]]:
        """Return the `small_model` in effect, which may be empty, and a sentence if the repository's is rejected."""
        return self._select_setting("small_model", self._config.settings.small_model)

    def find_team_model_name(self) -> tuple[str, list[str]]:
        """Return the `team.model` in effect, which may be empty, and a sentence if the repository's is rejected."""
        name = self._config.settings.team.model
        return self._select_setting("team.model", name) if _may_select_provider(name) else (name, [])

    def list_setting_errors(self) -> list[str]:
        """Return a sentence for each unusable fallback and each rejected model setting. No request is sent."""
        return [
            *self.allowlist.default_model_errors,
            *self.list_fallback_models()[1],
            *self.find_small_model_spec()[1],
            *self.find_team_model_name()[1],
        ]

    def get_model(self, provider: Provider, model_id: str) -> Model:
        spec = f"{provider.name}:{model_id}"
        if spec not in self._models:
            provider = self.providers.get(provider.name, model_id) if provider.endpoint else provider
            self._config.restrictions.check_model(model_id, provider.platform)
            self._models[spec] = Model(self._config, self._get_connection(provider), model_id)
        return self._models[spec]

    def override_model(self, model: Model, connection: ProviderConnection) -> None:
        """Use `model` for its spec and `connection` for its provider, as the demo does."""
        self._connections[model.provider.name, model.provider.endpoint] = connection
        self._models = {name: model if old.spec == model.spec else old for name, old in self._models.items()}
        self._models[model.spec] = model

    async def list_chat_models(self, provider: Provider) -> list[ModelInfo]:
        try:
            return [
                model_info
                for model_info in await list_models(self._get_connection(provider))
                if model_info.is_chat_model
            ]
        except ModelError as error:
            raise ModelError(self._config.redact(str(error))) from None

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()
        for connection in self._connections.values():
            await connection.close()

    def _get_if_allowed(self, model_id: str, default: Model) -> Model:
        """Return `model_id` on the provider of `default`, or `default` if the settings do not allow `model_id`."""
        return (
            self.get_model(default.provider, model_id) if self._config.restrictions.allows_model(model_id) else default
        )

    def _select_setting(self, setting: str, spec: str) -> tuple[str, list[str]]:
        """Return `spec`, or the user's own value of `setting` and a sentence if `spec` is rejected."""
        if spec in ("", user_spec := self.allowlist.read_user_spec(setting)):
            return spec, []
        try:
            return self._resolve_listed_model(setting, spec).spec, []
        except SettingsError as error:
            return user_spec, [f"The `{setting}` {spec} is ignored. {error}"]

    def _resolve_listed_model(self, setting: str, spec: str) -> Model:
        qualified_spec = self.allowlist.qualify_spec(spec, keeps_default_provider=True)
        self.allowlist.check_setting(setting, qualified_spec)
        return self.resolve(qualified_spec)

    def _resolve_spec(self, spec: str) -> Model:
        provider, model_id = self.providers.resolve_spec((spec or self.providers.requested_model).removesuffix("[1m]"))
        if provider.api == "anthropic":
            return self.get_model(provider, self.providers.expand_alias(model_id, provider))
        if model_id.lower() in ALIASES and provider.vendor:
            raise SettingsError(f"`{model_id}` is a Claude model; set ANTHROPIC_API_KEY, or name one of OpenAI's.")
        return self.get_model(provider, model_id)

    def _get_connection(self, provider: Provider) -> ProviderConnection:
        key = (provider.name, provider.endpoint)
        if key not in self._connections:
            self._connections[key] = ProviderConnection(provider)
        return self._connections[key]


def _is_claude_name(name: str) -> bool:
    return name.lower() in ALIASES or name.lower().startswith("claude-")


def _may_select_provider(name: str) -> bool:
    name = name.strip()
    return name.lower() not in ("", "inherit") and not _is_claude_name(name.removesuffix("[1m]"))


def _uses_claude_variables(provider: Provider) -> bool:
    """Return whether variables such as `ANTHROPIC_DEFAULT_HAIKU_MODEL` name models of `provider`."""
    return provider.name == "anthropic" or (provider.endpoint is not None and provider.api == "anthropic")


class PlaceholderCatalog(ModelCatalog):
    """For a session that makes no model request, and so must work without a provider or a key."""

    def resolve(self, spec: str) -> Model:
        return Model(self._config, ProviderConnection(Provider("none", "anthropic", "")), "none")

    def list_setting_errors(self) -> list[str]:
        return []
