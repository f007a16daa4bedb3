"""`--tools` and `--disallowedTools`: the tools that no agent is offered."""

import dataclasses

from harness_tui.core.agent.session import Session
from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import DeniedError, SettingsError
from harness_tui.core.safety.hooks.tool_formats import build_check_call
from harness_tui.core.safety.permissions.rules import parse_rule
from harness_tui.core.safety.tool_names import CLAUDE_ONLY_TOOLS, to_native_tool_name

_TOOLS_BY_CONTEXT_TOPIC = {"skills": {"load_skill"}, "custom agents": {"task", "spawn_teammate"}}


class ToolSelection:
    """Construct it once the session has its built-in tools. Raises `SettingsError` for a pattern in `--tools`."""

    def __init__(self, session: Session) -> None:
        flags = session.config.flags
        rules = [
            parse_rule(text, "deny", "--disallowedTools", session.paths.workspace) for text in flags.disallowed_tools
        ]
        self._session = session
        self._denying_rules = [rule for rule in rules if not rule.pattern]
        self._excluded_names = {flags.permission_prompt_tool}  # an agent must not approve its own calls
        if flags.tools is not None:
            self._excluded_names |= session.tools.keys() - self._resolve_names(flags.tools)
        if any(rule.matches_tool("task") for rule in self._denying_rules):
            self._excluded_names.add("spawn_teammate")  # in Claude Code, one tool starts both kinds of agent

    def _resolve_names(self, names: tuple[str, ...]) -> set[str]:
        for name in names:
            if "(" in name:
                raise SettingsError(f"--tools takes names, not the rule {name}; pass rules to --allowedTools.")
            is_known = to_native_tool_name(name) in self._session.tools or name.lower() in CLAUDE_ONLY_TOOLS
            if not is_known and not name.startswith("mcp__"):
                self._session.emit_alert(f"--tools names {name}, and there is no such tool.")
        return set(map(to_native_tool_name, names))

    def is_enabled(self, name: str) -> bool:
        return name not in self._excluded_names and not any(rule.matches_tool(name) for rule in self._denying_rules)

    def hide_disabled_tools(self) -> None:
        """Remove the disabled tools, and the listings that only they use, from every new prompt."""
        session = self._session
        disabled = [tool for name, tool in session.tools.items() if not self.is_enabled(name)]
        session.add_tools(*(dataclasses.replace(tool, agent_kinds=frozenset()) for tool in disabled))
        topics = [topic for topic, names in _TOOLS_BY_CONTEXT_TOPIC.items() if not any(map(self.is_enabled, names))]
        providers = session.callbacks.context_providers
        providers[:] = [provider for provider in providers if provider.topic not in topics]

    async def check_call(self, call: Call) -> None:
        """Refuse a disabled tool that a stored prompt still lists, and a task's check if `bash` is disabled."""
        name = call.request.name
        if not self.is_enabled(name) and name not in call.agent.role.granted_tools:
            raise DeniedError(f"Denied. {name} is turned off for this run by its command-line options.")
        if build_check_call(call) and not self.is_enabled("bash"):
            raise DeniedError("Denied. This run's command-line options turn off commands, so leave out `check`.")
