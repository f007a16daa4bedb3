"""The hooks whose callbacks run in the script that drives the engine."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from harness_tui.core.agent.session import Session
from harness_tui.core.errors import HarnessError, SettingsError
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.hooks.definitions import HOOK_EVENTS
from harness_tui.core.safety.hooks.hooks import Hooks
from harness_tui.core.safety.hooks.outcome import parse_json_outcome
from harness_tui.core.scripting.channel import ClientChannel
from harness_tui.core.settings.flags import ClientHookGroup

DEFAULT_TIMEOUT_SECONDS = 60
_STOP_EVENTS = ("Stop", "SubagentStop", "TaskCompleted", "TeammateIdle")  # blocking one of these continues the work


def register_client_hooks(
    session: Session, hooks: Hooks, channel: ClientChannel, groups_by_event: Mapping[str, Sequence[ClientHookGroup]]
) -> None:
    """Raises `HarnessError` for an invalid matcher, or a hook that must block on an event that never fires here."""
    for event, groups in groups_by_event.items():
        if event not in HOOK_EVENTS:
            if any(group.on_failure == "block" for group in groups):
                raise SettingsError(f"harness-tui has no hook event {event}, so that hook could not block.")
            session.emit_alert(f"harness-tui has no hook event {event}, so the script's hooks on it do not run.")
            continue
        for group in groups:
            for callback_id in group.hook_callback_ids:
                # `_run_callback` has the real timeout, since `on_failure` decides its result.
                timeout_seconds = (group.timeout or DEFAULT_TIMEOUT_SECONDS) + DEFAULT_TIMEOUT_SECONDS
                callback = partial(_run_callback, channel, event, group, callback_id)
                hooks.add(event, callback, group.matcher or "", timeout_seconds)


async def _run_callback(
    channel: ClientChannel, event: str, group: ClientHookGroup, callback_id: str, hook_input: Json
) -> Json:
    """Return the output of the callback. If it fails, block the action or raise `HarnessError`, as `group` says."""
    request = {"subtype": "hook_callback", "callback_id": callback_id, "input": hook_input}
    timeout_seconds = group.timeout or DEFAULT_TIMEOUT_SECONDS
    is_timed_out = False
    try:
        async with asyncio.timeout(timeout_seconds):
            output = await channel.send_request(request | {"tool_use_id": hook_input.get("tool_use_id")})
    except TimeoutError:
        failure, is_timed_out = f"It did not answer within {timeout_seconds:g} s.", True
    except HarnessError as error:
        failure = str(error)
    else:
        if not (failure := parse_json_outcome(event, output).error) or group.on_failure != "block":
            return output
    if group.on_failure == "block" and event not in _STOP_EVENTS:
        reason = f"The script's {event} hook failed, so it blocks what it guards. {failure}"
        return {"decision": "block", "reason": reason, "systemMessage": reason}
    is_guard_timed_out = is_timed_out and event in (
        "PreToolUse",
        "UserPromptSubmit",
    )  # these fail closed in Claude Code
    if is_guard_timed_out:
        return {"decision": "block", "reason": f"The script's hook failed. {failure}"}
    raise HarnessError(failure)
