"""Helpers for tests that run real package managers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness_tui.core.events import RequestOpened
from harness_tui.core.safety.requests import PermissionAnswer
from tests.support.reference_servers import install_packages
from tests.support.requirements import require_program

PNPM_PACKAGES = {"pnpm": "10.34.11"}


def provide_program(project, name):
    """Put `name` on the PATH of `project`, in a way that does not depend on the real home directory."""
    if name == "pnpm":
        require_program("npm")
        directory = install_packages(PNPM_PACKAGES)
    elif name == "uv":
        directory = project.home / "bin"
        directory.mkdir(exist_ok=True)
        (directory / "uv").symlink_to(Path(sys.executable).with_name("uv"))
    else:
        require_program(name)
        directory = Path(shutil.which(name)).parent
    if name == "cargo":
        sysroot = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout
        directory = Path(sysroot.strip(), "bin")
    project.extra_env["PATH"] = f"{directory}{os.pathsep}{project.env['PATH']}"


def run_as_user(project, command):
    """Run `command` in the user's checkout, outside the app, and return its output."""
    process = subprocess.run(command, shell=True, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def allow_hosts_once(requests):
    """Return an engine extra that allows each host once, and appends every request to `requests`."""

    def subscribe(session):
        def answer_request(event):
            requests.append(event.request)
            if event.request.action == "connect":
                session.requests.answer(event.id, PermissionAnswer("once"))

        session.subscribe(RequestOpened, answer_request)

    return subscribe


def read_file_times(directory):
    return {path: path.lstat().st_mtime_ns for path in directory.rglob("*")}
