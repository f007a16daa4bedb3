"""Tracks when each agent's prompt was last sent, and so whether the provider still has it in its cache."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec import Struct

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.events import TurnEnded
from harness_tui.core.models.families import detect_model_family

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model

ASSUMED_CACHE_TTL_SECONDS = 3600  # where the provider states no lifetime
# Cache read and cache write, relative to input; used if the model's prices are unknown.
DEFAULT_CACHE_PRICE_RATIOS = (0.1, 1.25)


class CachedPrompt(Struct, frozen=True):
    """The prompt of an agent's last request."""

    model: str
    sent_at: float
    epoch: int
    message_count: int


class PromptCacheTracker:
    def __init__(self, session: Session, clock: Callable[[], float] = time.time) -> None:
        self._session = session
        self.clock = clock  # wall time, since a cache also expires while this machine is suspended
        self._cached_prompts: WeakKeyDictionary[Agent, CachedPrompt] = WeakKeyDictionary()
        session.subscribe(TurnEnded, self._save_cached_prompt)

    async def record_request(self, agent: Agent) -> None:
        conversation = agent.conversation
        self.set_cached_prompt(
            agent, CachedPrompt(agent.model.spec, self.clock(), conversation.epoch, len(conversation.messages))
        )

    def get_cached_prompt(self, agent: Agent) -> CachedPrompt | None:
        """Return the last prompt that this process sent for `agent`."""
        return self._cached_prompts.get(agent)

    def set_cached_prompt(self, agent: Agent, cached_prompt: CachedPrompt) -> None:
        self._cached_prompts[agent] = cached_prompt

    def is_expired(self, agent: Agent) -> bool:
        """Return whether the next request of `agent` is known to miss the cache, also after a restart."""
        if cached_prompt := self.get_cached_prompt(agent):
            model, sent_at = cached_prompt.model, cached_prompt.sent_at
        else:
            default = (agent.model.spec, self.clock())
            model, sent_at = self._session.load_value(f"prompt_cache/{agent.name}", tuple[str, float], default)
        ttl_seconds = get_cache_ttl_seconds(agent.model) or ASSUMED_CACHE_TTL_SECONDS
        return model != agent.model.spec or self.clock() - sent_at > ttl_seconds

    def _save_cached_prompt(self, event: TurnEnded) -> None:
        agent = self._session.agents.get(event.agent)
        is_resumable = agent and agent.role.kind != "subagent" and event.outcome == "done"
        if agent and is_resumable and (cached_prompt := self.get_cached_prompt(agent)):
            self._session.save_value(f"prompt_cache/{agent.name}", (cached_prompt.model, cached_prompt.sent_at))


def get_cache_ttl_seconds(model: Model) -> int | None:
    """Return how long the provider caches an unused prompt of `model`, or None if it states no lifetime."""
    family = detect_model_family(model.id)
    if family.vendor == "anthropic":
        return 300
    return 1800 if family.vendor == "openai" and family.version >= (5, 6) else None


def get_cache_price_ratios(model: Model) -> tuple[float, float]:
    """Return the prices of a cache read and of a cache miss, relative to the input price of `model`."""
    prices = model.prices
    if not prices or not prices.input:
        return DEFAULT_CACHE_PRICE_RATIOS
    return prices.cache_read / prices.input, max(prices.cache_write, prices.input) / prices.input
