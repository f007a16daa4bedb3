"""Plays the demo in the real app and saves what the screen shows: `python -m screenshots`."""

import argparse
import asyncio
import os
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from PIL import Image, ImageOps

from harness_tui.core.api.review import ReviewDecision
from harness_tui.core.settings.config import Flags
from harness_tui.demo import SOAK_SECONDS, prepare_demo, script
from harness_tui.demo.model import DemoModelInstaller
from harness_tui.tui.app import HarnessApp
from screenshots.gallery import open_scenario, render_gallery
from screenshots.review_scenes import tour_review
from tests.support.app import run_app

WIDE_SIZE = (160, 48)
DEFAULT_SIZE = (120, 40)
REVIEW_SIZE = (140, 40)
SMALL_SIZE = (80, 24)
TIMEOUT_SECONDS = 60
MARGIN_PIXELS = 14


@asynccontextmanager
async def open_demo(mode, delay_scale):
    with tempfile.TemporaryDirectory() as temp_directory:
        flags = Flags(interactive=True, permission_mode=mode)
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        config = prepare_demo(Path(temp_directory).resolve(), env, flags, SOAK_SECONDS)
        async with run_app(
            HarnessApp(config, script.PROMPT, extras=[DemoModelInstaller(delay_scale).install]), DEFAULT_SIZE
        ) as ui:
            yield ui


async def capture_screenshot(ui):
    await asyncio.sleep(0.4)
    assert tempfile.gettempdir() not in ui.text, f"The picture would show a path of this machine:\n{ui.text}"
    return ImageOps.expand(ui.take_screenshot(), MARGIN_PIXELS, ui.app.palette.hex_colours["paper"])


async def capture_screenshots():
    async with open_demo("auto", delay_scale=1) as ui:
        await ui.wait_for_text(script.WAITING_MESSAGE, TIMEOUT_SECONDS)
        yield "chat", await capture_screenshot(ui)

        await ui.pilot.resize_terminal(*WIDE_SIZE)
        await ui.press("ctrl+t")
        await ui.wait_until(lambda: "Batch" in ui.text and "#3" in ui.text, "the batch", TIMEOUT_SECONDS)
        yield "team", await capture_screenshot(ui)

        await ui.press("escape")
        await ui.wait_for_text("Ready for review", TIMEOUT_SECONDS)
        ui.app.pending_requests.answer_request(min(ui.app.pending_requests.requests_by_id), ReviewDecision(True))
        await ui.wait_for_text("makes one commit for each task", TIMEOUT_SECONDS)
        await ui.wait_until_idle()
        await ui.pilot.resize_terminal(*DEFAULT_SIZE)
        await ui.submit("/commit")
        await ui.wait_for_text("4 commits on main")
        yield "commit", await capture_screenshot(ui)

        await ui.press("escape")
        await ui.pilot.resize_terminal(*SMALL_SIZE)
        yield "small", await capture_screenshot(ui)

        await ui.pilot.resize_terminal(*DEFAULT_SIZE)
        await ui.submit("/theme light")
        await ui.submit("/team ada")
        await ui.wait_for_text("to ada")
        yield "light", await capture_screenshot(ui)

    async with open_demo("ask", delay_scale=0.2) as ui:
        await ui.wait_for_text("wants to change", TIMEOUT_SECONDS)
        yield "permission", await capture_screenshot(ui)


async def capture_review_screenshot():
    async with open_scenario(tour_review) as screens:
        async for ui, name in screens:
            if name == "comment":
                await ui.pilot.resize_terminal(*REVIEW_SIZE)
                return await capture_screenshot(ui)
    raise LookupError("The review scenario has no screen named comment.")


async def main():
    """Save the images after the demo ends, since the agents would keep running during each save."""
    images = [each async for each in capture_screenshots()]
    for name, image in [*images, ("review", await capture_review_screenshot())]:
        small = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(Path(__file__).with_name(f"{name}.png"), optimize=True)
        print(f"screenshots/{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m screenshots")
    parser.add_argument("--gallery", type=Path, metavar="DIR", help="draw every screen and dialog into DIR instead")
    parser.add_argument("names", nargs="*", help="only these screens of the gallery, such as asks or team-grid")
    arguments = parser.parse_args()
    asyncio.run(render_gallery(arguments.gallery, arguments.names) if arguments.gallery else main())
