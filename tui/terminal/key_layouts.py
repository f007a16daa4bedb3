"""Translates Ctrl and Alt shortcuts on non-Latin keyboard layouts to the Latin letter on the same physical key."""

import re

from harness_tui.tui.terminal.textual_internals import ParserAdapter

REPORT_ALTERNATE_KEYS = "\x1b[=4;2u"
"""Adds the kitty protocol flag that reports the base layout key. Textual pops it together with its own flags."""

_QWERTY = "qwertyuiopasdfghjklzxcvbnm"
_LAYOUTS = {
    "Russian": "йцукенгшщзфывапролдячсмить",
    "Ukrainian and Belarusian": "________ў__і______________",
    "Greek": "_ςερτυθιοπασδφγηξκλζχψωβνμ",
    "Hebrew": "__קראטוןםפשדגכעיחלךזסבהנמצ",
    "Arabic": "ضصثقفغعهخحشسيبلاتنمئءؤر_ىة",
    "Korean": "ㅂㅈㄷㄱㅅㅛㅕㅑㅐㅔㅁㄴㅇㄹㅎㅗㅓㅏㅣㅋㅌㅊㅍㅠㅜㅡ",
    "Thai": "ๆไำพะัีรนยฟหกดเ้่าสผปแอิืท",
}
"""The character on each key of `_QWERTY`, for terminals that report no base layout key. `_` is no mapping."""

LATIN_KEYS = {
    character: latin
    for layout in _LAYOUTS.values()
    for character, latin in zip(layout, _QWERTY, strict=True)
    if character != "_"
}

_KITTY_KEY = re.compile(r"\x1b\[(\d+)(?::\d*(?::(\d*))?)?(?:;(\d*)(?::\d*)?(?:;([\d:]*))?)?u")
_XTERM_KEY = re.compile(r"\x1b\[27;(\d+);(\d+)~")
_SHORTCUT_MODIFIERS = 0b111110  # Alt, Ctrl, Super, Hyper and Meta
_CTRL_OR_ALT = 0b110
_CTRL = 0b100
_FIRST_FUNCTIONAL_CODE = 0xE000  # the protocol numbers keys without a character from here


class LayoutAwareParser(ParserAdapter):
    """Textual's input parser, which by itself cannot read alternate key codes."""

    def normalize_sequence(self, sequence: str) -> str:
        return _normalize_sequence(sequence)


def _normalize_sequence(sequence: str) -> str:
    """Return `sequence` without alternate key codes, and with the Latin key code if it is a shortcut."""
    if match := _XTERM_KEY.fullmatch(sequence):
        latin_code = _get_latin_code(int(match[2]), "")
        is_shortcut = (int(match[1]) - 1) & _SHORTCUT_MODIFIERS and int(match[2]) > 0x7F
        return f"\x1b[{latin_code};{match[1]}u" if is_shortcut and latin_code <= 0x7F else sequence
    if not (match := _KITTY_KEY.fullmatch(sequence)):
        return sequence
    code, base_code, modifiers, text = match.groups("")
    modifier_bits = int(modifiers or 1) - 1
    # With associated text, Alt is Option on macOS and Ctrl+Alt is AltGr: both type a character.
    types_text = text and modifier_bits & _CTRL_OR_ALT != _CTRL
    if modifier_bits & _SHORTCUT_MODIFIERS and not types_text:
        return f"\x1b[{_get_latin_code(int(code), base_code)};{modifiers}u"
    return "\x1b[" + f"{code};{modifiers};{text}".rstrip(";") + "u"


def _get_latin_code(code: int, base_code: str) -> int:
    """Return the lower-case Latin key code for `code`. An ASCII `code` is kept, so that Dvorak and AZERTY work."""
    if code >= _FIRST_FUNCTIONAL_CODE:
        return code
    character = chr(code).lower()[0]
    if base_code and code > 0x7F:
        return int(base_code)
    return ord(LATIN_KEYS.get(character, character))
