"""Builds the environment of a sandboxed command."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from harness_tui.core.safety.sandbox.proxy.environment import DEFAULT_VARIABLES, is_tool_proxy_variable
from harness_tui.core.settings.safety import SandboxSettings

_CREDENTIAL_VARIABLES = frozenset({"SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "GOOGLE_APPLICATION_CREDENTIALS"})
_GIT_CONFIG_DEFAULTS = {"GIT_CONFIG_KEY_": "harness.hidden", "GIT_CONFIG_VALUE_": ""}
"""git fails if a variable that GIT_CONFIG_COUNT covers is missing, so these are replaced instead of removed."""

_PROXY_VARIABLE_PATTERN = re.compile(r"(https?|all|ftp)_proxy", re.IGNORECASE)


def build_sandbox_environment(
    env: Mapping[str, str], settings: SandboxSettings, temp_directory: Path
) -> dict[str, str]:
    """Return `env` without credentials, and with the sandbox's own variables."""
    retained = {}
    for name, value in env.items():
        if f"${name}" in settings.readable or _is_safe_variable(name, value, settings.network):
            retained[name] = value
        elif (default := _GIT_CONFIG_DEFAULTS.get(name.rstrip("0123456789"))) is not None:
            retained[name] = default
    return (
        ({} if settings.network else DEFAULT_VARIABLES)
        | retained
        | {"TMPDIR": str(temp_directory), "GIT_OPTIONAL_LOCKS": "0", "HARNESS_SANDBOX": "1"}
    )


@lru_cache(1024)
def _is_safe_variable(name: str, value: str, has_network: bool) -> bool:
    """A proxy passes only with `sandbox.network`, and then even with its password, which is redacted from output."""
    from harness_tui.core.credentials.assignments import find_secret_values  # the start-up probe imports this module

    if _PROXY_VARIABLE_PATTERN.fullmatch(name) or is_tool_proxy_variable(name):
        return has_network
    return name not in _CREDENTIAL_VARIABLES and not find_secret_values(name, value)
