"""The result of a parser that rejected a text."""

from msgspec import Struct


class ParseFailure(Struct, frozen=True):
    line: int  # this and `column` start at 1
    column: int
    message: str
