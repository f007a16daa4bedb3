"""Runs the scripts of `test_sdk.py` on the real Claude Code, so that their expected message types stay true."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scripting.sdk_scenarios import SCENARIOS
from tests.support.requirements import require_program

pytestmark = pytest.mark.campaign


@pytest.mark.parametrize("name", SCENARIOS)
def test_claude_code_gives_the_expected_message_types(name, tmp_path):
    require_program("bwrap")
    isolation = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    result = subprocess.run(
        [*isolation, sys.executable, "-m", "tests.scripting.sdk_scenarios", str(tmp_path.resolve()), name],
        cwd=Path(__file__).parents[2],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == SCENARIOS[name][1]
