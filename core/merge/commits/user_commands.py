"""Runs git and gh as the user would: with their identity, configuration, hooks and credentials."""

from collections.abc import Mapping
from pathlib import Path

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.settings.config import Config
from harness_tui.core.text import strip_control_chars

TIMEOUT_SECONDS = 1800  # a hook may run a test suite
_MAX_ERROR_LINES = 20
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class UserCommandError(HarnessError):
    """The command, or one of its hooks, failed."""


class UserCommands:
    def __init__(self, config: Config, executor: Executor, root: Path, has_terminal: bool = False) -> None:
        """With `has_terminal`, GnuPG may ask for a passphrase on the user's terminal."""
        self._config = config
        self._executor = executor
        self._root = root
        self._env: dict[str, str | None] = dict.fromkeys(_LOCATION_VARIABLES)
        self._env["GPG_TTY"] = config.env.get("GPG_TTY") if has_terminal else None
        self._env["GH_PROMPT_DISABLED"] = "1"

    def find_program(self, name: str) -> str:
        """Return the path of the program `name`. Raises `UserCommandError` if it is not installed."""
        if not (program := self._executor.find_program(name)):
            raise UserCommandError(f"{name} is not installed, or not on PATH.", "unavailable")
        return program

    async def run_git(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """Return the output of git. Background maintenance is off, since it would be killed when the app exits."""
        return await self.run_program("git", *args, options=("-c", "maintenance.auto=false"), stdin=stdin, env=env)

    async def run_program(
        self,
        name: str,
        *args: str,
        options: tuple[str, ...] = (),
        stdin: str = "",
        env: Mapping[str, str] | None = None,
    ) -> str:
        """Return the output of the program `name`. Raises `UserCommandError` with its last lines if it fails."""
        result = await self._executor.run(
            (self.find_program(name), *options, *args),
            self._root,
            env={**self._env, **(env or {})},
            stdin=stdin.encode(errors="replace"),
            timeout=TIMEOUT_SECONDS,
        )
        if result.timed_out:
            raise UserCommandError(f"`{name} {args[0]}` did not finish in {TIMEOUT_SECONDS} seconds.", "timeout")
        if result.exit_code:
            output = strip_control_chars((result.stdout + result.stderr).decode(errors="replace"))
            lines = self._config.redactor.redact(output).strip().splitlines()[-_MAX_ERROR_LINES:]
            raise UserCommandError("\n".join([f"`{name} {args[0]}` failed with status {result.exit_code}.", *lines]))
        return result.stdout.decode(errors="replace").strip()
