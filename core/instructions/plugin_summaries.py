"""Describes each enabled plugin, for `/skills` and `doctor`."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from harness_tui.core.instructions.agent_files import list_agent_files, list_agent_roots
from harness_tui.core.instructions.skill_files import SkillSources
from harness_tui.core.settings.config import Config
from harness_tui.core.text import one_line, pluralize


class PluginSummary(Struct, frozen=True):
    name: str
    title: str  # its id and version
    description: str
    root: Path
    source: str  # the settings file or option that enables it
    is_trusted: bool
    contents: str  # the count of each kind of component
    servers: tuple[str, ...]


def summarize_plugins(config: Config) -> list[PluginSummary]:
    """Return the loaded plugins, and then the untrusted ones. It needs no session."""
    if not (plugins := (*config.plugins, *config.untrusted_plugins)):
        return []
    sources = SkillSources(config)
    command_roots = set(sources.command_roots)
    files = {
        (path, root.plugin, "command" if root in command_roots else "skill")
        for path, root in sources.list_files(include_bundled=False)
    }
    files |= {(path, root.plugin, "agent") for path, root in list_agent_files(list_agent_roots(config))}
    file_counts = Counter((plugin, kind) for _, plugin, kind in files)
    summaries = []
    for plugin in plugins:
        counts = {kind: file_counts[plugin, kind] for kind in ("skill", "command", "agent")}
        counts["hook"] = plugin.hook_count
        counts["MCP server"] = len(plugin.mcp_servers)
        counts["language server"] = len(plugin.language_servers)
        contents = ", ".join(pluralize(count, noun) for noun, count in counts.items() if count)
        is_trusted = plugin in config.plugins
        summaries.append(
            PluginSummary(
                plugin.name,
                one_line(f"{plugin.id} {plugin.version}", 200),
                one_line(plugin.description, 500),
                plugin.root,
                plugin.source,
                is_trusted,
                (contents or "nothing that harness-tui supports") if is_trusted else "not loaded until you trust it",
                (*plugin.mcp_servers, *plugin.language_servers),
            )
        )
    return summaries
