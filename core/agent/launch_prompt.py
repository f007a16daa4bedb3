"""Applies the flags that shape the lead's prompt, also to a conversation that was started with others."""

from msgspec.structs import replace

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.role import Role
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.session_store import LAUNCH_PROMPT_KEY
from harness_tui.core.agent.system_prompt import rebuild_preamble
from harness_tui.core.models.messages import Json, Record


class _PromptOptions(Record, frozen=True):
    system_prompt: str | None = None
    appended_prompt: str = ""
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    json_schema: Json | None = None


def _load_options(session: Session) -> tuple[_PromptOptions, _PromptOptions]:
    """Return the stored options and the current ones. As in Claude Code, a resumed conversation keeps its prompt."""
    flags = session.config.flags
    stored = session.load_value(LAUNCH_PROMPT_KEY, _PromptOptions, _PromptOptions())
    current = _PromptOptions(
        flags.system_prompt, flags.append_system_prompt, flags.tools, flags.disallowed_tools, flags.json_schema
    )
    if session.resumed and not flags.system_prompt and not flags.append_system_prompt:
        current = replace(current, system_prompt=stored.system_prompt, appended_prompt=stored.appended_prompt)
    return stored, current


def build_lead_role(session: Session) -> Role:
    options, redact = _load_options(session)[1], session.config.redact
    return Role(
        "lead",
        redact(options.appended_prompt),
        max_rounds=session.config.flags.max_turns,
        base_prompt=options.system_prompt and redact(options.system_prompt),
    )


class LaunchPromptUpdater:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._is_current = False

    async def update_once(self, agent: Agent) -> None:
        """Before the lead's first request, replace a stored prompt that was built with other options."""
        session = self._session
        if self._is_current or agent is not session.lead:
            return
        stored, current = _load_options(session)
        if stored != current:
            with session.store.transaction():
                session.save_value(LAUNCH_PROMPT_KEY, current)
                if session.resumed:
                    rebuild_preamble(agent, session.callbacks.context_providers, session.tools, "the options changed")
        self._is_current = True
