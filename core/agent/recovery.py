"""Restores a valid history after a turn was interrupted."""

from harness_tui.core.agent import agent_store, session_store
from harness_tui.core.agent.agent import Agent
from harness_tui.core.agent.lifecycle import LifecycleCallbacks
from harness_tui.core.agent.tool import Call, ToolOutcome
from harness_tui.core.errors import TurnHaltedError
from harness_tui.core.models.messages import create_note

_REBOOT_WARNING = "The machine has restarted, so files that you wrote last may be empty or outdated: check them first."


async def resolve_pending_calls(agent: Agent, callbacks: LifecycleCallbacks, reason: str) -> list[str]:
    """Give every pending call a result. Return the tool names of those whose real result is unknown."""
    interrupted_tools = []
    for request in agent.conversation.list_pending_calls():
        output = None
        for callback in callbacks.recover_call:
            output = output or await callback(agent, request)
        if output is None:
            interrupted_tools.append(request.name)
            hint = "It was not run again, and may have partly run: check before you repeat it."
            output = ToolOutcome(f"{reason} {hint}", is_error=True, summary="interrupted", error_code="interrupted")
        Call(agent, request, agent.session.settings.context.result_limit).finish(output)
    return interrupted_tools


async def check_workspace_and_database(agent: Agent) -> None:
    """Raise `TurnHaltedError` if the workspace directory is missing or the database file was replaced."""
    workspace, store = agent.session.paths.workspace, agent.session.store
    if not workspace.is_dir():
        raise TurnHaltedError(
            f"The directory {workspace} no longer exists; restore it, or use --continue in its new location."
        )
    if not store.is_file_current:
        raise TurnHaltedError(
            f"{store.path} was removed or replaced, so nothing is being saved; /export, then start again."
        )


async def recover_agent(agent: Agent, callbacks: LifecycleCallbacks) -> None:
    """Resolve the pending calls of `agent` after a crash or exit, and report an interrupted turn."""
    store = agent.session.store
    interrupted_tools = await resolve_pending_calls(agent, callbacks, "The call was interrupted: the app stopped.")
    if not agent_store.is_working(store, agent.id):
        return
    during = (
        f" during {', '.join(interrupted_tools)}, which was not run again" if interrupted_tools else " during a turn"
    )
    with store.transaction():
        agent.add_notice(f"Interrupted: the app stopped{during}.", "warning")
        text = "The app stopped while you were working, and is running again."
        agent.post_message(
            create_note(f"{text} {_REBOOT_WARNING}" if _has_rebooted(agent) else text),
            trigger_turn=agent.role.auto_resume,
        )
        agent_store.set_working(store, agent.id, False)


def _has_rebooted(agent: Agent) -> bool:
    """Return whether the machine booted after the conversation's last recorded activity."""
    import psutil

    return psutil.boot_time() > session_store.read_update_time(agent.session.store, agent.session.id)
