"""Choosing a model, and setting up a provider."""

import asyncio
import difflib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import Struct

from harness_tui.core.agent.failover import list_agents_paused_with
from harness_tui.core.agent.session_store import LEAD
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.families import DEFAULT_MODELS
from harness_tui.core.models.model_list import ModelInfo
from harness_tui.core.models.provider_setup import (
    PROVIDER_PRESETS,
    ProviderPreset,
    complete_address,
    parse_context_window,
    probe_model,
    save_default_model,
)
from harness_tui.core.models.providers import NoModelError, validate_key, validate_url
from harness_tui.core.text import format_list

__all__ = [
    "DEFAULT_MODELS",
    "PROVIDER_PRESETS",
    "ModelChoice",
    "ModelInfo",
    "ModelsApi",
    "NoModelError",
    "ProviderPreset",
    "TrialOutcome",
    "complete_address",
    "parse_context_window",
    "validate_key",
    "validate_url",
]

_MAX_LISTED_NAMES = 10


class ModelChoice(Struct, frozen=True):
    spec: str
    host: str
    key_name: str  # the variable that holds the provider's key; empty if it has none
    effort: str  # the agent's own; empty if it has none
    configured_effort: str  # what the settings give the model; empty for the API's default


class TrialOutcome(Struct, frozen=True):
    text: str
    assumed_window: int | None  # None if the model's context window is known


class ModelsApi(Facade):
    """A `spec` is `[PROVIDER:]ID`."""

    @operation
    async def get_lead_model(self) -> str:
        return self._session.lead.model.spec

    @operation
    async def prepare_lead_model(self) -> None:
        """Load the SDK and the model's limits ahead of the first request."""
        await self._session.lead.model.ensure_ready()

    @operation
    async def set_lead_model(self, spec: str) -> str:
        """Switch the lead's model, and return its full spec."""
        return await self._switch_model(LEAD, spec)

    @operation
    async def get_model_choice(self, name: str) -> ModelChoice:
        """Return the model and effort of the agent `name`. Raises `HarnessError` if there is no such agent."""
        agent = self._engine.get_agent(name)
        model = agent.model
        return ModelChoice(model.spec, model.provider.host, model.provider.key_name, agent.effort, model.effort)

    @operation
    async def set_agent_model(self, name: str, spec: str) -> str:
        """Switch the model of the agent `name`, and return its full spec. A resume keeps it."""
        return await self._switch_model(name, spec)

    @operation
    async def set_agent_effort(self, name: str, effort: str) -> str:
        """Set the effort of the agent `name`, and return it as limited by the settings. Empty is the configured one."""
        agent = self._engine.get_agent(name)
        with self._engine.store.transaction():
            agent.set_effort(effort)
            if name == LEAD:
                self._session.save_value(f"effort/{LEAD}", agent.effort)
            self._services.roster.update(name, effort=agent.effort)
        return agent.effort

    async def _switch_model(self, name: str, spec: str) -> str:
        model = self._engine.models.resolve(spec)
        await model.ensure_ready()  # its context window decides the prompt of the next request
        agent = self._engine.get_agent(name)
        paused_agents = list_agents_paused_with(agent) if name == LEAD and model is not agent.preferred_model else []
        with self._engine.store.transaction():
            for each in (agent, *paused_agents):
                each.set_model(model.spec, persist=each is agent or each.parent is None)
                self._services.roster.update(each.name, model=model.spec)
            if paused_agents:
                names = format_list([each.name for each in paused_agents], _MAX_LISTED_NAMES)
                agent.add_notice(f"Also switched to {model.spec}, to end the pause: {names}.")
        for each in (agent, *paused_agents):
            self._session.emit(self._session.usage_tracker.build_usage_event(each))
        return model.spec

    @operation
    async def check_model_listed(self, spec: str) -> str:
        """Return a warning if its provider does not list `spec`. Servers also accept unlisted names."""
        model = self._engine.models.resolve(spec)
        with suppress(HarnessError):
            listed_ids = [offer.id for offer in await self._engine.models.list_chat_models(model.provider)]
            if listed_ids and not any(name.startswith(model.id) for name in listed_ids):
                similar = difflib.get_close_matches(model.id, listed_ids, n=1)
                advice = f"did you mean {similar[0]}?" if similar else "/model shows what it has."
                return f"{model.provider.host} does not list {model.id}; {advice}"
        return ""

    @operation
    async def save_default_model(self, spec: str) -> str:
        """Make `spec` the model of new conversations, and return its full spec."""
        full_spec = self._engine.models.resolve(spec).spec
        await asyncio.to_thread(save_default_model, self._engine.config, full_spec)
        return full_spec

    @operation
    async def find_model_variable(self) -> str:
        """Return the name of the variable that overrides the saved default model; empty if none is set."""
        return self._engine.models.providers.find_model_variable()

    @operation
    async def list_providers(self) -> tuple[str, ...]:
        """Return the names of the providers that have a key or need none."""
        return tuple(provider.name for provider in self._engine.models.providers.list_usable_providers())

    @operation
    async def list_models(self, provider: str) -> tuple[ModelInfo, ...]:
        models = self._engine.models
        return tuple(await models.list_chat_models(models.providers.get(provider)))

    @operation
    async def list_service_models(self, service: ProviderPreset) -> tuple[ModelInfo, ...]:
        """Return the models of a provider that is not saved yet."""
        async with self._open_trial_catalog(service) as models:
            return tuple(await models.list_chat_models(models.providers.get(service.name)))

    @operation
    async def try_service_model(self, service: ProviderPreset, model_id: str) -> TrialOutcome:
        """Make a test call to a provider that is not saved yet."""
        async with self._open_trial_catalog(service) as models:
            model = models.resolve(f"{service.name}:{model_id}")
            text = await probe_model(model, window_hint="")
            return TrialOutcome(text, None if model.window_known else model.window)

    @operation
    async def save_service(self, service: ProviderPreset, model_id: str, context_window: int | None = None) -> None:
        """Save a provider and its key, with `model_id` as the default model. It applies to the next engine."""
        await asyncio.to_thread(service.save, self._engine.config, model_id, context_window)

    @asynccontextmanager
    async def _open_trial_catalog(self, service: ProviderPreset) -> AsyncIterator[ModelCatalog]:
        models = ModelCatalog(service.apply_to_config(self._engine.config))
        try:
            yield models
        finally:
            await models.close()
