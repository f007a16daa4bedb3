"""What a reviewer says about a patch, and its text for a model."""

from typing import Literal

from msgspec import Struct

from harness_tui.core.merge.patches import HunkRange
from harness_tui.core.text import escape_control_chars, format_code_block

CommentSide = Literal["new", "old", "previous"]
"""The version that line numbers refer to: after the patch, before it, or as it was at the previous review."""

_SIDE_SUFFIXES = {"new": "", "old": " (before the change)", "previous": " (at the previous review)"}


class ReviewComment(Struct, frozen=True):
    path: str
    text: str
    first_line: int = 0  # 0 for a comment on the whole file
    last_line: int = 0
    side: CommentSide = "new"
    excerpt: str = ""  # the selected lines of the diff, with their signs

    @property
    def location(self) -> str:
        return _format_location(self.path, self.first_line, self.last_line) + _SIDE_SUFFIXES[self.side]


class DroppedChange(Struct, frozen=True):
    """A hunk or a file that the reviewer has removed from the patch."""

    path: str
    old_path: str  # differs from `path` for a rename
    hunk: HunkRange | None = None  # None for the whole file
    fingerprint: str = ""  # `FilePatch.fingerprint` of the change that was reviewed

    @property
    def location(self) -> str:
        if self.hunk is None:
            return _format_location(self.path, 0, 0)
        return _format_location(self.path, self.hunk.new_start, self.hunk.new_start + self.hunk.new_count - 1)


class ReviewDecision(Struct, frozen=True):
    approved: bool
    summary: str = ""
    comments: tuple[ReviewComment, ...] = ()
    dropped: tuple[DroppedChange, ...] = ()


class ReviewDraft(Struct, frozen=True):
    """A review that has not been submitted."""

    summary: str = ""
    comments: tuple[ReviewComment, ...] = ()
    dropped: tuple[DroppedChange, ...] = ()
    viewed_fingerprints: frozenset[str] = frozenset()


def format_feedback(decision: ReviewDecision) -> str:
    """Return the summary, comments and dropped changes of `decision` as Markdown; empty if it has none."""
    sections = [decision.summary] if decision.summary else []
    for comment in sorted(decision.comments, key=lambda comment: (comment.path, comment.first_line)):
        excerpt = [format_code_block(comment.excerpt, "diff")] if comment.excerpt else []
        sections.append("\n".join([f"{comment.location}:", *excerpt, comment.text]).rstrip())
    if decision.dropped:
        items = (f"- {each.location} ({'one hunk' if each.hunk else 'the whole file'})" for each in decision.dropped)
        sections.append("\n".join(["The reviewer dropped these changes; do not make them again:", *items]))
    return "\n\n".join(sections)


def format_patch_path(path: str) -> str:
    """Return `path` on one line, with its control characters and undecodable bytes escaped."""
    return escape_control_chars(path).replace("\n", "\\n").replace("\t", "\\t")


def _format_location(path: str, first_line: int, last_line: int) -> str:
    lines = f":{first_line}-{last_line}" if last_line > first_line else f":{first_line}" if first_line else ""
    return format_patch_path(path) + lines
