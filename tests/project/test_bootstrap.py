"""Services are constructed by `bootstrap`, and `Session.part` only exposes them."""

import re
from pathlib import Path

from harness_tui.core import bootstrap
from harness_tui.core.safety.hooks.hooks import Hooks

CORE_DIRECTORY = Path(bootstrap.__file__).parents[1]


def find_core_modules(pattern):
    paths = CORE_DIRECTORY.rglob("*.py")
    return [str(path.relative_to(CORE_DIRECTORY)) for path in paths if re.search(pattern, path.read_text())]


def test_core_does_not_call_part():
    assert find_core_modules(r"\.part\(") == []


def test_one_module_registers_lifecycle_callbacks():
    assert find_core_modules(r"\bcallbacks\.\w+(\.(append|insert|extend)\(| \+= )") == ["bootstrap/callbacks.py"]


async def test_part_returns_built_in_services_and_caches_custom_ones(project):
    class CustomService:
        def __init__(self, session):
            self.session = session

    driver = await project.open_engine()
    session = driver.session
    assert session.part(Hooks) is driver.engine.services.hooks
    assert session.part(CustomService) is session.part(CustomService)
    assert session.part(CustomService).session is session


async def test_tool_names_lists_every_built_in_tool(project):
    assert set((await project.open_engine()).session.tools) == bootstrap.TOOL_NAMES
