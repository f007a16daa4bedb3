"""Finds the hosts that a download is meant for: those on its command line, and its tool's own registries."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harness_tui.core.host.commands import ProcessStartError
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.sandbox.proxy.environment import CONFIG_FILES_BY_TOOL, read_config_files
from harness_tui.core.safety.shell.effects import parse_tool_invocation
from harness_tui.core.safety.shell.script import CommandPart
from harness_tui.core.settings.domains import canonicalize_host

Authority = tuple[str, int]

_QUERY_TIMEOUT_SECONDS = 30
_URL_PATTERN = re.compile(r"""(?i)https?://[^\s"',|]+""")
_ASSIGNMENT_PATTERN = re.compile(r"""\s*["']?([\w@.:-]+?)["']?\s*(?:=|:\s)""")
_REGISTRY_KEY_PATTERN = re.compile(r"(?i).*(registry|index([_-]url)?|find[_-]links)|url|goproxy|gosumdb")


class _RegistrySources(NamedTuple):
    """Where the user configures a tool's registries. A project's files are omitted: a command can write them."""

    variable_prefix: str = ""
    files: tuple[str, ...] = ()
    query: tuple[str, ...] = ()  # prints the configuration, with the tool's defaults


_NPM_SOURCES = _RegistrySources(
    "NPM_CONFIG_",
    CONFIG_FILES_BY_TOOL["npm"],
    ("npm", "config", "list", "--json", "--logs-max=0", "--no-update-notifier"),
)
_SOURCES_BY_PROGRAM = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), _NPM_SOURCES),
    **dict.fromkeys(("pip", "pip3"), _RegistrySources("PIP_", CONFIG_FILES_BY_TOOL["pip"])),
    "uv": _RegistrySources(
        "UV_", ("$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml", ".config/uv/uv.toml", "/etc/uv/uv.toml")
    ),
    "cargo": _RegistrySources("CARGO_", CONFIG_FILES_BY_TOOL["cargo"]),
    "go": _RegistrySources(query=("go", "env")),
}


class RegistryHosts:
    """Reads each tool's configuration once."""

    def __init__(self, executor: Executor, home: Path) -> None:
        self._executor = executor
        self._home = home
        self._authorities_by_sources: dict[_RegistrySources, set[Authority]] = {}
        self._lock = asyncio.Lock()

    async def list_authorities(self, part: CommandPart) -> set[Authority]:
        """Return the registries that the program of `part` uses outside any project."""
        if not (sources := _SOURCES_BY_PROGRAM.get(parse_tool_invocation(part)[0])):
            return set()
        async with self._lock:
            if sources not in self._authorities_by_sources:
                urls = _find_registry_urls(await self._read_configuration(sources))
                self._authorities_by_sources[sources] = _parse_authorities(urls)
        return self._authorities_by_sources[sources]

    async def _read_configuration(self, sources: _RegistrySources) -> str:
        env, prefix = self._executor.build_environment(), sources.variable_prefix
        texts = [f"{name}={value}" for name, value in env.items() if prefix and name.upper().startswith(prefix)]
        texts.append(await asyncio.to_thread(read_config_files, sources.files, env, self._home))
        if sources.query and (program := self._executor.find_program(sources.query[0])):
            with suppress(ProcessStartError):
                argv = (program, *sources.query[1:])
                result = await self._executor.run(argv, Path("/"), timeout=_QUERY_TIMEOUT_SECONDS)
                texts.append(result.stdout.decode(errors="replace"))
        return re.sub(r"""(?m)^GOSUMDB=["']?([\w-]+\.[\w.-]+)""", r"GOSUMDB=https://\1 ", "\n".join(texts))


def list_named_authorities(part: CommandPart) -> set[Authority]:
    """Return the hosts of the URLs among the arguments of `part`. For curl and wget, the scheme is optional."""
    urls = [url for argument in part.args for url in _URL_PATTERN.findall(argument)]
    if part.program in ("curl", "wget"):
        addresses = (argument for argument in part.args if re.match(r"\w[\w-]*\.[\w.:-]+(/|$)", argument))
        urls += (f"{scheme}://{address}" for address in addresses for scheme in ("http", "https"))
    return _parse_authorities(urls)


def _find_registry_urls(text: str) -> list[str]:
    """Return the URLs that INI, TOML, JSON or shell `text` assigns to a registry's key, also on continuation lines."""
    urls, key = [], ""
    for line in re.sub(r"(?m)(^|\s)[#;].*", "", text).splitlines():
        if match := _ASSIGNMENT_PATTERN.match(line):
            key = match[1]
        if _REGISTRY_KEY_PATTERN.fullmatch(key):
            urls += _URL_PATTERN.findall(line)
    return urls


def _parse_authorities(urls: Iterable[str]) -> set[Authority]:
    authorities = set()
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url)
            authorities.add((canonicalize_host(parts.hostname or ""), parts.port or (80, 443)[parts.scheme == "https"]))
    return authorities
