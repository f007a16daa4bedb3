"""The ways in which an editor can have the user set up a key. The key itself never passes through the editor."""

import sys

from acp import schema

TERMINAL_METHOD_ID = "login"
MANUAL_METHOD_ID = "saved-key"
LOGIN_HINT = "Run `harness-tui acp --login` in a terminal."


def list_auth_methods(
    capabilities: schema.ClientCapabilities | None,
) -> list[schema.TerminalAuthMethod | schema.AuthMethodAgent]:
    """Return the methods for a client. The terminal method may be offered only to one that has declared it."""
    name = "Set up a provider and its key"
    manual_method = schema.AuthMethodAgent(
        id=MANUAL_METHOD_ID, name="Use a saved key", description=f"{LOGIN_HINT} Then choose this."
    )
    if capabilities and capabilities.auth and capabilities.auth.terminal:
        return [schema.TerminalAuthMethod(id=TERMINAL_METHOD_ID, name=name, args=["--login"]), manual_method]
    if capabilities and (capabilities.field_meta or {}).get("terminal-auth"):  # Zed's form, from before the standard
        command = {"command": sys.executable, "args": ["-P", "-m", "harness_tui", "acp", "--login"], "label": name}
        meta = {"terminal-auth": command}
        return [schema.AuthMethodAgent(id=TERMINAL_METHOD_ID, name=name, field_meta=meta), manual_method]
    return [manual_method]
