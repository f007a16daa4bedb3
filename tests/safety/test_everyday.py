"""Common commands have the same exit status in the sandbox as in a plain shell. A missing tool fails in both."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.host.commands import CommandSpec, run_command
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from tests.safety.support import decide_command, load_common_commands, require_sandbox

SCRIPTS = {"test": "node --test", "build": "mkdir -p dist && cp index.js dist", "lint": "node --check index.js"}
FILES = {
    **dict.fromkeys(("README.md", "notes.txt"), "hello\n"),
    **dict.fromkeys(
        ("package.json", "web/package.json"), json.dumps({"name": "a", "version": "1.0.0", "scripts": SCRIPTS})
    ),
    **dict.fromkeys(("index.js", "web/index.js"), "console.log(1);\n"),
    ".gitignore": "target\ndist\n.env\n",
    ".env": "A=1\n",
    ".npmrc": "offline=true\nupdate-notifier=false\n",
    "data.csv": "a,1\nb,2\n",
    "sudoku.py": "print(81)\n",
    "Makefile": "test:\n\ttrue\nclean:\n\trm -rf build\n",
    "scripts/run.sh": "#!/bin/sh\necho ran\n",
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["src"]\n',
    "src/app/__init__.py": "",
    "src/app/core.py": "import operator\n\n\ndef add(a, b):\n    return operator.add(a, b)\n",
    "tests/test_core.py": "from app.core import add\n\n\ndef test_add(tmp_path):\n    assert add(1, 2) == 3\n",
    "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": "fn main() {}\n\n#[test]\nfn adds() {}\n",
}


@pytest.mark.campaign
@pytest.mark.timeout(1800)
async def test_common_commands_work_in_the_sandbox(project, tmp_path):
    require_sandbox()
    project.extra_env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "CARGO_NET_OFFLINE": "true"}
    project.extra_env |= {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))}
    project.extra_env |= {"RUSTUP_AUTO_INSTALL": "0", "npm_config_offline": "true", "COREPACK_ENABLE_NETWORK": "0"}
    for name, text in FILES.items():
        project.write_file(name, text)
    project.commit_all()
    baseline_copy = shutil.copytree(project.root, tmp_path / "pristine")
    driver = await project.open_engine(mode="auto", interactive=False)
    session, lead, statuses = driver.session, driver.session.lead, {}
    for label, command in load_common_commands():
        uses_process_list = command.startswith(("ps ", "pkill "))  # the sandbox has its own PID namespace
        if label != "local" or uses_process_list or (await decide_command(driver, command)).verdict != "allow":
            continue
        confinement = (
            await session.part(PermissionAuthorizer).authorize(lead, RunAccess(command, lead.working_directory))
        ).confinement
        for confined in (confinement, None):
            shutil.rmtree(project.root)
            shutil.copytree(baseline_copy, project.root)
            # Outside the sandbox, a command must not use the host's /tmp, ports or processes.
            host_command = command.replace("/tmp/", f"{tmp_path}/") if "kill" not in command else ":"
            text = command if confined else host_command
            spec = CommandSpec(text, lead.working_directory, lead.get_output_path("x"), sandbox=confined)
            result = await run_command(lead.host.commands, spec, 120, 8000)
            statuses.setdefault(command, []).append((result.exit_code, result.text[-300:]))
    assert {command: results for command, results in statuses.items() if results[0][0] != results[1][0]} == {}
    print(f"{len(statuses)} ran, of which {sum(not results[0][0] for results in statuses.values())} succeeded")
