"""Converts output for a terminal that has fewer colours than the one that the session started in."""

import io
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from rich.color import Color, ColorSystem
from rich.console import COLOR_SYSTEMS, Console

_SGR_PATTERN = re.compile(r"\x1b\[[\d;]+m")
_COLOUR_PATTERN = re.compile(r"(?<=[\[;])([34])8;(?:5;(\d+)|2;(\d+);(\d+);(\d+))")


def create_colour_converter(source: str | None, env: Mapping[str, str]) -> Callable[[str], str] | None:
    """Return a filter from Rich's colour system `source` to that of the terminal in `env`, if one is needed."""
    target = Console(file=io.StringIO(), force_terminal=True, _environ=env).color_system
    if not target or COLOR_SYSTEMS[target] >= COLOR_SYSTEMS[source or "truecolor"]:
        return None
    system = COLOR_SYSTEMS[target]
    return partial(_SGR_PATTERN.sub, lambda match: _convert_sequence(match[0], system))


@lru_cache(1024)
def _convert_sequence(sequence: str, system: ColorSystem) -> str:
    def convert_colour(match: re.Match[str]) -> str:
        colour = Color.from_ansi(int(match[2])) if match[2] else Color.from_rgb(*map(int, match.groups()[2:]))
        return ";".join(colour.downgrade(system).get_ansi_codes(foreground=match[1] == "3"))

    return _COLOUR_PATTERN.sub(convert_colour, sequence)
