"""Extracts from a session what a worker needs, and nothing that could hold a credential."""

import dataclasses
import hashlib
import shlex
import socket

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.cluster.messages import AgentState, PolicyState, ProjectSpec
from harness_tui.core.credentials.assignments import find_secret_values
from harness_tui.core.host.interface import Host
from harness_tui.core.host.local.git.client import Repository
from harness_tui.core.host.local.git.config_files import list_excludes_files, read_config_text
from harness_tui.core.safety.authorization.tool_policy import ToolPolicyEnforcer
from harness_tui.core.safety.permissions.path_classifier import find_hook_scripts
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.safety.permissions.rules import VERDICTS
from harness_tui.core.settings.schema import Settings

_EXPORTED_SECTIONS = ("permissions", "sandbox", "shell", "worktrees", "cluster", "language_servers", "diagnostics")
_MACHINE_VARIABLES = frozenset({"PATH", "HOME", "TMPDIR", "SHELL", "VIRTUAL_ENV"})


class PolicyExporter:
    def __init__(self, session: Session, rule_set: PermissionRuleSet, tool_policies: ToolPolicyEnforcer) -> None:
        self._session = session
        self._rule_set = rule_set
        self._tool_policies = tool_policies

    async def build_project_spec(self, repository: Repository) -> ProjectSpec:
        await self._rule_set.load_nested_rules()
        config, restrictions = self._session.config, self._rule_set.restrictions
        # These rules decide which files the cache holds, so each set of them has its own.
        read_denials = sorted(rule.text for rule in self._rule_set.get_rules("deny") if rule.tool == "read_file")
        identity = "\n".join([socket.gethostname(), str(config.paths.project), *read_denials])
        excludes_files = reversed(list(list_excludes_files(repository.root, config.paths.home)))
        return ProjectSpec(
            key=hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12],
            root=repository.root,
            prefix=repository.prefix,
            home=config.paths.home,
            object_format=repository.object_format,
            ignore_rules="\n".join(map(read_config_text, excludes_files)),
            settings=self._export_settings(),
            restrictions=dataclasses.replace(
                restrictions,
                allowlists={name: each for name, each in restrictions.allowlists.items() if name == "domains"},
                denylists={name: each for name, each in restrictions.denylists.items() if name != "mcp_servers"},
                managed_instructions=(),
            ),
            variables=self._export_variables(),
            key_names=config.key_names,
        )

    def _export_settings(self) -> Settings:
        """Hooks are reduced to the names of their scripts, which the rules protect."""
        settings = self._rule_set.settings
        scripts = [{"command": shlex.quote(script)} for script in find_hook_scripts(settings.hooks)]
        sections = {name: getattr(settings, name) for name in _EXPORTED_SECTIONS}
        return replace(Settings(), hooks={"scripts": scripts}, **sections)

    def _export_variables(self) -> dict[str, str]:
        config = self._session.config
        return {
            name: value
            for layer in config.layers
            for name in layer.data.get("env", {})
            if (value := config.env.get(name)) is not None
            and name not in _MACHINE_VARIABLES | config.key_names
            and config.redact(value) == value
            and not find_secret_values(name, value)
        }

    def build_policy_state(self, host: Host) -> PolicyState:
        """Return the mode, the rules and the agents on `host`. The lead is included, since checks run as it."""
        agents = [each for each in self._session.agents.values() if each.role.kind == "lead" or each.host is host]
        rules = tuple(rule for verdict in VERDICTS for rule in self._rule_set.get_rules(verdict))
        return PolicyState(self._session.mode, rules, tuple(map(self._describe_agent, agents)))

    def _describe_agent(self, agent: Agent) -> AgentState:
        shared_rule_count = len(self._rule_set.get_rules("allow"))
        return AgentState(
            agent.name,
            Role(agent.role.kind, permission_mode=agent.role.permission_mode),
            agent.parent.name if agent.parent else "",
            agent.working_directory,
            agent.restriction,
            tuple(self._rule_set.get_rules("allow", agent)[shared_rule_count:]),
            tuple(self._tool_policies.list_read_denials(agent)),
        )
