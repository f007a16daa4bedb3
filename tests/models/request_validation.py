"""Request validation of the real APIs, in addition to the scripted server's own checks."""

import functools
import importlib
import json
import re
from collections.abc import Iterable
from types import UnionType
from typing import Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_PARAMETER_TYPES = {
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    "chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
}
_get_field_types = functools.cache(functools.partial(get_type_hints, include_extras=True))


def get_parameter_type(api):
    module, name = _PARAMETER_TYPES[api]
    return getattr(importlib.import_module(module), name)


def find_type_mismatch(value, expected_type):
    """Return why `value` does not match the SDK type `expected_type`, or "". Unknown fields are rejected."""
    origin, inner = get_origin(expected_type), get_args(expected_type)
    if origin is Required or hasattr(expected_type, "__metadata__"):
        return find_type_mismatch(value, inner[0])
    if origin in (Union, UnionType):
        reasons = [find_type_mismatch(value, each) for each in inner]
        return max(reasons, key=len) if all(reasons) else ""
    if is_typeddict(expected_type) and isinstance(value, dict):
        fields = _get_field_types(expected_type)
        required = {name for name, each in fields.items() if get_origin(each) is Required}
        if mismatched_fields := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{expected_type.__name__} and {value} differ in {mismatched_fields}"
        return "".join(find_type_mismatch(each, fields[name]) for name, each in value.items())
    if origin in (list, Iterable) and isinstance(value, list):
        return "".join(find_type_mismatch(each, inner[0]) for each in value)
    matches = (
        value in inner if origin is Literal else expected_type is object or type(value) is (origin or expected_type)
    )
    return "" if matches else f"{value!r} does not fit"


def find_violations(request):
    body = request.body
    yield from (f"{name} is null" for name, value in body.items() if value is None)
    yield from (f"{name} is sent" for name in ("temperature", "top_p", "top_k", "tool_choice") if name in body)
    if body.get("tools") == []:
        yield "tools is empty"
    if request.turns[0].role == "assistant":
        yield "the history starts with a reply"
    yield from {"anthropic": _check_anthropic_body, "responses": _check_responses_body, "chat": _check_chat_body}[
        request.api
    ](body)


def _check_anthropic_body(body):
    for message in body["messages"]:
        for block in message["content"]:
            if block["type"] == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", block["name"]):
                yield "tool_use.name is illegal"
            if block["type"] == "tool_result" and not block["content"]:
                yield "a result is empty"
            if "thinking" in block["type"] and "cache_control" in block:
                yield "thinking is marked for the cache"


def _check_responses_body(body):
    items, reasoned = body["input"], False
    if body.get("store") is not False:
        yield "the conversation would be stored"
    for item, after in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            reasoned = True
            if "id" not in after:
                yield "reasoning was provided without its required following item"
        elif item.get("role") == "user" or item.get("type") == "function_call_output":
            reasoned = False
        elif "id" in item and not reasoned:
            yield "an item was provided without its required reasoning item"
        if len(item.get("call_id", "")) > 64:
            yield "call_id is too long"


def _check_chat_body(body):
    if {"max_tokens", "max_completion_tokens"} <= body.keys():
        yield "both limits are sent"
    yield from (f"{name} is sent" for name in ("store", "strict") if name in body)
    for message in body["messages"]:
        if message["role"] != "user" and not isinstance(message.get("content", []), str | None):
            yield f"the content of a {message['role']} message is not a string"
        for call in message.get("tool_calls", []):
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield "arguments are not an object"
