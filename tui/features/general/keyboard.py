"""Commands bound to the main screen's shortcut keys."""

from harness_tui.core.errors import HarnessError
from harness_tui.core.settings.modes import Mode, parse_mode
from harness_tui.core.text import one_line
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.external_programs import edit_text
from harness_tui.tui.features.sessions.quit_dialog import quit_or_detach
from harness_tui.tui.rendering.blocks import render_text

_NEXT_MODE: dict[str, Mode] = {"ask": "auto", "auto": "plan"}


def _interrupt_target_agent(app: BaseApp) -> None:
    """Interrupt even an agent that appears idle, since the event of a new turn may not have arrived yet."""
    name = app.main_screen.target_agent
    if app.session_ready.is_set() and name in app.state.agents:
        app.spawn_task(app.engine.agents.interrupt(name))


async def interrupt_turn(app: BaseApp, arguments: str) -> None:
    _interrupt_target_agent(app)
    if app.main_screen.is_double_press("interrupt", 0.6):
        await app.run_command("rewind")


async def cancel_or_quit(app: BaseApp, arguments: str) -> None:
    if app.main_screen.is_double_press("cancel", 2):
        return await quit_or_detach(app, app.state.interrupted_agent)
    if app.prompt.text:
        app.state.interrupted_agent = ""
        app.prompt.clear()
    else:
        app.state.interrupted_agent = app.main_screen.target_agent
        _interrupt_target_agent(app)
    return app.status_line.flash_message(f"{app.commands.get_shortcut_label('cancel')} again quits")


async def quit_app(app: BaseApp, arguments: str) -> None:
    await quit_or_detach(app)


async def suspend_app(app: BaseApp, arguments: str) -> None:
    app.attachment.suspend()


async def redraw_screen(app: BaseApp, arguments: str) -> None:
    app.main_screen.redraw()


async def change_mode(app: BaseApp, arguments: str) -> None:
    restrictions = app.config.restrictions
    if not arguments:
        next_mode = _NEXT_MODE.get(app.status_line.mode, "ask")
        return app.status_line.set_pending_mode(
            _NEXT_MODE[next_mode] if restrictions.explain_disabled_mode(next_mode) else next_mode
        )
    selected = parse_mode(arguments)
    if reason := restrictions.explain_disabled_mode(selected):
        raise HarnessError(reason)
    if selected == "bypass" != app.config.initial_mode:
        raise HarnessError("The mode bypass is only for a launch with --permission-mode bypass.")
    app.status_line.set_pending_mode(selected)
    return app.status_line.commit_pending_mode()


async def toggle_block_expansion(app: BaseApp, arguments: str) -> None:
    app.main_screen.target_transcript.toggle_block_expansion()


async def edit_prompt(app: BaseApp, arguments: str) -> None:
    app.prompt.text = await edit_text(app, "prompt.md", app.prompt.text)


async def search_history(app: BaseApp, arguments: str) -> None:
    items = [PickerItem(entry, one_line(entry, 1000)) for entry in reversed(app.prompt.history_entries)]
    picker = Picker(
        "History",
        items,
        detail=lambda entry: [render_text(entry)],
        empty_message="Nothing was sent yet.",
        accept_label="use",
    )
    if entry := await app.show_dialog(picker):
        app.prompt.text = entry


async def focus_next_panel(app: BaseApp, arguments: str) -> None:
    app.main_screen.activate_next_panel()


def _make_scroll_command(name: str, description: str, motion: str, key: str) -> Command[BaseApp]:
    async def scroll_transcript(app: BaseApp, arguments: str) -> None:
        app.main_screen.target_transcript.scroll_by_key(motion)

    return Command(name, description, scroll_transcript, key=key, runs_before_session=True)


COMMANDS = [
    Command("interrupt", "Stop the turn; twice rewinds", interrupt_turn, key="escape", runs_before_session=True),
    Command(
        "cancel",
        "Clear the prompt, or else interrupt; twice quits",
        cancel_or_quit,
        key="ctrl+c",
        runs_before_session=True,
    ),
    Command("quit", "Leave; the conversation is kept", quit_app, runs_before_session=True),
    Command("suspend", "Go to the shell; fg comes back", suspend_app, key="ctrl+z", runs_before_session=True),
    Command("redraw", "Paint the whole screen again", redraw_screen, key="ctrl+l", runs_before_session=True),
    Command("mode", "Cycle or set the permission mode", change_mode, "[ask|auto|plan]", "shift+tab"),
    Command(
        "expand",
        "Unfold or fold tool output and thinking",
        toggle_block_expansion,
        key="ctrl+o",
        runs_before_session=True,
    ),
    Command("editor", "Write the prompt in $EDITOR", edit_prompt, key="ctrl+g", runs_before_session=True),
    Command("history", "Search what you have sent", search_history, key="ctrl+r", runs_before_session=True),
    Command("panels", "Move to the next side panel (also Tab)", focus_next_panel),
    _make_scroll_command("up", "Scroll the transcript up a page", "pageup", "pageup"),
    _make_scroll_command("down", "Scroll the transcript down a page", "pagedown", "pagedown"),
    _make_scroll_command("top", "Scroll to the first message", "home", "ctrl+home"),
    _make_scroll_command("bottom", "Scroll to the latest message", "end", "ctrl+end"),
]
