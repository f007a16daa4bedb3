"""Tells the redactor the passwords in output whose file no scan has read: it was transient, or past a limit."""

import asyncio
from collections.abc import Iterable
from itertools import islice

from harness_tui.core.credentials.files import is_source_name
from harness_tui.core.credentials.printed_passwords import find_printed_passwords
from harness_tui.core.credentials.redaction import Redactor
from harness_tui.core.credentials.short_passwords import is_fixture_path
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.safety.secrets.files import SecretFileDetector
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.safety.secrets.repository_search import find_words_by_file

_MAX_PASSWORDS_PER_OUTPUT = 200


class PrintedPasswordLoader:
    """A value is no secret if the model wrote it, or if it is in tracked files, source code or fixtures."""

    def __init__(self, redactor: Redactor, git: Git, is_repository: bool) -> None:
        self._redactor = redactor
        self._git = git
        self._is_repository = is_repository
        self._public_values: set[str] = set()
        self._loaded_assignments: set[tuple[str, str]] = set()
        self._lock = asyncio.Lock()

    def record_model_text(self, text: str) -> None:
        self._public_values.update(value for _, value in find_printed_passwords(text))

    async def load_output(self, output: str, model_texts: Iterable[str], secret_files: SecretFileDetector) -> None:
        """`model_texts` are the recent commands and edits."""
        assignments = set(await asyncio.to_thread(list, find_printed_passwords(output)))
        model_text = "\n".join(model_texts)
        async with self._lock:
            assignments -= self._loaded_assignments
            values = {value for _, value in assignments if value not in model_text} - self._public_values
            if not values:
                return
            for path, value in await find_words_by_file(self._git, values, self._is_repository):
                is_tracked = secret_files.is_tracked(f"{self._git.root}/{path}") and not has_secret_name(path)
                if is_tracked or is_fixture_path(path) or is_source_name(path.rpartition("/")[2]):
                    self._public_values.add(value)
            values -= self._public_values
            for name, value in islice((each for each in assignments if each[1] in values), _MAX_PASSWORDS_PER_OUTPUT):
                self._loaded_assignments.add((name, value))
                self._redactor.add_assignment(name, value, [value])
