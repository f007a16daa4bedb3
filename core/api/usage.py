"""Context size and cost."""

from harness_tui.core.agent.compaction.breakdown import ContextBreakdown, build_context_breakdown
from harness_tui.core.agent.usage import UsageKey, UsageTotals, sum_usage
from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.team.tasks import ModelWins

__all__ = ["ContextBreakdown", "ModelWins", "UsageApi", "UsageKey", "UsageTotals", "sum_usage"]


class UsageApi(Facade):
    @operation
    async def get_context_breakdown(self, agent: str) -> ContextBreakdown:
        return build_context_breakdown(self._engine.get_agent(agent))

    @operation
    async def list_usage(self) -> tuple[tuple[UsageKey, UsageTotals], ...]:
        """Return the conversation's totals for each combination of agent, task, purpose and model."""
        return tuple(self._session.usage_tracker.totals_by_key.items())

    @operation
    async def list_model_wins(self) -> tuple[ModelWins, ...]:
        """Return each model's results in the project's best-of-N tasks, with the most wins first."""
        return tuple(self._services.board.list_model_wins())
