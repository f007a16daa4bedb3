"""The variables that send each tool's traffic to the proxy, and the proxies in the user's tool configuration."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness_tui.core.host.local.git.config_files import read_config_text

_BYPASSED_HOSTS = "localhost,127.0.0.1,::1"  # the sandbox's own servers
_APPROVAL_TIMEOUT_SECONDS = "600"

DEFAULT_VARIABLES = {
    # These tools would give up within 30 s, while the user decides.
    **dict.fromkeys(
        ("UV_HTTP_TIMEOUT", "UV_HTTP_CONNECT_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "CARGO_HTTP_TIMEOUT"),
        _APPROVAL_TIMEOUT_SECONDS,
    ),
    # They retry a refusal like an outage.
    **dict.fromkeys(("npm_config_fetch_retries", "PIP_RETRIES", "CARGO_NET_RETRY", "UV_HTTP_RETRIES"), "1"),
    # An update check or telemetry would prompt for a host that the work does not need.
    **dict.fromkeys(("PIP_DISABLE_PIP_VERSION_CHECK", "NO_UPDATE_NOTIFIER", "NEXT_TELEMETRY_DISABLED"), "1"),
    "npm_config_update_notifier": "false",
}
"""For a command behind the proxy, unless the user has set them."""

_VARIABLES_BY_TOOL = {
    "npm": ("npm_config_https_proxy", "npm_config_proxy"),
    "cargo": ("CARGO_HTTP_PROXY",),
    "pip": ("PIP_PROXY",),
}
CONFIG_FILES_BY_TOOL = {
    "npm": ("$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", ".npmrc"),
    "cargo": ("$CARGO_HOME/config.toml", ".cargo/config.toml", ".cargo/config"),
    "pip": (
        *("$PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/pip/pip.conf", ".config/pip/pip.conf", ".pip/pip.conf"),
        *("Library/Application Support/pip/pip.conf", "/etc/pip.conf"),
    ),
    "git": ("$GIT_CONFIG_GLOBAL", ".gitconfig", "$XDG_CONFIG_HOME/git/config", ".config/git/config", "/etc/gitconfig"),
}
"""In order of precedence, relative to the home directory. A project's files are omitted: a command can write them."""

_PROXY_LINE_PATTERN = re.compile(r"""(?im)^[ \t]*(?:https-|http\.)?proxy[ \t]*[=:][ \t]*["']?([^\s"']+)""")
_GIT_SECTION_PATTERN = re.compile(r'\[http(?:\s+"([^"\n]*)")?\s*\]([^\[]*)', re.IGNORECASE)
_GIT_KEY_PREFIX = "git:"


def read_tool_proxies(env: Mapping[str, str], home: Path) -> dict[str, str]:
    """Return the proxy that each tool is configured with, by the tool's name or, for git, as `git:KEY`."""
    upper_case_env = {name.upper(): value for name, value in env.items()}
    proxies: dict[str, str] = {}
    for tool, names in CONFIG_FILES_BY_TOOL.items():
        text = read_config_files(names, env, home)
        values = [upper_case_env.get(name.upper(), "") for name in _VARIABLES_BY_TOOL.get(tool, ())]
        if tool == "git":
            for url, section in _GIT_SECTION_PATTERN.findall(text):
                for value in _PROXY_LINE_PATTERN.findall(section):
                    proxies.setdefault(f"{_GIT_KEY_PREFIX}http.{url}{'.' * bool(url)}proxy", value)
        else:
            values += _PROXY_LINE_PATTERN.findall(text)
        if value := next((each for each in values if each not in ("", "null", "false")), ""):
            proxies[tool] = value
    return proxies


def get_tool_proxy(tool_proxies: Mapping[str, str], tool: str) -> str:
    """Return the user's proxy for the `tool` part of a user name, which is a tool or an index, or ""."""
    matches = (value for index, (name, value) in enumerate(tool_proxies.items()) if tool in (name, str(index)))
    return next(matches, "")


def is_tool_proxy_variable(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)(npm_config|yarn|cargo|pip)_(https?[_-])?(no_?)?proxy", name))


def build_proxy_variables(
    route_id: str, address: str, tool_proxies: Mapping[str, str], env: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables for one command. `address` is `PASSWORD@HOST:PORT`.

    A tool prefers its own configuration to `https_proxy`, so that is overridden too. The user name then identifies
    the setting, and the proxy chains to its original value.
    """

    def format_url(tool: str = "") -> str:
        return f"http://{route_id}{'-' * bool(tool)}{tool}:{address}"

    variables = dict.fromkeys(("http_proxy", "https_proxy"), format_url()) | {"no_proxy": _BYPASSED_HOSTS}
    variables |= {name.upper(): value for name, value in variables.items()}
    variables |= dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), format_url("npm"))
    variables["npm_config_noproxy"] = _BYPASSED_HOSTS
    variables["GIT_HTTP_PROXY_AUTHMETHOD"] = "basic"
    for tool, names in _VARIABLES_BY_TOOL.items():
        if tool != "pip" or tool in tool_proxies:  # with PIP_PROXY, pip ignores no_proxy and REQUESTS_CA_BUNDLE
            variables |= dict.fromkeys(names, format_url(tool))
    count_text = env.get("GIT_CONFIG_COUNT", "")
    git_config_count = int(count_text) if count_text.isdecimal() else 0
    for index, name in enumerate(tool_proxies):
        if name.startswith(_GIT_KEY_PREFIX):
            variables[f"GIT_CONFIG_KEY_{git_config_count}"] = name.removeprefix(_GIT_KEY_PREFIX)
            variables[f"GIT_CONFIG_VALUE_{git_config_count}"] = format_url(str(index))
            git_config_count += 1
            variables["GIT_CONFIG_COUNT"] = str(git_config_count)
    return variables


def read_config_files(names: Iterable[str], env: Mapping[str, str], home: Path) -> str:
    """Return the text of the files `names`, which are relative to `home` or start with a variable of `env`."""
    return "\n".join(map(read_config_text, filter(None, (_expand_path(name, env, home) for name in names))))


def _expand_path(name: str, env: Mapping[str, str], home: Path) -> Path | None:
    if not name.startswith("$"):
        return home / name
    variable, _, rest = name[1:].partition("/")
    return home / env[variable] / rest if env.get(variable) else None
