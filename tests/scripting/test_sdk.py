"""The real `claude-agent-sdk` drives the installed command, and for comparison the real Claude Code."""

import os

import pytest

from tests.scripting.sdk_scenarios import SCENARIOS, run_scenario
from tests.support.project import COMMAND

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SCENARIOS)
async def test_a_script_gets_the_message_types_that_claude_code_gives(name, tmp_path, monkeypatch):
    for variable in set(os.environ) - {"PATH"}:  # the SDK passes on the whole environment
        monkeypatch.delenv(variable)
    assert await run_scenario(name, tmp_path.resolve(), COMMAND) == SCENARIOS[name][1]
