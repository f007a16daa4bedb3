"""Runs the command that prints a provider's key, and caches the key until it expires or is rejected."""

import asyncio
import base64
import json
import logging
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, Any

from harness_tui.core.models.exchange import ProviderUnavailableError
from harness_tui.core.models.key_sources import KeyCommand
from harness_tui.core.text import one_line

TIMEOUT_SECONDS = 60
MAX_OUTPUT_BYTES = 2**16
_POLL_SECONDS = 0.05
_EXPIRY_MARGIN_SECONDS = 30
_FAILURE_CACHE_SECONDS = 2  # the agents that waited for a failed run share its error


class KeyCommandError(ProviderUnavailableError):
    """The command failed, or did not print one key."""


class CommandKeyCache:
    def __init__(self, command: KeyCommand) -> None:
        self._command = command
        self._lock = asyncio.Lock()
        self._key = ""
        self._expires_at = 0.0
        self._error: KeyCommandError | None = None

    async def get_key(self) -> str:
        """Return the key, running the command once for all callers if it has expired. Raises `KeyCommandError`."""
        async with self._lock:
            if time.time() >= self._expires_at:
                await self._refresh_key()
            if self._error and not self._key:
                raise self._error
            return self._key

    def reject_key(self, key: str) -> None:
        """Discard `key`, which the server refused, unless it was replaced already."""
        if key == self._key:
            self._key = ""
            self._expires_at = 0

    async def _refresh_key(self) -> None:
        cancelled = threading.Event()
        try:
            self._key = await asyncio.to_thread(_read_key, self._command, cancelled)
        except KeyCommandError as error:  # the previous key is used until the server rejects it
            logging.getLogger(__name__).warning("%s", error)
            self._error = error
            self._expires_at = time.time() + (_EXPIRY_MARGIN_SECONDS if self._key else _FAILURE_CACHE_SECONDS)
            return
        finally:
            cancelled.set()
        self._command.config.add_secret(self._key)
        self._error = None
        self._expires_at = time.time() + self._command.ttl_seconds
        if isinstance(expiry := (read_jwt_claims(self._key) or {}).get("exp"), int | float):
            self._expires_at = min(self._expires_at, expiry - _EXPIRY_MARGIN_SECONDS)


def read_jwt_claims(key: str) -> dict[str, Any] | None:
    """Return the unverified claims of `key`, or None if it is not a JSON Web Token."""
    with suppress(ValueError, RecursionError):
        _, payload, _ = key.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return claims if isinstance(claims, dict) else None
    return None


def _read_key(command: KeyCommand, cancelled: threading.Event) -> str:
    exit_status, stdout, stderr = _run_command(command, cancelled)
    key = stdout.decode("utf-8-sig", errors="replace").strip()
    if exit_status:
        message = stderr.decode(errors="replace").strip()
        message = command.config.redactor.redact(message.replace(key, "…") if key else message).rpartition("\n")[2]
        detail = f" ({one_line(message, 200)})" if message else ""
        raise KeyCommandError(f"{command.source} exited with status {exit_status}{detail}; run it in a shell to check.")
    if not re.fullmatch(r"[!-~]+", key):
        problem = "spaces, several lines or non-ASCII text" if key else "nothing"
        raise KeyCommandError(f"{command.source} printed {problem}; it must print only the key on stdout.")
    return key


def _run_command(command: KeyCommand, cancelled: threading.Event) -> tuple[int, bytes, bytes]:
    """Return the exit status, stdout and stderr. A daemon that the command starts may keep its pipes open."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", command.text],
            cwd=command.directory,
            env=command.config.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise KeyCommandError(f"{command.source} could not be started ({error}).") from None
    with process:
        while True:
            exit_status = process.poll()
            try:
                stdout, stderr = process.communicate(timeout=_POLL_SECONDS)
                return process.returncode, stdout, stderr
            except subprocess.TimeoutExpired as partial:
                stdout, stderr = partial.stdout or b"", partial.stderr or b""
            if exit_status is not None:
                return exit_status, stdout + _drain_pipe(process.stdout), stderr + _drain_pipe(process.stderr)
            is_too_long = len(stdout) + len(stderr) > MAX_OUTPUT_BYTES
            if is_too_long or cancelled.is_set() or time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                problem = f"printed over {MAX_OUTPUT_BYTES:,} bytes" if is_too_long else f"ran over {TIMEOUT_SECONDS} s"
                raise KeyCommandError(f"{command.source} {problem}; it must print the key without asking for input.")


def _drain_pipe(pipe: IO[bytes] | None) -> bytes:
    """Return the buffered data without blocking. `communicate` leaves it unread if its timeout expires first."""
    if pipe and not pipe.closed:
        os.set_blocking(pipe.fileno(), False)
        with suppress(BlockingIOError):
            return os.read(pipe.fileno(), MAX_OUTPUT_BYTES)
    return b""
