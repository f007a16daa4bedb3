"""`harness-tui --demo`: a team at work in a scratch repository. Only the model is scripted."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings import variables
from harness_tui.core.settings.config import Config, Flags
from harness_tui.core.settings.files import update_yaml
from harness_tui.demo import repository, script
from harness_tui.demo.model import MODEL, SETTINGS, DemoModelInstaller
from harness_tui.process.session_process import ClientLink

if TYPE_CHECKING:
    from harness_tui.demo.script_runner import DemoScriptRunner
    from harness_tui.tui.base_app import BaseApp

SOAK_SECONDS = 2


def run_demo(flags: Flags, output_format: str, link: ClientLink | None) -> int:
    if flags.interactive and not link:
        raise SettingsError("The demo needs a terminal; `harness-tui --demo -p` runs it without one.")
    with tempfile.TemporaryDirectory(prefix="harness-demo-", ignore_cleanup_errors=True) as temp_directory:
        config = prepare_demo(Path(temp_directory), os.environ, flags, SOAK_SECONDS if flags.interactive else 0)
        if flags.interactive and link:
            from harness_tui.tui.launch import run_app

            installer = DemoModelInstaller(delay_scale=1)
            run_tour = partial(_run_tour, installer.script_runner)
            return run_app(config, script.PROMPT, None, link, [installer.install], resumable=False, run_tour=run_tour)
        from harness_tui.headless.run import run_headless

        return run_headless(config, script.PROMPT, None, output_format, [DemoModelInstaller(delay_scale=0).install])


async def _run_tour(script_runner: DemoScriptRunner, app: BaseApp) -> None:
    from harness_tui.demo.tour import DemoTour  # imports Textual, which `run_app` has to configure first

    await DemoTour(script_runner).run(app)


def prepare_demo(temp_directory: Path, base_env: Mapping[str, str], flags: Flags, soak_seconds: float = 0) -> Config:
    """Create a repository, home directory and settings in `temp_directory`, isolated from the user's own.

    The repository's tests run for `soak_seconds`, so that a viewer can see the checks in the merge queue.
    """
    workspace, home = temp_directory / "notes", temp_directory / "home"
    excluded_variables = {*variables.PROVIDER_VARIABLES, "CLAUDE_CONFIG_DIR"}
    env = {
        name: value
        for name, value in base_env.items()
        if name not in excluded_variables and not name.startswith(("GIT_", "XDG_"))
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), base_env.get("PATH", os.defpath)])
    env |= {"HOME": str(home), "HARNESS_HOME": str(home / "harness"), "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    # The script is the same whichever language servers are installed.
    overrides = {"merge": {"check": script.TEST_COMMAND}, "diagnostics": {"detect_servers": False}}
    update_yaml(home / "harness/settings.yaml", lambda settings: settings.update(SETTINGS, **overrides))
    _create_repository(workspace, env, soak_seconds)
    # The script's commands are allowed by rule, so that it behaves the same without a sandbox.
    rules = [f"Bash({command})" for command in script.ALLOWED_COMMANDS]
    flags = replace(flags, demo=True, model=MODEL, allowed_tools=(*flags.allowed_tools, *rules))
    return Config.load(workspace, env, flags)


def _create_repository(directory: Path, env: Mapping[str, str], soak_seconds: float) -> None:
    if (git := shutil.which("git", path=env["PATH"])) is None:
        raise SettingsError("The demo needs git, which is not installed or not on PATH.")
    soak_tests = {"tests/test_soak.py": repository.SOAK_TESTS.format(seconds=soak_seconds)}
    for name, text in (repository.INITIAL_FILES | soak_tests).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    identity = (("config", "user.name", "demo"), ("config", "user.email", "demo@example.invalid"))
    for arguments in (("init", "-b", "main"), *identity, ("add", "-A"), ("commit", "-m", "Serve notes")):
        result = subprocess.run([git, *arguments], cwd=directory, env=env, capture_output=True, text=True, check=False)
        if result.returncode:
            raise SettingsError(f"The demo's repository could not be made: {result.stderr.strip()}")
