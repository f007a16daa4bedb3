"""Repairs a server's tool definitions. One error makes the SDK reject the tool list, or a provider the request.

The server still validates the constraints that are dropped here.
"""

import re
from collections.abc import Callable
from typing import Any

from harness_tui.core.mcp import names
from harness_tui.core.models.messages import Json

SCHEMA_ERRORS_KEY = "harness-tui/problems"
"""The key in a repaired tool's `_meta` that lists what was wrong with it."""

MAX_DEPTH = 40
_PARAMETER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_TYPE_ALIASES = {name: name for name in ("string", "number", "integer", "boolean", "object", "array", "null")}
_TYPE_ALIASES |= {
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
}
_SCHEMA_KEYWORDS = (
    *("items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames"),
    *("contains", "not", "if", "then", "else"),
)
_SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$comment"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), lambda value: type(value) in (int, float)
    ),
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
        lambda value: type(value) is int and value >= 0,
    ),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "examples": lambda value: isinstance(value, list),
    "required": lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
}


def repair_tool(raw_tool: Any) -> Json:
    """Return a valid MCP tool with the fields that we use. One that cannot be called gets an empty `name`."""
    fields = raw_tool if isinstance(raw_tool, dict) else {}
    tool: Json = {key: fields[key] for key in ("name", "title", "description") if isinstance(fields.get(key), str)}
    schema, errors = repair_input_schema(fields.get("inputSchema", fields.get("input_schema")))
    return {"name": "", **tool, "inputSchema": schema, "_meta": {SCHEMA_ERRORS_KEY: errors}}


def repair_input_schema(raw_schema: Any) -> tuple[Json, list[str]]:
    """Return `raw_schema` as a valid JSON Schema of an object, and a clause for each error that it had."""
    if not isinstance(raw_schema, dict):
        return {"type": "object"}, ["`inputSchema` is missing or not an object"]
    repairer = _SchemaRepairer(raw_schema)
    schema = repairer.repair(raw_schema, "", 0)
    if schema.get("type") != "object":
        repairer.errors.append('`type` is missing or not "object"')
    return schema | {"type": "object"}, repairer.errors


def rename_invalid_parameters(schema: Json) -> tuple[Json, dict[str, str]]:
    """Return `schema` with parameter names that providers accept, and the original of each new name."""
    properties: Json = schema.get("properties", {})
    if all(map(_PARAMETER_NAME_PATTERN.fullmatch, properties)):
        return schema, {}
    new_names = names.build_tool_names("", properties)
    renamed = schema | {"properties": {new_names[name]: value for name, value in properties.items()}}
    if "required" in schema:
        renamed["required"] = [new_names[name] for name in schema["required"] if name in new_names]
    return renamed, {new_name: name for name, new_name in new_names.items() if new_name != name}


class _SchemaRepairer:
    def __init__(self, root: Json) -> None:
        self._root = root
        self.errors: list[str] = []

    def repair(self, schema: Any, location: str, depth: int) -> Json:
        """Return `schema` without its invalid keywords. `location` is its dotted path, used in `errors`."""
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            if not isinstance(schema, bool):
                self.errors.append(f"`{location.rstrip('.')}` is not a schema, or is nested too deeply")
            return {}
        repaired = {}
        for keyword, value in schema.items():
            if keyword in ("$schema", "$id"):
                continue
            try:
                repaired[keyword] = self._repair_keyword(keyword, value, f"{location}{keyword}.", depth + 1)
            except ValueError:
                self.errors.append(f"`{location}{keyword}` is invalid")
        return repaired

    def _repair_keyword(self, keyword: str, value: Any, location: str, depth: int) -> Any:
        """Return the value to send for `keyword`. Raises `ValueError` if the keyword must be dropped."""
        if keyword == "type":
            return self._repair_type(value, location)
        if keyword == "items" and isinstance(value, list):
            return {}  # the tuple form of draft 7
        if keyword in _SCHEMA_KEYWORDS:
            return value if isinstance(value, bool) else self.repair(value, location, depth)
        if keyword in _SCHEMA_LIST_KEYWORDS and isinstance(value, list) and value:
            return [self.repair(each, f"{location}{index}.", depth) for index, each in enumerate(value)]
        if keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            return {name: self.repair(each, f"{location}{name}.", depth) for name, each in value.items()}
        is_valid = self._can_resolve if keyword == "$ref" else _VALIDATORS.get(keyword)
        if keyword in (*_SCHEMA_LIST_KEYWORDS, *_SCHEMA_MAP_KEYWORDS) or (is_valid and not is_valid(value)):
            raise ValueError(keyword)
        return list(dict.fromkeys(value)) if keyword == "required" else value

    def _repair_type(self, value: Any, location: str) -> str | list[str]:
        raw_types = value if isinstance(value, list) else [value]
        types = list(dict.fromkeys(_TYPE_ALIASES.get(str(each).lower(), "") for each in raw_types))
        if not types or "" in types:
            raise ValueError(value)
        if types != raw_types:
            self.errors.append(f"`{location.rstrip('.')}` is not a JSON Schema type")
        return types if isinstance(value, list) else types[0]

    def _can_resolve(self, reference: Any) -> bool:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return False
        target: Any = self._root
        for token in reference.split("/")[1:]:
            members = {str(index): each for index, each in enumerate(target)} if isinstance(target, list) else target
            target = members.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
        return isinstance(target, dict)
