"""The callbacks through which features extend the agent loop, which imports none of them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.tool import AnyTool, Call, ToolOutcome
from harness_tui.core.models.exchange import RequestLimitError
from harness_tui.core.models.messages import ToolCall, UserMessage

if TYPE_CHECKING:
    from harness_tui.core.models.model import Model


@dataclass(frozen=True)
class ContextProvider:
    """Text that must stay in an agent's context.

    It is sent when it changes, and again after a summary has removed it. `get_text` is called every round, so it must
    not block. An empty text is not sent.
    """

    topic: str
    get_text: Callable[[Agent], str]
    in_system_prompt: bool = False  # its first value belongs in the system prompt
    resend_on_change: bool = True  # False if the agent changes it itself, so that it is resent only after a summary


@dataclass
class LifecycleCallbacks:
    context_providers: list[ContextProvider] = field(default_factory=list)

    after_open: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """The session is open and no agent has started."""

    after_start: list[Callable[[], None]] = field(default_factory=list)
    """Every agent is recovered, and may now start."""

    before_close: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """Every agent has stopped. Run in reverse order, with the store still open."""

    wait_for_pending_work: list[Callable[[], Awaitable[bool]]] = field(default_factory=list)
    """Every agent is idle and a headless run is about to end. Wait for pending work; return whether there was any."""

    get_incomplete_reasons: list[Callable[[], Sequence[str]]] = field(default_factory=list)
    """Return one sentence for each reason why a headless run fails although the lead has finished."""

    before_input: list[Callable[[Agent, UserMessage], Awaitable[Sequence[UserMessage]]]] = field(default_factory=list)
    """An inbox item is about to be delivered. Return messages to add to it, or raise `DeniedError` to drop it."""

    before_request: list[Callable[[Agent], Awaitable[None]]] = field(default_factory=list)
    """Before each round's request. May append a note, start an epoch, wait, or raise `TurnHaltedError`."""

    before_model_call: list[Callable[[Agent, Model], Awaitable[None]]] = field(default_factory=list)
    """Before every request for this agent, including side requests. May wait, or raise `TurnHaltedError`."""

    on_request_limit: list[Callable[[Agent, RequestLimitError], Awaitable[bool]]] = field(default_factory=list)
    """The request exceeded a server limit. Return whether the prompt is smaller now."""

    resolve_missing_tool: list[Callable[[Call], Awaitable[AnyTool | None]]] = field(default_factory=list)
    """The agent calls a tool that it was not offered, or that the session does not have at the moment."""

    before_tool: list[Callable[[Call], Awaitable[None]]] = field(default_factory=list)
    """Before the permission check. May replace `arguments`, set `hook_decision`, or raise `DeniedError`."""

    before_change: list[Callable[[Agent], Awaitable[None]]] = field(default_factory=list)
    """A permitted call that writes or executes is about to run."""

    after_tool: list[Callable[[Call, ToolOutcome], Awaitable[ToolOutcome]]] = field(default_factory=list)
    """The tool has run. If `call.result` is already set, only a note to the inbox can add to it."""

    before_user_code: list[Callable[[Agent, Callable[[], bool]], Awaitable[None]]] = field(default_factory=list)
    """A user's hook or `!` command is about to run. The function returns whether it is still running."""

    recover_call: list[Callable[[Agent, ToolCall], Awaitable[ToolOutcome | None]]] = field(default_factory=list)
    """The process died during this call. Return its real result, if that can be known."""

    before_stop: list[Callable[[Agent], Awaitable[None]]] = field(default_factory=list)
    """The model has finished. Posting to the agent's inbox continues its turn."""

    before_compaction: list[Callable[[Agent, bool, str], Awaitable[None]]] = field(default_factory=list)
    """Before a summary; receives whether it was requested, and its focus. May raise `DeniedError`."""
