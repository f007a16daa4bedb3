"""Asks whether to trust a repository's settings."""

from __future__ import annotations

import asyncio
import itertools

from harness_tui.core.settings.config import Config
from harness_tui.core.text import escape_control_chars
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.choice import ChoiceDialog
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.features.trust.formatting import render_trust_items
from harness_tui.tui.rendering.blocks import DocumentPart, DocumentParts
from harness_tui.tui.rendering.text import Line
from harness_tui.tui.widgets.layout import render_section


async def ask_trust(app: BaseApp) -> Config:
    """Return the configuration with trust granted, or unchanged if the user declines."""
    return (
        await asyncio.to_thread(app.config.grant_trust)
        if await app.show_dialog(_TrustDialog(app.config))
        else app.config
    )


class _TrustDialog(ChoiceDialog[bool]):
    heading = "Trust this directory?"

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config

    def build_content(self) -> DocumentParts:
        directory = escape_control_chars(str(self._config.paths.workspace))
        parts: list[DocumentPart] = [
            [(directory, "bold"), (" brings settings that run commands, allow tools or name servers.", "")]
        ]
        for source, trust_items in itertools.groupby(
            self._config.untrusted_items, lambda trust_item: trust_item.source
        ):
            parts += render_section(escape_control_chars(source), render_trust_items(trust_items, self._config.redact))
        return parts

    def render_footer(self) -> list[Line]:
        return [[("They have no effect unless you agree, and a change to them asks again.", "muted")]]

    def get_choices(self) -> list[Choice]:
        return [Choice("y", "trust", lambda: self.close(True)), Choice("n", "go on without them", self.close)]

    def handle_ctrl_c(self) -> None:
        self.harness_app.exit()
