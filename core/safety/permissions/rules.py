"""Parses and matches one permission rule in Claude Code's syntax."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.messages import Json
from harness_tui.core.safety.tool_names import list_tool_aliases, to_claude_arguments, to_native_tool_name

RuleVerdict = Literal["deny", "ask", "allow"]
VERDICTS: tuple[RuleVerdict, ...] = ("deny", "ask", "allow")
"""In order of precedence, which does not depend on how specific a rule is."""

READ_TOOLS = ("read_file", "glob", "grep")
WRITE_TOOLS = ("edit_file", "write_file")
_SUBJECT_ARGUMENTS = {"task": "agent", "load_skill": "name", "connect_mcp": "name", "spawn_teammate": "role"}
_NOTEBOOK_TOOLS = {"notebookedit": "edit_file", "notebookread": "read_file"}
_RULE_PATTERN = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL)


class PermissionRule(Struct, frozen=True):
    verdict: RuleVerdict
    text: str
    tool: str  # our name for it, or a pattern of names
    pattern: str  # empty: every use of the tool
    source: str  # the file or flag, for messages
    root: Path  # what `/x` is relative to
    base_directories: tuple[Path, ...] = ()  # what `x` and `./x` are relative to; empty: the workspace
    exceptions: tuple[str, ...] = ()  # absolute paths that the pattern does not cover, with their contents
    is_sandbox_rule: bool = False  # it comes from `sandbox.filesystem`
    is_variant: bool = False  # `pattern` is another reading of `text`
    command_directory: Path | None = None  # if set, a `Bash` rule covers only commands that run inside it

    def __str__(self) -> str:
        return f"the {self.verdict} rule {self.text} ({self.source})"

    def matches_tool(self, tool: str) -> bool:
        if self.tool == tool:
            return True
        if self.tool.startswith("mcp__"):
            server, _, rest = self.tool[5:].partition("__")
            if self.verdict != "allow" or "*" not in server:
                return fnmatchcase(tool, f"mcp__{server}__{rest or '*'}")
        is_name_pattern = self.verdict != "allow" and "*" in self.tool
        return is_name_pattern and any(fnmatchcase(name.lower(), self.tool) for name in list_tool_aliases(tool))

    def matches_call(self, tool: str, arguments: Json) -> bool:
        """Match by `tool` and `arguments` only. Commands, paths and URLs have separate matchers."""
        if tool == "spawn_teammate" and self.tool == "task" and self.pattern and arguments.get("agent"):
            tool = "task"  # a rule for an agent file also covers a teammate that is spawned with it
        if not self.matches_tool(tool):
            return False
        if not self.pattern:
            return True
        name, colon, value = (part.strip() for part in self.pattern.partition(":"))
        all_arguments = arguments | to_claude_arguments(tool, arguments)
        if colon and name in all_arguments and self.verdict != "allow" and (tool, value) != ("bash", "*"):
            return matches_wildcard(
                value,
                str(all_arguments[name]).lower() if isinstance(all_arguments[name], bool) else str(all_arguments[name]),
            )
        return tool in _SUBJECT_ARGUMENTS and _matches_command_pattern(
            self.pattern.lower(), str(arguments.get(_SUBJECT_ARGUMENTS[tool], "")).strip().lower()
        )

    def matches_command(self, command: str) -> bool:
        return self.matches_tool("bash") and (not self.pattern or _matches_command_pattern(self.pattern, command))

    def matches_url(self, url: str) -> bool:
        if not self.matches_tool("web_fetch"):
            return False
        if self.pattern.lower().startswith("domain:"):
            return matches_wildcard(self.pattern[7:].strip().lower().rstrip("."), get_url_host(url))
        return not self.pattern or matches_wildcard(self.pattern, url)


def parse_rule(text: str, verdict: RuleVerdict, source: str, root: Path) -> PermissionRule:
    text = re.sub(r"[^\S\t\n]", " ", text).strip()  # web pages give no-break spaces
    if not (match := _RULE_PATTERN.fullmatch(text)):
        raise SettingsError(f"{source}: {text!r} is not a rule; write Tool or Tool(pattern), as in Bash(npm test *).")
    pattern = (match[2] or "").strip()
    tool, pattern = to_native_tool_name(match[1]), "" if pattern == "*" else pattern
    if verdict != "allow" and not pattern and match[1].lower() == "multiedit":
        tool = "multiedit"  # Claude Code has removed this tool, and denying it never denied `Edit`
    elif verdict != "allow":
        tool, pattern = _normalize_restriction(tool, pattern)
    return PermissionRule(verdict, text, tool, pattern, source, root)


def _normalize_restriction(tool: str, pattern: str) -> tuple[str, str]:
    """Return the tool and pattern that enforce a deny or ask rule which, read literally, could never match."""
    if tool in _NOTEBOOK_TOOLS:
        return _NOTEBOOK_TOOLS[tool], pattern or "*.ipynb"
    if tool == "teamcreate":
        return "spawn_teammate", ""
    if tool == "slashcommand":
        return "load_skill", re.split(r"[: ]\*$", pattern.removeprefix("/"))[0]
    if tool == "web_fetch" and pattern and ":" not in pattern and not pattern.startswith("*"):
        return tool, f"domain:{pattern.partition('/')[0]}"
    takes_pattern = tool in ("bash", "web_fetch", *READ_TOOLS, *WRITE_TOOLS, *_SUBJECT_ARGUMENTS) or "*" in tool
    return tool, pattern if takes_pattern or ":" in pattern else ""


def split_rules(rule_lists: Iterable[str]) -> list[str]:
    """Split each of `rule_lists` at the commas and spaces that are outside parentheses."""
    rules = []
    for text in rule_lists:
        depth = start = 0
        for index, character in enumerate(text):
            depth += (character == "(") - (character == ")")
            if depth <= 0 and (character == "," or character.isspace()):
                rules.append(text[start:index])
                start = index + 1
        rules.append(text[start:])
    return [rule for rule in rules if rule]


def get_url_host(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def escape_wildcards(text: str) -> str:
    """Return a command pattern that matches only `text`."""
    return text.replace("*", "\\*")


def matches_wildcard(pattern: str, text: str) -> bool:
    """Match `text` against `pattern`, where `*` is any text. A regular expression could take exponential time."""
    first, *rest = _split_at_wildcards(pattern)
    if not rest:
        return text == first
    if not text.startswith(first):
        return False
    index = len(first)
    for segment in rest[:-1]:
        if (index := text.find(segment, index)) < 0:
            return False
        index += len(segment)
    return text.endswith(rest[-1]) and len(text) - len(rest[-1]) >= index


@lru_cache(4096)
def _split_at_wildcards(pattern: str) -> tuple[str, ...]:
    return tuple(segment.replace("\\*", "*") for segment in re.split(r"(?<!\\)\*", pattern))


def _matches_command_pattern(pattern: str, text: str) -> bool:
    """`ls *` and `ls:*` match `ls` with any arguments or none, but not `lsof`."""
    if pattern.endswith((" *", ":*")):
        prefix = pattern[:-2].rstrip()
        return (
            matches_wildcard(prefix, text) or matches_wildcard(f"{prefix} *", text) or matches_wildcard(pattern, text)
        )
    return matches_wildcard(pattern, text)
