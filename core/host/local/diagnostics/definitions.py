"""Recognises definitions by their text, to choose the files that a language server should look at."""

import re

from harness_tui.core.host.local.diagnostics.line_map import LineMap

_KEYWORDS = "def|class|function|fn|type|interface|struct|enum|trait|mod|namespace"
_DEFINITION = re.compile(
    rf"(?:\b(?:{_KEYWORDS})\*?\s+|\bfunc\s+(?:\([^)]*\)\s*)?"
    r"|^(?:export |pub(?:\(\w+\))? )?(?:const|let|var|static)\s+)(?P<name>[\w$]+)"
    r"|^(?P<variable>\w+)\s*[:=]"
    r"|^\s+(?:(?:public|static|async|get|set)\s+)*(?!(?:if|for|while|switch|catch)\b)(?P<method>[\w$]+)(?:<.*>)?\(.*\{$"
    r"|^\s+(?:pub |readonly )?(?!(?:else|try|finally|default)\b)(?P<field>\w+)\??: \S"
)
_MAX_SIGNATURE_LINES = 30
_MAX_LINE_CHARS = 300
_MAX_NAMES = 20


def get_defined_name(line: str) -> str:
    """Return the name that `line` appears to define, or ""."""
    match = _DEFINITION.search(line[:_MAX_LINE_CHARS])
    return match[match.lastgroup] if match and match.lastgroup else ""


def list_changed_definitions(old_text: str, new_text: str) -> list[str]:
    """Return the names whose declaration the change altered or removed, since their users may now have errors."""
    lines = LineMap(old_text, new_text)
    old_numbers = (number for number in range(1, len(lines.old_lines) + 1) if number not in lines.new_by_old)
    new_numbers = (number for number in range(1, len(lines.new_lines) + 1) if number not in lines.unchanged_new_lines)
    names: dict[str, None] = {}
    for version, numbers in ((lines.old_lines, old_numbers), (lines.new_lines, new_numbers)):
        for number, _ in zip(numbers, range(10 * _MAX_NAMES), strict=False):
            names |= dict.fromkeys(_list_declared_names(version, number - 1))
    return [name for name in names if name and name in old_text][:_MAX_NAMES]


def _list_declared_names(lines: list[str], index: int) -> list[str]:
    """Return the name on the line `index`, and that of the signature or type of which the line is a part."""
    name = get_defined_name(lines[index])
    indent = _measure_indent(lines[index]) + lines[index].lstrip().startswith(")")
    for line in reversed(lines[max(index - _MAX_SIGNATURE_LINES, 0) : index]):
        if line.strip() and _measure_indent(line) < indent:
            is_signature = line.count("(") > line.count(")")
            is_type = re.search(r"\b(struct|interface|enum|type)\b", line) or (name and "class " in line)
            return [name, get_defined_name(line) if is_signature or is_type else ""]
    return [name]


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())
