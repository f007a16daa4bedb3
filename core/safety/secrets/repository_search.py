"""Searches the repository for values that must not be redacted, and its history for values that must."""

import asyncio
import os
from collections.abc import Collection
from contextlib import suppress

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.safety.secrets.names import has_secret_name

_TIMEOUT_SECONDS = 5
_MAX_COMMITS = 100
_HISTORY_PATTERNS = (".env", ".env.*", ".envrc", "*.env", "secrets.y*ml", "secrets.json", "secrets.toml", "credentials")


async def find_tracked_literals(git: Git, literals: Collection[str]) -> set[str]:
    """Return those of `literals` that occur in a tracked path, or in a tracked file that is not a secret file."""
    tracked_text = ""
    with suppress(HarnessError, OSError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            tracked_text = await git.read_output("ls-files", "-z")
            patterns = os.fsencode("\n".join(literals))
            options = ("-FIoz", "--no-color", "--no-line-number", "--no-column", "-f", "-")
            output = await git.read_output("grep", *options, stdin=patterns, ok_exit_codes=(0, 1))
            matches = (line.partition("\0") for line in output.split("\n"))
            tracked_text += "\0".join({match for path, _, match in matches if not has_secret_name(path)})
    return {literal for literal in literals if literal in tracked_text}


async def find_words_by_file(git: Git, words: Collection[str], is_repository: bool) -> list[tuple[str, str]]:
    """Return the relative path and the word for each occurrence of `words` in a file that git does not ignore."""
    scope = ("--untracked",) if is_repository else ("--no-index", "--exclude-standard")
    options = ("-FIwoz", "--no-color", "--no-line-number", "--no-column", "-f", "-")
    with suppress(HarnessError, OSError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            patterns = "\n".join(words).encode(errors="replace")
            output = await git.read_output("grep", *scope, *options, stdin=patterns, ok_exit_codes=(0, 1))
            return [line.partition("\0")[::2] for line in set(output.split("\n")) if line]
    return []


async def read_committed_secrets(git: Git) -> str:
    """Return the lines that recent commits added to dotenv and secrets files, or "" if git fails or times out."""
    pathspecs = [f":(glob)**/{pattern}" for pattern in _HISTORY_PATTERNS]
    pathspecs += [f":(glob,exclude)**/*{word}*" for word in ("example", "sample", "template")]
    options = ("--all", "-p", "--format=", "--no-color", "--no-ext-diff", "--no-textconv", "--no-show-signature")
    with suppress(HarnessError, OSError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            output = await git.read_output("log", *options, f"-{_MAX_COMMITS}", "--", *pathspecs)
            return "\n".join(line[1:] for line in output.split("\n") if line[:1] == "+" and line[:4] != "+++ ")
    return ""
