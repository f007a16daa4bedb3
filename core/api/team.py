"""Teammates, their plans, and pinned decisions."""

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.team.events import PlanDecision, PlanReviewRequest
from harness_tui.core.team.tasks import USER


class TeamApi(Facade):
    @operation
    async def stop_teammate(self, name: str) -> None:
        """Stop a teammate. Its task returns to the board, with the work kept."""
        self._services.team.stop_teammate(name)

    @operation
    async def list_pending_plans(self) -> tuple[PlanReviewRequest, ...]:
        return tuple(self._services.plans.list_open_reviews())

    @operation
    async def review_plan(self, request_id: str, verdict: PlanDecision) -> None:
        self._services.plans.record_decision(request_id, USER, verdict)

    @operation
    async def list_pins(self) -> tuple[str, ...]:
        return tuple(self._services.pins.texts)

    @operation
    async def add_pin(self, text: str) -> None:
        self._services.pins.add(text)

    @operation
    async def remove_pin(self, text: str) -> None:
        self._services.pins.remove(text)
