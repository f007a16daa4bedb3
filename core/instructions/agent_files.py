"""Agent files: where they are, their front matter, and which parts of it have no effect."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions.front_matter import DISALLOWED_TOOLS_ALIASES, FrontMatter, OptionalStringList
from harness_tui.core.instructions.markdown_cache import (
    MarkdownFile,
    SearchRoot,
    list_markdown_files,
    list_plugin_roots,
    list_search_roots,
)
from harness_tui.core.models.messages import Record
from harness_tui.core.safety.authorization.tool_policy import ToolPolicy, build_tool_policy
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.restrictions import EFFORT_ORDER
from harness_tui.core.settings.section import canonicalize_key
from harness_tui.core.text import one_line

_PROMPTING_MODES: dict[str, Literal["ask", "dontAsk"]] = {"ask": "ask", "manual": "ask", "dontask": "dontAsk"}
_IGNORED_MODES = ("default", "inherit", "acceptedits", "auto", "bypass", "bypasspermissions")
_WRITING_MODES = (
    *("", *_IGNORED_MODES, "subagent", "primary", "all", "agent", "build", "code", "edit", "write", "readwrite"),
    *("workspacewrite", "dangerfullaccess", "full", "true", "false"),
)


class AgentFrontMatter(FrontMatter, frozen=True):
    RESTRICTION_KEYS: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("tools", "tool"), "tools"),
        **dict.fromkeys(("allowedtools", "allowtools", "enabledtools", "includetools"), "allowed_tools"),
        **DISALLOWED_TOOLS_ALIASES,
        "permissionmode": "permission_mode",
        "mode": "mode",
        **dict.fromkeys(("sandboxmode", "sandbox", "access"), "sandbox_mode"),
        "readonly": "read_only",
        "maxturns": "max_turns",
        "hooks": "hooks",
    }
    UNSUPPORTED_RESTRICTION: ClassVar[str] = (
        r"tool.*|.*tools|permissions?|allow(ed|list)?|den(y|ied|ylist)|disallow(ed)?|restrictions?|approval(policy|mode)"
        r"|(can|allow|no)?(write|edit|bash|shell)s?(access)?"
    )

    name: str = ""
    description: str = ""
    tools: OptionalStringList = None
    allowed_tools: OptionalStringList = None
    disallowed_tools: OptionalStringList = None
    model: str = ""
    effort: str = ""
    permission_mode: str = ""
    mode: str = ""
    sandbox_mode: str = ""
    read_only: bool = False
    isolation: str = ""
    max_turns: Annotated[int, Meta(ge=1)] = 0  # 0: the default of a subagent or a teammate
    skills: OptionalStringList = None
    hooks: dict[str, Any] | None = None


class AgentProfile(Record, frozen=True):
    """The prompt and restrictions of an agent file at one time. A teammate's is stored, so a later edit lifts none."""

    name: str
    source: str  # the file, for messages
    root: str  # the base directory of its path patterns
    prompt: str
    allow_lists: tuple[tuple[str, ...], ...] = ()
    deny_list: tuple[str, ...] = ()
    permission_mode: Literal["", "ask", "dontAsk"] = ""
    read_only: bool = False
    max_turns: int = 0
    has_hooks: bool = False

    def build_policy(self, tool_names: Collection[str]) -> ToolPolicy:
        return build_tool_policy(self.source, Path(self.root), tool_names, self.allow_lists, self.deny_list)


class AgentDefinition(Struct, frozen=True):
    name: str
    description: str
    file: MarkdownFile[AgentFrontMatter]

    def is_read_only(self, has_worktree: bool = False) -> bool:
        """True for `plan`, for a mode that cannot be honoured, and for `isolation` unless the agent `has_worktree`."""
        front_matter = self.file.front_matter
        is_writing_mode = canonicalize_key(front_matter.permission_mode) in ("", *_IGNORED_MODES, *_PROMPTING_MODES)
        return (
            front_matter.read_only
            or (
                _requests_isolation(front_matter)
                and not (has_worktree and front_matter.isolation.lower() == "worktree")
            )
            or not is_writing_mode
            or bool(_find_read_only_mode(front_matter))
        )

    @property
    def permission_mode(self) -> Literal["", "ask", "dontAsk"]:
        return _PROMPTING_MODES.get(canonicalize_key(self.file.front_matter.permission_mode)) or ""

    @property
    def effort(self) -> str:
        """The file's effort; empty if it has none or an unknown one."""
        effort = self.file.front_matter.effort.lower()
        return effort if effort in EFFORT_ORDER else ""

    def build_profile(self, config: Config, prompt: str, has_worktree: bool) -> AgentProfile:
        front_matter, expand_text = self.file.front_matter, self.file.search_root.expand_text
        allow_lists = (texts for texts in (front_matter.tools, front_matter.allowed_tools) if texts is not None)
        return AgentProfile(
            self.name,
            config.paths.format_path(self.file.path),
            str(self.file.search_root.project_root or config.paths.workspace),
            prompt,
            tuple(tuple(map(expand_text, texts)) for texts in allow_lists),
            tuple(map(expand_text, front_matter.disallowed_tools or ())),
            self.permission_mode,
            self.is_read_only(has_worktree),
            front_matter.max_turns,
            bool(front_matter.hooks),
        )


def list_agent_roots(config: Config) -> list[SearchRoot]:
    """Return the directories of agent files, highest precedence first."""
    user, project = list_search_roots(config, "agents")
    plugins = list_plugin_roots(config, lambda plugin: plugin.agent_paths)
    return plugins if "agents" in config.restrictions.disabled_features else [*project, *user, *plugins]


def list_agent_files(agent_roots: list[SearchRoot]) -> Iterator[tuple[str, SearchRoot]]:
    for search_root in agent_roots:
        yield from (
            (path, search_root) for path in list_markdown_files(search_root) if not path.lower().endswith("/readme.md")
        )


def build_agent(file: MarkdownFile[AgentFrontMatter]) -> AgentDefinition:
    """Return the agent that `file` defines.

    Raises `SettingsError` if it has no description or a malformed `disallowedTools` entry.
    """
    if not file.front_matter.description:
        raise SettingsError(f"{file.path} is no agent yet: give it front matter with a `description`.")
    build_tool_policy(str(file.path), file.path.parent, (), (), file.front_matter.disallowed_tools or ())
    name = "-".join(one_line(file.front_matter.name or file.path.stem, 64).split())
    return AgentDefinition(file.search_root.qualify_name(name), file.front_matter.description, file)


def list_agent_warnings(definition: AgentDefinition) -> Iterator[str]:
    """Yield a sentence for each field of `definition` that is not applied as written."""
    path, front_matter = definition.file.path, definition.file.front_matter
    mode = canonicalize_key(front_matter.permission_mode)
    if mode in _IGNORED_MODES:
        yield (
            f"{path}: `permissionMode: {front_matter.permission_mode}` has no effect; the agent has the session's mode."
        )
    elif mode not in ("", "plan", *_PROMPTING_MODES):
        yield f"{path}: `permissionMode: {front_matter.permission_mode}` is not a mode, so the agent is read-only."
    if (other_mode := _find_read_only_mode(front_matter)) and canonicalize_key(other_mode) not in ("plan", "readonly"):
        yield f"{path}: `{other_mode}` is not a known mode, so the agent is read-only."
    if front_matter.effort.lower() not in (definition.effort, "inherit", "auto"):
        yield f"{path}: `effort: {front_matter.effort}` has no effect; the choices are {', '.join(EFFORT_ORDER)}."
    if _requests_isolation(front_matter):
        yield f"{path}: `isolation` is not supported for a subagent, so it is read-only. Remove it to allow edits."


def _find_read_only_mode(front_matter: AgentFrontMatter) -> str:
    """Return the value of `mode` or `sandbox_mode`, as other products write them, unless it permits writing."""
    values = (front_matter.mode, front_matter.sandbox_mode)
    return next((value for value in values if canonicalize_key(value) not in _WRITING_MODES), "")


def _requests_isolation(front_matter: AgentFrontMatter) -> bool:
    return front_matter.isolation.lower() not in ("", "none", "false")
