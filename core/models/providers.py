"""Resolves a model spec to a provider, and decides which API key may be sent to it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.families import ALIASES, DEFAULT_MODELS, detect_model_family
from harness_tui.core.models.key_sources import KeyCommand, KeySource, find_key_command, select_key_source
from harness_tui.core.proxies import find_proxy_variable
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.providers import ApiName, CloudName, ProviderSettings
from harness_tui.core.settings.variables import CLOUD_SWITCHES, is_enabled

if TYPE_CHECKING:
    from harness_tui.core.models.cloud_endpoints import CloudEndpoint

VENDOR_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_APIS: dict[str, ApiName] = {"anthropic": "anthropic", "openai": "responses", "compatible": "chat"}
_CLOUDS: dict[str, CloudName] = {"bedrock": "bedrock", "vertex": "vertex", "azure": "azure", "foundry": "azure"}
_CREDENTIAL_CHAINS = {"bedrock": "AWS", "vertex": "Google Cloud", "azure": "Azure"}
_ANTHROPIC_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")  # in order of precedence, as in Claude Code
_PROVIDER_SETTINGS = ("providers.", "apiKeyHelper.", "env.CLAUDE_CODE_USE_")
_OPENAI_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class NoModelError(SettingsError):
    """No key is configured."""


@dataclass(frozen=True)
class Provider:
    name: str
    api: ApiName
    url: str
    key: str = field(default="", repr=False)
    key_name: str = ""  # the variable that holds it, or a description of its other source
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    stall_timeout_seconds: float = 300
    env: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)  # holds the proxy variables
    key_command: KeyCommand | None = None  # replaces `key`
    endpoint: CloudEndpoint | None = None  # set on Bedrock, Vertex and Azure

    @property
    def host(self) -> str:
        """The host and port without credentials, safe to display."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def vendor(self) -> str:
        """`anthropic` or `openai` on their own servers."""
        return _detect_vendor(self.url)

    @property
    def platform(self) -> str:
        """The vendor or cloud as Claude Code's `allowedProviders` names it; empty for any other server."""
        if not self.endpoint:
            return self.vendor
        return "foundry" if (self.endpoint.cloud, self.api) == ("azure", "anthropic") else self.endpoint.cloud

    @property
    def proxy_variable(self) -> str:
        return find_proxy_variable(self.url, self.env)


def _detect_vendor(url: str) -> str:
    match = re.match(r"https://(?:\w+\.)?api\.(anthropic|openai)\.com(?::443)?(?:/|$)", url, re.IGNORECASE)
    return match[1].lower() if match else ""


def validate_url(url: str, api: ApiName, source_name: str) -> str:
    """Return the base URL of `api`, also if `url` is one of its endpoints."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError(f"{source_name} is not a web address; write it like https://example.com/v1.")
    if parts.query or parts.fragment:
        raise SettingsError(f"{source_name} is the start of longer addresses; leave out the part from `?` or `#` on.")
    return re.sub(r"/v1(/messages)?$" if api == "anthropic" else r"/(chat/completions|responses)$", "", url)


def validate_key(key: str, source_name: str) -> str:
    if not re.fullmatch(r"[!-~]*", key):
        raise SettingsError(f"{source_name} holds a space or a character that no key has; copy the key again.")
    return key


def _validate_headers(headers: Mapping[str, str], provider_name: str) -> None:
    if not all(re.fullmatch(r"[\w-]+\0[ -~]*", f"{k}\0{v}", re.ASCII) for k, v in headers.items()):
        raise SettingsError(f"`providers.{provider_name}.headers` holds a character that a header cannot; remove it.")


class ProviderRegistry:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._configured_names = {name.lower(): name for name in config.settings.providers}

    @property
    def requested_model(self) -> str:
        """The model that the user named, if any."""
        config = self._config
        name = self.find_model_variable()
        prefix = f"{self._selected_cloud or 'anthropic'}:" if name == "ANTHROPIC_MODEL" else ""
        variable_spec = prefix + config.get_variable(name) if name else ""
        return (config.flags.model or variable_spec or config.settings.model).strip()

    @property
    def known_names(self) -> tuple[str, ...]:
        """The names of the built-in and the configured providers, in lower case."""
        return (*_APIS, *_CLOUDS, *self._configured_names)

    @property
    def _selected_cloud(self) -> str:
        """The built-in provider that one of Claude Code's variables selects, or an empty string."""
        read = self._config.get_user_variable
        return next((name for variable, name in CLOUD_SWITCHES.items() if is_enabled(read(variable))), "")

    def find_model_variable(self) -> str:
        """Return the name of the variable that overrides the `model` setting, or "" if none does."""
        if self._config.get_variable("MODEL"):
            return "MODEL"
        return (
            "ANTHROPIC_MODEL"
            if self._config.get_variable("ANTHROPIC_MODEL")
            and (self._selected_cloud or self._is_configured("anthropic"))
            else ""
        )

    def expand_alias(self, name: str, provider: Provider | None = None) -> str:
        """Return the id on `provider` for Claude Code's alias `name`, or `name` itself if it is no alias."""
        alias = "sonnet" if name.lower() in ("default", "opusplan") else name.lower()
        if alias not in ALIASES:
            return name
        if model_id := self._config.get_variable(f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL").removesuffix("[1m]"):
            return model_id
        if provider and provider.endpoint and provider.endpoint.cloud == "bedrock":
            from harness_tui.core.models.cloud_endpoints import format_bedrock_model_id

            return format_bedrock_model_id(self._config, provider.endpoint.region, ALIASES[alias])
        return ALIASES[alias]

    def list_usable_providers(self) -> list[Provider]:
        """Return every provider whose configuration is complete."""
        names = [name for name in _APIS if self._is_configured(name)] + [
            n for n in self._configured_names if n not in _APIS
        ]
        found = []
        for name in dict.fromkeys(filter(None, [self._selected_cloud, *names])):
            try:
                found.append(self.get(name))
            except SettingsError:
                continue
        return found

    def find_provider_name(self, spec: str) -> str:
        """Return the provider that `spec` names or implies. Raises `SettingsError` if none is set up."""
        name, model_id = self.split_spec(spec)
        return name or self._infer_provider(model_id)

    def resolve_spec(self, spec: str) -> tuple[Provider, str]:
        """Return the provider and the model id of `spec`."""
        model_id = self.split_spec(spec)[1]
        provider = self.get(self.find_provider_name(spec), model_id)
        is_generic = provider.key_name in ("API_KEY", "") and provider.name not in DEFAULT_MODELS
        if not model_id and (is_generic or provider.platform == "azure"):
            raise NoModelError(f"No model is named for {provider.host}; set MODEL or pass --model.")
        return provider, model_id or (
            self.expand_alias("sonnet", provider) if provider.api == "anthropic" else DEFAULT_MODELS["openai"]
        )

    def get(self, name: str, model_id: str = "") -> Provider:
        """Return the provider `name`. On a cloud, its API and region depend on `model_id`. Raises `SettingsError`."""
        config = self._config
        entry, entry_from_repository = self._get_settings(name)
        if cloud := self._find_cloud(name):
            return self._get_cloud_provider(name, cloud, model_id)
        url_name, key_names, url = self._get_variable_names(name)
        key_names = (entry.api_key_env, *key_names) if entry.api_key_env else key_names
        if url_override := config.get_variable(url_name):
            url, source_name = url_override, url_name
            from_repository = not config.env.get(url_name) and url_name in config.dotenv
        else:
            url, source_name = entry.base_url or url, f"`providers.{name}.base_url`"
            from_repository = entry_from_repository and bool(entry.base_url)
        if not url:
            raise SettingsError(f"The provider `{name}` has no server; set {url_name or source_name}.")
        api = _APIS.get(name, cast(ApiName, entry.api))
        url = validate_url(url, api, source_name)
        untrusted_url = from_repository and _detect_vendor(url) != name
        key, key_name, command = self._find_credentials(name, key_names, untrusted_url, name == "anthropic")
        keyless = not key_names or (
            name == "compatible" and not url_override and not entry.api_key_env and entry.base_url
        )
        if not key_name and not keyless:
            raise self._create_missing_key_error(
                entry.api_key_env or key_names[-1], source_name if untrusted_url else ""
            )
        headers = {} if untrusted_url and not entry_from_repository else dict(entry.headers)
        if _detect_vendor(url) == "openai":
            headers |= {
                header: value for header, n in _OPENAI_ACCOUNT_HEADERS.items() if (value := config.get_variable(n))
            }
        _validate_headers(headers, name)
        return Provider(name, api, url, key, key_name, headers, entry.stall_seconds, config.env, command)

    def _find_cloud(self, name: str) -> CloudName | None:
        """Return the cloud of the provider `name`, or None if it is on no cloud."""
        entry = self._get_settings(name)[0]
        return None if name in _APIS else _CLOUDS.get(entry.api) or (None if entry.base_url else _CLOUDS.get(name))

    def _get_cloud_provider(self, name: str, cloud: CloudName, model_id: str) -> Provider:
        from harness_tui.core.models.cloud_endpoints import CloudEndpointResolver

        config = self._config
        entry, entry_from_repository = self._get_settings(name)
        endpoint = CloudEndpointResolver(config, name, entry).resolve_endpoint(cloud, model_id)
        url = validate_url(endpoint.url, endpoint.api, endpoint.url_source) if cloud == "azure" else endpoint.url
        validate_url(url, endpoint.api, endpoint.url_source)
        untrusted_url = entry_from_repository if entry.base_url else self._is_set_by_repository(endpoint.url_source)
        cloud_key_names = (*endpoint.key_names, *(_ANTHROPIC_KEYS[:1] if endpoint.skips_credentials else ()))
        key_names = (entry.api_key_env,) if entry.api_key_env else cloud_key_names
        key, key_name, command = self._find_credentials(
            name, key_names, untrusted_url, endpoint.skips_credentials, use_dotenv=bool(entry.api_key_env)
        )
        if endpoint.skips_credentials and not key_name:
            key, key_name = "none", _ANTHROPIC_KEYS[0]
        if not key_name and (untrusted_url or entry.api_key_env):
            raise self._create_missing_key_error(
                next(iter(key_names), "the key of `api_key_env`"), endpoint.url_source if untrusted_url else ""
            )
        config.add_secret(key)
        headers = {} if untrusted_url and not entry_from_repository else dict(entry.headers)
        _validate_headers(headers, name)
        key_name = key_name or f"your {_CREDENTIAL_CHAINS[cloud]} credentials"
        return Provider(
            name, endpoint.api, url, key, key_name, headers, entry.stall_seconds, config.env, command, endpoint
        )

    def _is_set_by_repository(self, variable: str) -> bool:
        layers = [layer for layer in self._config.layers if variable in layer.data.get("env", {})]
        is_exported = self._config.process_env.get(variable) == self._config.env.get(variable)
        return bool(layers) and layers[-1].from_repository and not is_exported

    def _find_credentials(
        self, name: str, key_names: Sequence[str], untrusted_url: bool, use_helper: bool, use_dotenv: bool = True
    ) -> KeySource:
        """An `api_key_command` replaces the provider's default variables in `key_names`."""
        entry, command = self._get_settings(name)[0], self._find_key_command(name, use_helper)
        key_names = [entry.api_key_env] if entry.api_key_command else key_names
        source = select_key_source(self._config, key_names, command, untrusted_url, use_dotenv)
        validate_key(source.key, source.name)
        return source

    def _find_key_command(self, name: str, use_helper: bool) -> KeyCommand | None:
        return find_key_command(self._config, self._configured_names.get(name, name), use_helper)

    def _read_key(self, name: str) -> str:
        return self._config.get_variable(name) or self._config.get_variable(name.upper())

    def split_spec(self, spec: str) -> tuple[str, str]:
        """Return the provider's name, which may be empty, and the model id.

        Ollama's ids contain colons too, so a prefix is a provider only if it is a known name.
        """
        name, colon, rest = spec.partition(":")
        has_provider = colon and name.lower() in self.known_names
        return (name.lower(), rest.strip()) if has_provider else ("", spec)

    def _infer_provider(self, model_id: str) -> str:
        default_provider = self.split_spec(self.requested_model)[0]
        vendor = detect_model_family(model_id).vendor
        has_generic_variables = self._has_generic_variables()
        # Claude stays on the selected cloud, even if there is a key for Anthropic's own server.
        saved_provider = "" if has_generic_variables else self.split_spec(self._config.settings.model)[0]
        provider_name = default_provider or self._selected_cloud or saved_provider
        if (cloud := provider_name if self._find_cloud(provider_name) else self._selected_cloud) and (
            vendor == "anthropic" or not (vendor or default_provider or has_generic_variables)
        ):
            return cloud
        if has_generic_variables:
            return "compatible"
        if default_provider and (
            default_provider == vendor or "/" in model_id or not (vendor and self._is_configured(vendor))
        ):
            return default_provider
        for name in (vendor, "anthropic", "openai"):
            if name and self._is_configured(name):
                url = self._config.get_variable("OPENAI_BASE_URL")
                return "compatible" if name == "openai" and url and not _detect_vendor(url) else name
        if self._config.get_variable("BASE_URL") and (model_id or self._config.get_variable("API_KEY")):
            return "compatible"
        if self._configured_names and model_id:
            defaults = (self._config.get_variable("MODEL"), self._config.settings.model)
            return next(
                (name for name, _ in map(self.split_spec, defaults) if name), next(iter(self._configured_names))
            )
        raise self._create_missing_key_error("", "")

    def _has_generic_variables(self) -> bool:
        config = self._config
        model_name = config.flags.model or config.get_variable("MODEL")
        return bool(model_name and config.get_variable("BASE_URL") and config.get_variable("API_KEY"))

    def _is_configured(self, name: str) -> bool:
        entry = self._get_settings(name)[0]
        if entry.base_url or self._read_key(entry.api_key_env) or self._find_key_command(name, name == "anthropic"):
            return True
        url_name, key_names, _ = self._get_variable_names(name)
        has_key = any(map(self._read_key, key_names))
        return has_key and (name != "compatible" or bool(self._config.get_variable(url_name)))

    def _get_variable_names(self, name: str) -> tuple[str, tuple[str, ...], str]:
        """Return the base URL variable, the API key variables and the default URL of the provider `name`."""
        variable = self._config.get_variable
        openai = ("OPENAI_BASE_URL", ("OPENAI_API_KEY",), VENDOR_URLS["openai"])
        match name:
            case "anthropic":
                return "ANTHROPIC_BASE_URL", _ANTHROPIC_KEYS, VENDOR_URLS["anthropic"]
            case "openai":
                return openai
            case "compatible":
                has_own_url = self._get_settings(name)[0].base_url or (
                    variable("BASE_URL") and not variable("OPENAI_BASE_URL")
                )
                if self._has_generic_variables() or has_own_url or not variable("OPENAI_API_KEY"):
                    return "BASE_URL", ("API_KEY",), ""
                return openai
        return "", (), ""

    def _get_settings(self, name: str) -> tuple[ProviderSettings, bool]:
        """Return the settings of the provider `name`, and whether they come from the repository."""
        if (configured_name := self._configured_names.get(name)) is None:
            return ProviderSettings(), False
        layer = next(
            layer for layer in reversed(self._config.layers) if configured_name in layer.data.get("providers", {})
        )
        return self._config.settings.providers[configured_name], layer.from_repository

    def _create_missing_key_error(self, key_name: str, repository_server: str) -> SettingsError:
        if repository_server:
            return SettingsError(
                f"This repository names the server ({repository_server}), and your own keys never go there; "
                f"put {key_name} in its .env, or set the server's address yourself."
            )
        for trust_item in self._config.untrusted_items:
            if trust_item.source.endswith(".env") or trust_item.setting.startswith(_PROVIDER_SETTINGS):
                return NoModelError(
                    f"{trust_item.source} names a model server that you have not agreed to; pass --trust to use it."
                )
        if key_name:
            return NoModelError(
                f"There is no key for this model; set {key_name} (any text, if the server takes no key)."
            )
        return NoModelError(
            "No model is set up; set ANTHROPIC_API_KEY, or OPENAI_API_KEY, or API_KEY with BASE_URL and MODEL, "
            "or run `harness-tui` to be guided."
        )
