"""Lets one of several new teammates write their common prompt prefix to the cache, so that the others can read it."""

import asyncio
from contextlib import suppress

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.prompt_cache import PromptCacheTracker, get_cache_ttl_seconds
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.token_estimator import estimate_json_tokens, estimate_text_tokens
from harness_tui.core.events import UsageUpdated

MAX_WAIT_SECONDS = 3  # a provider has usually cached a prompt by then, though its reply takes longer
MIN_SAVING_USD = 0.01  # a smaller saving does not justify the wait


class PrefixCacheGate:
    """A provider caches a prefix only once it has processed it, so simultaneous requests would all miss."""

    def __init__(self, session: Session, prompt_cache: PromptCacheTracker) -> None:
        self._prompt_cache = prompt_cache
        # By model and hash of the system prompt: when its first request was sent, and whether that has been answered.
        self._first_requests: dict[tuple[str, int], tuple[float, asyncio.Event]] = {}
        self._unanswered_requests: dict[str, asyncio.Event] = {}  # by agent name
        session.subscribe(UsageUpdated, self._on_usage_updated)

    async def wait_for_cached_prefix(self, agent: Agent) -> None:
        """Delay the first request of teammate `agent` while another request writes its prefix to the cache."""
        if agent.role.kind != "teammate" or self._prompt_cache.get_cached_prompt(agent):
            return
        model, prompt, now = agent.model, agent.conversation.prompt, self._prompt_cache.clock()
        if not (model.prices and (ttl_seconds := get_cache_ttl_seconds(model))):
            return
        prefix_tokens = estimate_text_tokens(prompt.system) + estimate_json_tokens(prompt.tools)
        if (
            prefix_tokens * (max(model.prices.cache_write, model.prices.input) - model.prices.cache_read)
            < MIN_SAVING_USD
        ):
            return
        key = (model.spec, hash(prompt.system))
        sent_at, is_answered = self._first_requests.get(key, (0, None))
        if is_answered is None or now - sent_at > ttl_seconds:
            is_answered = self._unanswered_requests[agent.name] = asyncio.Event()
            self._first_requests[key] = (now, is_answered)
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(is_answered.wait(), sent_at + MAX_WAIT_SECONDS - now)

    def _on_usage_updated(self, event: UsageUpdated) -> None:
        if is_answered := self._unanswered_requests.pop(event.agent, None):
            is_answered.set()
