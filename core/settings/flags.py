"""The command-line options that the engine reads."""

import hashlib
import time
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

SettingSource = Literal["user", "project", "local"]
SETTING_SOURCES: tuple[SettingSource, ...] = ("user", "project", "local")


class FlagDocument(Struct, frozen=True):
    """The value of an option that takes JSON or a file. It is read once, so an agent's later edit has no effect."""

    path: Path  # the absolute path of the file; for inline JSON, the option's name
    content: dict[str, Any]


class ClientHookGroup(Struct, frozen=True, rename="camel"):
    """Hook callbacks that run in the script, as its `initialize` request declares them."""

    hook_callback_ids: tuple[str, ...]
    matcher: str | None = None
    timeout: float | None = None  # seconds
    on_failure: Literal["continue", "block"] = "continue"


class Flags(Struct, frozen=True, kw_only=True):
    model: str = ""
    permission_mode: str = ""
    allowed_tools: tuple[str, ...] = ()
    max_turns: int | None = None
    max_budget_usd: float | None = None
    context_window: int | None = None
    trust: bool = False
    started: float = field(default_factory=time.time)  # `trust` covers no file that changed after this
    interactive: bool = True  # whether a user can answer a request
    demo: bool = False  # the home directory is a scratch one, so nothing saved outlives the run

    # `flag_layers.py` turns these into settings.
    default_mode: str = ""  # the permission mode if neither `permission_mode` nor a settings file names one
    effort: str = ""
    fallback_models: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    additional_directories: tuple[str, ...] = ()  # absolute
    settings: tuple[FlagDocument, ...] = ()
    mcp_configs: tuple[FlagDocument, ...] = ()

    # The configuration that is loaded.
    plugin_directories: tuple[Path, ...] = ()  # absolute
    setting_sources: tuple[SettingSource, ...] = SETTING_SOURCES
    strict_mcp_config: bool = False  # only `mcp_configs` and managed settings declare servers
    bare: bool = False  # no hooks, MCP servers, memories or instruction files are discovered
    disable_slash_commands: bool = False
    skills: tuple[str, ...] | None = None  # the only skills that the model may load; None is all
    agents: tuple[FlagDocument, ...] = ()  # each maps names to agent definitions

    # The lead's prompt, and the tools of all agents.
    system_prompt: str | None = None  # replaces the default
    append_system_prompt: str = ""
    tools: tuple[str, ...] | None = None  # the built-in tools to offer; None is all
    json_schema: dict[str, Any] | None = None  # the schema of the lead's final answer
    permission_prompt_tool: str = ""  # the MCP tool that answers permission requests; `stdio` is the script

    # The first conversation.
    session_id: str = ""  # the id of a new or forked conversation
    fork_session: bool = False
    resume_session_at: str = ""  # the UUID of the last message to keep
    session_name: str = ""
    persist_session: bool = True

    # A script's connection.
    has_client: bool = False  # a script speaks the two-way protocol on stdin and stdout
    client_hooks: dict[str, tuple[ClientHookGroup, ...]] = field(default_factory=dict)  # by event
    include_partial_messages: bool = False
    include_hook_events: bool = False
    replay_user_messages: bool = False
    forward_subagent_text: bool = False

    @property
    def needs_script_services(self) -> bool:
        has_tool_selection = self.tools is not None or bool(self.disallowed_tools or self.permission_prompt_tool)
        return self.has_client or has_tool_selection or self.json_schema is not None

    def compute_digest(self) -> str:
        """Return a value that is equal for two launches with the same options."""
        return hashlib.sha256(repr(replace(self, started=0, trust=False)).encode(errors="replace")).hexdigest()
