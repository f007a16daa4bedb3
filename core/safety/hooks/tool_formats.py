"""Converts tool input and output to and from the formats of Claude Code's hooks."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from harness_tui.core.agent.tool import AnyTool, Call, ToolOutcome
from harness_tui.core.host import path_lookup
from harness_tui.core.models.messages import Json, ToolCall
from harness_tui.core.safety.tool_names import to_claude_arguments, to_claude_tool_name, to_native_arguments


def build_tool_fields(call: Call) -> Json:
    return {
        "tool_name": to_claude_tool_name(call.request.name),
        "tool_input": build_tool_input(call),
        "tool_use_id": call.request.id,
    }


def build_check_call(call: Call) -> Call | None:
    """Return the `bash` call that equals the check which `call` sets on a task, or None if it sets none."""
    check = call.arguments.get("check") if call.request.name in ("create_task", "update_task") else None
    if not isinstance(check, str) or not check.strip():
        return None
    return Call(call.agent, ToolCall(call.request.id, "bash", {"command": check}), 0)


def build_tool_input(call: Call) -> Json:
    """Return `tool_input` for `call`. The path is absolute and normalised, since guards compare it as text."""
    return convert_tool_input(call.request.name, call.arguments, partial(to_absolute_path, call))


def convert_tool_input(tool: str, arguments: Json, resolve_path: Callable[[str], str]) -> Json:
    """Return the `arguments` of `tool` under Claude Code's names, with the timeout in milliseconds."""
    if tool == "task" and "prompt" in arguments:  # the model has used Claude Code's names
        return {"subagent_type": "general-purpose"} | arguments
    arguments = to_claude_arguments(tool, arguments)
    if tool.startswith("mcp__"):
        return arguments
    if isinstance(path := arguments.get("file_path"), str):
        arguments["file_path"] = resolve_path(path)
    if tool == "bash" and isinstance(arguments.get("timeout"), int | float):
        arguments["timeout"] = round(arguments["timeout"] * 1000)
    if tool == "task":
        description = " ".join(str(arguments.get("prompt", ""))[:300].split())[:80]
        arguments = {"description": description, "subagent_type": "general-purpose"} | arguments
    return arguments


def parse_updated_input(call: Call, tool: AnyTool | None, updated_input: Json) -> Json:
    """Return `updated_input` as native arguments, without the fields that only Claude Code's tool has."""
    name = call.request.name
    if name == "task" and "prompt" in updated_input:
        updated_input = {key: value for key, value in updated_input.items() if key != "description"}
    arguments = to_native_arguments(name, updated_input)
    if name == "bash" and isinstance(arguments.get("timeout"), int | float):
        arguments["timeout"] /= 1000
    if tool is None or tool.schema:
        return arguments
    return {key: value for key, value in arguments.items() if key in tool.spec.schema.get("properties", ())}


def build_tool_response(call: Call, output: ToolOutcome) -> Any:
    name, path = call.request.name, build_tool_input(call).get("file_path")
    if name == "bash":
        return {"stdout": output.text, "stderr": "", "interrupted": False, "isImage": False}
    if name == "read_file":
        return {"type": "text", "file": {"filePath": path, "content": output.text}}
    if name in ("write_file", "edit_file"):
        return {"filePath": path, "success": True}
    return [{"type": "text", "text": output.text}] if name.startswith("mcp__") else {"content": output.text}


def extract_output_text(response: Any) -> str:
    """Return the text of `response`, an `updatedToolOutput` that is a tool response object or a string."""
    match response:
        case str():
            return response
        case {"stdout": str(stdout)}:
            return "\n".join(filter(None, [stdout, str(response.get("stderr") or "")]))
        case {"file": inner} | {"content": inner} | {"text": inner}:
            return extract_output_text(inner)
        case list():
            return "\n".join(map(extract_output_text, response))
    return json.dumps(response, ensure_ascii=False, default=str)


def to_absolute_path(call: Call, raw_path: str) -> str:
    path = call.path(raw_path)
    return str(path_lookup.get_real_path(path) if ".." in path.parts and "\0" not in raw_path else path)
