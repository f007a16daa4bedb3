"""One contact sheet for each screen: three sizes, dark and light."""

import asyncio
import tempfile
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from PIL import Image

from screenshots.scenes import SCENARIOS
from tests.support.model_server import ModelServer
from tests.support.project import Project

THEMES = ("dark", "light")
SIZES = {(80, 24): (800, 480), (120, 40): (960, 640), (200, 60): (1000, 600)}  # in cells, and in pixels on the sheet
_COLUMN_PIXELS = 1000
_GAP_PIXELS = 8


async def render_gallery(output_directory, name_prefixes):
    """Save contact sheets to `output_directory`; with `name_prefixes`, such as `team-grid`, only the matching ones."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for scenario_name, scenario in SCENARIOS.items():
        if not name_prefixes or any(each.partition("-")[0] == scenario_name for each in name_prefixes):
            await _capture_scenario(scenario_name, scenario, output_directory, tuple(name_prefixes) or "")


@asynccontextmanager
async def open_scenario(scenario):
    """Start `scenario` on a scratch project, and yield its iterator of screens."""
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        ModelServer(lambda request: project.handle_request(request)) as server,
    ):
        project = Project(Path(temp_directory).resolve(), server)
        async with aclosing(scenario(project)) as screens:
            yield screens


async def _capture_scenario(scenario_name, scenario, output_directory, name_prefixes):
    async with open_scenario(scenario) as screens:
        async for ui, screen in screens:
            if (name := f"{scenario_name}-{screen}").startswith(name_prefixes):
                (await _render_contact_sheet(ui)).save(output_directory / f"{name}.png", compress_level=1)
                print(output_directory / f"{name}.png", flush=True)


async def _render_contact_sheet(ui):
    sheet = Image.new(
        "RGB", (len(THEMES) * _COLUMN_PIXELS, sum(height + _GAP_PIXELS for _, height in SIZES.values())), "gray"
    )
    original_size, top = ui.app.size, 0
    for size, pixels in SIZES.items():
        await ui.pilot.resize_terminal(*size)
        for column, theme in enumerate(THEMES):
            ui.app.apply_theme(theme)
            await asyncio.sleep(0.15)
            sheet.paste(ui.take_screenshot().resize(pixels, Image.Resampling.LANCZOS), (column * _COLUMN_PIXELS, top))
        top += pixels[1] + _GAP_PIXELS
    await ui.pilot.resize_terminal(*original_size)
    return sheet
