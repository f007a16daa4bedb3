"""/hooks: which hooks are in effect, and which are not."""

from __future__ import annotations

import itertools

from harness_tui.core.api.hooks import HookInfo
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.features.trust.formatting import render_trust_items
from harness_tui.tui.rendering.blocks import DocumentPart, render_text
from harness_tui.tui.widgets.layout import render_section, render_with_marker

_EXAMPLE_YAML = """\
hooks:
  PreToolUse:
    - matcher: Bash(git push *)
      command: make test >&2 || exit 2"""


async def show_hooks(app: BaseApp, arguments: str) -> None:
    hooks = await app.engine.hooks.list_hooks()
    error_messages = await app.engine.hooks.list_errors()
    parts: list[DocumentPart] = (
        ["", *(render_with_marker("✗ ", "error", [error_message]) for error_message in error_messages)]
        if error_messages
        else []
    )
    for event in dict.fromkeys(hook.event for hook in hooks):
        parts += render_section(event, [_render_hook(hook) for hook in hooks if hook.event == event])
    if untrusted_items := [
        trust_item for trust_item in app.config.untrusted_items if trust_item.setting.startswith("hooks.")
    ]:
        parts += ["", render_text("Not trusted, so not running. You are asked again at the next start.", "warning")]
        for source, trust_items in itertools.groupby(untrusted_items, lambda trust_item: trust_item.source):
            parts += render_section(escape_control_chars(source), render_trust_items(trust_items, app.config.redact))
    description = "There are no hooks. A hook runs at a fixed point, and can block it. In .harness/settings.yaml:"
    empty_state: list[DocumentPart] = [
        description,
        "",
        render_text(_EXAMPLE_YAML, "code"),
        "",
        render_text("The manual's page on hooks lists the events.", "muted"),
    ]
    await app.show_dialog(DocumentViewer("Hooks", parts[1:] or empty_state))


def _render_hook(hook: HookInfo) -> DocumentPart:
    attributes = [
        hook.matcher,
        hook.condition and f"if {hook.condition}",
        hook.agent_type and f"in {hook.agent_type}",
        f"async {hook.handler_type}" if hook.is_async else hook.handler_type,
        f"{hook.timeout_seconds:g} s",
        hook.source,
    ]
    lines = [*render_text(escape_control_chars(hook.text)), *render_text(" · ".join(filter(None, attributes)), "muted")]
    return render_with_marker("● ", "success", lines)


COMMANDS = [Command("hooks", "List the hooks in effect", show_hooks)]
