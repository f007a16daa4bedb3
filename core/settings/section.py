"""The base class of settings sections, and the normalisation of user-written keys."""

from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from harness_tui.core.errors import SettingsError

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]


class Section(Struct, frozen=True, kw_only=True):
    pass


def normalise_keys(data: Any, target_type: Any, key_prefix: str = "") -> Any:
    """Return `data` with its keys spelled as in `target_type`, and a lone string as a list where one is expected.

    Raises `SettingsError` for an unknown or repeated key.
    """
    if get_origin(target_type) is tuple and isinstance(data, str):
        return [data]
    if not isinstance(data, dict):
        return data
    if get_origin(target_type) is dict:
        return {
            str(name): normalise_keys(value, get_args(target_type)[1], f"{key_prefix}{name}.")
            for name, value in data.items()
        }
    if not (isinstance(target_type, type) and issubclass(target_type, Section)):
        return data
    fields = {canonicalize_key(field.name): field for field in msgspec.structs.fields(target_type)}
    result = {}
    for key, value in data.items():
        if (field := fields.get(canonicalize_key(str(key)))) is None:
            raise SettingsError(_format_unknown_key(key_prefix, str(key), [field.name for field in fields.values()]))
        if field.name in result:
            raise SettingsError(f"`{key_prefix}{field.name}` is set twice; keep one.")
        if value is not None:
            result[field.name] = normalise_keys(value, field.type, f"{key_prefix}{field.name}.")
    return result


def canonicalize_key(key: str) -> str:
    """Return one spelling for `max-turns`, `maxTurns` and `max_turns`."""
    return key.replace("-", "").replace("_", "").replace(" ", "").lower()


def format_validation_error(error: Exception) -> str:
    """Return msgspec's message for `error`, with the field named as in the file."""
    return str(error).replace("`$.", "`").replace(" - at", " at")


def _format_unknown_key(key_prefix: str, key: str, names: list[str]) -> str:
    import difflib

    close_matches = difflib.get_close_matches(key.lower(), names, n=1)
    hint = (
        f"did you mean `{key_prefix}{close_matches[0]}`?" if close_matches else f"the choices are {', '.join(names)}."
    )
    return f"there is no setting `{key_prefix}{key}`; {hint}"


def to_list(value: Any) -> list[Any]:
    """Return the items of a setting that may be a list, a lone item or null."""
    return value if isinstance(value, list) else [] if value is None else [value]
