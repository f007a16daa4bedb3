"""Matches `Bash(...)` rules against the simple commands of a command line."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from harness_tui.core.safety.permissions.rules import PermissionRule, escape_wildcards
from harness_tui.core.safety.shell import git
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, ShellWord
from harness_tui.core.safety.shell.variables import may_evaluate_subscript

_COMMAND_PREFIX_PATTERN = re.compile(
    r"(git (add|commit)|(npm|pnpm|yarn) (test|run [\w:.-]+)|cargo (build|check|test|clippy|fmt)"
    r"|go (build|test|vet)|(uv run |python3? -m )?(pytest|mypy|ruff \w+)|tsc|eslint)(?= |$)"
)
"""Commands whose arguments change little about what they can do."""

_MAX_RULE_CHARS = 300


def _list_command_variants(part: CommandPart) -> Iterator[Sequence[ShellWord]]:
    """Yield equivalent spellings of `part`: `/usr/bin/git -C app push` is also `git push`."""
    name = ShellWord(part.program, part.program)
    yield part.words
    yield (name, *part.words[1:])
    if part.program == "git":
        yield (name, *git.split_global_options(part)[1])


def may_apply_to_programs(rule: PermissionRule, first_words: Collection[str]) -> bool:
    """Return False if `rule` cannot match a command with one of `first_words`. It is a fast pre-filter."""
    first = rule.pattern.removesuffix(":*").partition(" ")[0]
    return not first or "*" in first or first in first_words


def collect_first_words(command: str, script: ParsedScript) -> set[str]:
    variants = [command.strip()]
    for part in script.parts:
        variants += [part.program, part.words[0].text, part.words[0].source, part.words[0].canonical_text]
    words = {text.partition(" ")[0] for text in variants}
    return words | {word[:index] for word in words for index, character in enumerate(word[:100]) if character == ":"}


def matches_any_part(rule: PermissionRule, command: str, script: ParsedScript) -> bool:
    """Return whether the deny or ask `rule` matches `command`, or any spelling of a part of `script`."""
    if rule.matches_command(command.strip()):
        return True
    return any(
        rule.matches_command(" ".join(word.text for word in words))
        or rule.matches_command(" ".join(word.source for word in words))
        for part in script.parts
        for words in _list_command_variants(part)
    )


def may_match_at_runtime(rule: PermissionRule, script: ParsedScript) -> bool:
    """Return whether `rule` could match `script` through a value that is known only at run time."""
    if script.opaque_reason or may_evaluate_subscript(script):
        return True
    pattern_prefix = rule.pattern.removesuffix(":*").partition("*")[0].rstrip()
    for words in (words for part in script.parts for words in _list_command_variants(part)):
        literal_words = list(takewhile(lambda word: word.kind == "plain", words))
        if pattern_prefix and literal_words and len(literal_words) < len(words):
            start = "".join(f"{word.text} " for word in literal_words)
            dynamic_word = words[len(literal_words)]
            literal_prefix = re.split(r"[$`*?\[{~<…]", dynamic_word.text)[0]
            if pattern_prefix.startswith(start + literal_prefix) or (start + literal_prefix).startswith(
                f"{pattern_prefix} "
            ):
                return True
    return False


def allows_part(rule: PermissionRule, part: CommandPart) -> bool:
    if part.program == "find" and "-delete" in part.args and "-delete" not in rule.pattern:
        return False  # `find *` is written for searching
    return rule.matches_command(part.source) or rule.matches_command(
        " ".join(word.canonical_text for word in part.words)
    )


def allows_exact_command(rule: PermissionRule, command: str) -> bool:
    """Return whether `rule` is exactly `command`, which then needs no parsing."""
    return rule.tool == "bash" and rule.pattern == escape_wildcards(command.strip())


def suggest_exact_rule(command: str) -> tuple[str, ...]:
    command = command.strip()
    return (f"Bash({escape_wildcards(command)})",) if len(command) <= _MAX_RULE_CHARS and "\n" not in command else ()


def suggest_allow_rule(part: CommandPart, is_unsandboxed: bool) -> tuple[str, ...]:
    """Return the narrowest useful rule for `part`: the exact command, unless its arguments add little risk."""
    if (prefix_match := _COMMAND_PREFIX_PATTERN.match(part.source)) and (not is_unsandboxed or part.program == "git"):
        return (f"Bash({prefix_match[0]} *)",)
    return suggest_exact_rule(part.source) if all(word.is_static for word in part.words) else ()
