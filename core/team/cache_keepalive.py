"""Refreshes the lead's prompt cache while it waits for other agents, for at most the price of one cache miss."""

import asyncio
import logging

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.budgets import BudgetEnforcer
from harness_tui.core.agent.model_requests import UsageListener
from harness_tui.core.agent.prompt_cache import (
    CachedPrompt,
    PromptCacheTracker,
    get_cache_price_ratios,
    get_cache_ttl_seconds,
)
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.models.exchange import Prompt
from harness_tui.core.models.families import detect_model_family

REFRESH_MARGIN_SECONDS = 30  # before the cache expires; also the timeout of a refresh
MIN_PROMPT_TOKENS = 4096  # some models cache no shorter prompt
MIN_CACHED_RATIO = 0.5  # a refresh that read less of its prompt from the cache shows that refreshes do not work


class LeadCacheKeepalive:
    def __init__(self, session: Session, prompt_cache: PromptCacheTracker, budgets: BudgetEnforcer) -> None:
        self._session = session
        self._prompt_cache = prompt_cache
        self._budgets = budgets
        self._timer_task: asyncio.Task[None] | None = None
        self._refresh_count = 0  # since the lead's own last request
        self._uncached_models: set[str] = set()

    async def on_request(self, agent: Agent) -> None:
        """Start the timer when another agent works, and renew the allowance when the lead sends a request."""
        if agent.role.kind == "lead":
            self._refresh_count = 0
        is_timer_running = self._timer_task and not self._timer_task.done()
        if not is_timer_running and self._has_working_agents() and self._find_refreshable_prompt():
            self._timer_task = self._session.run_in_background(self._run_timer())

    async def _run_timer(self) -> None:
        while cached_prompt := self._find_refreshable_prompt():
            if (delay := self._get_refresh_delay(cached_prompt)) > 0:
                await asyncio.sleep(delay)
            elif not await self.refresh_if_due():
                return

    async def refresh_if_due(self) -> bool:
        """Send the lead's last prompt again if its cache is about to expire. Return whether the cache was refreshed."""
        lead, cached_prompt = self._session.lead, self._find_refreshable_prompt()
        if not cached_prompt or self._get_refresh_delay(cached_prompt) > 0 or not self._has_working_agents():
            return False
        self._refresh_count += 1
        model, current, sent_at = lead.model, lead.conversation.prompt, self._prompt_cache.clock()
        prompt = Prompt(
            current.system, current.tools, current.messages[: cached_prompt.message_count], current.cache_key
        )
        try:
            async with asyncio.timeout(REFRESH_MARGIN_SECONDS):
                listener = UsageListener(lead, "cache")
                reply = await model.complete(prompt, lead.gateway_name, "cache", listener, True, lead.effort)
        except (HarnessError, TimeoutError) as error:
            logging.getLogger(__name__).info("The lead's prompt cache was not refreshed: %r", error)
            return False
        if (
            reply.usage.cache_read_tokens < reply.usage.prompt_tokens * MIN_CACHED_RATIO
            or not reply.usage.prompt_tokens
        ):
            self._uncached_models.add(model.spec)
            return False
        if self._prompt_cache.get_cached_prompt(lead) is cached_prompt:
            self._prompt_cache.set_cached_prompt(lead, replace(cached_prompt, sent_at=sent_at))
        return True

    def _find_refreshable_prompt(self) -> CachedPrompt | None:
        """Return the lead's last prompt, if it is still cached and one more refresh is cheaper than a miss."""
        session, lead = self._session, self._session.lead
        model, cached_prompt = lead.model, self._prompt_cache.get_cached_prompt(lead)
        read, write = get_cache_price_ratios(model)
        is_refreshable = (
            session.settings.team.keep_cache_warm
            and cached_prompt is not None
            and cached_prompt.epoch == lead.conversation.epoch
            and model.prices is not None
            and (self._refresh_count + 1) * read < write - read
            and get_cache_ttl_seconds(model) is not None
            # A thinking budget is part of the cache key, and does not fit the output limit of a refresh.
            and detect_model_family(model.id).supports_reasoning
            and model.spec not in self._uncached_models
            and session.models.outages.is_available(model.spec)
            and lead.token_estimator.tokens >= MIN_PROMPT_TOKENS
            and not self._prompt_cache.is_expired(lead)
        )
        return cached_prompt if is_refreshable and self._budgets.has_budget_left(lead) else None

    def _get_refresh_delay(self, cached_prompt: CachedPrompt) -> float:
        ttl_seconds = get_cache_ttl_seconds(self._session.lead.model) or 0
        return cached_prompt.sent_at + ttl_seconds - REFRESH_MARGIN_SECONDS - self._prompt_cache.clock()

    def _has_working_agents(self) -> bool:
        return any(agent.busy and agent.role.kind != "lead" for agent in self._session.agents.values())
