"""Environment variables from the process, the settings' `env`, the project's `.env` and the user's saved keys."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from harness_tui.core.settings.files import read_text
from harness_tui.core.settings.ignored_items import IgnoredItem

KEY_VARIABLE_BY_SERVER = {
    "ANTHROPIC_BASE_URL": "ANTHROPIC_API_KEY",
    "OPENAI_BASE_URL": "OPENAI_API_KEY",
    "BASE_URL": "API_KEY",
}
"""Each variable that names a server, and the one that holds its key."""

KEY_VARIABLES = (*KEY_VARIABLE_BY_SERVER.values(), "ANTHROPIC_AUTH_TOKEN")
ACCOUNT_VARIABLES = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
MODEL_VARIABLES = (
    *("MODEL", "FALLBACK_MODEL_ID", "ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("SONNET", "OPUS", "HAIKU", "FABLE")),
)
PROVIDER_VARIABLES = (*KEY_VARIABLE_BY_SERVER, *KEY_VARIABLES, *ACCOUNT_VARIABLES, *MODEL_VARIABLES)
CLOUD_SWITCHES = {f"CLAUDE_CODE_USE_{name.upper()}": name for name in ("bedrock", "vertex", "foundry")}
"""Each of Claude Code's variables that selects a cloud, and the name of that built-in provider."""


def is_enabled(value: str) -> bool:
    return value.strip().lower() in ("1", "true", "yes", "on")


def export_variables(env: Mapping[str, str], prefixes: tuple[str, ...]) -> None:
    """Copy the variables of `env` that start with one of `prefixes` to `os.environ`, where a library reads them."""
    os.environ.update({k: v for k, v in env.items() if k.startswith(prefixes) and os.environ.get(k) != v})


def read_dotenv(path: Path, ignored_items: list[IgnoredItem] | None = None) -> dict[str, str]:
    """Return the variables in `path`. Values are literal, or a repository could send the user's to its server.

    An invalid line that mentions a key, a model or a server is appended to `ignored_items`.
    """
    if not (text := read_text(path)):
        return {}
    from dotenv.parser import parse_stream

    pairs = list(parse_stream(io.StringIO(text)))
    for pair in pairs:
        is_invalid = pair.error or (pair.key and pair.value is None)
        name = re.search(r"\w*(API_KEY|AUTH_TOKEN|BASE_URL|MODEL)\b", pair.original.string, re.IGNORECASE)
        if is_invalid and name and ignored_items is not None:
            ignored_items.append(IgnoredItem(path, name[0], "expected a line of the form NAME=value"))
    return {pair.key.upper(): pair.value.strip() for pair in pairs if pair.key and pair.value and pair.value.strip()}


def filter_app_variables(dotenv: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `dotenv` that configure harness-tui, without a web app's own `BASE_URL` or `API_KEY`."""
    values = dict(dotenv)
    merged = {**values, **env}
    has_vendor = "ANTHROPIC_API_KEY" in merged or "OPENAI_API_KEY" in merged
    is_complete_provider = {"BASE_URL", "API_KEY", "MODEL"} <= (values if has_vendor else merged).keys()
    if not is_complete_provider:
        values.pop("BASE_URL", None)
        values.pop("API_KEY", None)
    return values


def list_dotenv_servers(dotenv: Mapping[str, str], env: Mapping[str, str]) -> list[str]:
    """Return the server variables that `dotenv` sets and `env` does not override."""
    return [name for name in KEY_VARIABLE_BY_SERVER if name in dotenv and name not in env]


def list_server_variables(servers: Collection[str]) -> set[str]:
    """Return `servers` with their key and model variables, none of which may be sent to another server."""
    token = ["ANTHROPIC_AUTH_TOKEN"] if "ANTHROPIC_BASE_URL" in servers else []
    return (
        {*servers, *(KEY_VARIABLE_BY_SERVER[name] for name in servers), *token, *MODEL_VARIABLES} if servers else set()
    )
