"""Outlines of text that leaves the context: its definitions, what it imports and calls, and the paths it names.

With an outline, a model can use a name or a path as it is, or read a few lines again instead of a whole file.
"""

import os
import re
from collections.abc import Iterable

from harness_tui.core.agent.compaction.retention import CLEARED_PREFIX, CONTENT_ARGUMENTS
from harness_tui.core.models.messages import ToolCall, ToolResult

_DEFINED, _USED, _FILES = "defined in", "used in", "files in"
_MAX_SCANNED_LINE_CHARS = 400  # a longer line is minified code or data
_MAX_SOURCE_CHARS = 120
_FILE_TOOLS = ("read_file", *CONTENT_ARGUMENTS)

_NAME = r"[A-Za-z_$][\w$]{1,79}"
_LINE_PREFIX = re.compile(r"(?:(?P<path>[\w./@+-]+\.\w+)(?::(?=\D)|[:-](?=\d+[:-])))?(?: *(?P<number>\d+)[\t→:-])?")
_MODIFIERS = (
    r"(?:(?:export|default|declare|pub(?:\(\w+\))?|public|private|protected|internal|static|final|abstract|override"
    r"|async|unsafe|extern|inline|virtual|sealed|open|data|readonly|get|set) +)"
)
_DEFINITION = re.compile(
    "|".join(
        (
            # A keyword, as in most languages. Go has a receiver before the name.
            rf"\s*{_MODIFIERS}*(?:defp?|class|function\*?|func|fn|fun|interface|struct|enum|trait|type|module|record"
            rf"|object|protocol|namespace|# *define|(?i:create (?:table|view)(?: if not exists)?))"
            rf" +(?:\([^()]*\) *|self\.)?({_NAME})\b(?! +[a-z]+ +[a-z]+ )",  # not prose
            rf"{_MODIFIERS}*(?:const|let|var|val|static) +({_NAME}) *[:=]",  # a variable at the top level
            rf"\s*(?:const|let) +({_NAME})[^=(]*= *(?:async *)?(?:function|\((?:[^()]*\) *(?::[^=]*)?=>|$))",
            rf"({_NAME}) *(?::[^=]+)?= ",  # an assignment at the top level
            rf"\s+{_MODIFIERS}+(?:[\w.<>,?\[\]]+ +)?({_NAME})[?!]? *[(<:=;]",  # a member with a modifier
            rf"\s*(?:[\w:<>,*&]+ +[*&]*){{0,3}}({_NAME})\(.*\)(?: *: *[^=;()]+| const)? *\{{$",  # a method, or C
            rf"\s+({_NAME})\??: [\w\[\]<>|., \"']+(?:;| = .*[^,])$",  # a typed field
        )
    )
)
_KEYWORDS = frozenset(("if", "for", "while", "switch", "catch", "function", "return", "with"))
_IMPORT = re.compile(r"from \S+ import ([\w ,]+)|import (?:type )?\{([\w ,]+)\}|use [\w:]+::\{?([\w ,]+)")
# A one-word name is mostly the standard library's, which the model knows.
_CALL = re.compile(r"(?<![\w$])(?=\w*?(?:[a-z][A-Z]|[a-z]_[a-z]))([A-Za-z_]\w{7,79})\(")
_DIRECTORY = r"(?:(?:[\w.@+~-]*|\[[\w.]+\]|\(\w+\))/)*"  # web frameworks name directories `[id]` and `(group)`
_PATH = re.compile(
    r"(?<![\w./:@+~*})\]-])(" + _DIRECTORY + r")([\w@+-]+(?:\.[\w-]+)*\.[A-Za-z]\w{0,5})(?![\w(/-]|\.\w)"
)
_OUTLINE_LINE = re.compile(rf"^({_DEFINED}|{_USED}|{_FILES}) (.*): (.+)$", re.MULTILINE)


class Outline:
    """Names by kind and source. The sources that were added last are the last to be omitted."""

    def __init__(self) -> None:
        self._sections: dict[tuple[str, str], dict[str, str]] = {}  # (kind, source) -> name -> line number, or ""

    def add_call(self, call: ToolCall, result: ToolResult) -> None:
        """Add the text that `call` wrote, and its `result`, which may be a stub already."""
        if isinstance(content := call.arguments.get(CONTENT_ARGUMENTS.get(call.name, "")), str):
            if not result.is_error:
                self._scan_text(content, _get_source(call), is_file=True, is_whole_file=call.name == "write_file")
        else:
            self.add_result(call, result)

    def add_result(self, call: ToolCall, result: ToolResult) -> None:
        """Add only the `result` of `call`."""
        if result.text.startswith(CLEARED_PREFIX):
            self.add_formatted(result.text)
        else:
            self._scan_text(result.text, _get_source(call), is_file=call.name in _FILE_TOOLS)

    def add_formatted(self, text: str) -> None:
        """Add the lines in `text` that `format_lines` produced."""
        for kind, source, names in _OUTLINE_LINE.findall(text):
            self._add_names(kind, source, (name.partition(":")[::2] for name in names.split()))

    def format_lines(self, max_chars: int) -> list[str]:
        """Return one line for each source, within `max_chars`. No line takes more than a quarter of a long outline."""
        lines = []
        listed_names = {name for (kind, _), names in self._sections.items() if kind == _DEFINED for name in names}
        max_line_chars = max(max_chars // 4, 1000)
        for (kind, source), names in reversed(self._sections.items()):
            entries = [f"{name}:{number}".rstrip(":") for name, number in names.items()]
            if kind == _USED:
                entries = [name for name in entries if name not in listed_names]
                listed_names.update(entries)
            line = f"{kind} {source}: {' '.join(entries)}"
            if len(line) > (limit := min(max_line_chars, max_chars)):
                line = line[:limit].rpartition(" ")[0]
            if _OUTLINE_LINE.match(line):
                lines.append(line)
                max_chars -= len(line) + 1
            if max_chars <= 0:
                break
        return lines[::-1]

    def _add_names(self, kind: str, source: str, names: Iterable[tuple[str, str]]) -> None:
        section = self._sections.pop((kind, source), {})
        for name, number in names:
            section[name] = number or section.get(name, "")
        if section:
            self._sections[kind, source] = section

    def _scan_text(self, text: str, source: str, is_file: bool, is_whole_file: bool = False) -> None:
        for index, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
            if len(line) > _MAX_SCANNED_LINE_CHARS:
                continue
            prefix = _LINE_PREFIX.match(line)
            assert prefix
            code = line if is_whole_file else line[prefix.end() :]
            line_source = source if is_file else prefix["path"] or source
            if (match := _DEFINITION.match(code)) and (name := match[match.lastindex or 0]) not in _KEYWORDS:
                self._add_names(
                    _DEFINED, line_source, [(name, str(index) if is_whole_file else prefix["number"] or "")]
                )
            elif match := _IMPORT.match(code):
                names = (each.split()[-1] for each in match[match.lastindex or 0].split(",") if each.strip())
                self._add_names(_USED, line_source, ((name, "") for name in names))
            elif "(" in code:
                self._add_names(_USED, line_source, ((name, "") for name in _CALL.findall(code)))
            if not is_file and "." in line:
                for directory, name in _PATH.findall(line):
                    if directory or line.endswith(name):  # elsewhere, `a.b` is more often an attribute
                        self._add_names(_FILES, directory or source, [(name, "")])


def _get_source(call: ToolCall) -> str:
    if call.name in _FILE_TOOLS:
        return os.path.normpath(call.subject)
    return f"`{call.display_title[:_MAX_SOURCE_CHARS]}`"
