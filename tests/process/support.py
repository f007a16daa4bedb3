"""Finds and controls the sessions and preloaders of a scratch project."""

import json
import time
from contextlib import suppress

import psutil


def wait_until(condition, description="a condition", timeout_seconds=40):
    """Return the first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {description}."
        time.sleep(0.02)
    return result


def list_sessions(project):
    result = project.run_cli("ps", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_for_session(project, **fields):
    """Return the status of the first live session that has `fields`."""
    return wait_until(
        lambda: next((each for each in list_sessions(project) if fields.items() <= each.items()), None),
        f"a session with {fields}",
    )


def start_in_background(project, *args):
    result = project.run_cli("--bg", *args)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def list_socket_paths(project):
    return sorted((project.home / "harness/run").glob("*/*"))


def is_terminal_restored(term):
    term.drain_output()
    return not term.is_raw_mode and term.output.rindex(b"\x1b[?1049l") > term.output.rindex(b"\x1b[?1049h")
