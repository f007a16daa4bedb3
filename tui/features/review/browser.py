"""The read-only part of the review screen: layout, navigation, search, context and the editor."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from textual.events import Click, Key

from harness_tui.core.api.review import CommentSide, ReviewRequest
from harness_tui.core.errors import HarnessError
from harness_tui.core.merge.review_feedback import format_patch_path
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.dialogs.base import WIDE_WIDTH, KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.full_screen import FullScreenDialog
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.viewer import DocumentViewer
from harness_tui.tui.external_programs import copy_to_clipboard, open_in_editor
from harness_tui.tui.features.review.file_view import Geometry
from harness_tui.tui.features.review.header import (
    format_line_counts,
    format_patch_size,
    format_task_facts,
    render_notice,
)
from harness_tui.tui.features.review.keys import REVIEW_KEY_HELP
from harness_tui.tui.features.review.patch_view import PatchView, parse_and_order
from harness_tui.tui.features.review.row_renderer import format_status_marker
from harness_tui.tui.features.review.viewport import Position
from harness_tui.tui.rendering.text import Line, fit, join_lines, justify_line, measure_line, pad_line
from harness_tui.tui.terminal.keys import get_typed_text
from harness_tui.tui.widgets.field import TextField
from harness_tui.tui.widgets.layout import render_key_table, render_section

T = TypeVar("T")
RequestLoader = Callable[[], Awaitable[ReviewRequest]]
KeyActions = dict[str, Callable[[], object]]
"""Maps space-separated keys to their action. A key is the character that it types, or else its name."""

_MIN_SIDEBAR_SCREEN_WIDTH = 110
_MIN_SPLIT_WIDTH = 150  # of the diff; below this it starts unified
_CONTEXT_STEP_LINES = 10


class PatchBrowser(FullScreenDialog[T]):
    can_edit = True

    def __init__(self, title: str, source: ReviewRequest | RequestLoader, empty_message: str = "No changes.") -> None:
        """A `source` that is a loader is called after the screen opens, and again after the editor closes."""
        super().__init__(title)
        self.request = ReviewRequest("", "", "")
        self.is_loaded = False
        self.is_incremental = False
        self.whole_view: PatchView | None = None  # None if the patch is empty
        self.diff_origin = (0, 0)  # the body cell at which the diff starts
        self._incremental_view: PatchView | None = None
        self._title = title
        self._source = source
        self._empty_message = empty_message
        self._size_line: dict[PatchView, Line] = {}
        self._split_choice: bool | None = None  # None follows the width
        self._sidebar_choice: bool | None = None
        self._search_field: TextField | None = None  # set while the user types a query
        self._search_origin: Position = (0, 0)
        self._query = ""

    @property
    def view(self) -> PatchView | None:
        return self._incremental_view if self.is_incremental else self.whole_view

    def on_mount(self) -> None:
        self.load_content("Comparing files", self._load_patches())

    async def prepare_request(self, request: ReviewRequest) -> None:
        """Load what a subclass needs before `request` is first displayed."""

    def handle_view_changed(self) -> None:
        """Called after `view` is replaced."""

    def format_progress(self) -> list[Line]:
        """Return header items to show before the patch's size."""
        return []

    def render_footer(self, width: int, top: int, max_rows: int) -> list[Line]:
        """Return at most `max_rows` rows to show below the diff. The body has `top` rows if there are none."""
        if self._search_field is None:
            return []
        field = self.render_field(self._search_field, top - 1, width - 20)[0]
        return [justify_line([("/ ", "accent"), *field[1:]], self._format_match_count(), width)]

    def render_body(self, width: int, height: int) -> list[Line]:
        if not self.is_loaded:
            return []
        self.mark_displayed()
        header = self._render_header(width, height)
        footer = self.render_footer(width, height, height // 2)
        height = max(height - len(header) - len(footer), 1)
        if view := self.view:
            rows = self._render_columns(view, width, height, len(header))
        else:
            message = "Nothing has changed since the last review." if self.is_incremental else self._empty_message
            rows = [*[[]] * (height // 2 - 1), [(message.center(width), "muted")]]
            self.scroll_fraction = None
        return [*header, *rows, *[[]] * (height - len(rows)), *footer]

    def get_hints(self) -> KeyHints:
        if self._search_field:
            return [("enter", "done"), ("esc", "cancel")]
        if self._query:
            return [("n", "next match"), ("N", "previous"), ("esc", "clear search")]
        return self.get_pending_choice_hints() or [*self.get_action_hints(), *self._get_navigation_hints()]

    def get_action_hints(self) -> KeyHints:
        return []

    def get_frame_hints(self) -> KeyHints:
        return [] if self._search_field else [("?", "keys")]

    def get_screen_actions(self) -> KeyActions:
        """Return the actions that also work when the patch is empty."""
        return {"? f1": self._show_help, "q": self.close, "i": self.toggle_incremental, "!": self._show_notice}

    def get_view_actions(self, view: PatchView) -> KeyActions:
        viewport = view.viewport
        return {
            "j down": partial(viewport.move_cursor, 1),
            "k up": partial(viewport.move_cursor, -1),
            "space pagedown": partial(viewport.scroll_page, 1),
            "b pageup": partial(viewport.scroll_page, -1),
            "ctrl+d": partial(viewport.scroll_page, 1, 0.5),
            "ctrl+u": partial(viewport.scroll_page, -1, 0.5),
            "g home": partial(view.go_to_file, 0),
            "G end": view.go_to_end,
            "]": partial(self._go_to_hunk, view, 1),
            "[": partial(self._go_to_hunk, view, -1),
            "} right tab": partial(view.go_to_file, viewport.cursor[0] + 1),
            "{ left shift+tab": partial(view.go_to_file, viewport.cursor[0] - 1),
            "n": partial(view.go_to_match, 1) if self._query else partial(self._go_to_hunk, view, 1),
            "N p": partial(view.go_to_match, -1) if self._query else partial(self._go_to_hunk, view, -1),
            "/": partial(self._start_search, view),
            "f": lambda: self.run_operation("Working", self._pick_file(view)),
            "s": partial(self._toggle_split, view),
            "t": self._toggle_sidebar,
            "+ =": partial(self._request_context, view),
            "enter": partial(self._request_context, view) if viewport.row.kind != "header" else view.toggle_collapsed,
            "e": partial(self._request_editor, view),
            "C": partial(self._copy_patch, view),
        }

    def process_key(self, key: Key) -> bool:
        if self._search_field and self.view:
            self._edit_search(self.view, self._search_field, key)
            return True
        if not self.is_loaded:
            return False
        if self.cancel_choice_if_pending():
            return True
        name = get_typed_text(key).strip() or key.key
        actions = self.get_screen_actions() | (self.get_view_actions(self.view) if self.view else {})
        action = next((action for keys, action in reversed(actions.items()) if name in keys.split()), None)
        try:
            if action:
                action()
        except HarnessError as error:
            self.error_message = str(error)
        return action is not None

    def paste_text(self, text: str) -> None:
        if self._search_field and self.view:
            self._search_field.paste_text(text)
            self._search_from_origin(self.view, self._search_field.text)

    def handle_escape(self) -> None:
        if self.view and self.view.viewport.selection_anchor:
            self.view.viewport.selection_anchor = None
        elif self.view and self._query:
            self._search_from_origin(self.view, "", move_cursor=False)
        else:
            self.close()

    def handle_wheel(self, rows: int) -> None:
        if self.view and self.accepts_mouse:
            self.view.viewport.scroll(rows)

    @property
    def accepts_mouse(self) -> bool:
        return True

    def on_click(self, event: Click) -> None:
        if not (view := self.view) or not self.accepts_mouse:
            return
        x, y = self.to_body_cell(event)
        y -= self.diff_origin[1]
        if x >= self.diff_origin[0]:
            view.viewport.select_screen_row(y, extend_selection=event.shift)
            if view.viewport.row.kind == "gap" and view.viewport.visible_positions[y : y + 1] == [view.viewport.cursor]:
                self._request_context(view)
        elif (file_index := view.file_list.find_file_index(y)) is not None:
            view.go_to_file(file_index)
        self.repaint()

    def toggle_incremental(self) -> None:
        if self.request.incremental_patch is None:
            raise HarnessError("This patch has no earlier review to compare with.")
        self.is_incremental = not self.is_incremental
        self._reset_search()
        self.handle_view_changed()

    async def _load_patches(self) -> None:
        request = self._source if isinstance(self._source, ReviewRequest) else await self._source()
        if self.is_loaded and request == self.request:
            return

        def build_view(text: str | None, old_side: CommentSide) -> PatchView | None:
            return PatchView(parse_and_order(text, request.first_paths), old_side) if text else None

        views = await asyncio.to_thread(
            lambda: (build_view(request.patch, "old"), build_view(request.incremental_patch, "previous"))
        )
        if not self.is_loaded:
            await self.prepare_request(request)
            self.is_incremental = request.incremental_patch is not None and not request.notice
        previous_view = self.view
        self.request = request
        self.heading = " · ".join(filter(None, (self._title, one_line(request.subject, 200))))
        self.whole_view, self._incremental_view = views
        self._size_line = {view: format_patch_size([file.patch for file in view.files]) for view in views if view}
        self.is_loaded = True
        self._reset_search()
        self.handle_view_changed()
        if previous_view and self.view:
            self.view.restore_position(previous_view)

    def _render_header(self, width: int, height: int) -> list[Line]:
        view, request = self.view, self.request
        size = self._size_line[view] if view else []
        progress = [*([self._format_match_count()] if not self._search_field else []), *self.format_progress()]
        facts = format_task_facts(request)
        left, right = facts or size, join_lines([*progress, size if facts else []])
        rows = [justify_line(left, right, width)]
        if facts and measure_line(right) > width // 2 and measure_line(left + right) >= width:
            rows = [justify_line(facts, size, width), fit(join_lines(progress), width)]
        if request.incremental_patch is not None:
            tabs = (("Since the last review", self.is_incremental), ("Whole patch", not self.is_incremental))
            line = [(f" {label} ", "bold selected" if is_active else "muted") for label, is_active in tabs]
            rows.append([*line, ("  i", "bold accent"), (" switch", "muted")])
        if view and view.is_truncated:
            rows.append(
                [("The patch is too large to show in full: some of its changes are missing here.", "bold warning")]
            )
        rows += render_notice(request.notice, width, max(height // 7, 1))
        return [*rows, []] if height > 30 else rows

    def _render_columns(self, view: PatchView, width: int, height: int, top: int) -> list[Line]:
        has_sidebar = width >= _MIN_SIDEBAR_SCREEN_WIDTH and len(view.files) > 1
        has_sidebar = has_sidebar if self._sidebar_choice is None else self._sidebar_choice
        sidebar_width = min(max(width // 5, 26), 40, width // 2)
        left = sidebar_width + 2 if has_sidebar else 0
        is_split = width - left >= _MIN_SPLIT_WIDTH if self._split_choice is None else self._split_choice
        self.diff_origin = (left, top)
        view.set_geometry(Geometry(width - left, is_split), height)
        rows = view.viewport.render()
        self.scroll_fraction = view.viewport.scroll_fraction
        if not has_sidebar:
            return rows
        sidebar = view.file_list.render(view.viewport.cursor[0], view.context, sidebar_width, height)
        return [
            [
                *pad_line(sidebar[y] if y < len(sidebar) else [], sidebar_width),
                (" │", "faint"),
                *(rows[y] if y < len(rows) else []),
            ]
            for y in range(height)
        ]

    def _get_navigation_hints(self) -> KeyHints:
        if not self.view:
            return []
        layout = "unified" if self.view.viewport.geometry.is_split else "side by side"
        return [
            ("] [", "hunk"),
            ("← →", "file"),
            ("/", "search"),
            ("s", layout),
            ("+", "context"),
            *[("e", "editor")] * self.can_edit,
        ]

    def _go_to_hunk(self, view: PatchView, step: int) -> None:
        if not view.go_to_hunk(step):
            self.status_message = f"No hunk {'below' if step > 0 else 'above'}."

    def _toggle_split(self, view: PatchView) -> None:
        self._split_choice = not view.viewport.geometry.is_split
        view.set_geometry(view.viewport.geometry._replace(is_split=self._split_choice), view.viewport.height)

    def _toggle_sidebar(self) -> None:
        self._sidebar_choice = not self.diff_origin[0]

    def _copy_patch(self, view: PatchView) -> None:
        copy_to_clipboard(self.harness_app, view.text)
        self.status_message = "Copied the patch."

    def _start_search(self, view: PatchView) -> None:
        self._search_field = TextField(placeholder="search the patch")
        self._search_origin = view.viewport.cursor

    def _edit_search(self, view: PatchView, field: TextField, key: Key) -> None:
        if key.key in ("enter", "escape", "ctrl+c"):
            self._search_field = None
            if key.key != "enter" or not field.text:
                self._search_from_origin(view, "")
        elif field.process_key(key) and field.text != self._query:
            self._search_from_origin(view, field.text)

    def _search_from_origin(self, view: PatchView, query: str, move_cursor: bool = True) -> None:
        self._query = query
        view.set_search(query)
        if move_cursor:
            view.viewport.jump_to(view.viewport.clamp_position(self._search_origin))
            view.go_to_match(1, include_cursor=True)

    def _reset_search(self) -> None:
        self._search_field = None
        if self.view:
            self._search_from_origin(self.view, "", move_cursor=False)
        self._query = ""

    def _format_match_count(self) -> Line:
        if not self._query or not self.view:
            return []
        count = sum(self.view.match_counts)
        return [(pluralize(count, "match", "matches"), "warning") if count else ("no match", "error")]

    def _request_context(self, view: PatchView) -> None:
        file, row = view.viewport.file, view.viewport.row
        if not file.can_expand:
            self.status_message = "This file has no more context to show."
            return

        def expand(content: str | None = None) -> None:
            view.expand_context(file, row, _CONTEXT_STEP_LINES, content)

        if file.content_lines is None:
            review_api = self.harness_app.engine.review
            content = review_api.read_file_version(self.request.task_id, file.patch.new_object_id)
            self.load_content("Reading the file", content, expand)
        else:
            expand()

    def _request_editor(self, view: PatchView) -> None:
        patch = view.viewport.file.patch
        if not self.can_edit or patch.status == "deleted" or patch.is_binary or patch.new_mode in ("120000", "160000"):
            raise HarnessError(f"{format_patch_path(patch.path)} is not a text file that can be edited from here.")
        self.debounce_key(Choice("e", "open the editor", lambda: self.run_operation("Editing", self._edit_file(view))))

    async def _edit_file(self, view: PatchView) -> None:
        patch, line_number = view.viewport.file.patch, view.get_editor_line()
        path = await self.harness_app.engine.review.locate_file(self.request.task_id, patch.path)
        await open_in_editor(self.harness_app, path, line_number)
        if isinstance(self._source, ReviewRequest):
            self.status_message = "Edits made in the editor are not part of this patch."
        else:
            self.load_content("Comparing files", self._load_patches())

    async def _pick_file(self, view: PatchView) -> None:
        items = [
            PickerItem(
                index,
                [*format_status_marker(file.patch), (format_patch_path(file.patch.path), "")],
                format_line_counts(file.patch.added_count, file.patch.removed_count),
            )
            for index, file in enumerate(view.files)
        ]
        if (file_index := await self.harness_app.show_dialog(Picker("Files", items))) is not None:
            view.go_to_file(file_index)

    def _show_help(self) -> None:
        sections = (render_section(heading, [render_key_table(rows)]) for heading, rows in REVIEW_KEY_HELP.items())
        self.harness_app.push_screen(DocumentViewer("Review keys", [part for each in sections for part in each][1:]))

    def _show_notice(self) -> None:
        if self.request.notice:
            self.harness_app.push_screen(DocumentViewer("Notice", [self.request.notice], preferred_width=WIDE_WIDTH))
