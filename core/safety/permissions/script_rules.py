"""Matches a `Bash(...)` restriction that names a script by the file that runs, however the command spells it."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from harness_tui.core.host import path_lookup
from harness_tui.core.safety.permissions.command_paths import CommandPathResolver
from harness_tui.core.safety.permissions.path_classifier import PathClassifier
from harness_tui.core.safety.permissions.rules import PermissionRule, escape_wildcards, matches_wildcard
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, ShellWord

_INTERPRETER_PATTERN = re.compile(
    r"(ba|da|z|k|a|fi)?sh|source|\.|python[\d.]*|node|bun|deno|tsx|ts-node|ruby|perl|php|lua|Rscript|pwsh"
)
_SCRIPT_NAME_PATTERN = re.compile(r"[^-].*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|lua|R|ps1)|[^-]*/.+")
_SUBCOMMANDS = ("run", "pipefail", "errexit", "nounset", "xtrace")  # `deno run x`, `bash -o pipefail x`


@lru_cache(4096)
def split_script_pattern(rule: PermissionRule) -> tuple[str, str] | None:
    """Return the script that `rule` names and the pattern of its arguments, or None if it names no script."""
    pattern = f"{rule.pattern[:-2]} *" if rule.pattern.endswith(":*") else rule.pattern
    script, _, arguments = pattern.partition(" ")
    if _INTERPRETER_PATTERN.fullmatch(script.rpartition("/")[2]) and _SCRIPT_NAME_PATTERN.match(arguments):
        script, _, arguments = arguments.partition(" ")
    if not _SCRIPT_NAME_PATTERN.fullmatch(script):
        return None
    return script, arguments.strip() or ("*" if script.endswith("*") else "")


class ScriptRuleMatcher:
    """Matches rules against a command that starts in `working_directory`."""

    def __init__(self, path_classifier: PathClassifier, working_directory: Path) -> None:
        self._path_classifier = path_classifier
        self._resolver = CommandPathResolver(working_directory, path_classifier.paths.home)

    def matches_script(self, rule: PermissionRule, script: ParsedScript) -> bool:
        """Return whether a part of `script` runs the file that `rule` names, with matching arguments."""
        if not (split := split_script_pattern(rule)):
            return False
        path_pattern, argument_pattern = split
        argument_rule = replace(rule, pattern=f"script {argument_pattern}".strip())
        return any(
            argument_rule.matches_command(" ".join(["script", *(word.text for word in words[1:])]))
            and self._is_same_file(rule, path_pattern, part, words[0], bool(script.altered_reason))
            for part in script.parts
            for words in _list_invocations(part)
        )

    def _is_same_file(
        self, rule: PermissionRule, path_pattern: str, part: CommandPart, word: ShellWord, may_change_path: bool
    ) -> bool:
        name_pattern = path_pattern.rpartition("/")[2]
        has_same_name = matches_wildcard(name_pattern, word.text.rpartition("/")[2])
        if "/" not in path_pattern and not rule.command_directory:
            return has_same_name
        if word is part.words[0] and "/" not in word.text:  # the shell searches PATH
            return name_pattern == word.text and (may_change_path or path_pattern.startswith(("/", "~")))
        if (paths := self._resolver.resolve_paths(word, part.directories)) is None:
            return has_same_name
        names = {resolve(path) for path in paths for resolve in (os.path.normpath, path_lookup.get_real_path)}
        return any(
            matches_wildcard(pattern, equivalent)
            for pattern in self._list_absolute_patterns(rule, path_pattern)
            for name in names
            for equivalent in self._path_classifier.list_equivalent_paths(name)
        )

    def _list_absolute_patterns(self, rule: PermissionRule, path_pattern: str) -> Iterator[str]:
        paths = self._path_classifier.paths
        bases = rule.base_directories or (rule.root,)
        if path_pattern.startswith("~/"):
            bases, path_pattern = (paths.home,), path_pattern[2:]
        elif path_pattern.startswith("*"):
            yield path_pattern
        for base in bases:
            pattern = os.path.normpath(Path(escape_wildcards(str(base)), path_pattern))
            yield pattern
            if not path_pattern.startswith("/"):  # system programs are often links to one multi-call binary
                yield path_lookup.get_real_path(pattern)


def _list_invocations(part: CommandPart) -> Iterator[Sequence[ShellWord]]:
    """Yield the words of `part` from each word that may be the file that it runs."""
    yield part.words
    if not _INTERPRETER_PATTERN.fullmatch(part.program):
        return
    for index, word in enumerate(part.words[1:], 1):
        if not word.text.startswith(("-", "+")) and word.text not in _SUBCOMMANDS:
            yield part.words[index:]
            if not part.words[index - 1].text.startswith("-"):  # after an option, the word may be its value
                return
