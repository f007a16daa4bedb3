"""Names the agent, skill, command and instruction files, and the parts of them, that have no effect."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions import agent_files, skill_files
from harness_tui.core.instructions.agent_files import AgentDefinition, AgentFrontMatter
from harness_tui.core.instructions.front_matter import F
from harness_tui.core.instructions.instruction_files import list_imports, list_instruction_paths, read_instruction_file
from harness_tui.core.instructions.markdown_cache import (
    MAX_FILES,
    MarkdownFile,
    SearchRoot,
    find_markdown_files,
    list_visible_entries,
    load_markdown_file,
)
from harness_tui.core.instructions.skill_files import Skill, SkillFrontMatter, SkillSources
from harness_tui.core.safety.authorization.tool_policy import list_unknown_tools
from harness_tui.core.settings.config import Config

MAX_LISTED_FILES = 10
_PROMPT_SUFFIXES = (".txt", ".toml", ".markdown", ".mdx", ".mdc", ".yaml", ".yml", ".rtf")
_MISNAMED_INSTRUCTIONS = {"agents.md": "AGENTS.md", "agent.md": "AGENTS.md", "claude.md": "CLAUDE.md"}
_COSMETIC_KEYS = ("color", "colour")
T = TypeVar("T")


def list_file_warnings(config: Config, tool_names: Collection[str], include_cosmetic: bool = True) -> list[str]:
    """Return a sentence for each problem. It needs no session and no trust, and runs nothing.

    Without `include_cosmetic`, it omits the keys that only affect how Claude Code displays a definition.
    """
    sources, agent_roots = SkillSources(config), agent_files.list_agent_roots(config)
    diagnostics: list[str] = []
    agents = _load_definitions(
        agent_files.list_agent_files(agent_roots), AgentFrontMatter, agent_files.build_agent, diagnostics
    )
    skills = _load_definitions(
        sources.list_files(include_bundled=False), SkillFrontMatter, sources.build_skill, diagnostics
    )
    definitions: list[AgentDefinition | Skill] = [*agents, *skills]
    diagnostics += [diagnostic for each in definitions for diagnostic in list_definition_warnings(each, tool_names)]
    diagnostics += sources.resolve_names(skills)[1]
    diagnostics += _list_shadowed_agents(agents)
    diagnostics += _list_unloaded_files(sources, agent_roots)
    omitted_keys = () if include_cosmetic else _COSMETIC_KEYS
    unknown_keys = {
        each.file.path: tuple(key for key in each.file.front_matter.unknown_keys if key.lower() not in omitted_keys)
        for each in definitions
    }
    plugin_paths = {each.file.path for each in definitions if each.file.search_root.plugin}
    diagnostics += _list_instruction_warnings(config, unknown_keys)
    diagnostics += _group_unknown_keys({path: keys for path, keys in unknown_keys.items() if path not in plugin_paths})
    diagnostics += _group_unknown_keys({path: keys for path, keys in unknown_keys.items() if path in plugin_paths})
    return [diagnostic.replace(f"{config.paths.workspace}/", "") for diagnostic in diagnostics]


def list_definition_warnings(definition: AgentDefinition | Skill, tool_names: Collection[str]) -> Iterator[str]:
    """Yield a sentence for each unknown tool, unusable hook and ineffective field of `definition`."""
    path, front_matter = definition.file.path, definition.file.front_matter
    tools = [*(front_matter.allowed_tools or ()), *(front_matter.disallowed_tools or ())]
    if isinstance(definition, Skill):
        yield from skill_files.list_skill_warnings(definition)
    else:
        yield from agent_files.list_agent_warnings(definition)
        tools += definition.file.front_matter.tools or ()
    if unknown := list_unknown_tools(tools, tool_names):
        yield f"{path} names tools that harness-tui does not have: {', '.join(f'`{name}`' for name in unknown)}."
    if front_matter.hooks:
        from harness_tui.core.safety.hooks.definitions import parse_hooks

        yield from parse_hooks(front_matter.hooks, str(path))[1]


def _load_definitions(
    files: Iterable[tuple[str, SearchRoot]],
    front_matter_type: type[F],
    build_item: Callable[[MarkdownFile[F]], T],
    diagnostics: list[str],
) -> list[T]:
    """Return the items of the valid `files`, and append the errors and warnings to `diagnostics`."""
    items: dict[tuple[int, int], T] = {}
    for name, search_root in islice(files, MAX_FILES):
        try:
            status = os.stat(name)  # noqa: PTH116
            if (identity := (status.st_dev, status.st_ino)) not in items:
                file, warnings = load_markdown_file(name, search_root, front_matter_type, status)
                diagnostics += warnings
                items[identity] = build_item(file)
        except OSError as error:
            diagnostics.append(f"{name} cannot be read: {error.strerror}.")
        except SettingsError as error:
            diagnostics.append(str(error))
    return list(items.values())


def _list_shadowed_agents(agents: list[AgentDefinition]) -> Iterator[str]:
    """A project's agent that overrides the user's is intended, so only duplicates of one origin are named."""
    first: dict[Any, AgentDefinition] = {}
    for agent in agents:
        if (
            effective_agent := first.setdefault((agent.name.lower(), agent.file.search_root.origin), agent)
        ) is not agent:
            yield f"{agent.file.path} has no effect: {effective_agent.file.path} also defines the agent {agent.name}."


def _list_unloaded_files(sources: SkillSources, agent_roots: list[SearchRoot]) -> Iterator[str]:
    for search_root in sources.dedicated_roots:
        for entry in list_visible_entries(search_root.directory):
            path = entry.path  # a string, since a `Path` for each skill costs more than the checks
            stem, _, extension = entry.name.lower().rpartition(".")
            is_flat_skill = extension in ("md", "zip", "skill") and stem not in ("", "readme", "skill")
            if is_flat_skill or (
                os.path.isdir(path)  # noqa: PTH112
                and not any(skill_files.find_skill_files(path, skill_files.MAX_SKILL_DEPTH - 1))
            ):
                yield f"{path} is not loaded: a skill is a directory with a SKILL.md."
            if os.access(f"{path}/.claude-plugin/plugin.json", os.F_OK):
                yield f"{path} is a plugin, and only its skills are loaded from there; pass it with --plugin-dir."
    yield from _list_unloaded_plugin_skills([search_root.directory for search_root in sources.plugin_skill_roots])
    for search_root in (*sources.command_roots, *agent_roots):
        for entry in list_visible_entries(search_root.directory):
            if entry.name.lower().endswith(_PROMPT_SUFFIXES):
                yield f"{entry.path} is not loaded: the name of a command or agent file ends in .md."


def _list_unloaded_plugin_skills(directories: list[Path]) -> Iterator[str]:
    loaded_files = {file for directory in directories for file in skill_files.find_plugin_skill_files(directory)}
    for directory in (each for each in directories if not any(skill_files.find_skill_files(each, 0))):
        flat_files = (file for file in find_markdown_files(directory, 0) if Path(file).stem.lower() != "readme")
        for file in (*skill_files.find_skill_files(directory), *flat_files):
            if file not in loaded_files:
                yield f"{file} is not loaded: a plugin's skill is skills/NAME/SKILL.md, or listed in its manifest."


def _list_instruction_warnings(config: Config, unknown_keys: dict[Path, tuple[str, ...]]) -> Iterator[str]:
    """Also adds each rule file's unknown front matter keys to `unknown_keys`."""
    for entry in (entry for directory in config.directories.project for entry in list_visible_entries(directory)):
        if (name := _MISNAMED_INSTRUCTIONS.get(entry.name.lower())) and not Path(entry).with_name(name).exists():
            yield f"{entry.path} is not loaded: name it {name}."
    for path in dict.fromkeys(path for path, _ in list_instruction_paths(config)):
        if not path.is_file() or config.restrictions.excludes_instructions(path):
            continue
        try:
            content = read_instruction_file(path, is_import=False)
        except SettingsError as error:
            yield str(error)
            continue
        yield from content.warnings
        unknown_keys[path] = content.unknown_keys
        for name in list_imports(content.text):
            if (
                name.lower().endswith((".md", ".txt"))
                and not config.paths.expand_path(name, path.resolve().parent).exists()
            ):
                yield f"{path} imports {name}, which does not exist."


def _group_unknown_keys(unknown_keys: dict[Path, tuple[str, ...]]) -> Iterator[str]:
    paths_by_key: dict[str, list[str]] = {}
    for path, keys in unknown_keys.items():
        for key in keys:
            paths_by_key.setdefault(key, []).append(str(path))
    for key, paths in paths_by_key.items():
        suffix = f" and {len(paths) - MAX_LISTED_FILES} more files" if len(paths) > MAX_LISTED_FILES else ""
        yield f"The front matter key `{key}` has no effect in {', '.join(paths[:MAX_LISTED_FILES])}{suffix}."
