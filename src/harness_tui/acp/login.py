"""`harness-tui acp --login`: sets up a provider and its key on a plain terminal, such as an editor's."""

import asyncio
import dataclasses
import getpass
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from harness_tui.core.api.client import EngineClient
from harness_tui.core.api.models import (
    DEFAULT_MODELS,
    PROVIDER_PRESETS,
    ProviderPreset,
    complete_address,
    parse_context_window,
    validate_key,
    validate_url,
)
from harness_tui.core.api.runner import EngineRunner
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.settings.config import Config
from harness_tui.core.text import format_list, strip_control_chars

T = TypeVar("T")

_MAX_LISTED_MODELS = 20


def run_login(config: Config) -> int:
    """Ask for a provider, its key and a model, and save them after a test request.

    Raises `HarnessError`, with nothing saved, if an answer is invalid or the request fails.
    """
    engine = EngineClient(EngineRunner(lambda _: None))
    # The questions block, so they are asked between the runs of the event loop, where Ctrl+C works.
    with asyncio.Runner() as runner:

        def wait_for_result(operation: Awaitable[T]) -> T:
            return runner.run(asyncio.wait_for(operation, None))

        wait_for_result(engine.start(config))
        try:
            preset = _ask_for_provider()
            model_id = _ask_for_model(preset, wait_for_result(_list_model_ids(engine, preset)))
            trial = wait_for_result(engine.models.try_service_model(preset, model_id))
            print(strip_control_chars(trial.text))
            window = trial.assumed_window and parse_context_window(_ask("Context window", str(trial.assumed_window)))
            wait_for_result(engine.models.save_service(preset, model_id, window))
        except EOFError:
            raise HarnessError("The input ended, so nothing was saved.") from None
        finally:
            wait_for_result(engine.close())
    print(f"Saved. New conversations use {preset.name}:{model_id}.")
    return 0


def _ask(question: str, default: str = "") -> str:
    return input(f"{question} [{default}]: " if default else f"{question}: ").strip() or default


def _ask_for_provider() -> ProviderPreset:
    presets = {str(number): preset for number, preset in enumerate(PROVIDER_PRESETS, 1)}
    print("\n".join(f"{number:>3}  {preset.title}" for number, preset in presets.items()))
    answer = _ask("Provider", "1").lower()
    if not (preset := presets.get(answer) or next((each for each in PROVIDER_PRESETS if each.name == answer), None)):
        raise SettingsError(f"The provider must be a number from 1 to {len(presets)}, got {answer[:20]!r}.")
    if not preset.api_key_site:
        address = complete_address(_ask("Address", preset.url))
        preset = preset.copy_with_url(validate_url(address, "chat", "The address"))
    question = f"API key, from {preset.api_key_site}: " if preset.api_key_site else "API key, if it needs one: "
    key = (getpass.getpass(question) if sys.stdin.isatty() else input(question)).strip()
    if preset.api_key_site and not key:
        raise SettingsError(f"{preset.title} needs a key.")
    return dataclasses.replace(preset, key=key and validate_key(key, "The key"))


async def _list_model_ids(engine: EngineClient, preset: ProviderPreset) -> list[str]:
    with suppress(HarnessError):  # not every server lists its models, and the test request reports a wrong key
        return [each.id for each in await engine.models.list_service_models(preset)]
    return []


def _ask_for_model(preset: ProviderPreset, model_ids: list[str]) -> str:
    if model_ids:
        print(strip_control_chars(f"Models: {format_list(model_ids, _MAX_LISTED_MODELS)}"))
    default = DEFAULT_MODELS.get(preset.name) or strip_control_chars("".join(model_ids[:1]))
    if not (model_id := _ask("Model", default)):
        raise SettingsError("A model is needed.")
    return model_id
