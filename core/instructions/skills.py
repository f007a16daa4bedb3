"""The registry of skills and custom commands, and their listing in the prompt."""

import re
from collections.abc import Callable, Collection

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.instructions.diagnostics import list_definition_warnings
from harness_tui.core.instructions.include_policy import IncludePolicy
from harness_tui.core.instructions.listing import format_listing
from harness_tui.core.instructions.markdown_cache import MarkdownFile, MarkdownFileCache
from harness_tui.core.instructions.skill_files import Skill, SkillFrontMatter, SkillSources, format_command_name
from harness_tui.core.instructions.trusted_parts import TrustedParts
from harness_tui.core.safety.authorization.authorizer import PermissionAuthorizer
from harness_tui.core.settings.trust import TrustItem

MAX_LISTING_CHARS, MAX_SMALL_LISTING_CHARS, SMALL_WINDOW_TOKENS = 8000, 2000, 64_000
_HEADING = "Skills. When one fits the work, call load_skill first:"
_OVERFLOW_HINT = "load_skill with any keyword lists the skills on it."


class SkillRegistry:
    def __init__(
        self,
        session: Session,
        permissions: PermissionAuthorizer,
        include_policy: IncludePolicy,
        trusted_parts: TrustedParts,
        get_tool_names: Callable[[], Collection[str]],
    ) -> None:
        self._session = session
        self._permissions = permissions
        self._include_policy = include_policy
        self._trusted_parts = trusted_parts
        for plugin in session.config.plugins:  # its skills refer to files in both directories
            plugin.create_data_directory()
            permissions.add_readable_directories(plugin.root, plugin.data_directory)
        self._sources = sources = SkillSources(session.config)
        self.file_cache = MarkdownFileCache(
            session,
            include_policy,
            SkillFrontMatter,
            self._build_skill,
            lambda skill: list_definition_warnings(skill, get_tool_names()),
        )
        self._conflicts: list[str] | None = None  # None before the first load, whose conflicts the engine reports
        self._skills: list[Skill] = []
        self._skills_by_name: dict[str, Skill] = {}
        self._listing_cache: dict[int, str] = {}
        self.change_callbacks: list[Callable[[], object]] = []
        self.reload()
        self.context_provider = ContextProvider("skills", self._format_context, in_system_prompt=True)
        session.watcher.watch_paths(
            [
                search_root.directory
                for search_root in (*sources.skill_roots, *sources.plugin_skill_roots, *sources.command_roots)
            ],
            self.reload,
        )
        include_policy.trust_callbacks.append(self.reload)

    def list_skills(self) -> list[Skill]:
        return list(self._skills)

    def find(self, name: str) -> Skill | None:
        """Return the skill whose name or directory is `name`, after reloading the files, or None."""
        self.reload()
        return self._skills_by_name.get(format_command_name(name.strip().lstrip("/")).lower())

    def search(self, query: str) -> list[Skill]:
        """Return the skills that the model may load and that match a word of `query`, best first."""
        keywords = re.findall(r"[^\W_]{2,}", query.lower())[:20]

        def score_skill(skill: Skill) -> int:
            name, description = skill.name.lower(), skill.description.lower()
            return sum(3 * (word in name) + (word in description) for word in keywords)

        return sorted(filter(score_skill, self._list_model_invocable()), key=score_skill, reverse=True)

    def list_untrusted_items(self, skill: Skill) -> tuple[TrustItem, ...]:
        return (*self.list_untrusted_grants(skill), *self._trusted_parts.list_untrusted_models(skill.file))

    def list_untrusted_grants(self, skill: Skill) -> tuple[TrustItem, ...]:
        return self._trusted_parts.list_untrusted_items(
            skill.file, skill.file.front_matter.allowed_tools, skill.file.front_matter.hooks
        )

    def allow_directory_reads(self, skill: Skill) -> None:
        """Make the directory of `skill` readable. A project's skills are in the workspace and follow its rules."""
        if not skill.is_command and not skill.directory.is_relative_to(self._session.paths.workspace):
            self._permissions.add_readable_directories(skill.file.path.resolve().parent)

    def reload(self) -> None:
        found, conflicts = self._sources.resolve_names(self.file_cache.load(self._sources.list_files()))
        for conflict in () if self._conflicts is None else set(conflicts) - set(self._conflicts):
            self._include_policy.warn_once(conflict)
        self._conflicts = conflicts
        if (skills := list(found.values())) != self._skills:
            self._skills = skills
            self._listing_cache = {}
            aliases = {
                skill.file.search_root.qualify_name(skill.file.path.parts[-2]).lower(): skill
                for skill in reversed(skills)
                if not skill.is_command
            }
            self._skills_by_name = aliases | found
            for callback in self.change_callbacks:
                callback()

    def _build_skill(self, file: MarkdownFile[SkillFrontMatter]) -> Skill:
        skill = self._sources.build_skill(file)
        allowed_names = self._session.config.flags.skills
        if allowed_names is not None and skill.name not in allowed_names:
            front_matter = replace(skill.file.front_matter, disable_model_invocation=True)
            skill = replace(skill, file=replace(skill.file, front_matter=front_matter))
        return replace(skill, description=self._session.config.redact(skill.description))

    def _list_model_invocable(self) -> list[Skill]:
        return [skill for skill in self._skills if not skill.file.front_matter.disable_model_invocation]

    def _format_context(self, agent: Agent) -> str:
        if agent.small_context or (agent.role.tools is not None and "load_skill" not in agent.role.tools):
            return ""
        max_chars = MAX_LISTING_CHARS if agent.model.window >= SMALL_WINDOW_TOKENS else MAX_SMALL_LISTING_CHARS
        if max_chars not in self._listing_cache:
            # A command with no description was written for the user alone to type.
            listed_skills = [
                each
                for each in self._list_model_invocable()
                if not each.is_command or each.file.front_matter.description
            ]
            listed_skills.sort(key=lambda skill: skill.file.search_root.origin != "project")
            self._listing_cache[max_chars] = format_listing(
                _HEADING, [(each.name, each.description) for each in listed_skills], max_chars, _OVERFLOW_HINT
            )
        return self._listing_cache[max_chars]
