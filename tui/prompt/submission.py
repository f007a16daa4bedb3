"""Dispatches submitted text as a slash command, a shell command or a message to an agent."""

from __future__ import annotations

import re
import shlex
from collections.abc import Awaitable, Callable, Sequence

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import Image
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.image_labels import replace_labels_with_paths

ImageLoader = Callable[[], Awaitable[Sequence[Image]]]

# Matches neither a path such as /etc/hosts nor a // comment.
_COMMAND_PATTERN = re.compile(r"/(\w[^\s/]*)(?:\s+(.*))?", re.DOTALL)
_RECIPIENT_PATTERN = re.compile(r"@([\w-]+)[,:，：]?\s+(?=\S)")


def is_shell_command(text: str) -> bool:
    """Return whether `text` starts with `!` and is not a Markdown image."""
    return text.startswith("!") and not text.startswith("![")


async def submit_prompt(
    app: BaseApp, text: str, display_text: str = "", load_images: ImageLoader | None = None
) -> None:
    """Submit `text`; `display_text` is the same text with paste placeholders, if it had any.

    Only visible text can start a command, since a paste may begin with `/` or `!`. On `HarnessError` the text returns
    to the prompt.
    """
    app.status_line.commit_pending_mode()
    app.main_screen.target_transcript.scroll_by_key("end")
    visible_text = display_text or text
    command = None
    if visible_text.startswith("/"):
        command = _COMMAND_PATTERN.fullmatch(replace_labels_with_paths(text, '@"{}"'.format) if load_images else text)
    if command and (registered_command := app.commands.get(command[1])):
        return await app.run_command(registered_command.name, command[2] or "")
    recipient = app.main_screen.target_agent
    try:
        await app.session_ready.wait()
        if command:
            await app.run_command(command[1], command[2] or "")
        elif is_shell_command(visible_text) and text[1:].strip():
            await app.engine.jobs.run_shell_command(recipient, replace_labels_with_paths(text[1:], shlex.quote).strip())
        else:
            await _send_message(app, recipient, text, display_text, await load_images() if load_images else ())
    except HarnessError:
        if not command or command[2]:  # a mistyped command with no arguments is not worth restoring
            app.prompt.restore_text(display_text or text)
        raise
    return None


async def submit_script_message(app: BaseApp, text: str) -> None:
    """Submit `text` from `harness-tui send`. As with `-p`, it can invoke a skill, but no shell or UI command."""
    await app.session_ready.wait()
    if invocation := await app.engine.commands.parse_invocation(text):
        app.spawn_task(app.engine.commands.run(*invocation))
    else:
        await _send_message(app, "lead", text, "")


async def withdraw_queued_message(app: BaseApp) -> None:
    """Move the user's latest queued message to the prompt, unless the agent has read it meanwhile."""
    if text := await app.engine.agents.withdraw_message(app.main_screen.target_agent):
        app.prompt.restore_text(text)


async def _send_message(
    app: BaseApp, recipient: str, text: str, display_text: str, images: Sequence[Image] = ()
) -> None:
    names = {name.lower(): name for name in ("lead", *app.state.teammates)}
    if (recipient_match := _RECIPIENT_PATTERN.match(display_text or text)) and recipient_match[1].lower() in names:
        recipient = names[recipient_match[1].lower()]
        text = text[recipient_match.end() :]
        display_text = display_text.removeprefix(recipient_match[0])
    await app.engine.agents.send_message(text, recipient, images, display_text)
    if recipient != app.main_screen.target_agent:
        app.show_notice(f"To {recipient}: {(display_text or text)[:500]}")
