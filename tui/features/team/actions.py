"""User actions on a teammate, shared by the panel and the picker."""

from __future__ import annotations

from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.prompts import ask_confirmation, ask_text
from harness_tui.tui.features.team.grid import TeamRoster, show_team
from harness_tui.tui.features.team.plan_review_dialog import PendingPlanDialog
from harness_tui.tui.features.team.transcript_dialog import show_transcript


async def run_teammate_action(app: BaseApp, roster: TeamRoster, key: str, name: str) -> None:
    teammate_status = roster.statuses_by_name.get(name)
    match key:
        case "enter" if teammate_status and teammate_status.wait_reason == "plan":
            await review_pending_plan(app, name)
        case "enter" if name in app.state.agents:
            await show_team(app, roster, name)
        case "enter":
            await show_transcript(app, name)
        case "m":
            if text := await ask_text(app, f"Message to {name}", multiline=True):
                await app.engine.agents.send_message(text, name)
        case "x" if teammate_status:
            if await ask_confirmation(
                app, f"Stop {name}?", ["Its task goes back on the board, with the work kept."], "stop it"
            ):
                await stop_teammate(app, name)
        case "i" | "x":
            await app.engine.agents.interrupt(name)


async def stop_teammate(app: BaseApp, name: str) -> None:
    with app.main_screen.progress_indicators.track_operation(f"Stopping {name}"):
        await app.engine.team.stop_teammate(name)


async def review_pending_plan(app: BaseApp, name: str) -> None:
    """Let the user decide the plan of `name` before the lead does. Raises `HarnessError` if none is pending."""
    reviews = await app.engine.team.list_pending_plans()
    if (plan := next((each for each in reviews if each.teammate == name), None)) is None:
        raise HarnessError(f"{name} has no plan waiting.")
    if verdict := await app.show_dialog(PendingPlanDialog(plan)):
        await app.engine.team.review_plan(plan.id, verdict)
