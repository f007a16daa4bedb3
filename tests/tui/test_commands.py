import asyncio
import random
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from textual._time import get_time

from harness_tui.tui.command import CommandRegistry
from harness_tui.tui.registry import COMMANDS
from harness_tui.tui.rendering.palette import THEMES, Palette
from tests.support.app import open_app
from tests.support.model_server import Call, Reply


@pytest.mark.slow
async def test_conversations_are_searched_renamed_forked_exported_and_deleted(project):
    project.set_replies("About walruses.", "About otters.")
    async with open_app(project) as ui:
        for prompt_text, reply in (("first", "walruses"), ("second", "otters")):
            await ui.submit(prompt_text)
            await ui.wait_for_text(reply)
            await ui.wait_until_idle()
            await ui.submit("/clear")
            await ui.wait_until_text_absent(reply)
        await ui.submit("/resume")
        await ui.wait_for_text("1/2")
        await ui.type_text("walrus")
        await ui.wait_for_text("1/1")
        await ui.press("ctrl+r")
        await ui.wait_for_text("╭ Rename")
        await ui.submit(" topic")
        await ui.wait_for_text("▸ first topic")
        await ui.press("ctrl+f")
        await ui.wait_for_text("lead · first topic")
        await ui.wait_for_text("About walruses.")
        await ui.submit("/export ~out.md")
        await ui.wait_for_text("Exported to")
        assert "About walruses." in (project.root / "~out.md").read_text()
        await ui.submit("/export ~out.md")
        await ui.wait_for_text("exists already")
        await ui.submit("/resume")
        await ui.wait_for_text("1/3")
        await ui.type_text("otters")
        await ui.wait_for_text("▸ second")
        await ui.press("ctrl+d")
        await ui.wait_for_text("cannot be undone")
        await ui.answer_request("y")
        await ui.wait_for_text("No match.")


async def test_resume_without_an_id_opens_the_picker_and_then_sends_the_prompt(project):
    driver = await project.open_engine()
    await driver.run_turn("earlier words")
    await driver.close()
    project.set_replies("Welcome back.")
    async with open_app(project, resume="", prompt="later words") as ui:
        await ui.wait_for_text("▸ earlier words")
        await ui.press("enter")
        await ui.wait_for_text("Welcome back.")
        assert "› earlier words" in ui.text and "earlier words" in project.requests[-1].user_text


async def test_a_theme_is_previewed_and_saved_only_when_selected(project):
    async with open_app(project) as ui:
        await ui.submit("/theme")
        await ui.wait_for_text("in use")
        await ui.press("down")
        assert ui.app.palette.theme == "light"
        await ui.press("escape")
        await ui.wait_until(lambda: ui.app.palette.theme == "dark")
        await ui.press("ctrl+p", *"colours", "enter")
        await ui.wait_for_text("in use")
        await ui.submit("light")
        await ui.wait_until(lambda: project.load_config().settings.ui.theme == "light")


async def test_panels_collapse_on_a_narrow_screen_and_tab_focuses_them(project):
    async with open_app(project, size=(120, 40)) as ui:
        for title in ("Tasks", "Team", "Jobs"):
            await ui.wait_for_text(f"╭ {title}")
        await ui.pilot.resize_terminal(80, 24)
        await ui.wait_until_text_absent("╭ Tasks")
        await ui.press("tab")
        await ui.wait_for_text("╭ Tasks")
        await ui.type_text("hi")
        await ui.wait_until_text_absent("╭ Tasks")
        assert ui.app.prompt.text == "hi"


async def test_a_resize_is_applied_although_its_timer_starts_late(project, monkeypatch):
    def get_time_after_preemption():
        if asyncio.current_task().get_name().startswith("set_timer"):
            time.sleep(0.02)  # longer than the delay by which Textual debounces a resize
        return get_time()

    async with open_app(project, size=(120, 40)) as ui:
        await ui.wait_for_text("╭ Tasks")
        monkeypatch.setattr("textual.timer._time", SimpleNamespace(get_time=get_time_after_preemption))
        await ui.pilot.resize_terminal(80, 24)
        await ui.wait_until_text_absent("╭ Tasks")


async def test_a_skill_is_a_command(project):
    project.write_file(".harness/commands/greet.md", "Say hello to $ARGUMENTS")
    async with open_app(project) as ui:
        await ui.submit("/greet Ada")
        await ui.wait_for_text("Done.")
        assert "Say hello to Ada" in project.requests[0].user_text


def test_the_manual_names_every_command_and_key():
    manual, commands = (Path(__file__).parents[2] / "docs/keys.md").read_text(), CommandRegistry(COMMANDS, {})
    rows = dict(re.findall(r"^\| `/([\w-]+)[^`]*` \|([^|]*)\|", manual, re.MULTILINE))
    assert {name: key.strip().lower() for name, key in rows.items()} == {
        each.name: each.key.replace("escape", "esc") for each in commands.list_commands()
    }
    assert len(commands.commands_by_key) == sum(bool(each.key) for each in commands.list_commands())


@pytest.mark.parametrize("theme", THEMES)
def test_text_is_readable_in_every_theme(theme):
    def compute_luminance(name):
        parts = [int(Palette(theme).hex_colours[name][n : n + 2], 16) / 255 for n in (1, 3, 5)]
        return 0.05 + sum(
            w * ((c + 0.055) / 1.055) ** 2.4 for w, c in zip((0.2126, 0.7152, 0.0722), parts, strict=True)
        )

    for foreground in ("text", "muted", "accent", "success", "warning", "error", "info", "code", "keyword", "number"):
        assert (
            max(compute_luminance(foreground), compute_luminance("paper"))
            / min(compute_luminance(foreground), compute_luminance("paper"))
            >= 4.5
        ), foreground


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.campaign) for n in range(1, 20))])
async def test_random_keys_and_resizes_during_a_team_run_break_nothing(project, seed):
    rng = random.Random(seed)
    team = [Call("spawn_teammate", {"name": name, "role": "writer", "prompt": "Write."}) for name in ("ada", "lin")]
    project.set_replies(
        Reply(calls=[*team, Call("create_task", {"subject": "任务"})]),
        *[Reply("# 标题\n\n- a | b\n\n```py\nx = 1\n```\n" * 20, tokens_per_second=3000)] * 200,
    )
    keys = [*"ab /@中", "enter", "enter", "escape", "tab", "up", "down", "backspace", "pageup", "pagedown", "shift+tab"]
    keys += ["ctrl+o", "ctrl+r", "ctrl+t", "ctrl+y", "f1", "ctrl+home", "ctrl+j"]
    async with open_app(project, mode="ask", prompt="go") as ui:
        for _ in range(12 if seed == 0 else 40):
            for key in rng.choices(keys, k=8):
                # The menu could choose /quit.
                await ui.press("escape" if key == "enter" and ui.app.prompt.text[:1] == "/" else key)
            await ui.pilot.resize_terminal(rng.choice([1, 8, 40, 80, 130]), rng.choice([1, 4, 12, 24, 50]))
        await ui.pilot.resize_terminal(80, 24)
        await ui.press(*["escape", "x"] * 4, "ctrl+c")
        await ui.type_text("still here")
        await ui.wait_for_text("still here")
