"""Loads Pygments lexers on a worker thread, since compiling one would delay input."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from textual.message import Message

from harness_tui.tui.terminal.textual_internals import get_active_app

if TYPE_CHECKING:
    from pygments.lexer import Lexer


# Highlight PHP without its opening tag, and Markdown without loading further lexers.
_LEXER_OPTIONS = {
    "startinline": True,
    "handlecodeblocks": False,
}
_ALIASES = {"jsonc": "json", "env": "bash", "dotenv": "bash"}
_WARMUP_SOURCE = "<script>a</script><style>a</style>\n"  # triggers the sub-lexers that load lazily

# Process-wide, like `sys.modules`.
_lexer_cache: dict[str, Lexer | None] = {}
_pending_languages: set[str] = set()


class LexerLoaded(Message):
    """Posted to the app, so that it repaints the code that was drawn without highlighting."""


def count_loaded_lexers() -> int:
    """Return a cache key for layouts: one computed at a lower count may lack highlighting."""
    return len(_lexer_cache)


def get_lexer(language: str) -> Lexer | None:
    """Return the lexer for `language`, a name or file extension; None if it is unknown or still loading."""
    if language not in _lexer_cache and language not in _pending_languages:
        if app := get_active_app():
            _pending_languages.add(language)
            loop = asyncio.get_running_loop()

            def start_lexer_load() -> None:
                future = loop.run_in_executor(None, _load_lexer, language)
                future.add_done_callback(lambda _: app.post_message(LexerLoaded()))

            loop.call_soon(start_lexer_load)  # after this frame is drawn, since the thread competes for the GIL
        else:
            _load_lexer(language)
    return _lexer_cache.get(language)


def _load_lexer(language: str) -> None:
    """Cache the built-in lexer for `language`. Pygments' own lookup falls back to a slow scan for plugins."""
    from pygments.lexers import get_all_lexers, get_lexer_by_name

    lexer, name = None, _ALIASES.get(language, language)
    for _, aliases, patterns, _ in sorted(get_all_lexers(plugins=False), key=lambda each: name not in each[1]):
        if aliases and (name in aliases or f"*.{name}" in patterns):
            lexer = get_lexer_by_name(aliases[0], **_LEXER_OPTIONS)
            list(lexer.get_tokens_unprocessed(_WARMUP_SOURCE))
            break
    _lexer_cache[language] = lexer
