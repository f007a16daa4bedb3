"""Configuration files for tests."""

import json

from harness_tui.core.safety.authorization.explain import explain_permission
from harness_tui.core.safety.authorization.policy import PermissionPolicy


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_claude_settings(directory, **settings):
    write_json(directory / ".claude/settings.json", settings)


def create_command_hooks(command, event="PreToolUse"):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def enter_directory(project, name):
    """Make the directory `name` the launch directory of `project`, and return the previous one."""
    previous = project.root
    project.root = previous / name
    project.root.mkdir(parents=True, exist_ok=True)
    return previous


async def get_verdicts(driver, *calls):
    return [
        (await explain_permission(driver.session, driver.session.part(PermissionPolicy), text)).verdict
        for text in calls
    ]
