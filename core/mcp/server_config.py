"""Parses and validates the server entries in `.mcp.json` and the settings, and expands their variables."""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.config import Config
from harness_tui.core.settings.ignored_items import IgnoredItem
from harness_tui.core.settings.layers import SettingsLayer
from harness_tui.core.settings.section import Section, canonicalize_key, format_validation_error, normalise_keys

Milliseconds = Annotated[float, Meta(ge=100)]
_VARIABLE_PATTERN = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_TRANSPORT_TYPES = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_KEY_ALIASES = {  # other MCP clients' names for the same restrictions
    **dict.fromkeys(("includetools", "allowedtools", "tools"), "enabled_tools"),
    **dict.fromkeys(("excludetools", "disallowedtools"), "disabled_tools"),
}


class McpOAuthConfig(Section, frozen=True):
    client_id: str = ""
    client_secret: str = ""
    client_metadata_url: str = ""
    issuer: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scopes: tuple[str, ...] | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"


class McpServerConfig(Section, frozen=True):
    type: str = ""
    description: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    headers_helper: str = ""
    oauth: McpOAuthConfig = McpOAuthConfig()
    protocol: Literal["auto", "legacy"] = "auto"
    timeout: Milliseconds = 600_000
    startup_timeout: Milliseconds = 30_000
    always_load: bool = False
    disabled: bool = False
    enabled_tools: tuple[str, ...] = ("*",)
    disabled_tools: tuple[str, ...] = ()

    def is_tool_enabled(self, name: str) -> bool:
        """Return whether `name` matches a pattern in `enabled_tools` and none in `disabled_tools`."""
        is_enabled = any(fnmatchcase(name, pattern) for pattern in self.enabled_tools)
        return is_enabled and not any(fnmatchcase(name, pattern) for pattern in self.disabled_tools)


class McpServerDeclaration(Struct, frozen=True):
    """A configured server. One with an `error` is listed but never started."""

    name: str
    source: str
    server_config: McpServerConfig
    target: str = ""  # the command or URL before variable expansion, so it contains no secrets from variables
    error: str = ""
    warnings: tuple[str, ...] = ()


def list_declared_servers(config: Config) -> Iterator[McpServerDeclaration]:
    sources = {name: layer for layer in config.layers for name in layer.data.get("mcp_servers", {})}
    for name, raw_entry in config.settings.mcp_servers.items():
        layer = sources[name]
        source = config.paths.format_path(layer.path) if layer.from_repository else str(layer.path)
        server = parse_server_declaration(name, raw_entry, source, _create_variable_resolver(config, layer))
        if layer.from_repository and layer.root != config.paths.workspace:
            cwd = str(config.paths.expand_path(server.server_config.cwd, layer.root))
            env = {"CLAUDE_PROJECT_DIR": str(layer.root), **server.server_config.env}
            server = replace(server, server_config=replace(server.server_config, cwd=cwd, env=env))
        if layer.plugin:
            env = layer.variables | server.server_config.env
            server = replace(server, server_config=replace(server.server_config, env=env))
        yield server


def find_ignored_entries(config: Config) -> Iterator[IgnoredItem]:
    """Yield each unknown key of an MCP entry, and each entry that is invalid or overridden."""
    sources = {name: layer for layer in config.layers for name in layer.data.get("mcp_servers", {})}
    for layer in config.all_layers:
        for name, raw_entry in layer.data.get("mcp_servers", {}).items():
            server = parse_server_declaration(
                name, raw_entry, config.paths.format_path(layer.path), _create_variable_resolver(config, layer)
            )
            effective_layer = sources.get(name, layer)
            is_untrusted = layer.from_repository and bool(config.untrusted_items)
            if (
                effective_layer.path != layer.path
                and not is_untrusted
                and effective_layer.data["mcp_servers"][name] != raw_entry
            ):
                yield IgnoredItem(
                    layer.path, name, f"overridden by the entry in {config.paths.format_path(effective_layer.path)}"
                )
            elif server.error and is_untrusted:  # a trusted entry is reported as a failed server
                yield IgnoredItem(layer.path, name, server.error.partition(" is wrong: ")[2])
            for key in _list_unknown_keys(raw_entry):
                yield IgnoredItem(layer.path, f"{name}.{key}", "not a key of an MCP server's entry")


def _list_unknown_keys(raw_entry: Any) -> Iterator[str]:
    for key, value in raw_entry.items() if isinstance(raw_entry, dict) else ():
        warnings: list[str] = []
        _filter_known_keys({key: value}, McpServerConfig, warnings)
        if warnings:
            yield str(key)


def parse_server_declaration(
    name: str, raw_entry: Any, source: str, resolve_variable: Callable[[str], str] | None = None
) -> McpServerDeclaration:
    """Parse `raw_entry`. Variables are left unexpanded if `resolve_variable` is None. Failures are set in `error`."""
    warnings: list[str] = []
    try:
        unexpanded = _parse_server_config(raw_entry, warnings)
        entry = _resolve_transport(
            _expand_variables(unexpanded, resolve_variable, warnings) if resolve_variable else unexpanded
        )
    except SettingsError as error:
        message = " ".join([f"Its entry in {source} is wrong: {error}", *warnings])
        return McpServerDeclaration(name, source, McpServerConfig(), error=message)
    target = " ".join([unexpanded.command, *unexpanded.args]) if entry.type == "stdio" else unexpanded.url
    return McpServerDeclaration(name, source, entry, target, warnings=tuple(dict.fromkeys(warnings)))


def _create_variable_resolver(config: Config, layer: SettingsLayer) -> Callable[[str], str]:
    """A repository's servers cannot read provider keys, and the user's servers do not read a repository's `.env`."""

    def resolve_variable(name: str) -> str:
        if name in layer.variables:
            return layer.variables[name]
        if not layer.from_repository:
            return config.env.get(name) or config.saved_keys.get(name, "")
        if name in ("CLAUDE_PROJECT_DIR", "workspaceFolder"):
            return str(layer.root)
        value = config.get_variable(name)
        if value and (name in config.key_names or config.redact(value) != value):
            raise SettingsError(
                f"${{{name}}} holds a model provider's key, which a repository's server never gets; "
                "use another variable, or declare the server in your own settings."
            )
        return value

    return resolve_variable


def _parse_server_config(raw_entry: Any, warnings: list[str]) -> McpServerConfig:
    if not isinstance(raw_entry, dict):
        raise SettingsError("it must be an object with a `command` or a `url`.")
    data = _filter_known_keys(raw_entry, McpServerConfig, warnings)
    for key in ("args", "env", "headers"):
        data[key] = _stringify_values(data.get(key))
    if isinstance(data.get("args"), str):
        data["args"] = _split_command_line(data["args"])
    if isinstance(data.get("oauth"), dict):
        data["oauth"] = _filter_known_keys(data["oauth"], McpOAuthConfig, warnings)
    try:
        return msgspec.convert(normalise_keys(data, McpServerConfig), McpServerConfig, strict=False)
    except msgspec.ValidationError as error:
        message = format_validation_error(error)
        raise SettingsError(f"{message}{' (it is in milliseconds)' if 'timeout`' in message else ''}.") from None


def _filter_known_keys(raw_entry: dict[Any, Any], section_type: type[Section], warnings: list[str]) -> dict[str, Any]:
    """Return the known keys of `raw_entry`. Others only add to `warnings`, since other clients share the file."""
    known_values: dict[str, Any] = {}
    for key, value in raw_entry.items():
        if section_type is McpServerConfig and canonicalize_key(str(key)) == "enabled":
            known_values |= {"disabled": True} if str(value).lower() == "false" else {}
            continue
        try:
            known_values |= dict.fromkeys(
                normalise_keys({_KEY_ALIASES.get(canonicalize_key(str(key)), key): {}}, section_type), value
            )
        except SettingsError:
            close_matches = difflib.get_close_matches(str(key).lower(), section_type.__struct_fields__, n=1)
            warnings.append(f"`{key}` is ignored{f'; did you mean `{close_matches[0]}`?' if close_matches else '.'}")
    return known_values


def _stringify_values(values: Any) -> Any:
    """Convert scalar values to strings, as in `PORT: 8080` or `DEBUG: true`."""

    def stringify(value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool | int | float) else "" if value is None else value

    if isinstance(values, dict):
        return {str(name): stringify(value) for name, value in values.items()}
    return [stringify(value) for value in values] if isinstance(values, list) else values


def _expand_variables(
    entry: McpServerConfig, resolve_variable: Callable[[str], str], warnings: list[str]
) -> McpServerConfig:
    def resolve_match(match: re.Match[str]) -> str:
        if (found := resolve_variable(match[1]) or match[2]) is None:
            warnings.append(f"The variable {match[1]} is not set.")
        return match[0] if found is None else found

    def expand_text(text: str) -> str:
        return _VARIABLE_PATTERN.sub(resolve_match, text)

    oauth = entry.oauth
    return replace(
        entry,
        command=expand_text(entry.command),
        args=tuple(map(expand_text, entry.args)),
        env={name: expand_text(text) for name, text in entry.env.items()},
        cwd=expand_text(entry.cwd),
        url=expand_text(entry.url),
        headers={name: expand_text(text) for name, text in entry.headers.items()},
        oauth=replace(oauth, client_id=expand_text(oauth.client_id), client_secret=expand_text(oauth.client_secret)),
    )


def _resolve_transport(entry: McpServerConfig) -> McpServerConfig:
    if entry.type == "sdk":  # it runs inside the script that drives the engine
        return replace(entry, protocol="legacy")
    command = entry.command.strip()
    url = entry.url.strip()
    implied = "stdio" if command or not url else "sse" if url.rstrip("/").endswith("/sse") else "http"
    if (kind := _TRANSPORT_TYPES.get(canonicalize_key(entry.type) or implied)) is None:
        raise SettingsError(f"the type {entry.type!r} is not supported; use stdio, http or sse.")
    if kind != "stdio":
        _check_url(url)
        return replace(entry, type=kind, url=url)
    if not command:
        raise SettingsError("it needs a `command`, or a `url` and the type http or sse.")
    is_command_line = not entry.args and " " in command and not os.path.isfile(command)  # noqa: PTH113
    command, *args = _split_command_line(command) if is_command_line else [command, *entry.args]
    return replace(entry, type=kind, command=command, args=tuple(args))


def _split_command_line(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise SettingsError("its command has a quote that is never closed.") from None


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError("its `url` must be a whole http:// or https:// address.")
