"""An in-memory SQLite full-text index of memories, synchronized with the files before each search."""

import re
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from harness_tui.core.errors import HarnessError
from harness_tui.core.memory.store import Memory

MAX_TERMS, MAX_QUERY_CHARS, MAX_INDEXED_CHARS = 200, 8000, 20_000
_MIN_SCORE_RATIO = 0.15  # of the best score
_UNSPACED_SCRIPT_RANGES = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_TOKEN_PATTERN = re.compile(rf"([{_UNSPACED_SCRIPT_RANGES}]+)|[^\W_{_UNSPACED_SCRIPT_RANGES}]+")
_STOP_WORDS_TEXT = """
a about after again all also am an and any are as at be because been before but by can could d did do does doing don
for from get give go had has have he help her here him his how i if in into is it its just know let like ll m make me
more my need no not now of on one only or other our out over please re s say see she should so some t tell than thanks
that the their them then there these they thing this those to too up us use used user uses using ve very want was we
were what when where which while who why will with would yes you your
我们 你们 他们 这个 那个 这些 那些 什么 怎么 如何 一下 一个 可以 请问 帮我 需要 应该 现在 已经 没有 不是 就是 还是
因为 所以 如果 但是 然后 使用 用户 的是 我的 你的 谢谢 时候
"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())


def extract_terms(text: str) -> list[str]:
    """Return the words in `text` without stop words. Scripts without spaces are split into character bigrams."""
    found = []
    for match in _TOKEN_PATTERN.finditer(text.lower()):
        token = match[0]
        found += [token[index : index + 2] for index in range(max(1, len(token) - 1))] if match[1] else [token]
    return [term for term in found if term not in _STOP_WORDS]


class SearchUnavailableError(HarnessError):
    """SQLite cannot create the index, as when it was built without FTS5. The message is SQLite's."""


class MemorySearchIndex:
    """Thread-safe, because indexing thousands of memories is too slow for the event loop."""

    def __init__(self, read_body: Callable[[Memory], str]) -> None:
        self._read_body, self._lock = read_body, threading.Lock()
        try:
            self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            self._db.execute("CREATE VIRTUAL TABLE facts USING fts5(title, body, tokenize = 'porter unicode61')")
        except sqlite3.OperationalError as error:
            raise SearchUnavailableError(str(error), "unsupported") from error
        self._memories_by_row_id: dict[int, Memory] = {}

    def search(self, memories: Sequence[Memory], text: str, limit: int) -> list[Memory]:
        """Return up to `limit` of `memories` that match `text`, best match first."""
        with self._lock:
            self._sync_index(memories)
            return self._query_index(text, limit)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _sync_index(self, memories: Sequence[Memory]) -> None:
        current = {memory.name: memory for memory in memories}
        for row, memory in list(self._memories_by_row_id.items()):
            if current.get(memory.name) == memory:
                del current[memory.name]
            else:
                self._db.execute("DELETE FROM facts WHERE rowid = ?", [row])
                del self._memories_by_row_id[row]
        self._db.execute("BEGIN")
        for memory in current.values():
            with suppress(HarnessError):  # the file was deleted after it was listed
                texts = [f"{memory.name} {memory.description}", self._read_body(memory)[:MAX_INDEXED_CHARS]]
                texts = [text if text.isascii() else " ".join(extract_terms(text)) for text in texts]
                cursor = self._db.execute("INSERT INTO facts VALUES (?, ?)", texts)
                self._memories_by_row_id[cursor.lastrowid or 0] = memory
        self._db.execute("COMMIT")

    def _query_index(self, text: str, limit: int) -> list[Memory]:
        """Query with the terms of `text`. Only the start and end of a long text are used, as they state the request."""
        text = (
            text if len(text) <= MAX_QUERY_CHARS else f"{text[: MAX_QUERY_CHARS // 2]} {text[-MAX_QUERY_CHARS // 2 :]}"
        )
        terms = list(dict.fromkeys(extract_terms(text)))
        terms = terms if len(terms) <= MAX_TERMS else terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]
        if not terms:
            return []
        sql = "SELECT rowid, -bm25(facts, 3, 1) AS score FROM facts WHERE facts MATCH ? ORDER BY score DESC LIMIT ?"
        rows = self._db.execute(sql, [" OR ".join(f'"{term}"' for term in terms), limit]).fetchall()
        # With at most `limit` memories, term frequencies are too sparse to filter by score.
        min_score = rows[0][1] * _MIN_SCORE_RATIO if rows and len(self._memories_by_row_id) > limit else 0
        return [self._memories_by_row_id[row] for row, score in rows if score >= min_score]
