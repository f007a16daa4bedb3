"""Decisions that the user pins, which are sent verbatim to every agent in the session."""

from harness_tui.core.agent.lifecycle import ContextProvider
from harness_tui.core.agent.session import Session
from harness_tui.core.agent.slash_commands import SlashCommand, SlashCommandRegistry
from harness_tui.core.errors import HarnessError
from harness_tui.core.team.tasks import validate_required_text

MAX_PINS = 100
MAX_PIN_LENGTH = 10_000
PIN_COMMAND_DESCRIPTION = "Set a decision that every agent gets word for word"


class PinnedDecisions:
    def __init__(self, session: Session, slash_commands: SlashCommandRegistry) -> None:
        self._session = session
        self._set_pins(session.load_value("pins", tuple[str, ...], ()))
        self.context_provider = ContextProvider("the user's pinned decisions", lambda agent: self._context_text)
        slash_commands.register_commands(
            "pins", [SlashCommand("pin", PIN_COMMAND_DESCRIPTION, "TEXT", self._handle_pin_command)]
        )

    def add(self, text: str) -> None:
        """Pin `text`. Raises `HarnessError` if it is empty or too long, or `MAX_PINS` is reached."""
        text = self._session.config.redact(validate_required_text(text.strip(), "pin", MAX_PIN_LENGTH))
        if len(self.texts) >= MAX_PINS:
            raise HarnessError(
                f"There are {MAX_PINS} pins already, which is the limit; /pin lets you remove some.", "limit_exceeded"
            )
        with self._session.store.transaction():
            self._session.mark_updated(f"/pin {text}")
            self._save_pins(tuple(dict.fromkeys((*self.texts, text))))
            self._session.lead.add_notice(f"Pinned for every agent: {text}", "success")

    def remove(self, text: str) -> None:
        self._save_pins(tuple(pin for pin in self.texts if pin != text))

    async def _handle_pin_command(self, text: str) -> None:
        self.add(text)

    def _save_pins(self, pins: tuple[str, ...]) -> None:
        self._session.save_value("pins", pins)
        self._session.store.call_after_commit(lambda: self._set_pins(pins))

    def _set_pins(self, pins: tuple[str, ...]) -> None:
        self.texts = pins
        heading = "The user pinned these decisions, in these words. They bind every agent, and this is the whole list:"
        self._context_text = "\n- ".join((heading, *pins)) if pins else ""
