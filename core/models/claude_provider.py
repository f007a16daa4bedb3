"""Selects the provider of a Claude model that an agent on another vendor's model requests."""

from collections.abc import Iterator
from contextlib import suppress

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.families import ALIASES, detect_model_family
from harness_tui.core.models.providers import Provider, ProviderRegistry
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.schema import Settings


def find_claude_provider(config: Config, providers: ProviderRegistry) -> Provider | None:
    """Return the first usable provider that serves Claude and that the user listed, or None.

    An exported API key alone lists no provider: many agent files say `model: sonnet`, and they must not redirect
    the work of a local model to a hosted service.
    """
    for spec in _iter_model_specs(config, providers):
        with suppress(SettingsError):
            provider, model_id = providers.resolve_spec(spec)
            if provider.api == "anthropic" and detect_model_family(model_id).vendor == "anthropic":
                return provider
    for name in (name.lower() for settings in _list_user_settings(config) for name in settings.providers):
        with suppress(SettingsError):
            provider = providers.get(name, ALIASES["sonnet"])
            # Other vendors implement the Messages API too, so `api` alone does not imply Claude.
            if provider.api == "anthropic" and (name == "anthropic" or provider.platform):
                return provider
    return None


def _iter_model_specs(config: Config, providers: ProviderRegistry) -> Iterator[str]:
    """Yield the default model, then the models that the user's flags and own settings name."""
    yield providers.requested_model
    for settings in _list_user_settings(config):
        fallbacks = settings.fallback_model
        specs = [
            settings.model,
            settings.small_model,
            *(fallbacks.split(",") if isinstance(fallbacks, str) else fallbacks),
        ]
        yield from filter(None, map(str.strip, specs))


def _list_user_settings(config: Config) -> list[Settings]:
    return [layer.settings for layer in reversed(config.layers) if not layer.from_repository]
