"""The completion menu: commands after `/`, and teammates and files after `@`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.prompt.file_completer import FileCompleter
from harness_tui.tui.rendering.text import Line, add_style, count_cells, fit, justify_line, pad_line, truncate_start
from harness_tui.tui.terminal.keys import format_key
from harness_tui.tui.widgets.cursor import ListCursor

MAX_MENU_ROWS = 8
_COMMAND_PATTERN = re.compile(r"/[^\s/]*\Z")
_MENTION_PATTERN = re.compile(r'(?<![\w@.`/-])@(?:"[^"\n]*|[^\s"]*)\Z', re.ASCII)
_MAX_TOKEN_LENGTH = 300


class CompletionOption(NamedTuple):
    text: str  # replaces the token
    hint: str = ""
    description: str = ""
    key: str = ""


class CompletionMenu:
    def __init__(self, app: BaseApp, on_change: Callable[[], object]) -> None:
        self._app = app
        self._on_change = on_change
        self.token = ""
        self.options: list[CompletionOption] = []
        self.cursor = ListCursor()
        self._closed = False
        self._file_completer = FileCompleter(app, self._on_file_matches)

    @property
    def selected_option(self) -> CompletionOption:
        return self.options[self.cursor.index]

    @property
    def accepts_enter(self) -> bool:
        """Whether Enter accepts the selected option: not if it equals the token or is an unselected fuzzy match."""
        selected = self.selected_option.text
        return selected != self.token and (self._query in selected.lower() or self.cursor.index > 0)

    def update_token(self, text: str, cursor: int) -> None:
        start = max(cursor - _MAX_TOKEN_LENGTH, 0)
        match = _COMMAND_PATTERN.match(text, 0, cursor) or _MENTION_PATTERN.search(text, start, cursor)
        if (token := match[0] if match else "") != self.token:
            self.token = token
            self._closed = False
            self._file_completer.set_query(self._query if token.startswith("@") else None)
            self._update_options()

    def close(self) -> None:
        """Hide the menu until the token changes."""
        self.options = []
        self._closed = True
        self._file_completer.set_query(None)

    def draw(self, width: int, height: int) -> list[Line]:
        if not self.options:
            is_loading = self._file_completer.is_indexing and self.token[:1] == "@" and not self._closed
            return [[("  listing files…", "muted")]] if is_loading else []
        column = min(
            max(count_cells(f"{each.text} {each.hint}") for each in self.options[:200]) + 2, width * 2 // 5, 30
        )
        rows = []
        for index in self.cursor.get_visible_range(min(MAX_MENU_ROWS, height)):
            option, selected = self.options[index], index == self.cursor.index
            name = [
                (truncate_start(option.text, width - 3), "bold accent" if selected else ""),
                (f" {option.hint}", "muted"),
            ]
            left = (
                [*pad_line(fit(name, column - 1), column), (option.description, "muted")]
                if option.description
                else name
            )
            row = justify_line(
                [("▸ " if selected else "  ", "accent"), *left], [(format_key(option.key), "muted")], width
            )
            rows.append(add_style(pad_line(row, width), "selected") if selected else row)
        return rows

    @property
    def _query(self) -> str:
        return self.token[1:].removeprefix('"').lower()

    def _on_file_matches(self) -> None:
        """Update the options, unless the user has already moved the selection."""
        if not self._closed and not self.cursor.index:
            self._update_options()

    def _update_options(self) -> None:
        self.options = (
            self._complete_commands() if self.token[:1] == "/" else self._complete_mentions() if self.token else []
        )
        self.cursor.index = 0
        self.cursor.set_count(len(self.options))
        self._on_change()

    def _complete_commands(self) -> list[CompletionOption]:
        query = self._query
        found = [command for command in self._app.commands.list_commands() if query in command.name.lower()]
        # Commands with a shortcut key are seldom typed, so they sort last.
        found.sort(
            key=lambda each: (each.name.lower() != query, not each.name.lower().startswith(query), bool(each.key))
        )
        return [
            CompletionOption(f"/{command.name}", command.argument_hint, command.help, command.key) for command in found
        ]

    def _complete_mentions(self) -> list[CompletionOption]:
        names = (name for name in self._app.state.teammates if name.lower().startswith(self._query))
        files = (CompletionOption(f'@"{path}"' if " " in path else f"@{path}") for path in self._file_completer.matches)
        return [*(CompletionOption(f"@{name}", description="teammate") for name in names), *files]
