"""MCP elicitation: a server's request that the user fill in a form or visit a URL."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from harness_tui.core.events import UserRequest
from harness_tui.core.models.messages import Json

FormValue = str | int | float | bool | list[str]
_FORMAT_VALIDATORS: dict[str, tuple[str, Callable[[str], object]]] = {
    "email": ("an email address", lambda text: re.fullmatch(r"[^@\s]+@[^@\s]+", text)),
    "uri": ("a URL", lambda text: re.fullmatch(r"[A-Za-z][\w+.-]*:\S+", text)),
    "date": ("a date such as 2030-12-31", lambda text: date.fromisoformat(text).isoformat() == text),
    "date-time": ("a time such as 2030-12-31T09:00:00Z", datetime.fromisoformat),
}


class FormField(Struct, frozen=True):
    """A form field. `minimum` and `maximum` bound a number, a text's length, or the count of selected options."""

    name: str
    label: str
    kind: Literal["text", "number", "integer", "boolean", "one", "many"]
    description: str = ""
    required: bool = False
    default: FormValue | None = None
    options: tuple[tuple[str, str], ...] = ()  # value and label
    format: str = ""
    minimum: float = -math.inf
    maximum: float = math.inf

    def parse(self, raw_text: str) -> FormValue | None:
        """Parse `raw_text`, or return None if it is blank. Raises `ValueError` that names the expected format."""
        if not raw_text.strip():
            return None
        if self.kind == "text":
            return raw_text
        try:
            number = (
                int(raw_text)
                if re.fullmatch(r"\s*[-+]?\d+\s*", raw_text) or self.kind == "integer"
                else float(raw_text)
            )
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        raise ValueError("must be a whole number" if self.kind == "integer" else "must be a number, such as 1.5")

    def get_validation_error(self, value: FormValue | None) -> str:
        if value is None:
            return "is required" if self.required else ""
        size = len(value) if isinstance(value, str | list) else value
        unit = {"text": " characters", "many": " choices"}.get(self.kind, "")
        if not self.minimum <= size <= self.maximum:
            bound = f"at least {self.minimum:g}" if size < self.minimum else f"at most {self.maximum:g}"
            return f"must {'have' if unit else 'be'} {bound}{unit}"
        if isinstance(value, str) and self.format in _FORMAT_VALIDATORS:
            expected_format, check = _FORMAT_VALIDATORS[self.format]
            try:
                return "" if check(value) else f"must be {expected_format}"
            except ValueError:
                return f"must be {expected_format}"
        return ""


class FormElicitation(UserRequest, frozen=True):
    """A request to fill in a form. The response is a `FormResponse`."""

    server: str
    message: str
    fields: tuple[FormField, ...] = msgspec.field(name="blanks")


class FormResponse(Struct, frozen=True):
    values: dict[str, FormValue] | None  # None declines; an omitted field takes its default


class UrlElicitation(UserRequest, frozen=True):
    """A request to visit `url`. The response is a bool. The front end opens it, since it runs on the user's machine."""

    server: str
    message: str
    url: str


def parse_form_fields(schema: Json) -> tuple[FormField, ...]:
    required = schema.get("required") or ()
    return tuple(
        _parse_form_field(name, field_schema, name in required)
        for name, field_schema in (schema.get("properties") or {}).items()
    )


def apply_defaults(fields: tuple[FormField, ...], values: dict[str, FormValue]) -> dict[str, FormValue]:
    return {form_field.name: form_field.default for form_field in fields if form_field.default is not None} | values


def _parse_form_field(name: str, field_schema: Json, required: bool) -> FormField:
    is_multi_select = field_schema.get("type") == "array"
    options = _parse_options(field_schema.get("items") or {} if is_multi_select else field_schema)
    scalar_kind: Any = (
        field_schema.get("type") if field_schema.get("type") in ("number", "integer", "boolean") else "text"
    )
    bounds = [
        next((field_schema[key] for key in keys if isinstance(field_schema.get(key), int | float)), limit)
        for keys, limit in (
            (("minimum", "minLength", "minItems"), -math.inf),
            (("maximum", "maxLength", "maxItems"), math.inf),
        )
    ]
    return FormField(
        name,
        str(field_schema.get("title") or name),
        "many" if is_multi_select else "one" if options else scalar_kind,
        str(field_schema.get("description") or ""),
        required,
        field_schema.get("default"),
        options,
        str(field_schema.get("format") or ""),
        *bounds,
    )


def _parse_options(field_schema: Json) -> tuple[tuple[str, str], ...]:
    if titled := field_schema.get("oneOf") or field_schema.get("anyOf"):
        return tuple((str(option["const"]), str(option.get("title") or option["const"])) for option in titled)
    values = [str(value) for value in field_schema.get("enum") or ()]
    labels = dict(zip(values, field_schema.get("enumNames") or (), strict=False))
    return tuple((value, str(labels.get(value, value))) for value in values)
