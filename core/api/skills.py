"""Skills, custom commands and agent files."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from harness_tui.core.api.facade import Facade, operation
from harness_tui.core.instructions.agent_files import AgentDefinition
from harness_tui.core.instructions.front_matter import FrontMatter, read_document
from harness_tui.core.instructions.include_policy import ExternalFilesRequest
from harness_tui.core.instructions.plugin_summaries import PluginSummary, summarize_plugins
from harness_tui.core.settings.paths import Paths
from harness_tui.core.settings.trust import TrustItem

__all__ = ["ExternalFilesRequest", "InvalidFile", "PluginSummary", "SkillInfo", "SkillListing", "SkillsApi"]


class SkillInfo(Struct, frozen=True):
    kind: Literal["skill", "command", "agent"]
    name: str
    description: str
    path: Path
    origin: str
    untrusted_items: tuple[TrustItem, ...]
    user_invocable: bool = False
    properties: tuple[tuple[str, str], ...] = ()  # labels and values, for display


class InvalidFile(Struct, frozen=True):
    path: Path
    error: str


class SkillListing(Struct, frozen=True):
    entries: tuple[SkillInfo, ...]
    invalid_files: tuple[InvalidFile, ...]
    plugins: tuple[PluginSummary, ...] = ()


def describe_invalid_files(errors: Iterable[tuple[Path, str]], paths: Paths) -> tuple[InvalidFile, ...]:
    """Shorten the paths in each error message for display."""
    return tuple(
        InvalidFile(path, error.replace(f"{paths.workspace}/", "").replace(f"{paths.project}/", ""))
        for path, error in errors
    )


def _describe_agent(definition: AgentDefinition) -> tuple[tuple[str, str], ...]:
    front_matter = definition.file.front_matter
    allow_lists = [each for each in (front_matter.tools, front_matter.allowed_tools) if each is not None]
    return (
        ("Model", front_matter.model or "inherit"),
        ("Effort", definition.effort),
        ("Tools", "; ".join(", ".join(each) or "none" for each in allow_lists) or "all"),
        ("Disallowed", ", ".join(front_matter.disallowed_tools or ())),
        ("Mode", "read-only" if definition.is_read_only() else definition.permission_mode),
    )


class SkillsApi(Facade):
    @operation
    async def list_skills(self) -> SkillListing:
        """Read the files again, and list skills and commands, then agents."""
        skills = self._services.skills
        skills.reload()
        entries = [
            SkillInfo(
                "command" if skill.is_command else "skill",
                skill.name,
                skill.description,
                skill.file.path,
                skill.file.search_root.origin,
                skills.list_untrusted_items(skill),
                skill.file.front_matter.user_invocable,
            )
            for skill in skills.list_skills()
        ]
        agents = self._list_agents()
        listing = self._build_listing(entries, skills.file_cache.diagnostics)
        plugins = await asyncio.to_thread(summarize_plugins, self._session.config)
        return SkillListing(
            (*listing.entries, *agents.entries), (*listing.invalid_files, *agents.invalid_files), tuple(plugins)
        )

    @operation
    async def list_agents(self) -> SkillListing:
        """Read the agent files again, and list them."""
        return self._list_agents()

    def _list_agents(self) -> SkillListing:
        agents = self._services.custom_agents
        agents.reload()
        entries = tuple(
            SkillInfo(
                "agent",
                each.name,
                each.description,
                each.file.path,
                each.file.search_root.origin,
                agents.list_untrusted_items(each),
                properties=_describe_agent(each),
            )
            for each in agents.list_agents()
        )
        return self._build_listing(entries, agents.file_cache.diagnostics)

    def _build_listing(self, entries: Sequence[SkillInfo], diagnostics: Sequence[tuple[Path, str]]) -> SkillListing:
        """The warnings about a plugin's loaded file, which the user does not maintain, go in its entry."""
        warnings: dict[Path, list[str]] = {each.path: [] for each in entries if each.origin == "plugin"}
        for path, text in diagnostics:
            warnings.get(path, []).append(text.replace(str(path), path.name))
        annotated_entries = tuple(
            replace(each, properties=(*each.properties, ("Warning", " ".join(texts))))
            if (texts := warnings.get(each.path))
            else each
            for each in entries
        )
        errors = (each for each in diagnostics if each[0] not in warnings)
        return SkillListing(annotated_entries, describe_invalid_files(errors, self._session.paths))

    @operation
    async def grant_trust(self, items: Sequence[TrustItem]) -> None:
        self._services.include_policy.grant_trust(items)

    @operation
    async def read_body(self, path: Path, max_chars: int) -> str:
        """Return a Markdown file's text without its front matter, redacted. Raises `SettingsError` if it is invalid."""
        redact = self._engine.config.redact
        return await asyncio.to_thread(lambda: redact(read_document(path, FrontMatter)[1])[:max_chars])
