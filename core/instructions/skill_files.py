"""Skill and command files: where they are, their front matter, and the names that they get."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

import harness_tui
from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions.front_matter import DISALLOWED_TOOLS_ALIASES, FrontMatter, OptionalStringList
from harness_tui.core.instructions.markdown_cache import (
    MarkdownFile,
    SearchRoot,
    list_markdown_files,
    list_plugin_roots,
    list_search_roots,
    list_visible_entries,
)
from harness_tui.core.safety.authorization.tool_policy import build_tool_policy
from harness_tui.core.settings.config import Config
from harness_tui.core.text import one_line

RESERVED_NAMES = frozenset(
    {
        *("background", "bottom", "cancel", "clear", "compact", "context", "copy", "cost", "diff", "down", "editor"),
        *("expand", "export", "fork", "goal", "grid", "help", "history", "hooks", "inbox", "interrupt", "jobs"),
        *("loop", "mcp", "memory", "mode", "model", "palette", "panels", "permissions", "pin", "plan", "quit"),
        *("redraw", "rename", "resume", "rewind", "setup", "skills", "suspend", "tasks", "team", "theme", "top"),
        *("up", "worktrees"),
    }
)
"""The built-in slash commands, which no file can replace. `doctor` needs them without loading the app."""

MAX_SKILL_DEPTH = 4
_DEPENDENCY_DIRECTORIES = ("node_modules", "__pycache__", "venv", "site-packages")


class SkillFrontMatter(FrontMatter, frozen=True):
    RESTRICTION_KEYS: ClassVar[dict[str, str]] = {
        **DISALLOWED_TOOLS_ALIASES,
        **dict.fromkeys(("disablemodelinvocation", "hidefromslashcommandtool"), "disable_model_invocation"),
        "userinvocable": "user_invocable",
        "hooks": "hooks",
    }

    name: str = ""
    description: str = ""
    when_to_use: str = ""
    argument_hint: str = ""
    arguments: Any = None  # names for the arguments; other programs keep richer things here
    allowed_tools: OptionalStringList = None
    disallowed_tools: OptionalStringList = None
    disable_model_invocation: bool = False
    user_invocable: bool = True
    context: str = ""
    agent: str = ""
    model: str = ""
    hooks: dict[str, Any] | None = None


class Skill(Struct, frozen=True):
    name: str
    description: str
    file: MarkdownFile[SkillFrontMatter]
    is_command: bool

    @property
    def directory(self) -> Path:
        return self.file.path.parent.resolve()

    @property
    def heading(self) -> str:
        return f"Skill {self.name}. Its files are in {self.directory}"

    @property
    def qualified_name(self) -> str:
        """The name that invokes the skill when `name` is shadowed."""
        return f"{self.file.search_root.origin}:{self.name}"


class SkillSources:
    """The directories of skills and commands, highest precedence first."""

    def __init__(self, config: Config) -> None:
        disabled = config.restrictions.disabled_features
        user, project = list_search_roots(config, "skills", extra_config_directories=[".agents"])
        bundled = SearchRoot((Path(harness_tui.__file__).parent / "skills").resolve(), "bundled")
        shared = [SearchRoot(each / "skills", "project", each) for each in reversed(config.directories.project)]
        shared = shared if "project" in config.flags.setting_sources else []
        commands = [search_root for group in list_search_roots(config, "commands") for search_root in group]
        self.dedicated_roots = [] if "skills" in disabled else [*user, *project]  # they hold nothing but skills
        self.skill_roots = [] if "skills" in disabled else [*user, *project, *shared]
        self.command_roots = [] if "skills" in disabled else commands
        self.plugin_skill_roots: list[SearchRoot] = []
        if not config.flags.disable_slash_commands:  # `strictPluginOnlyCustomization` disables only the others
            self.plugin_skill_roots = list_plugin_roots(config, lambda plugin: plugin.skill_paths)
            self.command_roots += list_plugin_roots(config, lambda plugin: plugin.command_paths)
        self._command_root_set = frozenset(self.command_roots)
        self._bundled_roots = [] if "bundled_skills" in disabled else [bundled]
        self._overrides = config.restrictions.skill_overrides

    def list_files(self, include_bundled: bool = True) -> Iterator[tuple[str, SearchRoot]]:
        for search_root in self.skill_roots:
            yield from ((path, search_root) for path in find_skill_files(search_root.directory))
        for search_root in self.plugin_skill_roots:
            yield from ((path, search_root) for path in find_plugin_skill_files(search_root.directory))
        for search_root in self.command_roots:
            yield from ((path, search_root) for path in list_markdown_files(search_root))
        for search_root in self._bundled_roots if include_bundled else ():
            yield from ((path, search_root) for path in find_skill_files(search_root.directory, depth=1))

    def build_skill(self, file: MarkdownFile[SkillFrontMatter]) -> Skill:
        """Return the skill in `file`. Raises `SettingsError` if it is empty or has a malformed `disallowed-tools`."""
        front_matter, is_command = file.front_matter, file.search_root in self._command_root_set
        search_root, plugin = file.search_root, file.search_root.plugin
        if is_command:
            name = ":".join(file.path.with_suffix("").parts[len(search_root.directory.parts) :]) or file.path.stem
        else:  # the directory of an installed plugin is named after its version
            default_name = plugin.name if plugin and file.path.parent == plugin.root else file.path.parts[-2]
            name = format_command_name(front_matter.name) or default_name
        name = search_root.qualify_name(name)
        description = " ".join(filter(None, [front_matter.description or file.first_line, front_matter.when_to_use]))
        if not description:
            raise SettingsError(f"{file.path} is empty, so it is left out.")
        build_tool_policy(str(file.path), file.path.parent, (), (), front_matter.disallowed_tools or ())
        override = self._overrides.get(name)
        if override == "user-invocable-only":
            file = replace(file, front_matter=replace(front_matter, disable_model_invocation=True))
        description = "" if override == "name-only" else one_line(description, 1536)
        return Skill(format_command_name(name), description, file, is_command)

    def resolve_names(self, skills: Iterable[Skill]) -> tuple[dict[str, Skill], list[str]]:
        """Return `skills` by lower-case name, and a sentence for each whose name is taken.

        A skill that an earlier one shadows is kept under its qualified name, for the user alone.
        """
        by_name: dict[str, Skill] = {}
        conflicts = []
        for skill in (each for each in skills if self._overrides.get(each.name) != "off"):
            effective_skill, file = by_name.setdefault(skill.name.lower(), skill), skill.file
            hint = f"type /{skill.qualified_name} to run this file"
            is_copy = (file.front_matter, file.body_hash) == (
                effective_skill.file.front_matter,
                effective_skill.file.body_hash,
            )
            if effective_skill is skill:
                if skill.name.lower() in RESERVED_NAMES and file.front_matter.user_invocable:
                    conflicts.append(f"{file.path}: /{skill.name} is a built-in command; {hint}.")
            elif file.search_root.origin != "bundled" and not is_copy:
                hidden_file = replace(file, front_matter=replace(file.front_matter, disable_model_invocation=True))
                renamed = replace(skill, name=skill.qualified_name, file=hidden_file)
                is_reachable = by_name.setdefault(renamed.name.lower(), renamed) is renamed
                hint = hint if is_reachable and file.front_matter.user_invocable else "rename one of them"
                conflicts.append(f"{file.path}: /{skill.name} is already {effective_skill.file.path}; {hint}.")
        return by_name, conflicts


def find_skill_files(directory: Path | str, depth: int = MAX_SKILL_DEPTH) -> Iterator[str]:
    """Yield each SKILL.md in `directory` and up to `depth` levels below it, the shallowest first."""
    level = [os.fspath(directory)]
    for _ in range(depth + 1):
        children = [entry for each in level for entry in list_visible_entries(each)]
        yield from (entry.path for entry in children if entry.name.lower() == "skill.md")
        level = [entry.path for entry in children if entry.name not in _DEPENDENCY_DIRECTORIES and _is_directory(entry)]


def find_plugin_skill_files(path: Path) -> list[str]:
    """Return the SKILL.md that `path` is or directly contains, or else those of its subdirectories."""
    return [str(path)] if path.is_file() else list(find_skill_files(path, 0)) or list(find_skill_files(path, 1))


def list_skill_warnings(skill: Skill) -> Iterator[str]:
    """Yield a sentence for the fields of `skill` that have no effect."""
    front_matter = skill.file.front_matter
    fields = {"context": front_matter.context, "agent": front_matter.agent, "model": front_matter.model}
    if front_matter.context.lower() != "fork" and (names := [f"`{name}`" for name, value in fields.items() if value]):
        yield f"{skill.file.path}: {', '.join(names)} has no effect without `context: fork`."


def format_command_name(name: str) -> str:
    """Return `name` as one word that can follow a slash."""
    return re.sub(r"[^\w.:+#]+", "-", name[:200]).strip("-")[:100]


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and os.path.isdir(entry))  # noqa: PTH112
