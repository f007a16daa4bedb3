"""Runs the user's clipboard tool, editor and browser."""

from __future__ import annotations

import asyncio
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.text import pluralize
from harness_tui.tui.base_app import BaseApp

_CLIPBOARD_COMMANDS = {
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
    "HOME": ["pbcopy"],
}
"""Each clipboard command, by the environment variable that it requires."""


def copy_to_clipboard(app: BaseApp, text: str) -> None:
    """Copy `text` with OSC 52, which works over SSH, and with a clipboard tool, since some terminals ignore OSC 52."""
    app.copy_to_clipboard(text)
    app.status_line.flash_message(f"Copied {pluralize(len(text), 'character')}")
    if not app.is_headless and "SSH_TTY" not in app.attachment.env:
        app.spawn_task(asyncio.to_thread(_copy_to_system_clipboard, text, build_child_environment(app)))


async def open_in_editor(app: BaseApp, path: Path, line_number: int = 0) -> None:
    """Suspend the UI while the user edits `path`, at `line_number` if it is set; the engine keeps running.

    Raises `HarnessError` if there is no terminal or the editor fails.
    """
    env = build_child_environment(app)
    editor = env.get("VISUAL") or env.get("EDITOR") or "vi"
    # The editor setting is a shell command, as in git.
    command = f"{editor} {shlex.join(build_editor_arguments(editor, path, line_number))}"
    if (status := await app.attachment.run_editor(command, env)) is None:
        raise HarnessError(f"An editor needs a terminal; the file is {path}.")
    if status:
        raise HarnessError(f"The editor `{editor}` ended with status {status}; $VISUAL or $EDITOR chooses another.")


def build_editor_arguments(editor: str, path: Path, line_number: int) -> list[str]:
    """Return the arguments that make the `editor` command open `path` at `line_number`, if its syntax is known."""
    names = {Path(word.strip("'\"")).name for word in editor.split()} if line_number else set()
    if names & {"code", "code-insiders", "codium", "cursor", "windsurf"}:
        return ["--goto", f"{path}:{line_number}"]
    if names & {"hx", "helix", "subl", "zed"}:
        return [f"{path}:{line_number}"]
    if names & {"vi", "vim", "nvim", "gvim", "mvim", "nano", "pico", "emacs", "emacsclient", "micro", "kak", "joe"}:
        return [f"+{line_number}", str(path)]
    return [str(path)]


async def edit_text(app: BaseApp, name: str, text: str) -> str:
    with tempfile.TemporaryDirectory(prefix="harness-") as directory:
        path = Path(directory, name)
        path.write_text(text, encoding="utf-8", errors="replace")
        await open_in_editor(app, path)
        return path.read_text(encoding="utf-8-sig", errors="replace").rstrip()


def open_in_browser(app: BaseApp, url: str) -> None:
    """Open `url` in a detached process, which outlives the app. TERM is unset so that no text browser starts."""
    env = {name: value for name, value in build_child_environment(app).items() if name != "TERM"}
    devnull = subprocess.DEVNULL
    argv = (sys.executable, "-I", "-m", "webbrowser", url)
    subprocess.Popen(argv, env=env, stdin=devnull, stdout=devnull, stderr=devnull, start_new_session=True)


def build_child_environment(app: BaseApp) -> dict[str, str]:
    return {name: value for name, value in app.attachment.env.items() if name not in app.config.key_names}


def _copy_to_system_clipboard(text: str, env: dict[str, str]) -> None:
    usable = (
        argv
        for name, argv in _CLIPBOARD_COMMANDS.items()
        if name in env and shutil.which(argv[0], path=env.get("PATH"))
    )
    if argv := next(usable, None):
        with suppress(subprocess.TimeoutExpired):
            devnull = subprocess.DEVNULL
            subprocess.run(argv, input=text.encode(), env=env, stdout=devnull, stderr=devnull, timeout=5, check=False)
