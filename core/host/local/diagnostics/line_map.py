"""Relates the lines, and the errors, of two versions of a file."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.text import measure_common_prefix

_MAX_DIFFED_LINES = 2000  # the diff is quadratic; beyond this, errors are matched by the text of their line
_POSITION = re.compile(r"\b(line |column |:)\d+")


class LineMap:
    """Line numbers start at 1."""

    def __init__(self, old_text: str, new_text: str) -> None:
        self.old_lines = old = old_text.split("\n")
        self.new_lines = new = new_text.split("\n")
        prefix = measure_common_prefix(old, new)
        suffix = measure_common_prefix(old[prefix:][::-1], new[prefix:][::-1])
        blocks = [(0, 0, prefix), (len(old) - suffix, len(new) - suffix, suffix)]
        old_middle = old[prefix : len(old) - suffix]
        new_middle = new[prefix : len(new) - suffix]
        if max(len(old_middle), len(new_middle)) <= _MAX_DIFFED_LINES:
            matches = SequenceMatcher(None, old_middle, new_middle).get_matching_blocks()
            blocks += [(prefix + each.a, prefix + each.b, each.size) for each in matches]
        self.new_by_old = {a + offset: b + offset for a, b, size in blocks for offset in range(1, size + 1)}
        """The new number of each unchanged line."""
        self.unchanged_new_lines = set(self.new_by_old.values())

    def select_new_errors(self, before: Sequence[Diagnostic], after: Sequence[Diagnostic]) -> list[Diagnostic]:
        """Return the errors of `after` that `before` lacks. Each error of `before` accounts for at most one."""
        moved, unchanged = self.new_by_old, self.unchanged_new_lines
        passes: list[tuple[Callable[[Diagnostic], Hashable], Callable[[Diagnostic], Hashable]]] = [
            # The same line, which may have shifted
            (lambda old: (moved.get(old.line), _get_kind(old)), lambda new: (new.line, _get_kind(new))),
            # A line that was moved or indented
            (
                lambda old: (_get_line(self.old_lines, old), _get_kind(old)),
                lambda new: (_get_line(self.new_lines, new), _get_kind(new)),
            ),
            # A line that was edited
            (
                lambda old: None if old.line in moved else _get_kind(old),
                lambda new: () if new.line in unchanged else _get_kind(new),
            ),
            # The same position, with a message that names something that was renamed
            (
                lambda old: (moved.get(old.line), old.column, old.code),
                lambda new: (new.line, new.column, new.code or None),
            ),
        ]
        for get_old_key, get_new_key in passes:
            candidates = defaultdict[Hashable, list[Diagnostic]](list)
            for old in before:
                candidates[get_old_key(old)].append(old)
            after = [new for new in after if not ((same := candidates.get(get_new_key(new))) and same.pop())]
            before = [old for same in candidates.values() for old in same]
        return list(after)


def _get_kind(error: Diagnostic) -> tuple[str, str]:
    return error.code, _POSITION.sub(r"\1", error.message)


def _get_line(lines: Sequence[str], error: Diagnostic) -> str:
    return "".join(lines[error.line - 1 : error.line]).strip()
