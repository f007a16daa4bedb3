"""Start-up after the first frame: the trust prompt, the engine, the panels and the first conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness_tui.core.lazy_imports import end_startup
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.main_screen import MainScreen
from harness_tui.tui.prompt.submission import submit_prompt, submit_script_message

if TYPE_CHECKING:
    from harness_tui.core.api.commands import CommandInfo


async def start_app(app: BaseApp, main_screen: MainScreen, prompt: str, is_prompt_piped: bool) -> None:
    try:
        await _initialize_engine(app, main_screen)
        if is_prompt_piped:
            await submit_script_message(app, prompt)
            prompt = ""
        elif app.attachment.is_starting_in_background and prompt[:1] not in "/!":  # a command may wait for the user
            await submit_prompt(app, prompt)
            prompt = ""
        app.attachment.finish_background_start()
        app.attachment.request_preloader(is_opening=True)
    except Exception as error:
        app.failure = error
        app.exit()
        return
    finally:
        end_startup()
    for error_message in app.commands.binding_errors:
        app.show_notice(error_message, "warning")
    if app.initial_resume == "":
        await app.run_command("resume")
    if prompt:
        await submit_prompt(app, prompt)


async def _initialize_engine(app: BaseApp, main_screen: MainScreen) -> None:
    can_ask = not app.attachment.is_starting_in_background
    if app.config.untrusted_items and can_ask:
        from harness_tui.tui.features.trust.trust_dialog import ask_trust

        app.config = await ask_trust(app)
    await app.engine.start(app.config)
    await app.engine.preload_modules([f"{__package__}.registry"])

    from harness_tui.core.api.commands import CommandsChanged
    from harness_tui.core.api.models import NoModelError
    from harness_tui.core.events import SessionOpened
    from harness_tui.tui import registry

    app.event_bus.subscribe(None, SessionOpened, lambda _: app.commands.set_engine_commands(()))
    app.event_bus.subscribe(
        None, CommandsChanged, lambda event: app.commands.set_engine_commands(map(_wrap_engine_command, event.commands))
    )
    await main_screen.add_panels([panel() for panel in registry.PANELS])
    for install in registry.INSTALLERS:
        install(app)
    try:
        await app.open_session(app.initial_resume or "")
    except NoModelError:
        if can_ask and (setup := app.commands.get("setup")):
            end_startup()
            await setup.run(app, "")
        if not app.session_ready.is_set():
            raise


def _wrap_engine_command(command: CommandInfo) -> Command[BaseApp]:
    name = command.name

    async def run_engine_command(app: BaseApp, arguments: str) -> None:
        await app.engine.commands.run(name, arguments)

    return Command(name, command.description, run_engine_command, command.hint)
