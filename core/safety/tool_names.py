"""Maps tool and argument names to and from those in Claude Code's rules, hooks and agent files."""

from collections.abc import Iterable

from harness_tui.core.models.messages import Json

_CLAUDE_TOOL_NAMES = {
    "bash": ("Bash",),
    "read_file": ("Read",),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit"),
    "glob": ("Glob", "LS"),
    "grep": ("Grep",),
    "find_symbol": ("LSP",),
    "web_fetch": ("WebFetch",),
    "web_search": ("WebSearch",),
    "task": ("Agent", "Task"),
    "todo_write": ("TodoWrite",),
    "ask_user": ("AskUserQuestion",),
    "submit_plan": ("ExitPlanMode",),
    "load_skill": ("Skill",),
    "check_background": ("TaskOutput", "BashOutput"),
    "stop_background": ("TaskStop", "KillShell", "KillBash"),
    "create_task": ("TaskCreate",),
    "list_tasks": ("TaskList",),
    "get_task": ("TaskGet",),
    "update_task": ("TaskUpdate",),
    "send_message": ("SendMessage",),
    "schedule_cron": ("CronCreate",),
    "list_crons": ("CronList",),
    "cancel_cron": ("CronDelete",),
}
_NATIVE_TOOL_NAMES = {name.lower(): native_name for native_name, names in _CLAUDE_TOOL_NAMES.items() for name in names}

SHARED_TOOLS = frozenset(_CLAUDE_TOOL_NAMES)
"""The native names of the tools that Claude Code also has."""

CLAUDE_ONLY_TOOLS = frozenset(
    """NotebookEdit NotebookRead PowerShell SlashCommand Monitor TodoRead EnterPlanMode EnterWorktree
    ExitWorktree ToolSearch MCPSearch ListMcpResourcesTool ReadMcpResourceTool WaitForMcpServers TeamCreate TeamDelete
    ListAgents ScheduleWakeup RemoteTrigger PushNotification SendUserFile SendUserMessage SendFeedback Artifact Workflow
    AgentOutputTool Computer Config REPL Sleep Cd MultiEdit ReportFindings StructuredOutput""".lower().split()
)
"""Claude Code's tools that harness-tui lacks, in lower case. A rule that denies one is already satisfied."""

_CLAUDE_ARGUMENT_NAMES = {
    "read_file": {"path": "file_path"},
    "write_file": {"path": "file_path"},
    "edit_file": {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
    "task": {"description": "prompt", "agent": "subagent_type"},
    "load_skill": {"name": "skill"},
}


def to_claude_tool_name(tool: str) -> str:
    """Return Claude Code's current name for `tool`, or `tool` if it has no equivalent."""
    return _CLAUDE_TOOL_NAMES.get(tool, (tool,))[0]


def list_tool_aliases(tool: str) -> tuple[str, ...]:
    """Return `tool`, then each name that Claude Code has used for it."""
    return (tool, *_CLAUDE_TOOL_NAMES.get(tool, ()))


def to_native_tool_name(name: str) -> str:
    """Return the native name for either product's `name`, in any case. An MCP tool's name is unchanged."""
    return name if name.startswith("mcp__") else _NATIVE_TOOL_NAMES.get(name.lower(), name.lower())


def find_similar_tool(name: str, tool_names: Iterable[str]) -> str:
    """Return the lower-case alias of one of `tool_names` that `name` misspells, or an empty string."""
    import difflib  # slow to load

    aliases = [alias.lower() for tool in tool_names for alias in list_tool_aliases(tool)]
    return "".join(difflib.get_close_matches(name, aliases, n=1, cutoff=0.75))


def to_claude_arguments(tool: str, arguments: Json) -> Json:
    names = _CLAUDE_ARGUMENT_NAMES.get(tool, {})
    return {names.get(name, name): value for name, value in arguments.items()}


def to_native_arguments(tool: str, arguments: Json) -> Json:
    names = {claude_name: native_name for native_name, claude_name in _CLAUDE_ARGUMENT_NAMES.get(tool, {}).items()}
    return {names.get(name, name): value for name, value in arguments.items()}
