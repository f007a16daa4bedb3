"""Parses JSON, YAML and TOML, accepting the dialects and templates in common use."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from harness_tui.core.host.local.diagnostics.syntax.failure import ParseFailure

_MAX_YAML_DEPTH = 100
_MAX_LINE_CHARS = 1000
_STRICT_JSON_NAMES = ("package.json", "package-lock.json", "composer.json")
_JSONC_PATH = re.compile(
    r"\.jsonc$|/(\.(vscode|devcontainer|zed|cursor|theia)|[Ss]nippets)/|(/\.[^/]+rc|[tj]sconfig[^/]*|-color-theme|"
    r"/(\.?devcontainer|deno|turbo|biome|nx|rush|tslint|typedoc|tsdoc|cspell|renovate|wrangler|api-extractor|"
    r"pyrightconfig|language-configuration|launchSettings|appsettings[^/]*))\.json$"
)
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_JSON_TRAILING_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*+[\]}}])")
_TOML_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\(?s:.)|"(?!""))*+"{3,5}|\'\'\'(?s:.*?)'{3,5}|'''
    rf"{_JSON_STRING}|'[^'\n]*'|#[^\n]*|[{{}}\n]|,(?=(?:\s|#[^\n]*+)*+\}})|(?<![\d:+-])\d\d:\d\d(?![\d:])"
)
_TOML_ESCAPE = re.compile(r"\\(?:(e|x[0-9a-fA-F]{2})|.)")
_TOML_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_TEMPLATE_ACTION = re.compile(
    r"(?<!\$)\{\{.{0,500}?\}\}|\{\{-|\{\{/\*|\{%.{0,500}?%\}|<%.{0,500}?%>|%\{[ ~].{0,500}?\}"
)
_DOUBLED_BRACE = re.compile(r'\{\{\s*"[^"]*"\s*:')  # a mistyped object, not a template action
_PLACEHOLDER = re.compile(r"\$\{\{.{0,500}?\}\}|\$\{[^{}\n]{1,200}\}|@[\w.-]+@")


def parse_json(text: str, path: Path) -> ParseFailure | None:
    """Trailing commas are accepted in the files known to be JSONC, and in those that have comments."""
    if not text.strip() or not (failure := _parse_template(text, _load_json)):
        return None
    if path.name in _STRICT_JSON_NAMES:
        return failure
    uncommented = _JSON_COMMENT.sub(_blank_unless_string, text)
    if uncommented != text or _JSONC_PATH.search(path.as_posix()):
        plain = _JSON_TRAILING_COMMA.sub(_blank_unless_string, uncommented)
        return _parse_template(plain, _load_json) if plain.strip() else None
    for number, line in enumerate(text.split("\n"), 1):  # JSON Lines, if the first line is a whole value
        if line.strip() and (line_failure := _load_json(line)):
            is_first = text.lstrip().startswith(line.lstrip())
            return failure if is_first else ParseFailure(number, line_failure.column, line_failure.message)
    return None


def parse_yaml(text: str, path: Path) -> ParseFailure | None:
    """No node is constructed, so any tag and any number of documents are accepted."""
    return _parse_template(text, _load_yaml)


def parse_toml(text: str, path: Path) -> ParseFailure | None:
    if not (failure := _parse_template(text, _load_toml)):
        return None
    older_text = _convert_toml_1_1(text)
    return failure if older_text == text or _load_toml(older_text) else None


def _parse_template(text: str, parse: Callable[[str], ParseFailure | None]) -> ParseFailure | None:
    """Parse `text`, and then again without its placeholders. An unquoted template action may produce any text."""
    if not (failure := parse(text)):
        return None
    for action in _TEMPLATE_ACTION.finditer(text):
        before = text[max(action.start() - _MAX_LINE_CHARS, 0) : action.start()].rpartition("\n")[2]
        if before.count('"') % 2 == before.count("'") % 2 == 0 and not _DOUBLED_BRACE.match(action[0]):
            return None
    filled = _PLACEHOLDER.sub(_fill_placeholder, _TEMPLATE_ACTION.sub(_fill_placeholder, text))
    return failure if filled == text else parse(filled)


def _fill_placeholder(match: re.Match[str]) -> str:
    """Return a number of the same length, which is valid in each format both inside and outside a string."""
    return match[0] if _DOUBLED_BRACE.match(match[0]) else "1" * len(match[0])


def _blank_unless_string(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _load_json(text: str) -> ParseFailure | None:
    try:
        json.loads(text, parse_int=str)  # `int` refuses over 4,300 digits
    except json.JSONDecodeError as error:
        return ParseFailure(error.lineno, error.colno, f"Invalid JSON: {error.msg.removesuffix(' at')}")
    return None


def _load_yaml(text: str) -> ParseFailure | None:
    """The fast parser implements YAML 1.1, so the slow one for YAML 1.2 must confirm an error."""
    import yaml

    try:
        _consume_events(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.MarkedYAMLError as error:
        if (mark := error.problem_mark) and not _is_yaml_1_2(text):
            context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
            return ParseFailure(mark.line + 1, mark.column + 1, f"Invalid YAML: {error.problem}{context}")
    except yaml.YAMLError:  # a control character, which other parsers accept
        return None
    return None


def _is_yaml_1_2(text: str) -> bool:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        _consume_events(YAML(typ="safe", pure=True).parse(text))
    except (YAMLError, AssertionError):
        return False
    return True


def _consume_events(events: Iterable[object]) -> None:
    """Raises `RecursionError` past `_MAX_YAML_DEPTH`, since both parsers take quadratic time in the depth."""
    depth = 0
    for event in events:
        name = type(event).__name__
        depth += name.endswith("StartEvent") - name.endswith("EndEvent")
        if depth > _MAX_YAML_DEPTH:
            raise RecursionError


def _load_toml(text: str) -> ParseFailure | None:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        position = _TOML_POSITION.search(str(error))
        line, column = map(int, position.groups()) if position and position[1] else (text.rstrip().count("\n") + 1, 1)
        return ParseFailure(line, column, f"Invalid TOML: {_TOML_POSITION.sub('', str(error))}")
    except ValueError:  # an integer of over 4,300 digits
        return None
    return None


def _convert_toml_1_1(text: str) -> str:
    """Rewrite the multi-line inline tables, escapes and short times that `tomllib` rejects before Python 3.15."""
    depth = 0

    def convert_token(match: re.Match[str]) -> str:
        nonlocal depth
        token = match[0]
        depth += (token == "{") - (token == "}")
        if token[0] == '"':
            return _TOML_ESCAPE.sub(lambda escape: "?" if escape[1] else escape[0], token)
        if token[0].isdigit():
            return f"{token}:00"
        return " " if depth > 0 and token[0] in "#\n," else token

    return _TOML_TOKEN.sub(convert_token, text)
