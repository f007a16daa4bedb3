"""Expands the body of a skill or command in one pass, so that substituted text is never expanded again."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from harness_tui.core.text import find_unclosed_quote, quote_for_shell

_PLACEHOLDER_PATTERN = re.compile(
    r"(?P<escape>\\?)\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<digit>\d{1,3})(?!\w|[.,]\d)"
    r"|\{(?P<braced>\w+)\}|(?P<name>\w+))",
    re.ASCII,
)
_INLINE_COMMAND_PATTERN = re.compile(
    r"(?<![^\s(\"'=:：])!`([^`\n]{1,8000}+)`|^```![ \t]*\n((?:(?!```).*\n)+)```[ \t]*$", re.MULTILINE
)
_MENTION_PATTERN = re.compile(r"(?<![^\s(])@((?:[^\s\\`\"'<>()\[\]，。；：]|\\ )+)")
_ARGUMENT_PATTERN = re.compile(r"""(?:"([^"]*)"|'([^']*)')(?=\s|$)|(\S+)""")


class InlineCommand(Struct, frozen=True):
    """A command to be replaced by its output."""

    command: str


class SkillTemplate:
    def __init__(self, arguments: str, argument_names: Sequence[str], variables: Mapping[str, str]) -> None:
        self._arguments = arguments.strip()
        self._positional_arguments = ["".join(groups) for groups in _ARGUMENT_PATTERN.findall(arguments)]
        self._argument_names = list(argument_names)
        self._variables = variables
        self._unused_indexes = set(range(len(self._positional_arguments)))

    def render(self, body: str) -> list[str | InlineCommand]:
        segments: list[str | InlineCommand] = []
        offset = 0
        for match in _INLINE_COMMAND_PATTERN.finditer(body):
            segments += [
                self._expand_text(body[offset : match.start()]),
                InlineCommand(self._expand_command((match[1] or match[2]).strip())),
            ]
            offset = match.end()
        segments.append(self._expand_text(body[offset:]))
        if self._unused_indexes:
            segments.append(f"\n\nARGUMENTS: {self._arguments}")
        return segments

    def _expand_text(self, text: str) -> str:
        def replace_placeholder(match: re.Match[str]) -> str:
            value = self._resolve_placeholder(match)
            return match[0] if value is None else match[0][1:] if match["escape"] else value

        return _PLACEHOLDER_PATTERN.sub(replace_placeholder, text)

    def _expand_command(self, command: str) -> str:
        """Substitute arguments into `command`, quoted for their context so that they stay literal."""

        def replace_placeholder(match: re.Match[str]) -> str:
            if match["escape"] or (value := self._resolve_placeholder(match)) is None:
                return match[0]
            preceding_text = command[: match.start()]
            is_word_list = "ARGUMENTS" in (match["name"], match["braced"]) and not find_unclosed_quote(preceding_text)
            return quote_for_shell(self._positional_arguments if is_word_list else [value], preceding_text)

        return _PLACEHOLDER_PATTERN.sub(replace_placeholder, command)

    def _resolve_placeholder(self, match: re.Match[str]) -> str | None:
        """Return the value for `match`, or None for a price, a shell variable or a missing argument."""
        name, number = match["name"] or match["braced"], match["index"] or match["digit"]
        if name in self._variables:
            return self._variables[name]
        if name == "ARGUMENTS":
            value, indexes = self._arguments, set(self._unused_indexes)
        elif name in self._argument_names or match["index"]:
            index = int(number) if number else self._argument_names.index(name)
            value = self._positional_arguments[index] if index < len(self._positional_arguments) else ""
            indexes = {index}
        elif number and int(number) < len(self._positional_arguments):
            value, indexes = self._positional_arguments[int(number)], {int(number)}
        else:
            return None
        if not match["escape"]:
            self._unused_indexes -= indexes
        return value


def find_mentions(text: str) -> list[str]:
    """Return each `@path` in `text` once, without surrounding punctuation."""
    found = (path.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?*") for path in _MENTION_PATTERN.findall(text))
    return [path for path in dict.fromkeys(found) if path and len(path) < 1000]
