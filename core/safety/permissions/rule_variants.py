"""Reads a deny or ask rule in every syntax that it may have been written in, so that none is silently ineffective."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.rules import READ_TOOLS, WRITE_TOOLS, PermissionRule
from harness_tui.core.settings.braces import expand_braces

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_HOME_VARIABLE_PATTERN = re.compile(r"^(\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|$)")
_PROJECT_VARIABLE_PATTERN = re.compile(
    r"^(\$\{?((CLAUDE_|HARNESS_)?PROJECT_(DIR|ROOT)|PWD|workspaceFolder)\}?|\$\(pwd\))(?=/|$)"
)
_ARGUMENT_PREFIX_PATTERN = re.compile(r"^(?:file:/(?=//)|(?:file_?path|path|file|glob):\s*)", re.IGNORECASE)
_UNSUPPORTED_PATH_SYNTAX = {
    r"(^|/)(\$[A-Z][A-Z\d_]+(/|$)|\$\{\w+\}|%[A-Z_]+%)": "a variable; write the path, or \\$ for a literal dollar sign",
    r"^[A-Za-z]:/": "a Windows drive; write a path on this system",
    r"^~\w+/": "a user name; write ~/ or an absolute path",
    r"^\^|[\w*)]\$$": "a regular expression; write a gitignore pattern such as secrets/**",
}


@lru_cache(4096)
def list_rule_variants(rule: PermissionRule) -> tuple[PermissionRule, ...]:
    """Return `rule`, then a copy for each other reading of its pattern. An allow rule has no other reading.

    Raises `SettingsError` if the pattern is in a syntax that cannot be translated.
    """
    if rule.verdict == "allow" or not rule.pattern:
        return (rule,)
    if rule.tool in (*READ_TOOLS, *WRITE_TOOLS):
        patterns = _list_path_patterns(rule)
    elif rule.tool == "bash":
        patterns = _list_command_patterns(rule)
    elif rule.tool == "web_fetch":
        patterns = _list_url_patterns(rule)
    else:
        patterns = _split_list(rule.pattern, rule.source) if ":" not in rule.pattern else iter(())
    variants = (each for each in dict.fromkeys(patterns) if each and each != rule.pattern)
    return (rule, *(replace(rule, pattern=pattern, is_variant=True) for pattern in variants))


def _split_list(pattern: str, source: str) -> Iterator[str]:
    """Yield the unquoted items of `pattern`, which may use braces and the separators `,`, `|` and `;`."""
    for text in expand_braces(pattern, source):
        for item in re.split(r"(?<!\\)[,|;]", text):
            yield re.sub(f"[{_QUOTES}]", "", item).strip()


def _list_path_patterns(rule: PermissionRule) -> Iterator[str]:
    pattern = re.sub(r"@?\(([\w.*|-]+\|[\w.*-]+)\)", lambda group: f"{{{group[1].replace('|', ',')}}}", rule.pattern)
    for item in _split_list(pattern, rule.source):
        words = item.split()
        is_path_list = all(re.search(r"\*|/$|\.\w+$", word) for word in words)
        for word in words if is_path_list else [item]:
            yield from _translate_path(word, rule)


def _translate_path(text: str, rule: PermissionRule) -> Iterator[str]:
    text = re.sub(r"(?<=[^/])\\(?![][?\\ $#!{},|;])", "/", _ARGUMENT_PREFIX_PATTERN.sub("", text))
    text = _PROJECT_VARIABLE_PATTERN.sub(".", _HOME_VARIABLE_PATTERN.sub("~", text))
    for syntax, advice in _UNSUPPORTED_PATH_SYNTAX.items():
        if re.search(syntax, text):
            raise SettingsError(f"{rule.source}: {rule.text} cannot be enforced, since it contains {advice}.")
    text = re.sub(r"/\*\*(?=[^/*])", "/**/*", text)
    paths = [text[:-2], f"{text[:-2]}.*"] if text.endswith(":*") else [text]
    yield from paths
    # Web frameworks name directories `[id]`, which gitignore reads as a character class.
    yield from (re.sub(r"(?<!\\)[][]", r"\\\g<0>", path) for path in paths)


def _list_command_patterns(rule: PermissionRule) -> Iterator[str]:
    # A comma, a pipe or a quote is usually part of the command, so only unmistakable lists are split.
    for item in re.split(rf"(?<=\*)[{_QUOTES}]?\s*,\s*", rule.pattern):
        if re.fullmatch(f"[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}]?", item):
            item = item.strip(_QUOTES)
        for command in expand_braces(item, rule.source):
            program, _, arguments = " ".join(command.split()).partition(" ")
            program = _HOME_VARIABLE_PATTERN.sub("~", program.replace('"', ""))
            yield f"{_PROJECT_VARIABLE_PATTERN.sub('.', program)} {arguments}".strip()


def _list_url_patterns(rule: PermissionRule) -> Iterator[str]:
    for item in _split_list(rule.pattern, rule.source):
        is_domain = rule.pattern.lower().startswith("domain:") or "://" not in item
        location = re.sub(r"(?i)^(domain:\s*)?([\w*]+://)?", "", item)
        host, _, path = location.partition("/")
        if ":" in host and not host.rpartition(":")[2].isdigit():
            continue  # an argument's value, or an IPv6 address
        if not path.strip("*") or (is_domain and not host.startswith("*")):
            yield f"domain:{re.sub(r':[0-9]+$', '', host)}" if is_domain or ":" not in host else f"*://{host}/*"
        else:
            yield from (f"*://{location.rstrip('/')}{suffix}" for suffix in ("", "/*", "?*"))
