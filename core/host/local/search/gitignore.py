"""Evaluates gitignore rules. `pathspec` is too slow to call for every file of a large tree."""

import re
from functools import lru_cache
from pathlib import Path

from harness_tui.core.host.local.git.config_files import list_excludes_files, read_config_text
from harness_tui.core.host.local.search import globs
from harness_tui.core.settings.paths import find_repository_root

_TRAILING_SPACE = re.compile(r"(?<!\\) +$")


class IgnoreRules:
    """The rules of one ignore file, combined so that testing a path takes two regular expression matches."""

    def __init__(self, text: str) -> None:
        # (pattern, is_anchored, is_directory_only, is_ignored), last line first
        self._lines: list[tuple[str, bool, bool, bool]] = []
        for line in reversed(text.split("\n")):
            line = _TRAILING_SPACE.sub("", line[: globs.MAX_PATTERN_LENGTH])
            pattern = line.removeprefix("!").removesuffix("/")
            if pattern and not line.startswith("#"):
                self._lines.append((pattern.removeprefix("/"), "/" in pattern, line[-1] == "/", line[0] != "!"))
        self._file_patterns = self._compile_patterns(False)
        self._directory_patterns = self._compile_patterns(True)

    def match_path(self, path: str, name: str, is_directory: bool) -> bool | None:
        """Return True if `path` is ignored, False if a negated rule includes it, and None if no rule matches."""
        (names, by_name), (paths, by_path) = self._directory_patterns if is_directory else self._file_patterns
        name_match = names.fullmatch(name)
        path_match = paths.fullmatch(path)
        if not (name_match or path_match):
            return None
        found = ((name_match, by_name), (path_match, by_path))
        return self._lines[min(lines[(match.lastindex or 0) - 1] for match, lines in found if match)][3]

    def _compile_patterns(self, for_directories: bool) -> list[tuple[re.Pattern[str], list[int]]]:
        """Compile the name and the anchored patterns. An empty group after each identifies the matching rule."""
        compiled = []
        for anchored in (False, True):
            line_indexes = [
                i for i, line in enumerate(self._lines) if line[1] == anchored and (for_directories or not line[2])
            ]
            expression = "|".join(f"{globs.translate_glob(self._lines[index][0])}\\Z()" for index in line_indexes)
            compiled.append((re.compile(expression or "(?!)"), line_indexes))
        return compiled


IgnoreRuleStack = tuple[tuple[int, IgnoreRules], ...]
"""The rules that apply in a directory, highest precedence first, each with the length of its directory prefix."""


def is_ignored(stack: IgnoreRuleStack, path: str, name: str, is_directory: bool) -> bool:
    for start, rules in stack:
        if (verdict := rules.match_path(path[start:], name, is_directory)) is not None:
            return verdict
    return False


def push_directory_rules(
    stack: IgnoreRuleStack, directory: Path, home: Path, is_repository_root: bool
) -> IgnoreRuleStack:
    """Return `stack` with the rules of `directory` added. A repository root discards the outer rules."""
    files = [directory / ".gitignore", *(list_excludes_files(directory, home) if is_repository_root else ())]
    start = len(str(directory).rstrip("/")) + 1
    directory_rules = tuple((start, _parse_rules(text)) for file in files if (text := read_config_text(file)))
    return directory_rules if is_repository_root else directory_rules + stack


def find_ignore_root(directory: Path, workspace: Path) -> Path:
    """Return the outermost directory whose ignore files apply to `directory`."""
    return find_repository_root(directory) or (workspace if directory.is_relative_to(workspace) else directory)


def build_rule_stack(directory: Path, ignore_root: Path, home: Path) -> IgnoreRuleStack | None:
    """Return the rules that apply in `directory`, or None if it is itself ignored, so that naming it searches it."""
    stack = push_directory_rules((), ignore_root, home, is_repository_root=True)
    current_path = ignore_root
    for name in directory.relative_to(ignore_root).parts:
        current_path /= name
        if name == ".git" or is_ignored(stack, str(current_path), name, is_directory=True):
            return None
        stack = push_directory_rules(stack, current_path, home, is_repository_root=False)
        lines = read_config_text(current_path / ".gitignore").split("\n")
        if [line for line in lines if line and line[0] != "#"] == ["*"]:
            return None  # virtual environments and caches ignore themselves this way
    return stack


@lru_cache(maxsize=256)
def _parse_rules(text: str) -> IgnoreRules:
    return IgnoreRules(text)
