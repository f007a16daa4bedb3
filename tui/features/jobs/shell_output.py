"""The live output of the user's own `!` command."""

from harness_tui.core.api.jobs import ShellOutput, ShellStarted
from harness_tui.tui.base_app import BaseApp


def install_shell_output(app: BaseApp) -> None:
    def on_shell_started(event: ShellStarted) -> None:
        app.state.get_agent(event.agent).shell_output = f"$ {' '.join(event.command.split())}"

    app.event_bus.subscribe(None, ShellStarted, on_shell_started)
    app.event_bus.subscribe(
        None, ShellOutput, lambda event: app.state.get_agent(event.agent).append_shell_output(event.text)
    )
