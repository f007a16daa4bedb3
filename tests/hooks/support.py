"""Helpers that configure hooks and read their recorded input."""

import json
import shlex

from harness_tui.core.events import EntryAppended, Notice


def build_hook_config(command, matcher="", **fields):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}]


def build_echo_command(**reply):
    return f"echo {shlex.quote(json.dumps(reply))}"


def build_event_output_command(event, **fields):
    return build_echo_command(hookSpecificOutput={"hookEventName": event, **fields})


RECORD_INPUT_COMMAND = 'cat >> "$CLAUDE_PROJECT_DIR/../inputs.jsonl"'


def read_recorded_inputs(project):
    file = project.root.parent / "inputs.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def get_notice_text(driver):
    return "\n".join(event.entry.text for event in driver.get_events(EntryAppended) if isinstance(event.entry, Notice))


async def wait_for_notice(driver, text):
    await driver.wait_for_event(
        EntryAppended, lambda event: isinstance(event.entry, Notice) and text in event.entry.text
    )
