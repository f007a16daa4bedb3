"""Loads and runs the subagents that the user or the project defines."""

from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.subagents import (
    EXPLORER_ROLE,
    GENERAL_ROLE,
    MAX_ROUNDS,
    READ_ONLY_RESTRICTION,
    SUBAGENT_PROMPT,
    SubagentAssignment,
    run_subagent,
)
from harness_tui.core.errors import HarnessError
from harness_tui.core.instructions.agent_files import (
    AgentDefinition,
    AgentFrontMatter,
    AgentProfile,
    build_agent,
    list_agent_files,
    list_agent_roots,
)
from harness_tui.core.instructions.diagnostics import list_definition_warnings
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.listing import format_listing
from harness_tui.core.instructions.markdown_cache import MarkdownFile, MarkdownFileCache
from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.instructions.trusted_parts import TrustedParts
from harness_tui.core.safety.authorization.tool_policy import ToolPolicy, ToolPolicyEnforcer
from harness_tui.core.safety.permissions.rules import split_rules
from harness_tui.core.settings.trust import TrustItem

MAX_LISTING_CHARS = 4000
_BUILT_IN_ROLES = {
    "explorer": EXPLORER_ROLE,
    "explore": EXPLORER_ROLE,
    "plan": EXPLORER_ROLE,
    "general-purpose": GENERAL_ROLE,
    "": GENERAL_ROLE,
}


class CustomAgents:
    def __init__(
        self,
        session: Session,
        tool_policies: ToolPolicyEnforcer,
        include_policy: IncludePolicy,
        trusted_parts: TrustedParts,
        skills: SkillRegistry,
        get_tool_names: Callable[[], Collection[str]],
    ) -> None:
        self._session = session
        self._tool_policies = tool_policies
        self._include_policy = include_policy
        self._trusted_parts = trusted_parts
        self._skills = skills
        self._search_roots = list_agent_roots(session.config)
        self.file_cache = MarkdownFileCache(
            session,
            include_policy,
            AgentFrontMatter,
            build_agent,
            lambda agent: list_definition_warnings(agent, get_tool_names()),
        )
        self._agents_by_name: dict[str, AgentDefinition] = {}
        self._definitions: list[AgentDefinition] = []  # with those that another of their name overrides
        self._listing = ""
        self._inline_definitions = self._load_inline_agents(get_tool_names()) if session.config.flags.agents else []
        self.reload()
        self.context_provider = ContextProvider("custom agents", self._format_context, in_system_prompt=True)
        session.watcher.watch_paths([search_root.directory for search_root in self._search_roots], self.reload)
        include_policy.trust_callbacks.append(self.reload)

    def _load_inline_agents(self, tool_names: Collection[str]) -> list[AgentDefinition]:
        from harness_tui.core.instructions.inline_agents import parse_inline_agents

        definitions = []
        for definition, warnings in parse_inline_agents(self._session.config):
            definitions.append(definition)
            for warning in (*warnings, *list_definition_warnings(definition, tool_names)):
                self._include_policy.warn_once(warning)
        return definitions

    def list_agents(self) -> list[AgentDefinition]:
        return list(self._agents_by_name.values())

    def find(self, name: str) -> AgentDefinition | None:
        """Return the agent `name`, or None. Files are reloaded first, since a headless run has no file watcher."""
        if name:
            self.reload()
        return self._agents_by_name.get(name.lower())

    def get(self, name: str) -> AgentDefinition:
        """Return the agent `name`. Raises `HarnessError` if there is none, or a file of that name is invalid."""
        if definition := self._find_valid_agent(name):
            return definition
        names = ", ".join(each.name for each in self.list_agents()[:50])
        hint = f"choose from {names}, or name none" if names else "there are none, so leave out `agent`"
        raise HarnessError(f"There is no agent file named {name[:60]!r}; {hint}.", "not_found")

    def _find_valid_agent(self, name: str) -> AgentDefinition | None:
        definition = self.find(name)
        errors = self._list_file_errors(name)
        # Another agent of this name would lack the invalid file's restrictions.
        if errors and (definition is None or definition.file.search_root.origin != "project"):
            raise HarnessError(errors[0], "invalid_settings")
        return definition

    def get_reviewer(self, name: str) -> AgentDefinition:
        """Return the agent `name`: the user's before the project's, so that a repository cannot replace a reviewer.

        Raises `HarnessError` if there is none, or a file of that name is invalid.
        """
        self.reload()
        if errors := self._list_file_errors(name):
            raise HarnessError(errors[0], "invalid_settings")
        if definitions := [each for each in self._definitions if each.name.lower() == name.lower()]:
            return min(definitions, key=lambda each: each.file.search_root.origin != "user")
        choices = ", ".join(["lead", "user", *(each.name for each in self.list_agents()[:50])])
        raise HarnessError(f"There is no agent file named {name[:60]!r}; the reviewers are {choices}.", "not_found")

    def _list_file_errors(self, name: str) -> list[str]:
        def get_agent_name(path: Path) -> str:
            roots = (each for each in self._search_roots if path.is_relative_to(each.directory))
            return next((each.qualify_name(path.stem) for each in roots), path.stem).lower()

        return [error for path, error in self.file_cache.errors.items() if get_agent_name(Path(path)) == name.lower()]

    def select_model_name(self, definition: AgentDefinition) -> str:
        """Return the model that `definition` names, or "" if its provider is neither listed nor trusted."""
        return self._trusted_parts.select_model_name(definition.file)

    def list_untrusted_items(self, definition: AgentDefinition) -> tuple[TrustItem, ...]:
        return (*self._list_untrusted_hooks(definition), *self._trusted_parts.list_untrusted_models(definition.file))

    def _list_untrusted_hooks(self, definition: AgentDefinition) -> tuple[TrustItem, ...]:
        return self._trusted_parts.list_untrusted_items(definition.file, None, definition.file.front_matter.hooks)

    def reload(self) -> None:
        self._agents_by_name = {}
        self._definitions = self._inline_definitions + self.file_cache.load(list_agent_files(self._search_roots))
        for definition in self._definitions:
            self._agents_by_name.setdefault(definition.name.lower(), definition)
        items = [(each.name, each.description) for each in self.list_agents()]
        self._listing = self._session.config.redact(
            format_listing("Agents for task and spawn_teammate:", items, MAX_LISTING_CHARS, "")
        )

    async def run_by_name(self, parent: Agent, name: str, prompt: str, model: str = "", call_id: str = "") -> str:
        """Run the custom agent `name`, or else the built-in one. Raises `HarnessError` if it is unknown or invalid."""
        if definition := self._find_valid_agent(name):
            return await self.run(parent, definition, prompt, call_id, model)
        if (role := _BUILT_IN_ROLES.get(name.lower())) is None:
            known_names = ", ".join(["explorer", *(each.name for each in self.list_agents()[:50])])
            raise HarnessError(
                f"There is no agent named {name!r}; choose from {known_names}, or name none.", "not_found"
            )
        spec = parent.resolve_delegate_model(model)
        return await run_subagent(parent, role, prompt, spec, call_id=call_id)

    async def run(
        self,
        parent: Agent,
        definition: AgentDefinition,
        prompt: str,
        call_id: str = "",
        model: str = "",
        assignment: SubagentAssignment | None = None,
    ) -> str:
        self.install_hooks(definition)
        profile = self.build_profile(definition)
        granted_tools = assignment.granted_tools if assignment else frozenset()
        base_role = Role("subagent", SUBAGENT_PROMPT, max_rounds=MAX_ROUNDS, granted_tools=granted_tools)
        requested_model = model or self.select_model_name(definition)
        return await run_subagent(
            parent,
            self.build_role(base_role, profile),
            prompt,
            parent.resolve_delegate_model(requested_model),
            READ_ONLY_RESTRICTION if profile.read_only else "",
            call_id,
            assignment,
            definition.effort,
        )

    def install_hooks(self, definition: AgentDefinition) -> None:
        """Activate the hooks of `definition`. Raises `HarnessError` if one guards tool calls and is not trusted."""
        self._trusted_parts.install_hooks(definition.file, not self._list_untrusted_hooks(definition), definition.name)

    def build_profile(self, definition: AgentDefinition, has_worktree: bool = False) -> AgentProfile:
        """Read the body of `definition` and its preloaded skills. Raises `SettingsError` if one is invalid."""
        file = definition.file
        texts = [file.search_root.expand_text(self.file_cache.read_body(file)), *self._load_preloaded_skills(file)]
        return definition.build_profile(self._session.config, "\n\n".join(filter(None, texts)), has_worktree)

    def build_role(self, base_role: Role, profile: AgentProfile) -> Role:
        """Return `base_role` with the prompt and restrictions of `profile`, and start to enforce its tool lists."""
        policy = profile.build_policy(self._session.tools)
        role = replace(
            base_role,
            prompt="\n\n".join(filter(None, [base_role.prompt, profile.prompt])),
            tools=self._list_tools(policy),
            max_rounds=profile.max_turns or base_role.max_rounds,
            name=profile.name,
            permission_mode=profile.permission_mode,
        )
        if role.tools is not None:
            self._tool_policies.restrict_role(role, policy)
        return role

    def _load_preloaded_skills(self, file: MarkdownFile[AgentFrontMatter]) -> list[str]:
        texts = []
        for name in split_rules(file.front_matter.skills or ()):
            if skill := self._skills.find(file.search_root.qualify_name(name)) or self._skills.find(name):
                body = skill.file.search_root.expand_text(self._skills.file_cache.read_body(skill.file))
                texts.append(f"{skill.heading}\n\n{body}")
            else:
                self._include_policy.warn_once(f"{file.path} names the skill `{name}`, and there is none.")
        return texts

    def _list_tools(self, policy: ToolPolicy) -> frozenset[str] | None:
        """Return the tools that `policy` permits, with the MCP names that it lists, whose servers then start."""
        if not policy.allow_lists and not policy.deny_rules:
            return None
        mcp_names = (rule.tool for rules in policy.allow_lists for rule in rules if rule.tool.startswith("mcp__"))
        return frozenset({*mcp_names, *filter(policy.permits_tool, self._session.tools)})

    def _format_context(self, agent: Agent) -> str:
        return "" if agent.small_context or agent.role.kind == "subagent" else self._listing
