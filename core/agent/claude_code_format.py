"""Converts messages to Claude Code's transcript format, for scripts and hooks."""

import uuid

from harness_tui.core.models.messages import AssistantMessage, Json, Part, Text, Thinking, ToolResult


def format_assistant_message(message: AssistantMessage) -> Json:
    body = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": get_model_id(message.model),
        "content": [_format_content_block(part) for part in message.parts],
        "stop_reason": "tool_use" if message.calls else "end_turn",
    }
    return {"type": "assistant", "message": body}


def _format_content_block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Thinking):
        return {"type": "thinking", "thinking": part.text}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}


def format_tool_result(result: ToolResult) -> Json:
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text, "is_error": result.is_error}
    return {"type": "user", "message": {"role": "user", "content": [block]}}


def get_model_id(spec: str) -> str:
    return spec.split(":", 1)[-1]
