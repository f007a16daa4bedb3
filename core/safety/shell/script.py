"""The data types of a parsed command line."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

PossibleDirectories = frozenset[str | None]
"""The shell's possible working directories, relative to the initial one. None is an unknown directory."""

_SYSTEM_BIN_DIRECTORIES = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")


class ShellWord(Struct, frozen=True):
    text: str  # without its quotes; an expansion stays as it was written
    source: str
    kind: Literal["plain", "glob", "unknown", "multiword"] = "plain"  # `multiword` may expand to several words

    @property
    def is_static(self) -> bool:
        return self.kind in ("plain", "glob")

    @property
    def canonical_text(self) -> str:
        return shlex.quote(self.text) if self.kind == "plain" and self.text != self.source else self.source


RUNTIME_ARGUMENTS = ShellWord("…", "…", "multiword")
"""The arguments that `xargs` or `find` add."""


class CommandPart(Struct, frozen=True):
    """One simple command. A `wrapper` only runs the next part; a `nested` part is run by another program."""

    words: tuple[ShellWord, ...]
    directories: PossibleDirectories
    role: Literal["direct", "wrapper", "nested"] = "direct"
    parent: "CommandPart | None" = None  # the program that runs it
    assigned_variables: frozenset[str] = frozenset()  # it runs only if a plain assignment to each has succeeded

    @property
    def program(self) -> str:
        return self.words[0].text.rpartition("/")[2]

    @property
    def is_system_program(self) -> bool:
        """Whether the first word names a system program, not a local file with the same name."""
        return self.words[0].kind == "plain" and self.words[0].text.rpartition("/")[0] in _SYSTEM_BIN_DIRECTORIES

    @property
    def args(self) -> list[str]:
        return [word.text for word in self.words[1:]]

    @property
    def source(self) -> str:
        return " ".join(word.source for word in self.words)


class Redirect(Struct, frozen=True):
    target: ShellWord
    is_write: bool
    directories: PossibleDirectories


@dataclass
class ParsedScript:
    parts: list[CommandPart] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    opaque_reason: str = ""  # why it may run a command that is not in `parts`
    altered_reason: str = ""  # why a part may not do what its words say: a changed PATH, a function
    # from assignments, arrays and `for` loops
    variable_values: dict[str, list[ShellWord]] = field(default_factory=dict)
    has_arithmetic: bool = False

    def add_value(self, name: str, value: ShellWord) -> None:
        self.variable_values.setdefault(name, []).append(value)

    def mark_opaque(self, reason: str) -> None:
        self.opaque_reason = self.opaque_reason or reason

    def mark_altered(self, reason: str) -> None:
        self.altered_reason = self.altered_reason or reason
