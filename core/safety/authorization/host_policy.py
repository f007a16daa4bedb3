"""Implements `HostPolicy` for the local host, from the session's rules and sandboxes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness_tui.core.agent.access import RunAccess
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError
from harness_tui.core.host.commands import ProcessStartError, SandboxRequest
from harness_tui.core.host.confinement import Confinement
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.host.policy import ServerSandbox
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer
from harness_tui.core.safety.permissions.file_policy import FilePolicy
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.sandbox.manager import SandboxManager

if TYPE_CHECKING:
    from harness_tui.core.safety.sandbox.sensitive_files import SensitiveFileService

_SANDBOX_SWITCHES = ("no_unsandboxed_commands", "sandbox_required")


class SessionHostPolicy:
    def __init__(
        self,
        session: Session,
        executor: Executor,
        rule_set: PermissionRuleSet,
        file_policy: FilePolicy,
        tool_policies: ToolPolicyEnforcer,
        sandbox: SandboxManager,
        get_sensitive_files: Callable[[], "SensitiveFileService"],
    ) -> None:
        self._session = session
        self._rule_set = rule_set
        self._file_policy = file_policy
        self._tool_policies = tool_policies
        self._sandbox = sandbox
        self._executor = executor
        self._get_sensitive_files = get_sensitive_files

    def build_read_filter(self, agent_name: str, root: Path) -> Callable[[Path], bool]:
        agent = self._get_agent(agent_name)
        return self._tool_policies.filter_readable(agent, self._file_policy.build_read_filter(agent, root))

    async def create_confinement(self, request: SandboxRequest) -> Confinement:
        if error := (await self._sandbox.get_status()).error:
            raise ProcessStartError(f"The command needs the sandbox, so it was not run: {error}")
        run = RunAccess(request.command, request.working_directory, request.unsandboxed, request.approved)
        return self._sandbox.create_confinement(self._get_agent(request.agent_name), run, request.is_read_only)

    async def has_sandbox(self) -> bool:
        return not (await self._sandbox.get_status()).error

    async def create_server_sandbox(
        self, agent_name: str, root: Path, argv: Sequence[str], denied_paths: Collection[str]
    ) -> ServerSandbox | None:
        if await self.has_sandbox():
            return self._sandbox.create_server_sandbox(self._get_agent(agent_name), root, argv, denied_paths)
        restrictions = self._session.config.restrictions
        sources = (restrictions.sandbox_limit, *map(restrictions.switches.get, _SANDBOX_SWITCHES))
        if source := next(filter(None, sources), None):
            raise ProcessStartError(f"{source} requires the sandbox, which is not available.")
        return None

    async def list_hidden_paths(self, directory: Path) -> Sequence[str]:
        checkout = self._rule_set.path_classifier.get_checkout_root(directory)
        findings = await self._get_sensitive_files().scan_checkout(checkout)
        return _format_existing_paths(path for path, kind in findings if kind == "hide")

    async def list_denied_paths(self, agent_name: str, directory: Path) -> Sequence[str]:
        if not (rules := self._tool_policies.list_read_denials(self._get_agent(agent_name))):
            return ()
        checkout = self._rule_set.path_classifier.get_checkout_root(directory)
        return _format_existing_paths(await self._get_sensitive_files().find_rule_matches(checkout, rules))

    def is_secret_file(self, path: str) -> bool:
        return self._rule_set.path_classifier.secret_files.is_hidden(path)

    def record_agent_write(self, real_path: str) -> None:
        self._rule_set.path_classifier.secret_files.record_agent_write(real_path)

    async def scan_for_secrets(self, checkout: Path) -> None:
        await self._get_sensitive_files().scan_checkout(str(checkout))

    def list_known_secrets(self) -> list[str]:
        return self._get_sensitive_files().list_known_secrets()

    async def list_files_printed_by_git(self, command: str, directory: Path, is_sandboxed: bool) -> tuple[str, ...]:
        from harness_tui.core.safety.permissions.git_reads import GitReadFinder
        from harness_tui.core.safety.shell.parser import parse_command

        finder = GitReadFinder(self._executor, directory, self._session.paths.home, is_sandboxed)
        return tuple(await finder.list_printed_files(parse_command(command)))

    def _get_agent(self, name: str) -> Agent:
        if agent := self._session.agents.get(name):
            return agent
        raise HarnessError(f"The agent {name} has left the session, so nothing was run.", "not_found")


def _format_existing_paths(paths: Iterable[str]) -> list[str]:
    return [f"{path}/" if path.is_dir() else str(path) for path in map(Path, paths) if path.exists()]
