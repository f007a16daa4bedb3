"""Limits on spending, checked before each request."""

from collections.abc import Iterator

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.usage import get_task_cost
from harness_tui.core.errors import TurnHaltedError
from harness_tui.core.events import UserRequest
from harness_tui.core.models.model import Model

BUDGET_LIMIT_NAME = "max_budget_usd"


class BudgetRequest(UserRequest, frozen=True):
    """Asks to raise a budget by `step` dollars. The answer True approves."""

    scope: str  # "this run", a teammate's name or a task's id
    limit_usd: float
    increment_usd: float


class BudgetEnforcer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._raised_limits: dict[str, float] = {}

    async def check_budgets(self, agent: Agent, model: Model) -> None:
        for scope, increment_usd, cost_usd in self._iter_budgets(agent.parent or agent):
            if model.prices is None or cost_usd is None:
                hint = f"set its prices under `models` in {self._session.paths.user_settings_file}, or drop the budget"
                raise TurnHaltedError(
                    f"A budget cannot be kept while a model's price is unknown ({model.spec}); {hint}.",
                    BUDGET_LIMIT_NAME,
                )
            if cost_usd >= (limit := self._raised_limits.get(scope, increment_usd)):
                request = BudgetRequest(scope, limit, increment_usd)
                if not await self._session.requests.ask(agent, request, bool, blocking=agent.busy):
                    dollars = f"{limit:.10f}".rstrip("0").rstrip(".")
                    raise TurnHaltedError(
                        f"The budget of ${dollars} for {scope} is used up; the work so far is kept.", BUDGET_LIMIT_NAME
                    )
                self._raised_limits[scope] = max(self._raised_limits.get(scope, 0), round(cost_usd + increment_usd, 6))

    def has_budget_left(self, agent: Agent) -> bool:
        """Return whether every budget of `agent` allows another request. Nobody is asked."""
        return all(
            cost_usd is not None and cost_usd < self._raised_limits.get(scope, increment_usd)
            for scope, increment_usd, cost_usd in self._iter_budgets(agent)
        )

    def _iter_budgets(self, agent: Agent) -> Iterator[tuple[str, float, float | None]]:
        session, budget = self._session, self._session.settings.budget
        if (run := session.config.flags.max_budget_usd or budget.run) is not None:
            yield "this run", run, session.usage_tracker.run_total.cost
        if budget.teammate is not None and agent.role.kind == "teammate":
            yield agent.name, budget.teammate, session.usage_tracker.get_totals(agent=agent.name).cost
        if budget.task is not None and agent.task:
            yield agent.task, budget.task, get_task_cost(session.store, agent.task)
