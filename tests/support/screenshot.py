"""Renders screenshots. Needs fontconfig, Fira Code or DejaVu Sans Mono, and for Chinese WenQuanYi Micro Hei."""

import subprocess
from functools import cache

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len

CELL_WIDTH, CELL_HEIGHT = 10, 20  # pixels
_FONT_FAMILIES = "Fira Code,DejaVu Sans Mono,WenQuanYi Micro Hei Mono"


def render_screenshot(strips, size, colours):
    """Draw each cell separately, since the font's glyph advances would misalign the columns."""
    image = Image.new("RGB", (size.width * CELL_WIDTH, size.height * CELL_HEIGHT), colours["paper"])
    for y, strip in enumerate(strips):
        x, top = 0, y * CELL_HEIGHT
        for text, style, _ in strip:
            foreground, background = (
                _resolve_colour(style and style.color, colours["text"]),
                _resolve_colour(style and style.bgcolor, colours["paper"]),
            )
            foreground = colours["muted"] if style and style.dim else foreground
            foreground, background = (background, foreground) if style and style.reverse else (foreground, background)
            image.paste(background, (x, top, x + cell_len(text) * CELL_WIDTH, top + CELL_HEIGHT))
            for character in text:
                if character != " ":
                    image.paste(foreground, (x, top), _render_glyph(character, bool(style and style.bold)))
                x += cell_len(character) * CELL_WIDTH
    return image


def _resolve_colour(colour, default):
    return colour.get_truecolor().hex if colour and not colour.is_default else default


@cache
def _render_glyph(character, bold):
    wide = cell_len(character) == 2
    font = _load_font("中" if wide else "a" if character.isascii() else character, bold, 19 if wide else 16.5)
    mask = Image.new("L", (CELL_WIDTH * (1 + wide), CELL_HEIGHT))
    ImageDraw.Draw(mask).text((mask.width / 2, 16 if wide else 15), character, 255, font, "ms")
    return mask


@cache
def _load_font(character, bold, size):
    pattern = f"{_FONT_FAMILIES}:{'bold' if bold else 'regular'}:charset={ord(character):x}"
    return ImageFont.truetype(subprocess.check_output(["fc-match", "-f", "%{file}", pattern], text=True), size)
