"""Works around terminals that draw a multi-codepoint emoji 1 to 8 cells wide, which shifts the rest of the row."""

import re

from rich.cells import cell_len

_SYMBOL_RANGE = "\u203c-\U0001faff"
_SKIN_TONE_RANGE = "\U0001f3fb-\U0001f3ff"
_MODIFIER_PATTERN = f"[\ufe0f\u200d{_SKIN_TONE_RANGE}]"
_EMOJI_SEQUENCE_PATTERN = (
    f"\x1b\\][^\x07\x1b]*|([#*0-9©®{_SYMBOL_RANGE}](?:[\ufe0f\u20e3{_SKIN_TONE_RANGE}]|\u200d[{_SYMBOL_RANGE}])+)"
)


def normalize_emoji_widths(output: str) -> str:
    """Make each emoji sequence in `output` advance the cursor by exactly two cells. OSC strings are unchanged."""
    return (
        re.sub(_EMOJI_SEQUENCE_PATTERN, _force_emoji_width, output) if re.search(_MODIFIER_PATTERN, output) else output
    )


def _force_emoji_width(match: re.Match[str]) -> str:
    return f"  \x1b7\x1b[2D{match[1]}\x1b8" if match[1] and cell_len(match[1]) == 2 else match[0]
