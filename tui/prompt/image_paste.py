"""Turns a pasted path or the clipboard's image into a label in the prompt, and loads the images to send."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from harness_tui.core.errors import HarnessError, get_error_code
from harness_tui.core.models.messages import Image
from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.external_programs import build_child_environment
from harness_tui.tui.prompt.image_labels import MAX_IMAGES, find_pasted_images
from harness_tui.tui.prompt.prompt_field import PromptField
from harness_tui.tui.prompt.submission import ImageLoader, is_shell_command
from harness_tui.tui.terminal.keys import sanitize_paste


class ImagePaster:
    """An image is read as soon as it is pasted, since macOS deletes a dragged screenshot within seconds."""

    def __init__(self, app: BaseApp, field: PromptField, on_text_changed: Callable[[], None]) -> None:
        self._app = app
        self._field = field
        self._on_text_changed = on_text_changed
        self._loaded_images: dict[Path, Image] = {}

    def handle_paste(self, text: str) -> bool:
        """Return whether `text` stood for images. Some terminals paste an empty text for a clipboard's image."""
        if not text:
            self.paste_clipboard_image(is_quiet=True)
            return True
        field = self._field
        if is_shell_command(field.text.lstrip()) or field.text.endswith(("@", '@"', "`"), 0, field.cursor):
            return False
        text = sanitize_paste(text)
        if paths := find_pasted_images(text, self._resolve_path):
            self._insert_images(paths, text)
        return bool(paths)

    def paste_clipboard_image(self, is_quiet: bool = False) -> None:
        """With `is_quiet`, nothing is shown if there is no image."""
        self._app.spawn_task(self._insert_clipboard_image(is_quiet))

    def take_image_loader(self) -> ImageLoader | None:
        """Return a loader of the images whose labels the prompt has now, or None if it has none."""
        paths = self._field.images.list_paths(self._field.text)
        loaded_images, self._loaded_images = self._loaded_images, {}

        async def load_images() -> list[Image]:
            if len(paths) > MAX_IMAGES:
                raise HarnessError(f"A message takes {MAX_IMAGES} images, and this has {len(paths)}.", "limit_exceeded")
            return [loaded_images.get(path) or await self._load_image(path) for path in paths]

        return load_images if paths else None

    def _resolve_path(self, raw_path: str) -> Path:
        from harness_tui.core.api.files import resolve_pasted_path

        return resolve_pasted_path(self._app.config.paths, raw_path)

    def _insert_images(self, paths: Sequence[Path], pasted_text: str = "") -> None:
        self._field.insert_images(paths, pasted_text)
        self._on_text_changed()
        for path in paths:
            self._loaded_images.pop(path, None)
            self._app.spawn_task(self._preload_image(path))

    async def _insert_clipboard_image(self, is_quiet: bool) -> None:
        from harness_tui.tui.prompt.clipboard_image import save_clipboard_image

        app = self._app
        save_image = partial(save_clipboard_image, app.config.paths.output_directory, build_child_environment(app))
        try:
            path = await asyncio.to_thread(save_image)
        except HarnessError:
            if is_quiet:
                return
            raise
        if path:
            self._insert_images([path])
        elif not is_quiet:
            app.status_line.flash_message("The clipboard has no image")

    async def _preload_image(self, path: Path) -> None:
        """If the image cannot be attached, its label becomes its path."""
        field = self._field
        try:
            self._loaded_images[path] = await self._load_image(path)
        except HarnessError:
            label = field.images.create_label(path)
            if (start := field.text.find(label)) < 0:  # the message was sent meanwhile, which reports the error
                return
            cursor = field.cursor
            field.replace(start, start + len(label), str(path))
            field.cursor = cursor + (len(str(path)) - len(label)) * (cursor > start)
            self._on_text_changed()
            raise

    async def _load_image(self, path: Path) -> Image:
        await self._app.session_ready.wait()
        try:
            return await self._app.engine.agents.load_image(path)
        except (HarnessError, OSError) as error:
            raise HarnessError(f"{path.name} was not attached: {error}", get_error_code(error)) from None
