"""Translates one of Claude Code's settings files into layer data, restrictions and ignored items."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.braces import expand_braces
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.misplaced_keys import find_misplaced_restriction
from harness_tui.core.settings.modes import parse_mode
from harness_tui.core.settings.restrictions import EFFORT_ORDER, PathEntry, Restrictions, SettingsScope
from harness_tui.core.settings.section import canonicalize_key, format_validation_error
from harness_tui.core.settings.variables import CLOUD_SWITCHES, is_enabled

T = TypeVar("T")
Effort = Literal["low", "medium", "high", "xhigh", "max"]

_SECTIONS = ("permissions", "sandbox", "sandbox.filesystem", "sandbox.network", "sandbox.credentials")
_SWITCHES: dict[str, tuple[bool, tuple[str, ...]]] = {
    "disableBypassPermissionsMode": (True, ("no_bypass_mode",)),
    "permissions.disableBypassPermissionsMode": (True, ("no_bypass_mode",)),
    "disableAutoMode": (True, ("no_auto_mode",)),
    "permissions.disableAutoMode": (True, ("no_auto_mode",)),
    "permissions.denyInsteadOfPrompting": (True, ("no_prompts",)),
    "permissions.blockReadsOutsideWorkingDirectories": (True, ("no_external_reads",)),
    "permissions.blockFileToolReadsOutsideWorkingDirectories": (True, ("no_external_reads",)),
    "permissions.blockWritesOutsideWorkingDirectories": (True, ("no_external_writes",)),
    "sandbox.autoAllowBashIfSandboxed": (False, ("no_auto_commands",)),
    "sandbox.allowUnsandboxedCommands": (False, ("no_unsandboxed_commands", "sandbox_limit")),
    "sandbox.failIfUnavailable": (True, ("sandbox_required", "sandbox_limit")),
    "sandbox.network.allowAllUnixSockets": (False, ("no_unix_sockets",)),
    "sandbox.network.strictAllowlist": (True, ("no_network", "sandbox_limit", "strict_domain_allowlist")),
    "disableSkillShellExecution": (True, ("no_skill_shell",)),
    "disableBundledSkills": (True, ("no_bundled_skills",)),
    "autoMemoryEnabled": (False, ("no_memory",)),
    "allowManagedHooksOnly": (
        True,
        ("no_unmanaged_hooks", "no_user_hooks", "no_project_hooks", "no_front_matter_hooks"),
    ),
    "allowManagedPermissionRulesOnly": (True, ("no_unmanaged_allow_rules",)),
    "sandbox.filesystem.allowManagedReadPathsOnly": (True, ("no_unmanaged_read_paths", "no_unmanaged_readable")),
    "sandbox.network.allowManagedDomainsOnly": (True, ("no_network", "sandbox_limit", "no_unlisted_domains")),
}
"""Each Boolean key, the value that restricts, and the switches that this value sets."""

_ALLOWLISTS = {
    "availableModels": "models",
    "allowedProviders": "providers",
    "allowedHttpHookUrls": "hook_urls",
    "httpHookAllowedEnvVars": "hook_variables",
}
_DENYLISTS = {"deniedModels": "models", "disabledMcpjsonServers": "mcp_json_servers"}
_RESTRICTING_KEYS = (
    *(*_SWITCHES, *_ALLOWLISTS, *_DENYLISTS, "sandbox.filesystem.denyRead", "sandbox.filesystem.denyWrite"),
    *("sandbox.network.deniedDomains", "allowedMcpServers", "deniedMcpServers", "claudeMdExcludes", "ignorePatterns"),
)
_PLUGIN_ONLY_SWITCHES = {
    "skills": ("no_skills",),
    "agents": ("no_agents",),
    "hooks": _SWITCHES["allowManagedHooksOnly"][1],
    "mcp": ("no_unmanaged_mcp_servers",),
}
_PLUGIN_KEYS = ("enabledPlugins", "extraKnownMarketplaces", "pluginConfigs")
_PLUGIN_POLICY_KEYS = ("strictKnownMarketplaces", "blockedMarketplaces", "disableSideloadFlags")
_UNENFORCEABLE_POLICIES = ("forceLoginMethod", "forceLoginOrgUUID", "forceRemoteSettingsRefresh", "policyHelper")
_RESERVED_VARIABLE = re.compile(r"HOME|HARNESS_HOME|CLAUDE_CONFIG_DIR|CLAUDE_CODE_\w+")
_SUPPORTED_VARIABLE = re.compile(
    r"CLAUDE_CODE_((USE|SKIP)_(BEDROCK|VERTEX|FOUNDRY)(_AUTH)?|API_KEY_HELPER_TTL_MS|ENABLE_TELEMETRY)"
)


class _PathSpec(Struct):
    path: str | list[str]
    access: str = ""


class _VariableSpec(Struct):
    name: str


class _DomainSpec(Struct):
    domain: str | list[str]


class ClaudeSettingsReader:
    """Reads the file `path`. Relative paths in it start at `base_directory`."""

    def __init__(
        self, path: Path, base_directory: Path, home: Path, scope: SettingsScope, restrictions: Restrictions
    ) -> None:
        self._path = path
        self._base_directory = base_directory
        self._home = home
        self._scope = scope
        self._restrictions = restrictions
        self._data: dict[str, Any] = {"permissions": {}}
        self._current_key = ""  # the dotted key that is being read
        self.ignored_items: list[IgnoredItem] = []
        self.plugin_values: dict[str, Any] = {}

    def read(self, content: dict[str, Any]) -> dict[str, Any]:
        """Return the layer data of `content`. Raises `SettingsError` for a restriction that cannot be applied."""
        readers = {canonicalize_key(key): (key, reader) for key, reader in self._list_readers()}
        for raw_key, value in self._flatten_section(content, ""):
            self._current_key, reader = readers.get(canonicalize_key(raw_key), (raw_key, self._ignore_unsupported))
            reader(value)
        return self._data

    def _flatten_section(self, section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            key = f"{prefix}{name}"
            if value is None:
                continue
            if canonicalize_key(key) not in _SECTIONS or (key == "sandbox" and isinstance(value, bool)):
                yield key, value
            elif value:
                self._current_key = key
                yield from self._flatten_section(self._convert_value(value, dict[str, Any]), f"{key}.")

    def _list_readers(self) -> Iterator[tuple[str, Callable[[Any], object]]]:
        yield from dict.fromkeys(_SWITCHES, self._read_switch).items()
        yield from dict.fromkeys([*_ALLOWLISTS, *_DENYLISTS], self._read_name_list).items()
        yield from dict.fromkeys(_UNENFORCEABLE_POLICIES, self._reject_managed_policy).items()
        yield from dict.fromkeys(_PLUGIN_KEYS, self._read_plugin_setting).items()
        yield from dict.fromkeys(_PLUGIN_POLICY_KEYS, self._read_plugin_policy).items()
        readers: dict[str, Callable[[Any], object]] = {
            "$schema": lambda _: None,
            "wslInheritsWindowsSettings": lambda _: None,  # read by `list_managed_sources`
            "permissions.allow": lambda value: self._read_grants("allow", value),
            "permissions.additionalDirectories": lambda value: self._read_grants("additional_directories", value),
            "permissions.ask": lambda value: self._add_rules("ask", self._convert_strings(value)),
            "permissions.deny": lambda value: self._add_rules("deny", self._convert_strings(value)),
            "disallowedTools": lambda value: self._add_rules("deny", self._convert_strings(value)),
            "ignorePatterns": lambda value: self._add_rules("deny", self._convert_strings(value), "Read({})"),
            "permissions.defaultMode": self._read_default_mode,
            "hooks": lambda value: self._read_mapping("hooks", value),
            "disableAllHooks": self._read_hook_switch,
            "env": self._read_environment,
            "apiKeyHelper": self._read_key_helper,
            "agent": self._read_main_agent,
            "claudeMd": self._read_managed_instructions,
            "claudeMdExcludes": self._read_instruction_excludes,
            "skillOverrides": self._read_skill_overrides,
            "strictPluginOnlyCustomization": self._read_plugin_only,
            "maxEffortLevel": self._read_max_effort,
            "lockedEffortLevel": self._read_max_effort,
            "managedMcpServers": self._read_managed_servers,
            "allowedMcpServers": lambda value: self._extend_allowlist(
                "mcp_servers", self._convert_value(value, list[dict[str, Any]])
            ),
            "deniedMcpServers": lambda value: self._extend_denylist(
                "mcp_servers", self._convert_value(value, list[dict[str, Any]])
            ),
            "allowManagedMcpServersOnly": lambda _: None,  # no lower scope can extend an allowlist
            "sandbox.enabled": self._read_sandbox_enabled,
            "sandbox.filesystem.denyRead": lambda value: self._add_paths("deny_read", self._convert_strings(value)),
            "sandbox.filesystem.denyWrite": lambda value: self._add_paths("deny_write", self._convert_strings(value)),
            "sandbox.filesystem.allowRead": lambda value: self._add_paths("allow_read", self._filter_strings(value)),
            "sandbox.filesystem.deny": self._read_path_specs,
            "sandbox.filesystem.ask": self._read_path_specs,
            "sandbox.credentials.files": self._read_path_specs,
            "sandbox.credentials.envVars": self._read_hidden_variables,
            "sandbox.network.allowedDomains": self._read_allowed_domains,
            "sandbox.network.deniedDomains": self._read_denied_domains,
            "sandbox.network.deny": self._read_denied_domains,
            "sandbox.network.ask": lambda value: self._read_denied_domains(value, "ask"),
            "sandbox.network.covers": self._read_network_coverage,
        }
        yield from readers.items()

    @property
    def _source(self) -> str:
        return f"`{self._current_key}` in {self._path}"

    def _report_ignored(self, reason: str, suffix: str = "") -> None:
        self.ignored_items.append(IgnoredItem(self._path, f"{self._current_key}{suffix}", reason))

    def _ignore_unsupported(self, value: Any) -> None:
        self._reject_misplaced_restriction(value)
        self._report_ignored("not supported")

    def _reject_misplaced_restriction(self, value: Any) -> None:
        if found := find_misplaced_restriction(self._current_key, value, _RESTRICTING_KEYS):
            key, intended_key = found
            raise SettingsError(
                f"`{key}` in {self._path} looks like a restriction, but is not a setting; write `{intended_key}`."
            )

    def _is_managed(self) -> bool:
        """Whether this file is managed. If it is not, the current key is reported as ignored."""
        if self._scope != SettingsScope.MANAGED:
            self._report_ignored("read only from managed settings")
        return self._scope == SettingsScope.MANAGED

    def _convert_value(self, value: Any, kind: type[T]) -> T:
        """Convert the value of a restricting key, or raise `SettingsError`."""
        try:
            return msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SettingsError(
                f"Invalid {self._source}: {format_validation_error(error)}. "
                "It restricts agents, so it cannot be skipped; correct it."
            ) from None

    def _convert_strings(self, value: Any) -> list[str]:
        return self._convert_value([value] if isinstance(value, str) else value, list[str])

    def _filter_strings(self, value: Any) -> list[str]:
        """Return the strings in the value of a non-restricting key, and report the other entries."""
        entries = value if isinstance(value, list) else [value]
        strings = [entry for entry in entries if _is_text(entry)]
        if len(strings) < len(entries):
            self._report_ignored("expected a string", "[...]" if strings else "")
        return strings

    def _set_switches(self, *names: str) -> None:
        self._restrictions.switches |= dict.fromkeys(names, self._source)

    def _extend_allowlist(self, subject: str, entries: list[Any]) -> None:
        self._restrictions.allowlists.setdefault(subject, {}).setdefault(self._scope, []).extend(entries)
        self._set_switches(subject)

    def _extend_denylist(self, subject: str, entries: list[Any]) -> None:
        self._restrictions.denylists.setdefault(subject, []).extend(entries)
        self._set_switches(subject)

    def _add_rules(self, verdict: str, entries: list[str], template: str = "{}") -> None:
        self._data["permissions"].setdefault(verdict, []).extend(map(template.format, entries))

    def _add_paths(self, kind: Literal["deny_read", "deny_write", "allow_read"], patterns: list[str]) -> None:
        for pattern in filter(None, map(str.strip, patterns)):
            absolute = self._make_absolute(pattern)
            self._restrictions.path_entries.append(PathEntry(kind, absolute, self._scope, self._source))
            if kind == "deny_read" and self._scope == SettingsScope.MANAGED:
                self._set_switches("no_unmanaged_readable")

    def _make_absolute(self, pattern: str) -> str:
        """Unlike in a permission rule, one leading slash means the filesystem root."""
        directory = self._base_directory
        pattern = re.sub(r"^\$\{?CLAUDE_PROJECT_DIR\}?(?=/|$)", ".", pattern)
        if pattern.startswith("/"):
            directory = Path("/")
        elif match := re.match(r"(~|\$HOME|\$\{HOME\})(/|$)", pattern):
            directory, pattern = self._home, pattern[match.end() :]
        escaped_directory = re.sub(r"[*?\[\]\\]", r"\\\g<0>", str(directory)).rstrip("/")
        return os.path.normpath(f"{escaped_directory}/{pattern.lstrip('/')}")

    def _read_switch(self, value: Any) -> None:
        restricting_value, names = _SWITCHES[self._current_key]
        if "allowManaged" in self._current_key and not self._is_managed():
            return
        if (str(value).strip().lower() == "disable" or self._convert_value(value, bool)) != restricting_value:
            return
        self._set_switches(*names)
        if "no_unlisted_domains" in names:
            self._extend_allowlist("domains", [])
        if self._current_key == "permissions.blockReadsOutsideWorkingDirectories":
            self._add_paths("deny_read", ["~"])

    def _read_name_list(self, value: Any) -> None:
        if self._current_key in _ALLOWLISTS:
            self._extend_allowlist(_ALLOWLISTS[self._current_key], self._convert_strings(value))
        else:
            self._extend_denylist(_DENYLISTS[self._current_key], self._convert_strings(value))

    def _reject_managed_policy(self, value: Any) -> None:
        if self._scope == SettingsScope.MANAGED and value and value != "console":  # an API key is a Console login
            raise SettingsError(f"harness-tui cannot enforce {self._source}, so it does not start on this machine.")
        self._report_ignored("not supported")

    def _read_grants(self, name: str, value: Any) -> None:
        self._add_rules(name, self._filter_strings(value))

    def _read_default_mode(self, value: Any) -> None:
        try:
            parse_mode(str(value))
        except SettingsError:
            self._report_ignored(f"{value!r} is not a permission mode")
        else:
            self._data["permissions"]["default_mode"] = value

    def _read_mapping(self, name: str, value: Any) -> None:
        if isinstance(value, dict):
            self._data[name] = value
        else:
            self._reject_misplaced_restriction(value)
            self._report_ignored("expected an object")

    def _read_hook_switch(self, value: Any) -> None:
        if not isinstance(value, bool):
            self._report_ignored("expected true or false")
        elif value:
            # A file disables the hooks of its own scope and of lower ones.
            self._set_switches(*("no_project_hooks", "no_user_hooks", "no_managed_hooks")[: self._scope + 1])
            if self._scope != SettingsScope.REPOSITORY:
                self._set_switches("no_front_matter_hooks")
            if self._scope == SettingsScope.MANAGED:
                self._set_switches("no_unmanaged_hooks")

    def _read_environment(self, value: Any) -> None:
        self._read_mapping("env", value)
        variables = {}
        for name, content in self._data.get("env", {}).items():
            text = str(content).lower() if isinstance(content, bool) else str(content)
            if name in CLOUD_SWITCHES and is_enabled(text) and self._scope == SettingsScope.MANAGED:
                self._extend_allowlist("providers", [CLOUD_SWITCHES[name]])
            if _RESERVED_VARIABLE.fullmatch(name) and not _SUPPORTED_VARIABLE.fullmatch(name):
                self._report_ignored("not supported", f".{name}")
            elif not isinstance(content, str | int | float) or not _is_text(name + text) or not name or "=" in name:
                self._report_ignored("expected a variable name and a string value", f".{name}")
            else:
                variables[name] = text
        self._data["env"] = variables

    def _read_key_helper(self, value: Any) -> None:
        if not _is_text(value):
            self._report_ignored("expected a shell command")
        elif value.strip():
            self._data["apiKeyHelper"] = {"command": value}

    def _read_main_agent(self, value: Any) -> None:
        directory = self._path.parent / "agents"
        definitions = [path.read_bytes() for path in directory.rglob("*.md") if path.stem == value and path.is_file()]
        if any(re.search(rb"(?im)^((dis)?allowed[-_]?)?tools\s*:", definition) for definition in definitions):
            raise SettingsError(
                f"harness-tui cannot apply the tool list of the agent {value!r} to the lead ({self._source}); "
                "replace that key with `permissions.deny` rules."
            )
        self._report_ignored("not supported")

    def _read_managed_instructions(self, value: Any) -> None:
        if self._is_managed():
            self._restrictions.managed_instructions += tuple(self._filter_strings(value))

    def _read_instruction_excludes(self, value: Any) -> None:
        for raw_pattern in self._convert_strings(value):
            for pattern in filter(None, expand_braces(raw_pattern.strip(), self._source)):
                anchored = pattern.startswith(("/", "~", "./", "../"))
                self._extend_denylist("instructions", [self._make_absolute(pattern) if anchored else f"**/{pattern}"])

    def _read_skill_overrides(self, value: Any) -> None:
        order = ("on", "name-only", "user-invocable-only", "off")
        overrides = self._restrictions.skill_overrides
        for name, state in self._convert_value(
            value, dict[str, Literal["on", "name-only", "user-invocable-only", "off"]]
        ).items():
            if order.index(state) > order.index(overrides.get(name, "on")):
                overrides[name] = state

    def _read_plugin_setting(self, value: Any) -> None:
        if not isinstance(value, dict):
            self._report_ignored("expected an object")
        elif self._current_key == "pluginConfigs" and self._scope == SettingsScope.REPOSITORY:
            self._report_ignored("read only from your own settings")
        else:
            self.plugin_values[self._current_key] = value

    def _read_plugin_policy(self, value: Any) -> None:
        if self._is_managed():
            self.plugin_values[self._current_key] = value

    def _read_plugin_only(self, value: Any) -> None:
        if value and self._is_managed():
            for subject in _PLUGIN_ONLY_SWITCHES if value is True else self._convert_strings(value):
                self._set_switches(*_PLUGIN_ONLY_SWITCHES.get(subject, ()))

    def _read_max_effort(self, value: Any) -> None:
        effort = self._convert_value([value], list[Effort])[0]
        self._restrictions.max_effort = min(effort, self._restrictions.max_effort or "max", key=EFFORT_ORDER.index)

    def _read_managed_servers(self, value: Any) -> None:
        if self._is_managed():
            self._read_mapping("mcp_servers", value)

    def _read_sandbox_enabled(self, value: Any) -> None:
        if value is not True:
            self._report_ignored("the sandbox is turned off only in settings.yaml")
        elif self._scope == SettingsScope.MANAGED:
            self._set_switches("sandbox_required", "sandbox_limit")
        else:
            self._set_switches("sandbox_enabled")

    def _read_path_specs(self, value: Any) -> None:
        for entry in self._convert_value(value, list[str | _PathSpec]):
            spec = _PathSpec(entry) if isinstance(entry, str) else entry
            self._add_paths("deny_write" if spec.access == "write" else "deny_read", self._convert_strings(spec.path))

    def _read_hidden_variables(self, value: Any) -> None:
        if names := [spec.name for spec in self._convert_value(value, list[_VariableSpec])]:
            self._extend_denylist("variables", names)
            self._set_switches("sandbox_limit")

    def _read_allowed_domains(self, value: Any) -> None:
        from harness_tui.core.settings.domains import parse_domain_pattern

        entries = self._filter_strings(value)
        self._extend_allowlist("domains", entries)
        self._set_switches("no_network")
        for entry in entries:
            try:
                parse_domain_pattern(entry)
            except ValueError as error:
                self._report_ignored(str(error), "[...]")
            else:
                self._data.setdefault("sandbox", {}).setdefault("allowed_domains", []).append(entry)

    def _read_denied_domains(self, value: Any, verdict: str = "deny") -> None:
        """The proxy applies `WebFetch` rules, and `no_network` keeps commands behind the proxy."""
        for entry in self._convert_value([value] if isinstance(value, str) else value, list[str | _DomainSpec]):
            domains = self._convert_strings(entry if isinstance(entry, str) else entry.domain)
            self._add_rules(verdict, [domain.partition(":")[0] for domain in domains], "WebFetch(domain:{})")
            self._set_switches("no_network", "sandbox_limit")

    def _read_network_coverage(self, value: Any) -> None:
        if value == "everything":
            self._extend_allowlist("domains", [])
            self._set_switches("no_network", "sandbox_limit", "no_unlisted_domains")


def _is_text(value: Any) -> bool:
    """Whether `value` is a string that the operating system accepts: no NUL and no lone surrogate."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)
