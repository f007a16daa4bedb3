"""Reads `fallback_model` from flags, variables and settings."""

from collections.abc import Iterable

from harness_tui.core.settings.config import Config

_VARIABLE = "FALLBACK_MODEL_ID"


def list_fallback_specs(config: Config) -> list[str]:
    """Return the configured fallback models in order. A list replaces that of a lower settings file."""
    variable = config.get_variable(_VARIABLE)
    return _split_specs(config.flags.fallback_models or variable or _read_setting(config, include_repository=True))


def list_user_fallback_specs(config: Config) -> list[str]:
    """Return the fallback models that the user names anywhere, without the repository's."""
    values = (config.flags.fallback_models, config.get_user_variable(_VARIABLE), _read_setting(config, False))
    return [spec for value in values for spec in _split_specs(value)]


def _read_setting(config: Config, include_repository: bool) -> str | Iterable[str]:
    layers = (layer for layer in reversed(config.layers) if include_repository or not layer.from_repository)
    return next((layer.settings.fallback_model for layer in layers if "fallback_model" in layer.data), "")


def _split_specs(value: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, value.split(",") if isinstance(value, str) else value))))
