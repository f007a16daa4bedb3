"""/setup, which also runs at start-up when no model is configured."""

import asyncio
import dataclasses

from msgspec.structs import replace

from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.features.models.setup_wizard import SetupWizard


async def run_setup(app: BaseApp, arguments: str) -> None:
    if app.config.flags.demo:
        raise HarnessError("The demo keeps nothing, not even a key; to set up a model, start `harness-tui` by itself.")
    if app.session_ready.is_set() and await app.engine.agents.is_any_busy():
        raise HarnessError("Adding a provider restarts the engine; wait until the agents are idle, or stop them.")
    if spec := await SetupWizard(app).run():
        with app.main_screen.progress_indicators.track_operation("Starting"):
            config = await asyncio.to_thread(app.config.reload)
            await app.restart_engine(dataclasses.replace(config, flags=replace(config.flags, model=spec)))
        name = await app.engine.models.find_model_variable()
        if name and config.get_variable(name) != spec:
            app.show_notice(f"{name} is set, and will override {spec} at the next start; unset it.", "warning")


COMMANDS = [
    Command("setup", "Add a provider and its key", run_setup, runs_before_session=True),
    Command("login", "Same as /setup", run_setup, runs_before_session=True, is_overridable=True),
]
