"""Stores usage totals by session, agent, task, purpose and model."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import astuple

from harness_tui.core.store.database import Store


class UsageTotals(Struct, frozen=True):
    input_tokens: int = 0  # uncached
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = 0.0  # None as soon as one price is unknown
    seconds: float = 0.0
    request_count: int = 0

    def __add__(self, other: UsageTotals) -> UsageTotals:
        return UsageTotals(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.seconds + other.seconds,
            self.request_count + other.request_count,
        )

    @property
    def cache_hit_ratio(self) -> float:
        return self.cache_read_tokens / (self.input_tokens + self.cache_read_tokens + self.cache_write_tokens or 1)


class UsageKey(Struct, frozen=True):
    agent: str  # a subagent's usage is billed to its parent, with the purpose `subagent`
    task: str
    purpose: str
    model: str


def load_totals(store: Store, session_id: str) -> dict[UsageKey, UsageTotals]:
    sql = """SELECT agent, task, purpose, model, input, output, cache_read, cache_write, cost, seconds, requests
             FROM usage WHERE session = ?"""
    return {UsageKey(*row[:4]): UsageTotals(*row[4:]) for row in store.fetch_rows(sql, session_id)}


def save_totals(store: Store, session_id: str, usage_key: UsageKey, totals: UsageTotals) -> None:
    sql = "INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    store.execute(sql, session_id, *astuple(usage_key), *astuple(totals))


def list_task_costs(store: Store, task: str) -> list[float | None]:
    """Return the costs of `task`, and of its attempts, whose ids add a letter to its own."""
    sql = "SELECT cost FROM usage WHERE task = ?1 OR task GLOB ?1 || '[a-z]'"
    return [cost for (cost,) in store.fetch_rows(sql, task)]
