"""Finds every simple command in a command line, or records why the list may be incomplete."""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, islice

from msgspec.structs import replace

from harness_tui.core.safety.shell.grammar import parse_commands
from harness_tui.core.safety.shell.scanner import (
    TOO_COMPLEX_MESSAGE,
    CommandGroup,
    ParseState,
    ShellScanner,
    SimpleCommand,
    UnsupportedSyntaxError,
)
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, PossibleDirectories, Redirect, ShellWord
from harness_tui.core.safety.shell.variables import record_assignment, record_builtin_assignments
from harness_tui.core.safety.shell.wrappers import NestedCommand, list_nested_commands

MAX_COMMAND_CHARS = 2_000_000
_MAX_DIRECTORIES = 16
_MAX_NESTING = 100  # of the groups around a text for another shell
_KEYWORDS = frozenset("! { } if then elif else fi do done while until for in case esac select function ]]".split())  # noqa: SIM905
_CONTROL_CHARACTER_PATTERN = re.compile(
    "[\0\x01\x7f\ud800-\udfff]"
)  # bash marks quoted text with two, and the others never reach it


@lru_cache(32)
def parse_command(command: str) -> ParsedScript:
    """Parse `command`. The result is cached, so callers must not modify it."""
    collector = _CommandCollector()
    collector.parse_text(command)
    return collector.script


class _CommandCollector:
    """Visits commands in order, including those that wrappers run, and tracks the working directory."""

    def __init__(self) -> None:
        self._progress = ParseState()
        self.script = self._progress.script
        self._current_directories: PossibleDirectories = frozenset({"."})
        self._visited_directories = self._current_directories  # a `cd` may fail
        self._parent_part: CommandPart | None = None
        self._directory_change_count = self._loop_depth = self._nesting_depth = 0
        self._is_bash = True
        self._assigned_variables: frozenset[str] = frozenset()

    def parse_text(self, text: str, shell: str = "") -> None:
        outer, root_group = self._is_bash, CommandGroup("sequence")
        self._is_bash = shell == "bash" if shell else outer
        assigned = self._assigned_variables
        self._assigned_variables = frozenset() if shell else assigned  # another shell does not inherit them
        try:
            if len(text) > MAX_COMMAND_CHARS or self._nesting_depth > _MAX_NESTING:
                raise UnsupportedSyntaxError(TOO_COMPLEX_MESSAGE)
            if _CONTROL_CHARACTER_PATTERN.search(text):
                raise UnsupportedSyntaxError("it holds a control character")
            parse_commands(ShellScanner(text, self._progress, self._is_bash), root_group)
        except UnsupportedSyntaxError as error:
            self.script.mark_opaque(str(error))
        self._visit_group(root_group)
        self._is_bash = outer
        self._assigned_variables = assigned

    def _visit_group(self, group: CommandGroup) -> None:
        before = self._current_directories, self._visited_directories, self._directory_change_count
        assigned = self._assigned_variables
        self._loop_depth += group.kind == "loop"
        self._nesting_depth += 1
        for node in group.nodes:
            if isinstance(node, CommandGroup):
                self._visit_group(node)
            else:
                self._visit_command(node)
            if group.kind != "chain" and self._directory_change_count != before[2]:
                self._current_directories = self._visited_directories
            if group.kind != "chain":
                self._assigned_variables = assigned
        self._nesting_depth -= 1
        self._loop_depth -= group.kind == "loop"
        if group.kind == "subshell":
            self._current_directories, self._visited_directories, self._directory_change_count = before

    def _visit_command(self, command: SimpleCommand) -> None:
        self.script.redirects += [
            Redirect(target, writes, self._current_directories) for target, writes in command.redirect_targets
        ]
        if command.words and command.words[0].source == "[":
            if any(word.text in ("-v", "-R") for word in command.words):
                self.script.mark_altered("its test can run what a variable holds")
        elif command.words:
            self._add_part(tuple(command.words), command.stdin.text)
        elif len(command.assigned_names) == 1:  # of several, only the last decides the exit status
            self._assigned_variables |= set(command.assigned_names)

    def _add_part(self, words: tuple[ShellWord, ...], stdin: str | None) -> None:
        name, parent_part = words[0], self._parent_part
        found_by_path = name.kind == "unknown" and re.search(r"/[\w.+-]+$", name.text) and name.source[0] == '"'
        if (name.kind != "plain" and not found_by_path) or name.source in _KEYWORDS or re.search(r"[=\[]", name.source):
            self.script.mark_opaque(f"the program that {name.source[:40]} names is decided only when it runs")
        is_nested = parent_part and (parent_part.program != "find" or parent_part.role == "nested")
        part = CommandPart(
            words, self._current_directories, "nested" if is_nested else "direct", parent_part, self._assigned_variables
        )
        nested_commands = list_nested_commands(part, stdin)
        first = list(islice(nested_commands, 2))
        transparent = part.is_system_program and len(first) == 1 and first[0].is_transparent
        self.script.parts.append(replace(part, role="wrapper") if transparent else part)
        self._parent_part = parent_part if transparent else part
        try:
            with self._progress.enter_nested_level():
                for nested_command in chain(first, nested_commands):
                    self._progress.count_tokens(len(nested_command.words))  # a runner's words may be read in many ways
                    self._visit_nested_command(
                        part, nested_command, stdin if transparent and part.program != "xargs" else None
                    )
        except UnsupportedSyntaxError as error:
            self.script.mark_opaque(str(error))
        self._parent_part = parent_part
        record_builtin_assignments(self.script, part)
        if part.program in ("cd", "pushd", "popd"):
            self._change_directory(part.program, words[1:])

    def _visit_nested_command(self, part: CommandPart, nested_command: NestedCommand, stdin: str | None) -> None:
        for name in nested_command.variables:
            record_assignment(self.script, name, is_exported=True)
        directories, change_count = self._current_directories, self._directory_change_count
        if nested_command.changes_directory:
            self._current_directories = frozenset({None})
        if nested_command.text is not None:
            self.parse_text(nested_command.text, nested_command.shell)
        elif nested_command.words:
            self._add_part(nested_command.words, stdin)
        else:
            self.script.mark_opaque(f"what {part.program} would run cannot be told")
        self._current_directories = (
            directories if self._directory_change_count == change_count else self._visited_directories
        )

    def _change_directory(self, program: str, args: Sequence[ShellWord]) -> None:
        targets = [word for word in args if word.text not in ("--", "-L")]
        directories: PossibleDirectories = frozenset({None})
        if program != "popd" and len(targets) == 1 and targets[0].kind == "plain" and not self._loop_depth:
            target = targets[0].text
            if target[:1] not in ("-", "+") and (target[:1] != "~" or targets[0].source[0] == "~"):
                is_absolute = target.startswith(("/", "~"))
                directories = frozenset(
                    target if is_absolute else old and posixpath.join(old, target) for old in self._current_directories
                )
        if self._loop_depth:  # the commands before it run again after it
            self.script.mark_altered("it changes directory in a loop")
        self._current_directories = (
            directories if len(self._visited_directories) < _MAX_DIRECTORIES else frozenset({None})
        )
        self._visited_directories |= self._current_directories
        self._directory_change_count += 1
