"""The scanner over shell text, and the syntax tree that the parser builds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NoReturn

from harness_tui.core.safety.shell.script import ParsedScript, ShellWord

MAX_TOKENS = 50_000
MAX_DEPTH = 40
TOO_COMPLEX_MESSAGE = "it is too long or too deeply nested to check"

WORD_END_PATTERN = r"(?=[ \t\n;&|)]|[<>](?!\()|\\\n[ \t]|\Z)"
"""What may follow a word."""


class UnsupportedSyntaxError(Exception):
    """The grammar does not cover the text, so the rest of it is unknown."""


@dataclass
class CommandGroup:
    """A list of commands. In a `chain` each runs only if the previous one succeeded; a `loop` may run again."""

    kind: Literal["sequence", "chain", "subshell", "loop"]
    nodes: list["CommandGroup | SimpleCommand"] = field(default_factory=list)


@dataclass
class Heredoc:
    """A command's standard input, whose body may not have been scanned yet."""

    text: str | None = None  # if nothing in it is expanded


@dataclass
class SimpleCommand:
    words: list[ShellWord] = field(default_factory=list)
    # of its redirects, and whether they write
    redirect_targets: list[tuple[ShellWord, bool]] = field(default_factory=list)
    stdin: Heredoc = field(default_factory=Heredoc)
    assigned_names: list[str] = field(default_factory=list)


@dataclass
class ParseState:
    """State shared by the nested texts of one command line."""

    script: ParsedScript = field(default_factory=ParsedScript)
    token_count: int = 0
    depth: int = 0

    def count_tokens(self, token_count: int) -> None:
        self.token_count += token_count
        if self.token_count > MAX_TOKENS:
            raise UnsupportedSyntaxError(TOO_COMPLEX_MESSAGE)

    @contextmanager
    def enter_nested_level(self) -> Iterator[None]:
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH:
                raise UnsupportedSyntaxError(TOO_COMPLEX_MESSAGE)
            yield
        finally:
            self.depth -= 1


class ShellScanner:
    """Advances only over text that a pattern matches, so no character is skipped."""

    def __init__(self, text: str, parse_state: ParseState, is_bash: bool) -> None:
        self.text = text
        self.parse_state = parse_state
        self.is_bash = is_bash
        self.position = 0

    def is_at_pattern(self, pattern: str) -> bool:
        return bool(_compile_pattern(pattern).match(self.text, self.position))

    def accept_pattern(self, pattern: str) -> re.Match[str] | None:
        if match := _compile_pattern(pattern).match(self.text, self.position):
            self.parse_state.count_tokens(match.end() > self.position)
            self.position = match.end()
        return match

    def accept_bash_pattern(self, pattern: str) -> re.Match[str] | None:
        """Accept `pattern` only for bash, since other shells parse that syntax differently."""
        return (
            self.raise_syntax_error()
            if not self.is_bash and self.is_at_pattern(pattern)
            else self.accept_pattern(pattern)
        )

    def expect_pattern(self, pattern: str) -> re.Match[str]:
        return self.accept_pattern(pattern) or self.raise_syntax_error()

    def skip_blanks(self) -> None:
        """Skip blanks. A line continuation is skipped only beside a blank, where it cannot join two tokens."""
        self.accept_pattern(r"(?:[ \t]+(?:\\\n)*|\\\n(?=[ \t]))+")

    def raise_syntax_error(self) -> NoReturn:
        rest = self.text[self.position : self.position + 20]
        raise UnsupportedSyntaxError(f"its syntax cannot be checked from {rest!r} on" if rest else "it ends unfinished")


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.DOTALL)
