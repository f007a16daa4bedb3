"""The configuration that distinguishes one kind of agent from another."""

from typing import Literal, Protocol

from msgspec import Struct

from harness_tui.core.models.exchange import RequestPurpose

AgentKind = Literal["lead", "teammate", "subagent"]


class NamedTool(Protocol):
    """The attributes of a `Tool` that decide which roles may call it."""

    @property
    def name(self) -> str: ...

    @property
    def agent_kinds(self) -> frozenset[AgentKind]: ...


class Role(Struct, frozen=True):
    kind: AgentKind
    prompt: str = ""  # follows the common system prompt
    tools: frozenset[str] | None = None  # None: every tool whose `agent_kinds` includes `kind`
    max_rounds: int | None = None  # per user message
    purpose: RequestPurpose = "turn"
    auto_resume: bool = False  # resumes its turn after the app was closed or killed
    name: str = ""  # a subagent's type: `explorer`, or a custom agent's name
    permission_mode: Literal["", "ask", "dontAsk"] = ""  # replaces any session mode except `plan` and `dontAsk`
    granted_tools: frozenset[str] = frozenset()  # allowed whatever `kind`, `tools` and its file's tool lists say
    base_prompt: str | None = None  # replaces the common system prompt

    def allows_tool(self, tool: NamedTool) -> bool:
        if tool.name in self.granted_tools:
            return True
        return self.kind in tool.agent_kinds and (self.tools is None or tool.name in self.tools)
