"""Records the assignments that can change what a later command does."""

import re

from harness_tui.core.safety.shell.options import has_option
from harness_tui.core.safety.shell.script import CommandPart, ParsedScript, ShellWord

DECLARATION_BUILTINS = ("export", "declare", "typeset", "local", "readonly")
_SAFE_VARIABLE_PATTERN = re.compile(
    r"CI|DEBUG|TZ|TERM|COLUMNS|LANG|LC_\w+|NO_COLOR|FORCE_COLOR|NODE_ENV|RUST_BACKTRACE|RUST_LOG|CGO_ENABLED|GOOS|GOARCH"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)"
)
_EXECUTED_VARIABLE_PATTERN = re.compile(r"\b(PS4|BASH_(ENV|ALIASES|CMDS)|SHELLOPTS|BASHOPTS)\b")


def record_assignment(script: ParsedScript, name: str, is_exported: bool) -> None:
    is_local = not is_exported and re.fullmatch(r"[a-z][a-z0-9_]*", name) and not name.endswith("_proxy")
    if not is_local and not _SAFE_VARIABLE_PATTERN.fullmatch(name):
        script.mark_altered(f"it sets {name}")
    _check_executed_variables(script, name)


def record_builtin_assignments(script: ParsedScript, part: CommandPart) -> None:
    """Record in `script` the variables that the builtin `part` assigns."""
    if part.program in (*DECLARATION_BUILTINS, "read", "mapfile", "readarray") or part.args[:1] == ["-v"]:
        _check_executed_variables(script, " ".join(part.args))
    for word in part.words[1:] if part.program in DECLARATION_BUILTINS else ():
        name, equals, value = word.text.partition("=")
        if equals:
            record_assignment(script, name.removesuffix("+"), is_exported=True)
            if word.source.startswith(f"{name}="):
                script.add_value(name, ShellWord(value, word.source[len(name) + 1 :], word.kind))
        if value.startswith("(") or (value and has_option(part.args, "aA")):
            script.mark_opaque(f"{part.program} would read a value again, as a list")


def may_evaluate_subscript(script: ParsedScript) -> bool:
    """Whether arithmetic may run a command in an array subscript that was assembled in variables."""
    values = [word for words in script.variable_values.values() for word in words]
    return script.has_arithmetic and any(word.text.count("[") != word.text.count("]") for word in values)


def _check_executed_variables(script: ParsedScript, text: str) -> None:
    if match := _EXECUTED_VARIABLE_PATTERN.search(text):
        script.mark_opaque(f"the shell runs what {match[0]} holds")
