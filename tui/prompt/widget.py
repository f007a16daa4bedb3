"""The prompt widget."""

from __future__ import annotations

from textual import events
from textual.geometry import Offset

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.history import PromptHistory
from harness_tui.tui.prompt.image_paste import ImagePaster
from harness_tui.tui.prompt.menu import CompletionMenu
from harness_tui.tui.prompt.prompt_field import PromptField
from harness_tui.tui.prompt.submission import is_shell_command, submit_prompt, withdraw_queued_message
from harness_tui.tui.rendering.text import Line, prefix_rows
from harness_tui.tui.state import LEAD
from harness_tui.tui.widgets.canvas import Canvas, Frame


class Prompt(Canvas):
    DEFAULT_CSS = "Prompt { height: auto; }"
    has_auto_height = True

    def __init__(self, app: BaseApp) -> None:
        super().__init__()
        self.field = PromptField()
        self._image_paster = ImagePaster(app, self.field, self._handle_text_changed)
        self.menu = CompletionMenu(app, self.repaint)
        self.history = PromptHistory(app.config.paths.project / "history.jsonl", lambda text: app.config.redact(text))
        self._recalled_text: str | None = None  # the field's text after the last history step

    @property
    def text(self) -> str:
        """The text with paste placeholders expanded."""
        return self.field.expanded_text

    @text.setter
    def text(self, text: str) -> None:
        self.field.expanded_text = text
        self._handle_text_changed()
        self.menu.close()

    @property
    def is_empty(self) -> bool:
        return not self.field.text

    @property
    def history_entries(self) -> list[str]:
        return self.history.entries

    def insert_text(self, text: str) -> None:
        self.field.paste_text(text)
        self._handle_text_changed()

    def paste_text(self, text: str) -> None:
        self.harness_app.main_screen.focus_prompt()
        if not self._image_paster.handle_paste(text):
            self.insert_text(text)

    def process_menu_key(self, key: events.Key) -> bool:
        """Offer `key` to the completion menu, and return whether it was consumed."""
        if not self.menu.options:
            return False
        if key.key in ("up", "down"):
            self.menu.cursor.process_key(key.key)
        elif key.key == "escape":
            self.menu.close()
        elif key.key == "tab" or (key.key == "enter" and self.menu.accepts_enter):
            option, end = self.menu.selected_option, self.field.cursor
            self.field.replace(end - len(self.menu.token), end, option.text + ("" if option.text[-1] == "/" else " "))
            self._handle_text_changed()
            return not (key.key == "enter" and option.text[0] == "/" and option.hint[:1] in ("", "["))
        else:
            return False
        self.repaint()
        return True

    def process_key(self, key: events.Key) -> bool:
        field, cursor_index = self.field, self.field.cursor
        if key.key == "enter" and field.text[:cursor_index].endswith("\\"):
            field.replace(cursor_index - 1, cursor_index, "\n")
        elif key.key == "enter":
            self.submit()
        elif key.key == "ctrl+v":
            self._image_paster.paste_clipboard_image()
        elif key.key == "up" and not field.text and self._has_queued_message:
            self.harness_app.spawn_task(withdraw_queued_message(self.harness_app))
        elif key.key in ("up", "down"):
            if (field.text == self._recalled_text and cursor_index == len(field.text)) or not field.process_key(key):
                self._recall_history(1 if key.key == "up" else -1)
        elif not field.process_key(key):
            return False
        self._handle_text_changed()
        return True

    def submit(self) -> None:
        if text := self.text.strip():
            display_text = self.field.text.strip()
            load_images = self._image_paster.take_image_loader()
            self.text = ""
            self._recalled_text = None
            self.history.add(text)
            self.harness_app.spawn_task(
                submit_prompt(self.harness_app, text, "" if display_text == text else display_text, load_images)
            )

    def restore_text(self, text: str) -> None:
        """Insert unsent `text` before whatever the user has typed since."""
        self.text = "\n".join(filter(None, (text, self.field.text)))

    def clear(self) -> None:
        """Empty the prompt, and keep its text in the in-memory history."""
        self.history.add(self.text, persist=False)
        self.text = ""
        self._recalled_text = None

    def save_draft(self) -> None:
        """Store the unsent text in the history, where Up finds it in the next session."""
        if self.text.strip():
            self.history.add(self.text)

    def draw_rows(self, width: int, height: int) -> list[Line]:
        app = self.harness_app
        menu = self.menu.draw(width, max(height // 2 - 3, 1))
        menu += [[("─" * width, "faint")]] if menu else []
        rows = self.field.draw(width - 2, max(min(height // 3, 12), 1), self._has_input_focus)
        if self._has_input_focus and self.outer_size.width:
            app.cursor_position = self.region.offset + Offset(4, 1 + len(menu)) + Offset(*self.field.cursor_cell)
        return menu + prefix_rows(rows, [("› ", "bold accent" if self._has_input_focus else "faint")])

    def get_frame(self) -> Frame:
        target, shell = self.harness_app.main_screen.target_agent, is_shell_command(self.field.text.lstrip())
        title = [("shell", "bold warning")] if shell else [] if target == LEAD else [(f"to {target}", "bold accent")]
        return Frame(title, "faint" if not self._has_input_focus else "warning" if shell else "accent")

    def on_resize(self) -> None:
        self.repaint()  # the terminal's cursor must follow

    def on_click(self, event: events.Click) -> None:
        self.harness_app.main_screen.focus_prompt()

    @property
    def _has_input_focus(self) -> bool:
        return self.harness_app.main_screen.active_panel is None and self.harness_app.is_main_screen_active

    @property
    def _has_queued_message(self) -> bool:
        return any(
            each.origin == "user"
            for each in self.harness_app.state.get_agent(self.harness_app.main_screen.target_agent).queued_messages
        )

    def _handle_text_changed(self) -> None:
        self.menu.update_token(self.field.text, self.field.cursor)
        self.harness_app.pending_requests.open_next_if_idle()
        self.repaint()

    def _recall_history(self, step_count: int) -> None:
        """Move `step_count` entries back in the history. An edited entry becomes the draft."""
        if self.field.text != self._recalled_text:
            self.history.begin_navigation(self.text)
        if (entry := self.history.move_offset(step_count)) is not None:
            self.text = entry
            self._recalled_text = self.field.text if self.history.offset else None
