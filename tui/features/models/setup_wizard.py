"""The setup wizard: a provider, its URL and key, a model, and a test request. Esc goes back one step."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable
from typing import TypeVar

from textual.events import Key

from harness_tui.core.api.models import (
    DEFAULT_MODELS,
    PROVIDER_PRESETS,
    ModelInfo,
    ProviderPreset,
    complete_address,
    parse_context_window,
    validate_key,
    validate_url,
)
from harness_tui.core.errors import HarnessError
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.dialogs.base import NARROW_WIDTH, KeyHints
from harness_tui.tui.dialogs.fields import FieldsDialog
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.viewer import PagedDialog
from harness_tui.tui.rendering.blocks import DocumentParts, to_blocks
from harness_tui.tui.rendering.text import Line, wrap_line
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import render_with_marker

T = TypeVar("T")


def format_context_window(model_info: ModelInfo) -> str:
    return f"{model_info.window:,} tokens" if model_info.window else ""


class SetupWizard:
    def __init__(self, app: BaseApp) -> None:
        self._app = app

    async def run(self) -> str | None:
        """Return the saved model's spec, or None if the user cancels."""
        items = [PickerItem(service, service.title, _describe_location(service)) for service in PROVIDER_PRESETS]
        while service := await self._app.show_dialog(
            _SetupPicker("Set up · where does your model run?", items, accept_label="go on")
        ):
            error_message = ""
            while configured_service := await self._app.show_dialog(
                _ServiceDetailsDialog(service, self._has_environment_key(service), error_message)
            ):
                service = dataclasses.replace(configured_service, name=service.name)
                try:
                    if choice := await self._choose_model(configured_service):
                        model_id, context_window = choice
                        await self._app.engine.models.save_service(configured_service, model_id, context_window)
                        return f"{configured_service.name}:{model_id}"
                    error_message = ""
                except HarnessError as error:
                    error_message = (
                        str(error).replace(configured_service.key_name, "the key")
                        if configured_service.key
                        else str(error)
                    )
        return None

    def _has_environment_key(self, service: ProviderPreset) -> bool:
        """Return whether the environment has a key for `service`, which would override a saved one."""
        config = self._app.config
        return bool(service.api_key_site and (config.env.get(service.key_name) or config.dotenv.get(service.key_name)))

    async def _choose_model(self, service: ProviderPreset) -> tuple[str, int | None] | None:
        """Return the model's id and the context window that the user entered, or None if the user goes back."""
        models = self._app.engine.models
        model_infos = await self._run_with_progress(
            f"Asking {service.title} for its models…", models.list_service_models(service)
        )
        if model_infos is None:
            return None
        default_model_id = DEFAULT_MODELS.get(service.name)
        sorted_models = sorted(model_infos, key=lambda model_info: model_info.id != default_model_id)
        items = [
            PickerItem(o.id, o.id, "recommended" if o.id == default_model_id else format_context_window(o))
            for o in sorted_models
        ]
        empty_message = (
            "This server lists no models. Type the name of one, or go back if its address should end in /v1."
        )
        while model_id := await self._app.show_dialog(
            _SetupPicker(
                "Set up · which model?",
                items,
                empty_message=empty_message,
                accept_label="try",
                custom_value_factory=str,
            )
        ):
            test_request = models.try_service_model(service, model_id)
            if (outcome := await self._run_with_progress(f"Making a test call to {model_id}…", test_request)) is None:
                continue
            paths = self._app.config.paths
            storage_note = f"Your choice will be kept in {paths.format_path(paths.user_settings_file)}"
            storage_note += (
                f", and the key in {paths.format_path(paths.keys_file)}, which only you can read."
                if service.key
                else "."
            )
            summary: DocumentParts = [
                render_with_marker("✓ ", "success", [outcome.text]),
                [],
                [(storage_note, "muted")],
            ]
            if outcome.assumed_window is None:
                if await self._app.show_dialog(_SetupMessageDialog(summary, "start working")):
                    return model_id, None
            elif (window := await self._app.show_dialog(_WindowDialog(summary, outcome.assumed_window))) is not None:
                return model_id, window or None
        return None

    async def _run_with_progress(self, text: str, operation: Awaitable[T]) -> T | None:
        """Show `text` until `operation` finishes. Esc cancels it."""
        dialog = _SetupMessageDialog([text])
        task = asyncio.ensure_future(operation)
        dialog.run_operation("Waiting", asyncio.wait([task]))
        task.add_done_callback(lambda _: dialog.close())
        try:
            await self._app.show_dialog(dialog)
            return task.result() if task.done() else None
        finally:
            task.cancel()


def _describe_location(service: ProviderPreset) -> str:
    return "with an API key" if service.api_key_site else "on your machine" if service.url else "by its address"


class _SetupPicker(Picker[T]):
    preferred_width = NARROW_WIDTH
    escape_label = "back"


class _SetupMessageDialog(PagedDialog[bool]):
    preferred_width = NARROW_WIDTH
    escape_label = "back"

    def __init__(self, parts: DocumentParts, enter_label: str = "") -> None:
        super().__init__("Set up", parts)
        self._enter_label = enter_label

    def get_hints(self) -> KeyHints:
        return [("enter", self._enter_label)] if self._enter_label else []

    def process_key(self, key: Key) -> bool:
        if key.key == "enter" and self._enter_label:
            self.close(True)
        return super().process_key(key)


class _WindowDialog(FieldsDialog[int]):
    """Shows `summary` and asks for the context window. The result is 0 if the field is left empty."""

    escape_label = "back"

    def __init__(self, summary: DocumentParts, assumed_window: int) -> None:
        self._window = TextField("", placeholder=f"such as 32768 or 128k; {assumed_window:,} if left empty")
        super().__init__("Set up", {"Context window, in tokens": self._window})
        self._summary = to_blocks(summary)

    def render_body(self, width: int, height: int) -> list[Line]:
        rows = [*[row for block in self._summary for row in block.get_lines(width)][: max(height - 3, 0)], []]
        rows.append([("Context window, in tokens", "bold accent")])
        return rows + self.render_field(self._window, len(rows), width)

    def get_hints(self) -> KeyHints:
        return [("enter", "start working")]

    def process_key(self, key: Key) -> bool:
        if key.key != "enter":
            return super().process_key(key)
        try:
            self.close(parse_context_window(self._window.text) if self._window.text.strip() else 0)
        except HarnessError as error:
            self.error_message = str(error)
        return False


class _ServiceDetailsDialog(FieldsDialog[ProviderPreset]):
    escape_label = "back"

    def __init__(self, service: ProviderPreset, has_environment_key: bool, error_message: str) -> None:
        self._url = TextField(service.url, placeholder="such as localhost:8000 or https://example.com/v1")
        self._key = TextField(service.key, secret=True)
        if not service.api_key_site:
            fields = {"Address": self._url, "API key, if the server takes one": self._key}
        else:
            fields = {} if has_environment_key else {f"API key, from {service.api_key_site}": self._key}
        super().__init__(f"Set up · {service.title}", fields)
        self._service = service
        self._needs_key = bool(service.api_key_site) and not has_environment_key
        self.error_message = error_message
        self.focused_index = len(fields) - 1 if "refused the key" in error_message and fields else 0

    def render_body(self, width: int, height: int) -> list[Line]:
        return super().render_body(width, height) or wrap_line(
            [(f"The key in {self._service.key_name} will be used.", "")], width
        )

    def get_hints(self) -> KeyHints:
        return [("enter", "go on"), *super().get_hints()]

    def process_key(self, key: Key) -> bool:
        if key.key == "enter" and self.focused_index < len(self.fields) - 1:
            self.focused_index += 1
        elif key.key == "enter":
            self._submit_details()
        return super().process_key(key)

    def _submit_details(self) -> None:
        try:
            url = validate_url(complete_address(self._url.text), "chat", "That")
            key = validate_key(self._key.text.strip(), "The key")
            if self._needs_key and not key:
                raise HarnessError(f"{self._service.title} needs a key; paste it here.")
        except HarnessError as error:
            self.error_message = str(error)
        else:
            self.close(dataclasses.replace(self._service.copy_with_url(url), key=key))
