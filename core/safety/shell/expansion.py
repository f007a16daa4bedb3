"""Substitutes the possible values of variables and braces into a command, so that deny and ask rules see them."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from itertools import product

from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.script import ParsedScript, ShellWord

MAX_EXPANSIONS = 256
_MAX_TOTAL_LENGTH = 4_000_000
_MAX_PASSES = 4  # a value may refer to another variable

_VARIABLE_PATTERN = (
    r"\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_]\w*)(?:\[[^\]]*\])?(?::?[-=?](?P<default>[^{}]*))?\}"
)
_BRACES_PATTERN = r"(?<!\$)\{(?P<alternatives>[^{}\s,]*(?:,[^{}\s,]*)+)\}"
_REFERENCE = re.compile(rf"{_VARIABLE_PATTERN}|{_BRACES_PATTERN}|\$\(pwd\)|`pwd`", re.ASCII)
_QUOTE_OR_REFERENCE = re.compile(rf'\\.|"|{_REFERENCE.pattern}', re.ASCII)


def expand_command(command: str, environment: Mapping[str, str]) -> list[ParsedScript] | None:
    """Parse `command` once for each combination of the values that its own text or `environment` gives its variables.

    If those exceed `MAX_EXPANSIONS`, only variables within one word are combined. Returns None if there are still too
    many, or if they are too long.
    """
    script = parse_command(command)
    words = [*(word for part in script.parts for word in part.words), *(each.target for each in script.redirects)]
    words = list(dict.fromkeys(word for word in words if not word.is_static))
    if not (candidates := _collect_candidates(words, script, environment)):
        return []
    groups = [candidates]
    if _count_combinations(groups) > MAX_EXPANSIONS and len(words) <= MAX_EXPANSIONS:
        per_word = (_collect_candidates([word], script, environment) for word in words)
        groups = list({frozenset(group): group for group in per_word if group}.values())
    if (count := _count_combinations(groups)) > MAX_EXPANSIONS:
        return None
    first_values = {key: values[0] for key, values in candidates.items()}
    combinations = (dict(zip(group, values, strict=True)) for group in groups for values in product(*group.values()))
    texts = {
        _substitute_values(command, first_values | each, _MAX_TOTAL_LENGTH // count): None for each in combinations
    }
    return None if None in texts else [parse_command(text) for text in texts if text]


def _count_combinations(groups: Iterable[Mapping[str, list[ShellWord]]]) -> int:
    return sum(math.prod(map(len, group.values())) for group in groups)


def _get_key(reference: re.Match[str]) -> str:
    """Return the variable's name, so that all of its uses get one value, or else the text of `reference`."""
    return reference["bare"] or reference["braced"] or reference[0]


def _collect_candidates(
    words: list[ShellWord], script: ParsedScript, environment: Mapping[str, str]
) -> dict[str, list[ShellWord]]:
    """Return the possible values of each reference in `words`, and of each reference in those values."""
    words = list(words)
    candidates: dict[str, list[ShellWord]] = {}
    while words:
        word = words.pop()
        for reference in () if word.is_static else _REFERENCE.finditer(word.source):
            key = _get_key(reference)
            if reference["alternatives"] and word.kind != "multiword":
                continue  # quoted braces
            if key not in candidates and (values := _list_values(reference, script, environment)):
                candidates[key] = values
                words += values
    return candidates


def _list_values(reference: re.Match[str], script: ParsedScript, environment: Mapping[str, str]) -> list[ShellWord]:
    name = _get_key(reference)
    if reference["alternatives"]:
        return [ShellWord(text, text, "unknown") for text in reference["alternatives"].split(",")]
    if name in ("PWD", "$(pwd)", "`pwd`"):
        return [ShellWord(".", ".")]
    values = [
        ShellWord(value.text, f'"$HOME"{value.source[1:]}', "unknown")
        if value.source.partition("/")[0] == "~"
        else value
        for value in script.variable_values.get(name, ())
    ]
    if name in environment:
        values.append(ShellWord(environment[name], shlex.quote(environment[name])))
    if default := reference["default"]:
        values.append(ShellWord(default, default, "unknown"))
    return list(dict.fromkeys(values))


def _substitute_values(command: str, values: Mapping[str, ShellWord], max_length: int) -> str | None:
    """Return `command` with `values` in place of the references, or None if that is longer than `max_length`."""
    is_quoted, length = False, len(command)

    def replace_reference(match: re.Match[str]) -> str:
        nonlocal is_quoted, length
        is_quoted ^= match[0] == '"'
        if (value := values.get(_get_key(match))) is None or length > max_length:
            return match[0]
        length += len(value.source)
        if is_quoted:
            return f'"{value.source}"'
        return shlex.join(value.text.split()) if value.kind == "plain" else value.source

    for _ in range(_MAX_PASSES):
        is_quoted = False
        command = _QUOTE_OR_REFERENCE.sub(replace_reference, command)
    return command if length <= max_length else None
