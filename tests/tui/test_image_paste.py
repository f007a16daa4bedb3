import shlex
from functools import partial

import PIL.Image
import pytest

from harness_tui.core.api.files import resolve_pasted_path
from harness_tui.core.settings.paths import Paths
from harness_tui.tui.prompt.image_labels import find_pasted_images
from tests.support.app import open_app

NAME = "Screen shot (it's 1\u202fPM).PNG"


def save_image(path):
    PIL.Image.new("RGB", (8, 8), "red").save(path, "PNG")
    return path


def count_images(request):
    return str(request.body["messages"][-1]).count("image/png")


def test_a_path_is_recognised_however_the_terminal_quotes_it(tmp_path):
    path, other = save_image(tmp_path / NAME), save_image(tmp_path / "b.jpg")
    resolve_path = partial(resolve_pasted_path, Paths.find(tmp_path, {"HOME": str(tmp_path)}))
    escaped = "".join(f"\\{each}" if each in " ()'" else each for each in str(path))
    for text in (str(path), f"{escaped} ", shlex.quote(str(path)), f'"{path}"\n', path.as_uri(), f"~/{NAME}", NAME):
        assert find_pasted_images(text, resolve_path) == [path], text
    for text in (f"{escaped} {other}", f"{path.as_uri()}\n{other.as_uri()}\n"):
        assert find_pasted_images(text, resolve_path) == [path, other]
    for text in (f"see {other}", "missing.png", "https://example.invalid/b.jpg", "x" * 5000 + ".png", "'a.png"):
        assert find_pasted_images(text, resolve_path) == []


async def test_a_dropped_image_is_a_label_that_is_sent_recalled_and_deleted(project):
    path = save_image(project.home / "my shot.png")
    async with open_app(project, mode="auto") as ui:
        await ui.type_text("see")
        await ui.paste(shlex.quote(str(path)))
        await ui.wait_for_text("see [image #1: my shot.png]")
        for request_count, keys in enumerate((["enter"], ["up", "enter"], ["up", "backspace", "enter"]), 1):
            await ui.press(*keys)
            await ui.wait_until(lambda count=request_count: len(project.requests) == count)
            await ui.wait_until_idle()
    assert [count_images(request) for request in project.requests] == [1, 1, 0]
    assert str(path) in str(project.requests[0].body["messages"])


@pytest.mark.slow
async def test_a_denied_or_damaged_image_stays_a_path(project):
    project.write_settings(permissions={"deny": ["Read(private.png)"]})
    paths = [save_image(project.root / "private.png"), project.write_file("text.png", "no image")]
    async with open_app(project) as ui:
        for path in paths:
            await ui.paste(str(path))
            await ui.wait_for_text(f"{path.name} was not attached")
        assert ui.app.prompt.text.split() == [*map(str, paths)]


@pytest.mark.slow
async def test_ctrl_v_attaches_the_image_on_the_clipboard(project):
    image = save_image(project.home / "clipboard")
    (program := project.home / "xclip").write_text(f"#!/bin/sh\ncat {image}\n")
    program.chmod(0o755)
    project.extra_env = {"DISPLAY": "unused", "PATH": f"{project.home}:/usr/bin:/bin"}
    async with open_app(project) as ui:
        await ui.press("ctrl+v")
        await ui.wait_for_text("[image #1: clipboard-")
        await ui.press("enter")
        await ui.wait_until(lambda: project.requests)
        image.write_text("text")
        await ui.press("ctrl+v")
        await ui.wait_for_text("no image")
    assert count_images(project.requests[0]) == 1
