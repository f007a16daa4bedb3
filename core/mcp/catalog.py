"""A server's tools and prompts, as data types that do not depend on the SDK."""

from typing import Any, Literal

from msgspec import Struct

from harness_tui.core.models.messages import Json

MAX_DESCRIPTION_CHARS = 2048
_COMBINATORS = ("allOf", "anyOf", "oneOf")


class RemoteTool(Struct, frozen=True):
    name: str
    description: str
    schema: Json
    operation: Literal["call", "list_resources", "read_resource"] = "call"


class RemotePrompt(Struct, frozen=True):
    name: str
    description: str
    arguments: tuple[tuple[str, bool], ...]  # each name, and whether it is required


class McpCatalog(Struct, frozen=True):
    server_info: str = ""  # the server's own name and version, and the protocol revision
    instructions: str = ""
    tools: tuple[RemoteTool, ...] = ()
    prompts: tuple[RemotePrompt, ...] = ()
    warnings: tuple[str, ...] = ()  # a sentence for each tool that was repaired or omitted


RESOURCE_TOOLS = (
    RemoteTool(
        "list_resources", "List this server's resources.", {"type": "object", "properties": {}}, "list_resources"
    ),
    RemoteTool(
        "read_resource",
        "Read one of this server's resources.",
        {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        "read_resource",
    ),
)


def normalize_schema(schema: Json) -> Json:
    """Reduce the top level of `schema` to a plain object, because model APIs reject the whole request otherwise.

    The server still validates the constraints that are dropped here.
    """
    supported = {key: value for key, value in schema.items() if key not in ("$schema", "not", "enum", *_COMBINATORS)}
    branches = [branch for key in _COMBINATORS if isinstance(schema.get(key), list) for branch in schema[key]]
    properties: Json = {}
    for subschema in [*branches, schema]:
        if isinstance(subschema, dict) and isinstance(subschema.get("properties"), dict):
            properties |= subschema["properties"]
    if not isinstance(supported.get("required"), list):
        supported.pop("required", None)
    return {
        key: _add_missing_array_items(value)
        for key, value in (supported | {"type": "object", "properties": properties}).items()
    }


def _add_missing_array_items(subschema: Any) -> Any:
    """Add `items` to each array schema that lacks it, which OpenAI and Gemini require."""
    if not isinstance(subschema, dict):
        return list(map(_add_missing_array_items, subschema)) if isinstance(subschema, list) else subschema
    inner = {
        key: value if isinstance(value, str) else _add_missing_array_items(value) for key, value in subschema.items()
    }
    return {"items": {}} | inner if subschema.get("type") == "array" else inner
