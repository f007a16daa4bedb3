"""Tells agents the permission mode, and tracks the mode that follows an approved plan."""

from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.events import ModeChanged
from harness_tui.core.safety.permissions.decision import format_plan_mode_notice, get_effective_mode, get_root_agent
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.settings.modes import parse_mode

_SANDBOX_NOTICE = (
    "Commands are sandboxed: no secrets, .git and other paths read-only. Installs and HTTP(S) work; a new host asks. "
    "To {}use ssh or the user's logins, set unsandboxed (it asks)."
)


class PermissionModeTracker:
    def __init__(self, session: Session, sandbox: SandboxManager) -> None:
        self._session = session
        self._sandbox = sandbox
        default_mode = parse_mode(session.settings.permissions.default_mode)
        self.mode_after_plan = session.config.restrictions.limit_mode(
            "auto" if default_mode in ("plan", "bypass") else default_mode
        )
        self.context_provider = ContextProvider("the permission mode", self._format_context)
        session.subscribe(ModeChanged, self._on_mode_changed)
        if (mode := get_effective_mode(session.lead)) != session.mode:
            session.emit_alert(
                f"This directory contains your home directory, so the mode is {mode}. For auto, start in a project."
            )
            session.mode = mode

    def _on_mode_changed(self, event: ModeChanged) -> None:
        if event.mode != "plan":
            self.mode_after_plan = event.mode
        if event.mode != "bypass" and self._session.requests.interactive:
            self._sandbox.start_probe()  # for the status line; a headless run waits until it has a command

    def _format_context(self, agent: Agent) -> str:
        mode = get_effective_mode(agent)
        if mode == "plan":
            return format_plan_mode_notice(agent)
        if agent.small_context or mode == "bypass":
            return ""
        if self._sandbox.is_known_unavailable:
            return f"Permission mode: {mode}. There is no sandbox, so commands ask the user."
        commit_hint = "" if get_root_agent(agent).role.kind == "teammate" else "commit, "
        return f"Permission mode: {mode}. {_SANDBOX_NOTICE.format(commit_hint)}"
