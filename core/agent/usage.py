"""Tracks tokens and cost by agent, task, purpose and model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

from harness_tui.core.agent import usage_store
from harness_tui.core.agent.token_estimator import TokenEstimator
from harness_tui.core.agent.usage_store import UsageKey, UsageTotals
from harness_tui.core.events import UsageUpdated
from harness_tui.core.models.exchange import Usage
from harness_tui.core.store.database import Store

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model

__all__ = ["UsageKey", "UsageTotals", "UsageTracker", "get_task_cost", "sum_usage"]


class MeteredAgent(Protocol):
    """The attributes of an `Agent` that a `UsageUpdated` event reports."""

    name: str
    model: Model
    token_estimator: TokenEstimator


class UsageTracker:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session_id = session_id
        self.totals_by_key = usage_store.load_totals(store, session_id)
        self.run_totals_by_key: dict[UsageKey, UsageTotals] = {}  # since this process opened the session
        self.run_total = UsageTotals()
        self.listeners: list[Callable[[str, UsageKey, Usage], None]] = []  # each gets the requesting agent's name
        # The key None holds the session's total; cached, since there is a usage key for every task.
        self._totals_by_agent: dict[str | None, UsageTotals] = {}
        for usage_key, totals in self.totals_by_key.items():
            self._add_to_totals(usage_key, totals)

    def record_usage(self, usage_key: UsageKey, usage: Usage, agent_name: str = "") -> None:
        """Add `usage` to the totals. `agent_name` made the request, if that is not the billed agent of `usage_key`."""
        for listener in self.listeners:
            listener(agent_name or usage_key.agent, usage_key, usage)
        increment = UsageTotals(
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.cost,
            usage.seconds,
            1,
        )
        self.run_totals_by_key[usage_key] = self.run_totals_by_key.get(usage_key, UsageTotals()) + increment
        self.run_total += increment
        self._add_to_totals(usage_key, increment)
        totals = self.totals_by_key[usage_key] = self.totals_by_key.get(usage_key, UsageTotals()) + increment
        usage_store.save_totals(self._store, self._session_id, usage_key, totals)

    def get_totals(self, agent: str | None = None) -> UsageTotals:
        """Return the totals of `agent`, or of the whole session if it is None."""
        return self._totals_by_agent.get(agent, UsageTotals())

    def build_usage_event(self, agent: MeteredAgent) -> UsageUpdated:
        session_totals, agent_totals = self.get_totals(), self.get_totals(agent.name)
        return UsageUpdated(
            agent.name,
            agent.token_estimator.tokens,
            agent.model.window,
            agent_totals.cost,
            session_totals.cost,
            session_totals.cache_hit_ratio,
        )

    def _add_to_totals(self, usage_key: UsageKey, increment: UsageTotals) -> None:
        for key in (None, usage_key.agent):
            self._totals_by_agent[key] = self.get_totals(key) + increment


def sum_usage(totals: Iterable[UsageTotals]) -> UsageTotals:
    return sum(totals, UsageTotals())


def get_task_cost(store: Store, task: str) -> float | None:
    """Return the cost of `task` over all sessions, or None if a price is unknown."""
    return sum_usage(UsageTotals(cost=cost) for cost in usage_store.list_task_costs(store, task)).cost
