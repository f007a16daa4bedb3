"""Converts a call's arguments to and from those of Claude Code's tool of the same purpose."""

from collections.abc import Callable

from harness_tui.core.models.messages import Json
from harness_tui.core.safety.hooks.tool_formats import convert_tool_input

# Hook input predates the protocol, and keeps our names for these arguments.
_PROTOCOL_ARGUMENT_NAMES = {
    "bash": {"unsandboxed": "dangerouslyDisableSandbox"},
    "load_skill": {"arguments": "args"},
    "check_background": {"job_id": "task_id"},
    "stop_background": {"job_id": "task_id"},
    "cancel_cron": {"job_id": "id"},
    "get_task": {"task_id": "taskId"},
    "update_task": {"task_id": "taskId"},
    "send_message": {"content": "message"},
}


def format_tool_input(tool: str, arguments: Json, resolve_path: Callable[[str], str]) -> Json:
    """Return the `arguments` of the native `tool` in Claude Code's form. They need not be valid."""
    names = _PROTOCOL_ARGUMENT_NAMES.get(tool, {})
    converted = {
        names.get(name, name): value for name, value in convert_tool_input(tool, arguments, resolve_path).items()
    }
    match tool, converted:
        case "ask_user", {"question": str(question)}:
            labels = converted.get("options")
            options = [{"label": label, "description": ""} for label in (labels if isinstance(labels, list) else ())]
            return {
                "questions": [{"question": question, "header": "Question", "options": options, "multiSelect": False}]
            }
        case "todo_write", {"todos": list(todos)} if all(isinstance(todo, dict) for todo in todos):
            return {"todos": [{"activeForm": todo.get("content", "")} | todo for todo in todos]}
        case "web_fetch", _:
            return {"prompt": ""} | converted
    return converted


def to_hook_input(tool: str, tool_input: Json) -> Json:
    """Return `tool_input`, as `format_tool_input` gives it, with the argument names that hooks use."""
    names = {protocol_name: name for name, protocol_name in _PROTOCOL_ARGUMENT_NAMES.get(tool, {}).items()}
    return {names.get(name, name): value for name, value in tool_input.items()}
