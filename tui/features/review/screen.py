"""The review screen: a `PatchBrowser` with comments, viewed files, drops and a decision."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from textual.events import Key

from harness_tui.core.api.review import ReviewComment, ReviewDecision, ReviewDraft, ReviewRequest
from harness_tui.core.errors import HarnessError
from harness_tui.core.text import one_line, pluralize
from harness_tui.tui.dialogs.base import KeyHints
from harness_tui.tui.dialogs.debounced import Choice
from harness_tui.tui.dialogs.picker import Picker, PickerItem
from harness_tui.tui.dialogs.prompts import ask_confirmation
from harness_tui.tui.features.review.browser import KeyActions, PatchBrowser, RequestLoader
from harness_tui.tui.features.review.file_view import format_comment_title, get_comment_text_width
from harness_tui.tui.features.review.patch_view import PatchView
from harness_tui.tui.features.review.row_renderer import render_comment_row
from harness_tui.tui.rendering.blocks import DocumentParts
from harness_tui.tui.rendering.code import render_code
from harness_tui.tui.rendering.text import Line, fit, format_hints
from harness_tui.tui.widgets.field import TextField

DecisionHandler = Callable[[ReviewDecision], Awaitable[object]]

_MAX_FIELD_ROWS = 8


class _TextInput(NamedTuple):
    field: TextField
    comment: ReviewComment | None  # the comment being written, which is not in the draft; None for the summary


class ReviewScreen(PatchBrowser[ReviewDecision]):
    """The result is the submitted decision, or None if the screen was closed. Every edit is stored as a draft."""

    def __init__(
        self,
        title: str,
        source: ReviewRequest | RequestLoader,
        submit: DecisionHandler,
        can_approve: bool = True,
        empty_message: str = "No changes.",
    ) -> None:
        """If `submit` raises `HarnessError`, the screen shows the error and keeps the draft.

        Without `can_approve`, the user can only send comments.
        """
        super().__init__(title, source, empty_message)
        self.draft = ReviewDraft()
        self._submit = submit
        self._can_approve = can_approve
        self._input: _TextInput | None = None
        self._deleted_comments: list[ReviewComment] = []
        self._is_submitting = False

    async def prepare_request(self, request: ReviewRequest) -> None:
        self.draft = await self.harness_app.engine.review.load_draft(request.task_id)

    def handle_view_changed(self) -> None:
        # A drop applies only to the version of the file that the user saw.
        fingerprints = {file.patch.fingerprint for file in self.whole_view.files} if self.whole_view else set()
        self.draft = replace(
            self.draft, dropped=tuple(each for each in self.draft.dropped if each.fingerprint in fingerprints)
        )
        if self.view:
            self.view.set_draft(self.draft)

    @property
    def accepts_mouse(self) -> bool:
        return self._input is None

    def format_progress(self) -> list[Line]:
        draft, files = self.draft, self.view.files if self.view else ()
        viewed_count = (
            sum(file.fingerprint in draft.viewed_fingerprints for file in files) if draft.viewed_fingerprints else 0
        )
        return [
            [(f"● {pluralize(len(draft.comments), 'comment')}", "warning")] * bool(draft.comments),
            [(f"✗ {len(draft.dropped)} dropped", "error")] * bool(draft.dropped),
            [(f"{viewed_count}/{len(files)} viewed", "success")] * bool(viewed_count),
        ]

    def render_body(self, width: int, height: int) -> list[Line]:
        rows = super().render_body(width, height)
        if self.view and self._input and self._input.comment:
            viewport = self.view.viewport
            inset_end = len(viewport.visible_positions) - viewport.visible_positions[::-1].index(viewport.selection[1])
            field_top = inset_end - len(self._render_comment_editor(self.view, self._input)) + 1
            x, y = self._input.field.cursor_cell
            self.set_cursor_position(self.diff_origin[0] + 5 + x, self.diff_origin[1] + field_top + y)
        return rows

    def render_footer(self, width: int, top: int, max_rows: int) -> list[Line]:
        if not self._input or self._input.comment:
            return super().render_footer(width, top, max_rows)
        field, max_field_rows = self._input.field, max(min(max_rows - 2, _MAX_FIELD_ROWS), 1)
        title = "Request changes" if self._can_approve else "Send to the lead"
        contents = self._describe_draft()
        heading = fit([(title, "bold warning"), (contents and f" with {contents}", "muted")], width)
        field_top = top - len(field.draw(width - 2, max_field_rows))
        return [[("─" * width, "faint")], heading, *self.render_field(field, field_top, width, max_field_rows)]

    def get_hints(self) -> KeyHints:
        if self._input and self._input.comment:
            return [("esc", "save and return")]
        if self._input:
            return [("enter", "send"), ("ctrl+j", "new line"), ("esc", "back")]
        return super().get_hints()

    def get_frame_hints(self) -> KeyHints:
        return [] if self._input else super().get_frame_hints()

    def get_action_hints(self) -> KeyHints:
        finish = [("y", "approve"), ("r", "request changes")] if self._can_approve else [("r", "send to the lead")]
        if not self.view:
            return finish if self._can_approve or self.draft.comments else []
        viewport = self.view.viewport
        if viewport.selection_anchor:
            return [("c", "comment on these lines"), ("esc", "cancel")]
        if viewport.row.comment:
            return [*finish, ("enter", "edit"), ("x", "delete"), ("l", "list")]
        return [*finish, ("c", "comment"), ("v", "viewed"), *[("d", "drop")] * self._can_approve]

    def get_screen_actions(self) -> KeyActions:
        actions = super().get_screen_actions()
        actions |= {"r": self._start_summary, "l": lambda: self.run_operation("Working", self._pick_comment())}
        if self._can_approve:
            actions["y"] = partial(
                self.debounce_key, Choice("y", "approve", lambda: self.run_operation("Working", self._approve()))
            )
        return actions

    def get_view_actions(self, view: PatchView) -> KeyActions:
        viewport = view.viewport
        actions = super().get_view_actions(view)
        actions |= {
            "c": partial(self._start_comment, view),
            "V": viewport.toggle_selection,
            "shift+down J": partial(viewport.extend_selection, 1),
            "shift+up K": partial(viewport.extend_selection, -1),
            "x delete": partial(self._delete_comment, view),
            "u": self._restore_comment,
            "v": partial(self._toggle_viewed, view),
            "d": partial(self._toggle_drop, view, whole_file=False),
            "D": partial(self._toggle_drop, view, whole_file=True),
        }
        if viewport.row.kind in ("line", "comment") or viewport.selection_anchor:
            actions["enter"] = actions["c"]
        return actions

    def process_key(self, key: Key) -> bool:
        if self._is_submitting:
            return False
        if not self._input:
            return super().process_key(key)
        is_summary = self._input.comment is None
        if key.key in ("enter", "escape", "ctrl+c"):
            self._finish_input()
            if is_summary and key.key == "enter":
                self.run_operation("Sending", self._submit_decision(approved=False))
        elif self._input.field.process_key(key):
            self._handle_input_edited()
        else:
            return False
        return True

    def paste_text(self, text: str) -> None:
        if self._input:
            self._input.field.paste_text(text)
            self._handle_input_edited()
        else:
            super().paste_text(text)

    def _set_draft(self, draft: ReviewDraft) -> None:
        self.draft = draft
        if self.view:
            self.view.set_draft(draft)
        self._store_draft()

    def _store_draft(self) -> None:
        review_api = self.harness_app.engine.review
        self.run_operation("Saving", review_api.save_draft(self.request.task_id, self._merge_input()))

    def _merge_input(self) -> ReviewDraft:
        """Return the draft with the text that is being typed."""
        if not self._input:
            return self.draft
        text = self._input.field.text.strip()
        if not self._input.comment:
            return replace(self.draft, summary=text)
        added = [replace(self._input.comment, text=text)] if text else []
        return replace(self.draft, comments=tuple(dict.fromkeys([*self.draft.comments, *added])))

    def _start_comment(self, view: PatchView) -> None:
        if comment := None if view.viewport.selection_anchor else view.viewport.row.comment:
            view.move_above_comments()
            self.draft = replace(self.draft, comments=tuple(each for each in self.draft.comments if each != comment))
            view.set_draft(self.draft)
        comment = comment or view.make_comment()
        self._input = _TextInput(TextField(comment.text, "What should change here?", multiline=True), comment)
        view.render_inset = partial(self._render_comment_editor, view, self._input)
        view.viewport.reveal_cursor(0)

    def _render_comment_editor(self, view: PatchView, text_input: _TextInput) -> list[Line]:
        assert text_input.comment is not None
        geometry = view.viewport.geometry
        max_rows = max(min(view.viewport.height // 3, _MAX_FIELD_ROWS), 1)
        parts = [
            ([(f"Comment on {format_comment_title(text_input.comment)}", "bold")], "top"),
            *((row, "") for row in text_input.field.draw(get_comment_text_width(geometry), max_rows)),
            (format_hints([("enter", "save"), ("ctrl+j", "new line")]), "bottom"),
        ]
        return [[(" ", ""), *render_comment_row(content, edge, geometry, "accent")] for content, edge in parts]

    def _handle_input_edited(self) -> None:
        self._store_draft()
        if self.view:
            self.view.viewport.reveal_cursor(0)

    def _finish_input(self) -> None:
        if self._input and (comment := self._input.comment) and comment.text and not self._input.field.text.strip():
            self._deleted_comments.append(comment)
        draft = self._merge_input()
        self._input = None
        if self.view:
            self.view.render_inset = None
            self.view.viewport.cursor = self.view.viewport.selection[1]
        self._set_draft(draft)
        if self.view:
            self.view.viewport.reveal_cursor()

    def _delete_comment(self, view: PatchView) -> None:
        if not (comment := view.viewport.row.comment):
            raise HarnessError("Move to a comment to delete it; l lists the comments.")
        view.move_above_comments()
        self._remove_comment(comment)

    def _remove_comment(self, comment: ReviewComment) -> None:
        self._deleted_comments.append(comment)
        self._set_draft(replace(self.draft, comments=tuple(each for each in self.draft.comments if each != comment)))
        self.status_message = "Deleted the comment; u restores it."

    def _restore_comment(self) -> None:
        if self._deleted_comments:
            comments = dict.fromkeys([*self.draft.comments, self._deleted_comments.pop()])
            self._set_draft(replace(self.draft, comments=tuple(comments)))

    async def _pick_comment(self) -> None:
        async def load_items() -> list[PickerItem[ReviewComment]]:
            return [PickerItem(each, one_line(each.text, 200), each.location) for each in self.draft.comments]

        async def remove_comment(comment: ReviewComment) -> None:
            self._remove_comment(comment)

        picker = Picker(
            "Comments",
            load_items,
            detail=_render_comment_detail,
            actions={"ctrl+d": ("delete", remove_comment)},
            empty_message="No comments yet. Press c on a line to write one.",
            accept_label="go to",
        )
        comment = await self.harness_app.show_dialog(picker)
        if comment and not (self.view and self.view.go_to_comment(comment)):
            raise HarnessError(f"{comment.location} is not in the displayed patch.")

    def _toggle_viewed(self, view: PatchView) -> None:
        fingerprint = view.viewport.file.fingerprint
        viewed = self.draft.viewed_fingerprints ^ {fingerprint}
        self._set_draft(replace(self.draft, viewed_fingerprints=viewed))
        if fingerprint in viewed:
            view.go_to_unviewed_file()

    def _toggle_drop(self, view: PatchView, whole_file: bool) -> None:
        if not self._can_approve:
            raise HarnessError("Changes can be dropped only from a task that is in review.")
        if self.is_incremental:
            raise HarnessError("Changes are dropped from the whole patch; press i to show it.")
        self._set_draft(view.toggle_drop(self.draft, whole_file))

    def _start_summary(self) -> None:
        placeholder = "Summary (optional)" if self._describe_draft() else "What should change?"
        self._input = _TextInput(TextField(self.draft.summary, placeholder, multiline=True), None)

    def _describe_draft(self) -> str:
        counts = {"comment": len(self.draft.comments), "dropped change": len(self.draft.dropped) * self._can_approve}
        return " and ".join(pluralize(count, noun) for noun, count in counts.items() if count)

    async def _approve(self) -> None:
        contents = self._describe_draft()
        warnings = (
            [f"Approve with {contents}? Comments do not stop the task from landing."] if self.draft.comments else []
        )
        if self.draft.dropped:
            warnings += ["These changes will not land:", *(f"  {each.location}" for each in self.draft.dropped)]
        if self.whole_view and self.whole_view.is_truncated:
            warnings.append("The patch is too large to show in full. Its hidden changes will land too.")
        if not warnings or await ask_confirmation(
            self.harness_app, f"Approve {self.request.task_id}?", warnings, "approve"
        ):
            await self._submit_decision(approved=True)

    async def _submit_decision(self, approved: bool) -> None:
        if self._is_submitting or self.result_future.done():
            return
        draft = self.draft
        if not (approved or draft.summary or self._describe_draft()):
            raise HarnessError("There is nothing to send: write a summary, or press c on a line to comment.")
        # A summary was written as a request for changes, so an approval does not carry it.
        decision = ReviewDecision(
            approved, "" if approved else draft.summary, draft.comments, draft.dropped if self._can_approve else ()
        )
        review_api = self.harness_app.engine.review
        self._is_submitting = True
        try:
            await self._submit(decision)
        finally:
            self._is_submitting = False
        remainder = ReviewDraft(
            dropped=() if self._can_approve else draft.dropped, viewed_fingerprints=draft.viewed_fingerprints
        )
        saved = review_api.save_draft(self.request.task_id, ReviewDraft() if approved else remainder)
        self.close(decision)
        await saved


def _render_comment_detail(comment: ReviewComment) -> DocumentParts:
    return [render_code(comment.excerpt, "diff"), "", comment.text] if comment.excerpt else [comment.text]
