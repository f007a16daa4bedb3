"""Reads an image from the system clipboard, which a terminal cannot paste."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from harness_tui.core.errors import HarnessError

_TIMEOUT_SECONDS = 10
_PNG_SIGNATURE = b"\x89PNG"
_APPLESCRIPT_PREFIX = "«data PNGf".encode()
_SIGNATURES = {"png": _PNG_SIGNATURE, "jpeg": b"\xff\xd8\xff", "bmp": b"BM"}
_COMMANDS = {
    "WAYLAND_DISPLAY": ("wl-paste", "--no-newline", "--type", "image/{}"),
    "DISPLAY": ("xclip", "-selection", "clipboard", "-out", "-target", "image/{}"),
}
"""By the variable that each requires."""


def save_clipboard_image(directory: Path, env: Mapping[str, str]) -> Path | None:
    """Save the clipboard's image in `directory`, and return its path, or None if there is none. It blocks.

    Raises `HarnessError` if there is no clipboard program.
    """
    commands: list[tuple[str, ...]] = [argv for name, argv in _COMMANDS.items() if env.get(name)]
    commands += [("osascript", "-e", "the clipboard as «class PNGf»")] * (sys.platform == "darwin")
    if not (installed := [argv for argv in commands if shutil.which(argv[0], path=env.get("PATH"))]):
        raise HarnessError(
            "Pasting an image needs a display, and wl-paste or xclip. Paste or drop the file's path instead.",
            "unavailable",
        )
    for argv in installed:
        for extension, signature in _SIGNATURES.items():
            data = _read_output([word.format(extension) for word in argv], env)
            if data.startswith(_APPLESCRIPT_PREFIX):
                data = bytes.fromhex(data.removeprefix(_APPLESCRIPT_PREFIX).decode().strip().rstrip("»"))
            if data.startswith(signature):  # xclip as the owner answers with its text, whatever the target
                path = directory / f"clipboard-{hashlib.sha256(data).hexdigest()[:8]}.{extension}"
                directory.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
                path.write_bytes(data)
                return path
    return None


def _read_output(argv: list[str], env: Mapping[str, str]) -> bytes:
    try:
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
        ).stdout
    except subprocess.TimeoutExpired:
        raise HarnessError(f"{argv[0]} did not answer within {_TIMEOUT_SECONDS} s.", "timeout") from None
