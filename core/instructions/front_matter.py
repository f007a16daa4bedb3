"""A tolerant parser for Markdown files with front matter."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.lazy_imports import compile_lazily
from harness_tui.core.settings.files import read_text
from harness_tui.core.settings.section import canonicalize_key
from harness_tui.core.text import one_line, strip_control_chars

MAX_FILE_BYTES = 2**20
MAX_FRONT_MATTER_CHARS = 2**16
MAX_DEPTH = 30

_OPENING_DELIMITER = compile_lazily(r"\s*---[ \t]*\n|\s*(?><!--(?s:.*?)-->)\s*---[ \t]*\n(?=[\w-]+:)")
_CLOSING_DELIMITER = compile_lazily(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_MISPLACED_FRONT_MATTER = compile_lazily(r"^---[ \t]*\n([\w-]+:.*?)^---", re.MULTILINE | re.DOTALL)
_LENIENT_KEY_PATTERN = compile_lazily(r"[\s\u200b\ufeff]*([\w-]+)[ \t]*[:=]")
_KEY_PATTERN = compile_lazily(r"""(["']?)([A-Za-z_][\w-]*(?: [\w-]+){0,3})\1[ \t]*[:：](?!//)""")
_COMMENT_PATTERN = compile_lazily(r"(?:^|\s)#(?:\s.*|$)")
_CLOSING_CHARACTERS = {'"': '"', "'": "'", "[": "]", "{": "}"}
_BLOCK_SCALAR_PATTERN = compile_lazily(r"[|>][-+\d]{0,2}\s*(#.*)?")
_SIMPLE_QUOTED_PATTERN = compile_lazily(r"\"[^\"\\\n]*\"|'[^'\n]*'")
_SIMPLE_ITEM_PATTERN = r"[A-Za-z][\w./-]*(?:\([\w ./*:-]*\))?"
_SIMPLE_LIST_PATTERN = compile_lazily(
    rf"(?:\s*- +{_SIMPLE_ITEM_PATTERN}$)+|\[ *{_SIMPLE_ITEM_PATTERN}(?:, *{_SIMPLE_ITEM_PATTERN})* *\]", re.MULTILINE
)
_BOOLEAN_VALUES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INFORMATIONAL_KEYS = ("license", "compatibility", "metadata", "version", "author", "tags", "description")
_ALLOW_LIST_FIELDS = frozenset({"tools", "allowed_tools"})
DISALLOWED_TOOLS_ALIASES = {
    f"{prefix}tools": "disallowed_tools"
    for prefix in (
        "disallowed",
        "disallow",
        "denied",
        "deny",
        "disabled",
        "exclude",
        "excluded",
        "blocked",
        "forbidden",
    )
}


class FrontMatter(Struct, frozen=True, kw_only=True):
    """The fields of one kind of file. Their keys may be written in any letter case and naming style."""

    RESTRICTION_KEYS: ClassVar[dict[str, str]] = {}
    """The field for each spelling, as by `canonicalize_key`, of a restriction. These apply even when misspelt."""
    UNSUPPORTED_RESTRICTION: ClassVar[str] = "(?!)"
    """A pattern for the other keys that evidently restrict. A file with one is invalid."""

    unknown_keys: tuple[str, ...] = ()


F = TypeVar("F", bound=FrontMatter)


def read_document(path: Path, front_matter_type: type[F]) -> tuple[F, str, list[str]]:
    """Return the front matter, body and warnings of `path`. Raises `SettingsError` if it is invalid."""
    text = read_text(path, MAX_FILE_BYTES)
    if text is None:
        raise SettingsError(f"{path} is not a file.")
    return parse_document(text, front_matter_type, str(path))


def parse_document(text: str, front_matter_type: type[F], source_name: str) -> tuple[F, str, list[str]]:
    if "\0" in text:
        raise SettingsError(f"{source_name} is not UTF-8 text; save it as UTF-8.")
    if not (opening := _OPENING_DELIMITER.match(text)):
        _reject_misplaced_front_matter(text, front_matter_type, source_name)
        return front_matter_type(), text.strip(), []
    first_line_number = text.count("\n", 0, opening.end())
    if not (closing := _CLOSING_DELIMITER.search(text, opening.end(), opening.end() + MAX_FRONT_MATTER_CHARS)):
        raise SettingsError(
            f"{source_name}, line {first_line_number}: the front matter never ends; close it with a line of `---`."
        )
    types = front_matter_type.__annotations__
    values: dict[str, Any] = {}
    warnings, unknown_keys = [], []
    front_matter = strip_control_chars(text[opening.end() : closing.start()])
    for line, key, lines in _split_entries(
        front_matter, first_line_number + 1, lambda key: canonicalize_key(key) in front_matter_type.RESTRICTION_KEYS
    ):
        field, suggested_field = _resolve_field(key, front_matter_type)
        suggested_key = suggested_field.replace("_", "-")
        try:
            if field in values:
                raise ValueError("is set twice; keep one")
            if field:
                values[field] = _convert_value(_parse_value(lines, is_text=types[field] is str), types[field])
                if values[field] is None and field in _ALLOW_LIST_FIELDS & {
                    *front_matter_type.RESTRICTION_KEYS.values()
                }:
                    raise ValueError("is empty; list the tools, write `[]` for none, or remove it for all")
                if suggested_field:
                    warnings.append(f"{source_name}, line {line}: `{key}` is read as `{suggested_key}`; correct it.")
            elif re.fullmatch(front_matter_type.UNSUPPORTED_RESTRICTION, canonicalize_key(key)):
                raise ValueError("is not supported, so the file is not used; write `tools` or `disallowedTools`")
            elif suggested_field:
                warnings.append(f"{source_name}, line {line}: `{key}` is ignored; did you mean `{suggested_key}`?")
            elif canonicalize_key(key) not in _INFORMATIONAL_KEYS:
                unknown_keys.append(key)
        except ValueError as error:
            raise SettingsError(f"{source_name}, line {line}: `{key}` {error}.") from None
    return (
        front_matter_type(
            **{key: value for key, value in values.items() if value is not None}, unknown_keys=tuple(unknown_keys)
        ),
        text[closing.end() :].strip(),
        warnings,
    )


def _reject_misplaced_front_matter(text: str, front_matter_type: type[FrontMatter], name: str) -> None:
    """Raise `SettingsError` if front matter with a restriction follows a title, where it would be read as text."""
    if block := _MISPLACED_FRONT_MATTER.search(text[:4000].partition("```")[0]):
        keys = filter(None, map(_KEY_PATTERN.match, block[1].split("\n")))
        if any(canonicalize_key(key[2]) in front_matter_type.RESTRICTION_KEYS for key in keys):
            line = text.count("\n", 0, block.start()) + 1
            raise SettingsError(f"{name}, line {line}: the front matter must come first; move it to the top.")


def get_first_line(body: str) -> str:
    return body[:2000].lstrip("# \t\n").partition("\n")[0].rstrip("# \t")


def _split_entries(
    front_matter: str, first_line_number: int, is_restriction: Callable[[str], bool]
) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each field's line number, key and lines. Fields are parsed separately, so one cannot break another."""
    lines = front_matter.replace("\xa0", " ").expandtabs(2).split("\n")
    indent = next((len(line) - len(line.lstrip()) for line in lines if line.strip(" ")[:1] not in ("", "#")), 0)
    entry: tuple[int, str, list[str]] | None = None
    for number, line in enumerate(lines, first_line_number):
        line = line.removeprefix(" " * indent)
        loose_key = _LENIENT_KEY_PATTERN.match(line)
        follows_scalar = not entry or (
            entry[2][0][:1] not in ("", "#", *_CLOSING_CHARACTERS) and not _BLOCK_SCALAR_PATTERN.fullmatch(entry[2][0])
        )
        if loose_key and follows_scalar and is_restriction(loose_key[1]):
            # After a stray indent, or with `=`, the restriction would become part of the previous value.
            line = f"{loose_key[1]}:{line[loose_key.end() :]}"
        if key := _KEY_PATTERN.match(line):
            if entry:
                yield entry
            entry = number, key[2], [line[key.end() :].strip()]
        elif entry and not line.startswith("#"):
            entry[2].append(line.rstrip())
    if entry:
        yield entry


def _parse_value(lines: list[str], is_text: bool) -> Any:
    """Parse `lines`. Common forms bypass YAML, which is twenty times slower and slow to import."""
    raw_value = "\n".join(lines).strip()
    opener, uncommented = raw_value[:1], _COMMENT_PATTERN.sub("", lines[0]).strip()
    if opener not in _CLOSING_CHARACTERS and not _BLOCK_SCALAR_PATTERN.fullmatch(lines[0]) and (uncommented or is_text):
        scalar = " ".join(filter(None, [uncommented, *map(str.strip, lines[1:])]))
        return None if scalar in ("null", "~") else scalar
    if _SIMPLE_QUOTED_PATTERN.fullmatch(raw_value):
        return raw_value[1:-1]
    if opener == '"':
        with suppress(ValueError):
            return msgspec.json.decode(raw_value, type=str)
    if is_text and _BLOCK_SCALAR_PATTERN.fullmatch(lines[0]):
        return " ".join(filter(None, map(str.strip, lines[1:])))
    if not is_text and _SIMPLE_LIST_PATTERN.fullmatch(raw_value):
        return re.findall(_SIMPLE_ITEM_PATTERN, raw_value)
    closed = opener in _CLOSING_CHARACTERS and _CLOSING_CHARACTERS[opener] in raw_value[1:]
    if is_text and closed and opener in "[{":
        return " ".join(raw_value.split())
    if max(accumulate((character in "[{") - (character in "]}") for character in f" {raw_value}")) > MAX_DEPTH:
        raise ValueError("is nested too deeply; flatten it")
    import yaml

    from harness_tui.core.settings.yaml_text import load_yaml

    try:
        source = "value: " + "\n ".join(lines)
        events = list(yaml.parse(source, yaml.SafeLoader)) if "*" in source else ()
        if any(isinstance(event, yaml.AliasEvent) for event in events):
            raise ValueError("uses a YAML alias, or a pattern that starts with `*`; put it in quotes")
        return load_yaml(source)["value"]
    except (yaml.YAMLError, RecursionError) as error:
        if is_text and closed:
            return " ".join((raw_value[1:-1] if raw_value.endswith(opener) else raw_value).split())
        if not uncommented and all(line.lstrip()[:2] in ("", "- ") for line in lines[1:]):
            return [line.lstrip()[2:].strip("\"' ") for line in lines[1:] if line]
        raise ValueError(f"is not valid YAML: {getattr(error, 'problem', None) or 'it is nested too deeply'}") from None


def _convert_value(value: Any, field_type: Any) -> Any:
    if value is None or value == "":
        return None
    if field_type is str:
        return str(value).strip()
    if field_type is bool:
        if (boolean := _BOOLEAN_VALUES.get(str(value).lower())) is None:
            raise ValueError(f"must be true or false, not {one_line(str(value), 40)!r}")
        return boolean
    try:
        return msgspec.convert(
            [value] if field_type == OptionalStringList and isinstance(value, str) else value, field_type, strict=False
        )
    except msgspec.ValidationError as error:
        raise ValueError(f"cannot be {one_line(str(value), 40)!r} ({error})") from None


OptionalStringList = tuple[str, ...] | None
"""A list, or one line that the caller splits. None if the key is absent."""


@lru_cache(maxsize=1000)
def _resolve_field(key: str, front_matter_type: type[FrontMatter]) -> tuple[str, str]:
    """Return the field that `key` sets, and the field that it misspells. A misspelt restriction is both."""
    key = canonicalize_key(key)
    names = {canonicalize_key(field): field for field in front_matter_type.__struct_fields__ if field != "unknown_keys"}
    names |= front_matter_type.RESTRICTION_KEYS
    if key in names:
        return names[key], ""
    for known_key, name in names.items():
        if len(known_key) > 4 and abs(len(known_key) - len(key)) < 3 and key[0] == known_key[0]:
            import difflib

            if sorted(key) == sorted(known_key) or difflib.SequenceMatcher(None, key, known_key).ratio() > 0.85:
                return name if known_key in front_matter_type.RESTRICTION_KEYS else "", name
    return "", ""
