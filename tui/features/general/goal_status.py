"""The goal, in the status line."""

from harness_tui.core.api.agents import GoalChanged
from harness_tui.core.events import SessionOpened
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.rendering.text import fit


def install_goal_status(app: BaseApp) -> None:
    def show_goal(condition: str) -> None:
        app.status_line.set_item("goal", fit([(f"goal: {condition}", "info")], 32) if condition else None)

    app.event_bus.subscribe(None, SessionOpened, lambda _: show_goal(""))
    app.event_bus.subscribe(None, GoalChanged, lambda event: show_goal(event.condition))
