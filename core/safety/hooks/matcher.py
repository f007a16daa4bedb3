"""Matches a hook against tool calls, event sources and agent types."""

import difflib
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from harness_tui.core.agent.tool import Call
from harness_tui.core.errors import HarnessError
from harness_tui.core.safety.permissions.rule_variants import list_rule_variants
from harness_tui.core.safety.permissions.rules import WRITE_TOOLS, parse_rule
from harness_tui.core.safety.tool_names import list_tool_aliases, to_native_tool_name

_NAME_LIST_PATTERN = re.compile(r"[\w\s,|-]+")
_RULE_START = re.compile(r"(?:^|[|,])\s*(\w+)\(")
_SEPARATOR_PATTERN = re.compile(r"[\s|,]+")
_COMMON_TOOLS = {name.lower(): name for name in ("Bash", "Read", "Write", "Edit", "WebFetch")}


class HookMatcher(Struct, frozen=True):
    text: str = ""  # as it was written
    names: frozenset[str] = frozenset()  # in lower case
    rules: tuple[str, ...] = ()
    pattern: re.Pattern[str] | None = None
    condition_rule: str = ""

    def matches_subject(self, subject: Call | str | None, matches_rule: Callable[[str, Call], bool]) -> bool:
        """Return whether the hook applies to `subject`. None matches every hook."""
        if subject is None:
            return True
        if isinstance(subject, str):
            return self._matches_any_name((subject,))
        names = list_tool_aliases(subject.request.name)
        if subject.request.name in WRITE_TOOLS and str(subject.arguments.get("path")).lower().endswith(".ipynb"):
            names = (*names, "NotebookEdit")
        is_match = self._matches_any_name(names) or any(matches_rule(rule, subject) for rule in self.rules)
        return is_match and (not self.condition_rule or matches_rule(self.condition_rule, subject))

    def find_misspelled_tool(self) -> str:
        """Return a tool that the matcher nearly names but does not match, or an empty string."""
        is_simple = not self.rules and "(?" not in self.text and "mcp_" not in self.text
        words = re.findall(r"\w+", self.text.lower()) if is_simple else []
        for word in (
            word for word in words if word in _COMMON_TOOLS or len(list_tool_aliases(to_native_tool_name(word))) == 1
        ):
            for close_match in difflib.get_close_matches(word, _COMMON_TOOLS, n=1, cutoff=0.75):
                if not self._matches_any_name(list_tool_aliases(to_native_tool_name(close_match))):
                    return _COMMON_TOOLS[close_match]
        return ""

    def _matches_any_name(self, names: tuple[str, ...]) -> bool:
        if self.pattern and any(map(self.pattern.search, names)):
            return True
        return not (self.names or self.rules or self.pattern) or any(name.lower() in self.names for name in names)


def parse_matcher(text: str, condition_rule: str, is_tool_event: bool) -> HookMatcher:
    text = unicodedata.normalize("NFKC", text).strip()
    if condition_rule and not is_tool_event:
        raise HarnessError("`if` filters tool calls, and this event has none.", "invalid_settings")
    has_rule = is_tool_event and any(
        len(list_tool_aliases(to_native_tool_name(name))) > 1 for name in _RULE_START.findall(text)
    )
    items = _split_items(text) if has_rule or _NAME_LIST_PATTERN.fullmatch(text) else []
    rules = tuple(item for item in items if "(" in item)
    for rule in filter(None, (*rules, condition_rule)):
        list_rule_variants(parse_rule(rule, "deny", "its matcher", Path()))
    if items or text in ("", "*"):
        return HookMatcher(
            text, frozenset(item.lower() for item in items if item not in rules), rules, None, condition_rule
        )
    try:
        return HookMatcher(text, pattern=re.compile(text), condition_rule=condition_rule)
    except (re.error, RecursionError, OverflowError) as error:
        raise HarnessError(f"The matcher `{text}` is no regular expression ({error}).", "invalid_settings") from None


def _split_items(text: str) -> list[str]:
    """Split `text` at `|`, `,` and spaces, except inside a rule's parentheses."""
    items, start = [], 0
    for separator in _SEPARATOR_PATTERN.finditer(text):
        item = text[start : separator.start()]
        if item.count("(") <= item.count(")"):
            items.append(item)
            start = separator.end()
    return [item for item in (*items, text[start:]) if item]
