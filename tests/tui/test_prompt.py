from harness_tui.core.events import ModeChanged
from tests.support.app import open_app
from tests.support.project import call_tool


async def test_multiline_history_persists_and_is_searchable(project):
    async with open_app(project) as ui:
        await ui.press("a", "ctrl+j", "b", "shift+enter", "c", "\\", "enter", "d", "x", "backspace", "enter")
        await ui.wait_for_text("Done.")
        assert "a\nb\nc\nd" in project.requests[0].user_text
        await ui.submit("second")
    async with open_app(project) as ui:
        await ui.type_text("draft")
        await ui.press("up")
        assert ui.app.prompt.text == "second"
        await ui.press("down")
        assert ui.app.prompt.text == "draft"
        await ui.press("up", "up", "down", "!", "up", "down")
        assert ui.app.prompt.text == "second!"
        await ui.press("ctrl+r", "b", "space", "a", "enter")
        await ui.wait_until(lambda: ui.app.prompt.text == "a\nb\nc\nd")


async def test_a_megabyte_paste_shows_a_placeholder_and_is_sent_in_full(project):
    project.write_settings(models={"claude-sonnet-5-6": {"context_window": 1_000_000}})
    async with open_app(project) as ui:
        await ui.paste("gone\n" * 100)
        await ui.press("backspace")
        await ui.paste("".join(f"line {n:013}\r\n" for n in range(50_000)))
        await ui.wait_for_text("› [pasted #2, 50,000 lines]")
        await ui.submit(" why?")
        await ui.wait_for_text("Done.")
        assert "".join(f"line {n:013}\n" for n in range(50_000)) + " why?" in project.requests[0].user_text


async def test_what_a_paste_begins_with_does_not_make_it_a_command(project):
    pastes = ("!touch ran\n" + "\n." * 30, "![logo](a.png)", "/** a comment */")
    async with open_app(project) as ui:
        for paste in pastes:
            await ui.paste(paste)
            await ui.press("enter")
            await ui.wait_until(lambda paste=paste: any(paste in request.user_text for request in project.requests))
    assert not (project.root / "ran").exists()


async def test_files_and_commands_complete(project):
    project.write_file("docs/rate limits.md", "Sixty a minute.")
    async with open_app(project) as ui:
        await ui.type_text("看看@rate")
        await ui.wait_for_text('▸ @"docs/rate limits.md"')
        await ui.press("enter")
        assert ui.app.prompt.text == '看看@"docs/rate limits.md" '
        await ui.press("ctrl+c")
        await ui.submit("/hel")
        await ui.wait_for_text("╭ Help")


async def test_a_mistyped_command_is_kept_and_a_path_is_a_message(project):
    async with open_app(project) as ui:
        await ui.submit("/cleer now")
        await ui.wait_for_text("did you mean /clear?")
        assert ui.app.prompt.text == "/cleer now"
        await ui.press("enter", "x")
        await ui.wait_until(lambda: ui.app.prompt.text.startswith("/cleer now") and ui.app.prompt.text.endswith("x"))
        await ui.press("ctrl+c")
        await ui.submit("/etc/hosts is wrong")
        await ui.wait_for_text("Done.")


async def test_a_mention_goes_straight_to_the_teammate(project):
    spawn = [call_tool("spawn_teammate", name="ada", role="reader", prompt="Wait.")]
    default_script = project.script
    project.script = lambda request: spawn.pop() if spawn else default_script(request)
    async with open_app(project) as ui:
        await ui.submit("go")
        await ui.wait_until(lambda: ui.app.state.teammates == ["ada"])
        await ui.submit("@Ada mind the tabs")
        await ui.wait_for_text("To ada: mind the tabs")
        await ui.wait_until_idle()
        recipients = {r.headers["x-harness-agent"] for r in project.requests if "mind the tabs" in r.user_text}
        assert "ada" in recipients


async def test_intermediate_modes_are_not_applied_while_cycling(project):
    async with open_app(project, mode="ask") as ui:
        observed_modes = []
        ui.app.event_bus.subscribe(None, ModeChanged, lambda event: observed_modes.append(event.mode))
        await ui.press("shift+tab", "shift+tab")
        await ui.wait_until(lambda: observed_modes)
        assert observed_modes == ["plan"]
        await ui.submit("/mode bypass")
        await ui.wait_for_text("only for a launch with")


async def test_ctrl_c_clears_and_twice_quits(project):
    async with open_app(project) as ui:
        await ui.press("a", "ctrl+c", "b", "ctrl+c")
        assert ui.app.prompt.text == "" and ui.app.is_running and ui.app.return_code is None
        await ui.press("ctrl+c")
        await ui.wait_until(lambda: ui.app.return_code == 0)


async def test_keys_are_rebound_and_invalid_bindings_are_reported(project):
    project.write_settings(ui={"keys": {"/Help": "Ctrl-P", "expnd": "f3", "history": "x"}})
    async with open_app(project) as ui:
        await ui.wait_for_text("did you mean /expand?")
        await ui.wait_for_text("'x' cannot be a command's key")
        await ui.press("ctrl+p")
        await ui.wait_for_text("╭ Help")
        assert ui.app.commands.get_shortcut_label("palette") == "/palette"


async def test_a_burst_of_typing_is_not_drawn_key_by_key(project):
    async with open_app(project) as ui:
        frames = []
        ui.app.write_frame = frames.append
        await ui.type_text("word " * 20 + "end")
        await ui.wait_for_text("word end")
        assert len(frames) < 10


async def test_a_resized_prompt_defers_painting_until_layout(project):
    async with open_app(project) as ui:
        frames = []
        ui.app.write_frame = frames.append
        for text in ("a\nb\nc", "d"):
            ui.app.prompt.insert_text(text)
            ui.app.prompt.repaint_now()
        assert not frames
        await ui.wait_for_text("cd")
