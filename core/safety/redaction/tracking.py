"""Keeps the knowledge of credentials current around tool calls, commands and mentions."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.interface import Host
from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.path_lookup import evaluate_on_host, get_real_path
from harness_tui.core.host.remote import RemoteHost
from harness_tui.core.models.messages import UserMessage
from harness_tui.core.safety.permissions.path_classifier import PathProtection
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import WRITE_TOOLS
from harness_tui.core.settings.paths import find_repository_root

if TYPE_CHECKING:
    from harness_tui.core.safety.redaction.printed import PrintedPasswordLoader
    from harness_tui.core.safety.redaction.values import SecretValueLoader
    from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService

_HISTORY_COMMAND = r"\bgit\b.*\b(log\b.* (-[pu]|--patch|-[GSL])|show|grep|cat-file|blame|diff\b.*[~^])"
_CREDENTIAL_NAME = rb"""(pass(word|wd|phrase)?|pwd|secret|token|key)["']? *[=:>,]"""
_PASSWORD_ASSIGNMENT = rb"""(?i)(passw(or)?d|passphrase|secret|api_?key)["']? *[=:>,]"""
_PASSWORD_NAME = r"""passw|(pass(phrase|code)?|pwd|secret|api_?key)["']?[ \t]*[=:>]"""
_DEPENDENCY_SOURCE_PATH = r"(^|/)(node_modules|site-packages)/(?!.*\.\./).*\.(pyi?|[cm]?[jt]sx?)$"
_CREDENTIAL_LINE = rb"(?m)^[-+ ]*(export )?([A-Z\d_]*(PASS|PWD|SECRET|TOKEN|KEY)[A-Z_]* ?=|\w*(password|secret): )"


class SecretTracker:
    def __init__(
        self,
        session: Session,
        rule_set: PermissionRuleSet,
        executor: Executor,
        get_sensitive_files: Callable[[], SensitiveFileService],
    ) -> None:
        self._session = session
        self._executor = executor
        self._get_sensitive_files = get_sensitive_files
        self._rule_set = rule_set
        executor.before_shell_callbacks.append(self._refresh_secrets)
        executor.after_shell_callbacks.append(self._load_printed_secrets)

    @cached_property
    def _loader(self) -> SecretValueLoader:
        from harness_tui.core.safety.redaction.values import SecretValueLoader

        root = find_repository_root(self._session.paths.workspace)
        git = Git(self._executor, root) if root else None
        return SecretValueLoader(self._session.config.redactor, self._get_sensitive_files(), git)

    @cached_property
    def _printed_passwords(self) -> PrintedPasswordLoader:
        from harness_tui.core.safety.redaction.printed import PrintedPasswordLoader

        root = find_repository_root(self._session.paths.workspace)
        git = Git(self._executor, root or self._session.paths.workspace)
        return PrintedPasswordLoader(self._session.config.redactor, git, is_repository=bool(root))

    async def _refresh_secrets(self, force: bool = False, is_local: bool = True) -> None:
        await self._loader.refresh(self._rule_set.path_classifier, force, is_local)

    async def _load_printed_secrets(self, output: bytes, start_time: float) -> None:
        """Load the files that appeared while a command ran, before its `output` is redacted."""
        if not output:
            return
        has_credential_name = bool(re.search(_CREDENTIAL_NAME, output.lower()))
        if has_credential_name or self._get_sensitive_files().list_changed_directories(start_time - CLOCK_LAG_SECONDS):
            await self._refresh_secrets(force=True)
        if has_credential_name and re.search(_PASSWORD_ASSIGNMENT, output):
            await self._loader.load_large_files(self._rule_set.path_classifier, None)
        if has_credential_name and re.search(_CREDENTIAL_LINE, output):  # a script may have printed it with git
            await self._loader.load_history()
        await self._load_printed_passwords(output.decode(errors="replace"))

    async def _load_printed_passwords(self, output: str) -> None:
        if re.search(_PASSWORD_NAME, output.lower()):
            secret_files = self._rule_set.path_classifier.secret_files
            await self._printed_passwords.load_output(output, self._loader.model_texts, secret_files)

    async def inspect_result(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        """Load the passwords in the result of a tool that shows files or a running job."""
        if call.request.name == "read_file" and re.search(_DEPENDENCY_SOURCE_PATH, str(call.arguments.get("path"))):
            return output
        if call.request.name in ("read_file", "grep", "check_background"):
            await self._load_printed_passwords(output.text)
        return output

    async def prepare_mentions(self, agent: Agent, message: UserMessage) -> Sequence[UserMessage]:
        if "@" in message.text:
            await self._refresh_secrets(force=True)
            await self._loader.load_large_files(self._rule_set.path_classifier, message.text)
        return ()

    async def prepare_call(self, call: Call) -> None:
        tool = self._session.tools.get(call.request.name)
        if tool and tool.effect == "coordinate":
            return
        reads_any_file = call.request.name in ("grep", "find_symbol", "check_background")
        await self._refresh_secrets(reads_any_file, call.agent.host.is_local)
        for text in map(call.arguments.get, ("command", "content", "new_text")):
            if isinstance(text, str):
                self._loader.model_texts.append(text)
                if re.search(_PASSWORD_NAME, text.lower()):
                    self._printed_passwords.record_model_text(text)
        command = call.arguments.get("command")
        if isinstance(command, str) and "git" in command and re.search(_HISTORY_COMMAND, command[:2000]):
            await self._loader.load_history()
        path_classifier = self._rule_set.path_classifier
        if path_classifier.secret_files.large_paths and call.request.name in ("bash", "grep", "read_file"):
            await self._loader.load_large_files(path_classifier, " ".join(map(str, call.arguments.values())))
        if (path := _get_path(call)) and not isinstance(call.agent.host, RemoteHost):  # a worker has its own tracker
            await self._load_file(call.agent.host, path)

    async def prepare_read(self, path: Path) -> None:
        """Load the credentials that a read of this machine's `path` may show."""
        await self._refresh_secrets()
        await self._load_file(self._session.host, path)

    async def _load_file(self, host: Host, path: Path) -> None:
        path_classifier = self._rule_set.path_classifier
        real_path, is_secret = await evaluate_on_host(host, lambda: self._inspect_path(path))
        if is_secret:
            self._loader.load_file(real_path, path_classifier)
        elif real_path in path_classifier.secret_files.suspect_paths and not self._loader.is_loaded(real_path):
            await self._refresh_secrets(force=True)

    def _inspect_path(self, path: Path) -> tuple[str, bool]:
        """Return the real path of `path`, and whether it is a secret file."""
        real_path = get_real_path(path)
        protection = self._rule_set.path_classifier.get_protection(real_path, is_write=False)
        return real_path, protection == PathProtection.SECRET

    async def record_write(self, call: Call, output: ToolOutcome) -> ToolOutcome:
        if call.request.name in WRITE_TOOLS and not output.is_error and (path := _get_path(call)):
            await call.agent.host.files.record_agent_write(path)
        return output


def _get_path(call: Call) -> Path | None:
    path = call.arguments.get("path")
    return call.path(path) if isinstance(path, str) and "\0" not in path else None
