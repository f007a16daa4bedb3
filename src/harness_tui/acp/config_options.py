"""A session's model, effort and mode as ACP config options, which an editor shows as selectors."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from acp import schema

from harness_tui.core.api.agents import LEAD
from harness_tui.core.api.client import EngineClient
from harness_tui.core.errors import HarnessError

MODEL_LIST_TIMEOUT_SECONDS = 3
DEFAULT_EFFORT = "default"
_EFFORTS = (DEFAULT_EFFORT, "low", "medium", "high", "xhigh", "max")


async def list_model_specs(engine: EngineClient, config_specs: Iterable[str]) -> list[str]:
    """Return the models that the usable providers list, then `config_specs`. A slow provider is left out."""

    async def list_provider_specs(provider: str) -> list[str]:
        with suppress(HarnessError, TimeoutError):
            async with asyncio.timeout(MODEL_LIST_TIMEOUT_SECONDS):
                return [f"{provider}:{each.id}" for each in await engine.models.list_models(provider)]
        return []

    spec_lists = await asyncio.gather(*map(list_provider_specs, await engine.models.list_providers()))
    return [*(spec for specs in spec_lists for spec in specs), *config_specs]


async def build_config_options(
    engine: EngineClient, model_specs: Iterable[str], mode_descriptions: Mapping[str, str]
) -> list[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]:
    """An editor that supports config options ignores a session's `modes`, so the mode is one of them."""
    choice, mode = await engine.models.get_model_choice(LEAD), await engine.sessions.get_mode()
    return [
        _build_selector("mode", "mode", mode, mode_descriptions),
        _build_selector("model", "model", choice.spec, dict.fromkeys(model_specs)),
        _build_selector("effort", "thought_level", choice.effort or DEFAULT_EFFORT, dict.fromkeys(_EFFORTS)),
    ]


def _build_selector(
    option_id: str, category: str, current_value: str, descriptions: Mapping[str, str | None]
) -> schema.SessionConfigOptionSelect:
    values = descriptions if current_value in descriptions else (current_value, *descriptions)
    options = [
        schema.SessionConfigSelectOption(value=value, name=value, description=descriptions.get(value))
        for value in values
    ]
    return schema.SessionConfigOptionSelect(
        id=option_id, name=option_id.capitalize(), category=category, current_value=current_value, options=options
    )
