"""Quitting, which offers to detach while work is running."""

from textual.events import Key

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import NARROW_WIDTH
from harness_tui.tui.dialogs.choice import UserInitiatedDialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.widgets.layout import render_properties


async def quit_or_detach(app: BaseApp, interrupted_agent: str = "") -> None:
    """Exit, or first ask if work would stop. `interrupted_agent` may still look busy, and does not count."""
    work = app.state.describe_running_work(ignored_agent=interrupted_agent)
    choice = await app.show_dialog(_QuitDialog(work)) if work and app.attachment.socket_path else "quit"
    if choice == "detach":
        app.attachment.detach()
    elif choice == "quit":
        app.exit()


class _QuitDialog(UserInitiatedDialog[str]):
    preferred_width = NARROW_WIDTH

    def __init__(self, work: str) -> None:
        super().__init__("Leave it running?")
        self._work = work

    def build_content(self) -> DocumentParts:
        return [
            [("Still working: ", "muted"), (self._work, "bold")],
            "",
            *render_properties(
                {
                    "Detach": [("The work continues. Return with ", ""), ("harness-tui attach", "code")],
                    "Quit": [("The work stops. Resume with ", ""), ("harness-tui --continue", "code")],
                }
            ),
        ]

    def get_choices(self) -> list[Choice]:
        return [
            Choice("d", "detach", lambda: self.close("detach")),
            Choice("q", "quit", lambda: self.close("quit")),
            Choice("n", "stay", self.close),
        ]

    def route_key(self, key: Key) -> bool:
        if key.key == "ctrl+c":
            self.close("quit")
            return True
        return super().route_key(key)
