"""The restrictions in Claude Code's settings files, other than permission rules. They apply without trust."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.modes import Mode

EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def parse_effort(text: str) -> str:
    """Return the level that `text` names, or an empty string for none. Raises `SettingsError` if it is unknown."""
    if (effort := text.strip().lower()) not in ("", *EFFORT_ORDER):
        raise SettingsError(f"There is no effort `{effort[:60]}`; the choices are {', '.join(EFFORT_ORDER)}.")
    return effort


class SettingsScope(IntEnum):
    """The author of a file. A file never relaxes a restriction of a higher scope."""

    REPOSITORY = 0
    USER = 1
    MANAGED = 2


class PathEntry(Struct, frozen=True):
    """One path of `sandbox.filesystem`."""

    kind: Literal["deny_read", "deny_write", "allow_read"]
    pattern: str  # absolute; may contain wildcards
    scope: SettingsScope
    source: str  # the key and the file, for messages


@dataclass
class Restrictions:
    """Filled while the files are read, and not modified afterwards."""

    switches: dict[str, str] = field(default_factory=dict)  # each active switch, and the key and file that set it
    # a value must pass every scope's list
    allowlists: dict[str, dict[int, list[Any]]] = field(default_factory=dict)
    denylists: dict[str, list[Any]] = field(default_factory=dict)
    path_entries: list[PathEntry] = field(default_factory=list)
    skill_overrides: dict[str, str] = field(default_factory=dict)
    managed_instructions: tuple[str, ...] = ()
    max_effort: str = ""

    @property
    def disabled_features(self) -> frozenset[str]:
        """May include `front_matter_hooks`, `skill_shell`, `skills`, `agents` and `bundled_skills`."""
        return frozenset(name.removeprefix("no_") for name in self.switches if name.startswith("no_"))

    @property
    def hidden_variables(self) -> frozenset[str]:
        """The environment variables that sandboxed commands must not receive."""
        return frozenset(self.denylists.get("variables", ()))

    @property
    def sandbox_limit(self) -> str:
        """The key and file of a restriction that only the sandbox can enforce, or an empty string."""
        sources = [entry.source for entry in self.path_entries if entry.kind != "allow_read"]
        return sources[0] if sources else self.switches.get("sandbox_limit", "")

    def limit_mode(self, mode: Mode) -> Mode:
        """Return `mode`, or the next stricter mode if it is disabled."""
        if mode == "bypass" and "no_bypass_mode" in self.switches:
            mode = "auto"
        if mode == "auto" and "no_auto_mode" in self.switches:
            return "ask"
        return "acceptEdits" if mode == "auto" and "no_auto_commands" in self.switches else mode

    def limit_effort(self, effort: str) -> str:
        """Return the level `effort`, or `max_effort` if that is lower."""
        return min(effort, self.max_effort, key=EFFORT_ORDER.index) if effort and self.max_effort else effort

    def explain_disabled_mode(self, mode: Mode) -> str:
        """Return the sentence that says why `mode` is disabled, or an empty string if it is not."""
        if self.limit_mode(mode) == mode:
            return ""
        names = ["no_bypass_mode"] if mode == "bypass" else ["no_auto_mode", "no_auto_commands"]
        source = next(self.switches[name] for name in names if name in self.switches)
        return f"Permission mode {mode} is disabled by {source}."

    def excludes_instructions(self, path: Path) -> bool:
        """Whether `claudeMdExcludes` matches the absolute `path`, or the target of that link."""
        patterns = self.denylists.get("instructions")
        if not patterns:
            return False
        from pathspec import GitIgnoreSpec

        spec = GitIgnoreSpec.from_lines(patterns)
        return spec.match_file(path) or spec.match_file(path.resolve())

    def allows_hook_url(self, url: str) -> bool:
        return self._is_allowed("hook_urls", lambda pattern: fnmatchcase(url, pattern))

    def allows_hook_variable(self, name: str) -> bool:
        return self._is_allowed("hook_variables", lambda allowed: allowed == name)

    def allows_domain(self, host: str) -> bool:
        return self._is_allowed("domains", lambda pattern: fnmatchcase(host, pattern.lower().partition(":")[0]))

    def close_managed_allowlists(self) -> None:
        """Give the managed allowlists a key of their own, so that the next managed source cannot extend them."""
        for entries_by_scope in self.allowlists.values():
            if SettingsScope.MANAGED in entries_by_scope:
                unused_key = max(entries_by_scope) + 1
                entries_by_scope[unused_key] = entries_by_scope.pop(SettingsScope.MANAGED)

    def allows_mcp_server(self, name: str, entry: Any, is_managed: bool = False) -> bool:
        """Apply `allowedMcpServers` and `deniedMcpServers` to the server `name`, declared as `entry`."""
        if "no_unmanaged_mcp_servers" in self.switches and not is_managed:
            return False
        fields = entry if isinstance(entry, dict) else {}
        arguments = fields.get("args")
        command = [fields.get("command"), *(arguments if isinstance(arguments, list) else [])]
        url = str(fields.get("url", ""))

        def matches_rule(rule: dict[str, Any]) -> bool:
            matches_url = bool(url) and fnmatchcase(url, str(rule.get("serverUrl", "")))
            return matches_url or rule.get("serverName") == name or rule.get("serverCommand") == command

        # A name is chosen by whoever declares the server, so it counts only where no rule names a command or URL.
        specific_key = "serverUrl" if url else "serverCommand"
        for rules in () if is_managed else self.allowlists.get("mcp_servers", {}).values():
            if not any(map(matches_rule, [rule for rule in rules if specific_key in rule] or rules)):
                return False
        return not any(map(matches_rule, self.denylists.get("mcp_servers", ())))

    def allows_model(self, model_id: str) -> bool:
        """Entries are families (`opus`), versions (`opus-4-5`) or ids."""

        def matches_entry(entry: str) -> bool:
            name = re.escape(entry.lower().removesuffix("[1m]"))
            return bool(re.search(rf"(^|[-./]){name}($|[-@:\[])", model_id.lower()))

        return self._is_allowed("models", matches_entry)

    def check_model(self, model_id: str, vendor: str) -> None:
        """Raise `SettingsError` if `model_id` is not allowed. `vendor` is empty for a server that is no vendor's."""
        if not self.allows_model(model_id):
            raise SettingsError(
                f"Model {model_id} is not allowed by {self.switches['models']}; choose an allowed one with --model.",
                "denied",
            )
        provider = vendor or "customEndpoint"
        if not self._is_allowed("providers", lambda allowed: allowed == provider):
            raise SettingsError(f"The provider of {model_id} is not allowed by {self.switches['providers']}.", "denied")

    def _is_allowed(self, subject: str, matches: Callable[[Any], bool]) -> bool:
        allowed = all(any(map(matches, entries)) for entries in self.allowlists.get(subject, {}).values())
        return allowed and not any(map(matches, self.denylists.get(subject, ())))
