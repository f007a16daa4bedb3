"""Tells the redactor the credentials that hidden files hold, in every permission mode."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from harness_tui.core.credentials.files import extract_credentials
from harness_tui.core.credentials.redaction import Redactor
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.safety.permissions.path_classifier import PathClassifier, PathProtection, is_within_any
from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService
from harness_tui.core.safety.secrets.files import MAX_INSPECTED_BYTES, read_small_file
from harness_tui.core.safety.secrets.large_files import PASSWORD_NAME_PATTERN, read_password_excerpts
from harness_tui.core.safety.secrets.repository_search import find_tracked_literals, read_committed_secrets

_HOME_CREDENTIAL_FILES = (
    *(".netrc", ".pgpass", ".my.cnf", ".pypirc", ".git-credentials", ".vault-token", ".env", ".s3cfg", ".zshrc"),
    *(".aws/credentials", ".docker/config.json", ".kube/config", ".config/gh/hosts.yml", ".config/git/credentials"),
    *(".claude/.credentials.json", ".codex/auth.json", ".terraform.d/credentials.tfrc.json", ".zprofile"),
    *(".ssh/id_rsa", ".ssh/id_ecdsa", ".ssh/id_ed25519", ".config/gcloud/application_default_credentials.json"),
)
_MAX_CREDENTIALS_PER_FILE = 200
_MAX_MODEL_TEXTS = 20
_MAX_LARGE_FILES = 8  # per call
_IDLE_RATIO = 50  # so that checking for changes takes at most 2% of a session's time
_MAX_IDLE_SECONDS = 2.0


class SecretValueLoader:
    def __init__(self, redactor: Redactor, scan_service: SensitiveFileService, git: Git | None) -> None:
        """`git` runs at the root of the project's repository, and is None if there is none."""
        self._git = git
        self._searched_literals: set[str] = set()
        self._is_history_loaded = False
        self._redactor = redactor
        self._scan_service = scan_service
        self._versions: dict[str, FileSignature] = {}
        self._next_check_time = 0.0
        self._lock = asyncio.Lock()
        self.model_texts: deque[str] = deque(maxlen=_MAX_MODEL_TEXTS)  # recent commands and edits

    async def refresh(self, path_classifier: PathClassifier, force: bool = False, is_local: bool = True) -> None:
        """Load the files that are new or changed. Without `force`, do nothing shortly after finding none.

        Without `is_local` the call runs on another host, which cannot read this machine's worktrees.
        """
        async with self._lock:
            if (started := time.monotonic()) < self._next_check_time and not force:
                return
            is_first_load = not self._versions
            findings = await self._scan_service.scan_checkout(path_classifier.workspace)
            hidden_paths = [path for path, kind in findings if kind != "protect"]
            if is_local:
                hidden_paths += self._scan_service.list_known_secrets(skipped_root=path_classifier.root)
            paths = [
                *path_classifier.list_git_configs(path_classifier.find_linked_protections(is_write=True)),
                *path_classifier.home.config_files,
            ]
            paths += (
                path for path in hidden_paths if path_classifier.get_protection(path, False) == PathProtection.SECRET
            )
            paths += [f"{path_classifier.paths.home}/{name}" for name in _HOME_CREDENTIAL_FILES]
            paths += [*path_classifier.home.credential_paths, *path_classifier.readable_secrets]
            paths += await self._scan_service.get_external_secrets() if is_first_load else []
            secret_files = path_classifier.secret_files
            if force:  # a `.env` that a command has created is already in quarantine
                paths += map(str, path_classifier.paths.output_directory.glob("set-aside/*/.env"))
            changed = self._find_changed_files([*paths, *secret_files.generated_paths])
            suspects = self._find_changed_files(secret_files.suspect_paths)
            if changed or suspects:
                await asyncio.to_thread(self._load_files, changed, path_classifier, suspects)
            if changed or suspects or is_first_load:
                await self._exempt_tracked_literals()
            elif is_local:
                now = time.monotonic()
                self._next_check_time = now + min((now - started) * _IDLE_RATIO, _MAX_IDLE_SECONDS)

    async def load_large_files(self, path_classifier: PathClassifier, call_text: str | None) -> None:
        """Load the large data files that `call_text` names, or any if it is None or has a password's name."""
        paths = sorted(path_classifier.secret_files.large_paths)
        named_paths = [path for path in paths if path.rpartition("/")[2] in (call_text or "")]
        if named_paths or (paths and (call_text is None or PASSWORD_NAME_PATTERN.search(call_text))):
            async with self._lock:
                if changed := self._find_changed_files((named_paths or paths)[:_MAX_LARGE_FILES]):
                    await asyncio.to_thread(self._load_files, [], path_classifier, changed)
                    await self._exempt_tracked_literals()

    async def load_history(self) -> None:
        """Load the credentials of committed secret files, once."""
        async with self._lock:
            if self._git and not self._is_history_loaded:
                text = await read_committed_secrets(self._git)
                await asyncio.to_thread(self._load_text, "", text[:MAX_INSPECTED_BYTES])
                await self._exempt_tracked_literals()
                self._is_history_loaded = True

    async def _exempt_tracked_literals(self) -> None:
        if self._git and (literals := self._redactor.list_ambiguous_literals() - self._searched_literals):
            self._redactor.add_public_literals(await find_tracked_literals(self._git, literals))
            self._searched_literals |= literals

    def load_file(self, path: str, path_classifier: PathClassifier) -> None:
        """Load one secret file that is about to be read."""
        self._load_files(self._find_changed_files([path]), path_classifier)

    def is_loaded(self, path: str) -> bool:
        return self._versions.get(path) == read_file_signature(Path(path))

    def _find_changed_files(self, paths: Iterable[str]) -> list[str]:
        versions = {path: read_file_signature(Path(path)) for path in paths if os.access(path, os.F_OK)}
        changed = [path for path, version in versions.items() if self._versions.get(path) != version]
        self._versions |= {"": (), **versions}
        return changed

    def _load_files(self, paths: list[str], path_classifier: PathClassifier, suspect_paths: Iterable[str] = ()) -> None:
        secret_files, model_text = path_classifier.secret_files, "\n".join(list(self.model_texts))
        for path in (*paths, *suspect_paths):
            is_large = path in secret_files.large_paths and path not in paths
            text = read_password_excerpts(path) if is_large else read_small_file(path)
            if is_within_any(os.path.realpath(path), path_classifier.readable_secrets):
                self._redactor.add_exemptions([text])
            elif path in paths:
                self._load_text(path.rpartition("/")[2], text, model_text * (path in secret_files.generated_paths))
            else:
                for name, value in islice(secret_files.find_suspect_values(path, text), _MAX_CREDENTIALS_PER_FILE):
                    if not _is_assigned_in(model_text, name, value):
                        self._redactor.add_assignment(name, value, [value])
                        if any(
                            os.path.lexists(f"{each}/{value}") for each in (path_classifier.root, Path(path).parent)
                        ):
                            self._redactor.add_public_literals([value])  # `ls` prints it

    def _load_text(self, file_name: str, text: str, model_text: str = "") -> None:
        """Load the credentials in `text`, except those that the model wrote itself in `model_text`."""
        for name, value, secrets in islice(extract_credentials(file_name, text), _MAX_CREDENTIALS_PER_FILE):
            self._redactor.add_assignment(name, value, [each for each in secrets if each not in model_text])


def _is_assigned_in(text: str, name: str, value: str) -> bool:
    return value in text and any(name in line and value in line for line in text.split("\n"))
