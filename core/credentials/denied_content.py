"""Recognises the content of files in output: their lines, phrases, fields and distinctive words."""

import codecs
import re
from collections.abc import Iterator

HIDDEN_TEXT = b"[hidden by a Read rule]"
_PHRASE_WORD_COUNT = 3
_MIN_FIELD_BYTES = 4
_WORD = re.compile(rb"\x1b\[[\d;]*[A-Za-z]|\\[nrt]|([\w\x80-\xff]+)")  # an escape sequence is no part of a word
_FIELD = re.compile(rb"""([^=:,;|<>"'\t]+)(["']?\s*[=:])?""")  # with the second group, it is a key
_DISTINCTIVE_WORD = re.compile(rb"(?=.*\d).{5,}|.{14,}")

_Words = tuple[bytes, ...]


class DeniedContent:
    def __init__(self) -> None:
        self.total_bytes = 0  # of the distinct lines
        self._lines: set[bytes] = set()
        self._phrases: set[_Words] = set()

    def add_content(self, content: bytes) -> None:
        for line in {each.strip() for each in content.removeprefix(codecs.BOM_UTF8).splitlines()} - self._lines - {b""}:
            self._lines.add(line)
            self.total_bytes += len(line)
            self._phrases.update(_list_phrases(line))

    def redact(self, output: bytes) -> bytes:
        """Return `output` with `HIDDEN_TEXT` in place of each run of words that was added."""
        return b"".join(map(self._redact_line, output.splitlines(keepends=True)))

    def _redact_line(self, line: bytes) -> bytes:
        if (text := line.strip()) in self._lines:
            return line.replace(text, HIDDEN_TEXT)
        matches = [match for match in _WORD.finditer(line) if match[1]]
        words = tuple(match[1] for match in matches)
        hidden_indexes = {
            index
            for count in range(1, _PHRASE_WORD_COUNT + 1)
            for start in range(len(words) - count + 1)
            if words[start : start + count] in self._phrases
            for index in range(start, start + count)
        }
        parts: list[bytes] = []
        offset = 0
        for index in sorted(hidden_indexes):
            if index - 1 not in hidden_indexes:
                parts += (line[offset : matches[index].start()], HIDDEN_TEXT)
            offset = matches[index].end()
        return b"".join((*parts, line[offset:]))


def _list_phrases(line: bytes) -> Iterator[_Words]:
    words = _split_words(line)
    yield from zip(*(words[offset:] for offset in range(_PHRASE_WORD_COUNT)), strict=False)
    yield from ((word,) for word in words if _DISTINCTIVE_WORD.fullmatch(word))
    for field in (line, *(text for text, key_suffix in _FIELD.findall(line) if not key_suffix)):
        field_words = _split_words(field)
        if len(field_words) < _PHRASE_WORD_COUNT and sum(map(len, field_words)) >= _MIN_FIELD_BYTES:
            yield field_words


def _split_words(text: bytes) -> _Words:
    return tuple(filter(None, _WORD.findall(text)))
