"""Adding a provider: presets, a trial configuration, and saving the settings."""

import asyncio
import dataclasses
import io
import ipaddress
import re
from typing import Any
from urllib.parse import urlsplit

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.exchange import ModelError, Prompt, StreamListener, ToolSpec
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.models.model import Model
from harness_tui.core.models.providers import VENDOR_URLS
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.files import read_text, update_yaml, write_private_file
from harness_tui.core.settings.layers import SettingsLayer, merge_layers


@dataclasses.dataclass(frozen=True)
class ProviderPreset:
    name: str
    title: str
    url: str
    api_key_site: str = ""  # where API keys are created; empty for a self-hosted server
    key: str = dataclasses.field(default="", repr=False)

    @property
    def key_name(self) -> str:
        return f"{self.name.upper()}_API_KEY"

    @property
    def _settings_entry(self) -> dict[str, Any]:
        """The provider's entry in the settings."""
        key = {"api_key_env": self.key_name} if self.key or self.api_key_site else {}
        return {} if self.name in VENDOR_URLS else {self.name: {"base_url": self.url, **key}}

    def copy_with_url(self, url: str) -> "ProviderPreset":
        """Return a copy with `url`. A server that is not a preset is named after its host."""
        host = re.sub(r"[^a-z0-9]+", "_", urlsplit(url).netloc.rpartition("@")[2].lower()).strip("_")
        host = re.sub(r"^(localhost|127_0_0_1)", "local", host).removeprefix("api_")
        name = self.name or (host if host[:1].isalpha() and "_" in host else f"server_{host}")
        return dataclasses.replace(self, name=name, url=url)

    def apply_to_config(self, config: Config) -> Config:
        """Return `config` as it would be after saving this provider."""
        layers = (
            *config.layers,
            SettingsLayer(
                config.paths.user_settings_file, config.paths.config, False, {"providers": self._settings_entry}
            ),
        )
        keys = {**config.saved_keys, **({self.key_name: self.key} if self.key else {})}
        return dataclasses.replace(config, layers=layers, settings=merge_layers(layers), saved_keys=keys)

    def save(self, config: Config, model_id: str, context_window: int | None = None) -> None:
        if self.key:
            _save_key(config, self.key_name, self.key)
        save_default_model(config, f"{self.name}:{model_id}", self._settings_entry, context_window)


PROVIDER_PRESETS = (
    ProviderPreset("anthropic", "Anthropic", VENDOR_URLS["anthropic"], "platform.claude.com"),
    ProviderPreset("openai", "OpenAI", VENDOR_URLS["openai"], "platform.openai.com"),
    ProviderPreset("openrouter", "OpenRouter", "https://openrouter.ai/api/v1", "openrouter.ai"),
    ProviderPreset("deepseek", "DeepSeek", "https://api.deepseek.com/v1", "platform.deepseek.com"),
    ProviderPreset(
        "gemini", "Gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "aistudio.google.com"
    ),
    ProviderPreset("moonshot", "Kimi", "https://api.moonshot.ai/v1", "platform.moonshot.ai"),
    ProviderPreset("zai", "GLM (Z.ai)", "https://api.z.ai/api/paas/v4", "z.ai"),
    ProviderPreset("ark", "Volcengine Ark", "https://ark.cn-beijing.volces.com/api/v3", "console.volcengine.com"),
    ProviderPreset("ollama", "Ollama", "http://localhost:11434/v1"),
    ProviderPreset("llamacpp", "llama.cpp", "http://localhost:8080/v1"),
    ProviderPreset("lmstudio", "LM Studio", "http://localhost:1234/v1"),
    ProviderPreset("", "Another compatible server", ""),
)


MIN_CONTEXT_WINDOW, MAX_CONTEXT_WINDOW = 1000, 100_000_000
_LOCAL_DOMAINS = (".localhost", ".local", ".lan", ".internal", ".home.arpa")


def complete_address(text: str) -> str:
    """Return `text` with a scheme, and with `/v1` if it had neither a scheme nor a path.

    Only a host on this machine or on a private network gets `http`, since the key would be sent unencrypted.
    """
    address = text.strip().rstrip("/")
    if not address or re.match(r"[A-Za-z][\w+.-]*:/|https?:?$", address):
        return text.strip()
    address = address.removeprefix("//")
    try:
        parts = urlsplit(f"//{address}")
        is_local = _is_local_host(parts.hostname or "") and parts.port != 443
    except ValueError:
        return address  # `validate_url` names the error
    return f"{'http' if is_local else 'https'}://{address}{'' if parts.path else '/v1'}"


def _is_local_host(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)


def parse_context_window(text: str) -> int:
    """Return the token count in `text`, such as `32768`, `32,768`, `128k` or `1M`. Raises `SettingsError`."""
    match = re.fullmatch(
        r"([0-9]{1,12})|([0-9]{1,6}(?:\.[0-9]{1,3})?)([km])",
        re.sub(r"[\s_]|,(?=\d{3})|tokens?$", "", text.strip().lower()),
    )
    tokens = 0 if not match else int(match[1] or round(float(match[2]) * (1000 if match[3] == "k" else 1_000_000)))
    if not MIN_CONTEXT_WINDOW <= tokens <= MAX_CONTEXT_WINDOW:
        limits = f"from {MIN_CONTEXT_WINDOW:,} to {MAX_CONTEXT_WINDOW:,}"
        raise SettingsError(f"The context window must be {limits} tokens, such as 32768 or 128k; got {text[:30]!r}.")
    return tokens


def save_default_model(
    config: Config, spec: str, providers: dict[str, Any] | None = None, context_window: int | None = None
) -> None:
    def update_settings(settings: dict[str, Any]) -> None:
        settings["model"] = spec
        if providers:
            settings["providers"] = (settings.get("providers") or {}) | providers
        if context_window:
            models = settings["models"] = settings.get("models") or {}
            models[spec] = (models.get(spec) or {}) | {"context_window": context_window}

    try:
        update_yaml(config.paths.user_settings_file, update_settings)
    except OSError as error:
        raise SettingsError(f"{config.paths.user_settings_file} cannot be written: {error.strerror}.") from None


def _save_key(config: Config, name: str, key: str) -> None:
    from dotenv.parser import parse_stream

    path = config.paths.keys_file
    pairs = parse_stream(io.StringIO(read_text(path) or ""))
    others = "".join(pair.original.string for pair in pairs if (pair.key or "").upper() != name)
    quoted = re.sub(r"(['\\])", r"\\\1", key)
    try:
        write_private_file(path, f"{others.rstrip()}\n{name}='{quoted}'\n".lstrip())
    except OSError as error:
        raise SettingsError(f"{path} cannot be written: {error.strerror}.") from None


PROBE_TIMEOUT_SECONDS = 120
_PROBE_TOOL = ToolSpec("wait", "Do nothing.", {"type": "object", "properties": {}})  # some servers refuse any tool


async def probe_model(model: Model, window_hint: str = " (--context-window sets it)") -> str:
    """Send a test request to `model` and return a one-sentence result. Raises `ModelError`."""
    prompt = Prompt("", (_PROBE_TOOL,), [UserMessage("Reply with the one word: ready")])
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
            reply = await model.complete(prompt, "lead", "turn", StreamListener(), fail_fast=True)
    except TimeoutError:
        raise ModelError(
            f"{model.provider.host} did not answer in {PROBE_TIMEOUT_SECONDS} s; try again later."
        ) from None
    window = f"Its window is {model.window:,} tokens"
    if not model.window_known:
        window = f"Its window is unknown and taken as {model.window:,} tokens{window_hint}"
    price = "its price is unknown"
    if prices := model.prices:
        price = f"a million tokens cost ${prices.input * 1e6:.3g} in and ${prices.output * 1e6:.3g} out"
    return f"{model.id} answered in {reply.usage.seconds:.1f} s. {window}, and {price}."
