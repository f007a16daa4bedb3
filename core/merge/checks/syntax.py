"""Parses the source spans of a shell command's lists, pipelines and stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from harness_tui.core.safety.shell.grammar import _CommandParser
from harness_tui.core.safety.shell.scanner import CommandGroup, ParseState, ShellScanner, SimpleCommand
from harness_tui.core.safety.shell.script import ShellWord

NodeKind = Literal["root", "list", "statement", "pipeline", "command", "substitution", "backticks"]


@dataclass
class SpanNode:
    """A list holds statements, a statement holds pipelines joined by `&&` or `||`, and a pipeline holds commands.

    A command holds the lists of its body, if it is compound, and its substitutions.
    """

    kind: NodeKind
    start: int
    end: int = 0
    keyword: str = ""  # the last reserved word before a list, such as `if` or `do`
    words: list[ShellWord] | None = None  # of a simple command
    children: list["SpanNode"] = field(default_factory=list)


def parse_spans(text: str) -> SpanNode:
    """Return the root node of `text`. Raises `UnsupportedSyntaxError` for syntax that the parser does not support."""
    root = SpanNode("root", 0, len(text))
    _SpanParser(ShellScanner(text, ParseState(), is_bash=True), False, root).parse_script(CommandGroup("sequence"))
    return root


def walk_nodes(node: SpanNode) -> Iterator[SpanNode]:
    yield node
    for child in node.children:
        yield from walk_nodes(child)


def replace_backticks(text: str) -> str:
    """Return `text` with each substitution in backticks written as `$(...)`, whose commands have spans."""
    if "`" in text:
        for node in reversed([each for each in walk_nodes(parse_spans(text)) if each.kind == "backticks"]):
            body = text[node.start + 1 : node.end - 1]
            terminator = "\n" if "#" in body else ""
            text = f"{text[: node.start]}$( {body}{terminator}){text[node.end :]}"
    return text


class _SpanParser(_CommandParser):
    def __init__(self, scanner: ShellScanner, in_substitution: bool, parent: SpanNode) -> None:
        super().__init__(scanner, in_substitution)
        self._parent = parent
        self._last_keyword = ""

    @contextmanager
    def _record_node(self, kind: NodeKind) -> Iterator[None]:
        parent = self._parent
        self._parent = SpanNode(kind, self._scanner.position, keyword=self._last_keyword)
        self._last_keyword = ""
        parent.children.append(self._parent)
        yield
        self._parent.end = self._scanner.position
        self._parent = parent

    def _accept_keyword(self, *names: str) -> str:
        self._last_keyword = super()._accept_keyword(*names)
        return self._last_keyword

    def _parse_list(self, parent_group: CommandGroup) -> None:
        with self._record_node("list"):
            super()._parse_list(parent_group)

    def _parse_and_or_list(self, parent_group: CommandGroup) -> None:
        with self._record_node("statement"):
            super()._parse_and_or_list(parent_group)

    def _parse_pipeline(self, parent_group: CommandGroup) -> None:
        with self._record_node("pipeline"):
            super()._parse_pipeline(parent_group)

    def _parse_command(self, parent_group: CommandGroup) -> None:
        with self._record_node("command"):
            super()._parse_command(parent_group)

    def _parse_simple_command(self, parent_group: CommandGroup) -> None:
        super()._parse_simple_command(parent_group)
        command = parent_group.nodes[-1]
        assert isinstance(command, SimpleCommand)
        self._parent.words = command.words

    def _parse_substitution(self, scanner: ShellScanner, parent_group: CommandGroup, in_substitution: bool) -> None:
        if scanner is not self._scanner:  # backticks are scanned as a separate text, so their offsets do not apply
            super()._parse_substitution(scanner, parent_group, in_substitution)
            end, source = self._scanner.position, f"`{scanner.text}`"
            if self._scanner.text.endswith(source, 0, end):
                self._parent.children.append(SpanNode("backticks", end - len(source), end))
            return
        with self._record_node("substitution"):
            _SpanParser(scanner, in_substitution, self._parent).parse_script(parent_group)
