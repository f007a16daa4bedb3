"""Ctrl and Alt shortcuts work on keyboard layouts that are not Latin."""

import pytest

from harness_tui.tui.terminal.driver import InputReader
from tests.support.app import open_terminal


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("\x1b[1089::99;5u", "ctrl+c"),  # Russian, with the base layout key
        ("\x1b[1089;5u", "ctrl+c"),  # from a terminal that reports no base layout key
        ("\x1b[1089::99;69u", "ctrl+c"),  # Caps Lock
        ("\x1b[1089::99;133u", "ctrl+c"),  # Num Lock
        ("\x1b[1057;197u", "ctrl+c"),  # both, with an upper-case key code
        ("\x1b[67;69u", "ctrl+c"),
        ("\x1b[1089::99;5:1u", "ctrl+c"),  # with an event type
        ("\x1b[1089;5;1089u", "ctrl+c"),  # with associated text
        ("\x1b[1103:1071:122;6u", "ctrl+shift+z"),
        ("\x1b[1080::98;3u", "alt+b"),
        ("\x1b[27;5;1089~", "ctrl+c"),  # xterm's modifyOtherKeys
        ("\x1b[1110;5u", "ctrl+s"),  # Ukrainian
        ("\x1b[968;5u", "ctrl+c"),  # Greek
        ("\x1b[1489;5u", "ctrl+c"),  # Hebrew
        ("\x1b[1572;5u", "ctrl+c"),  # Arabic
        ("\x1b[12618;5u", "ctrl+c"),  # Korean
        ("\x1b[3649;5u", "ctrl+c"),  # Thai
        ("\x1b[4330::99;5u", "ctrl+c"),  # Georgian
        ("\x1b[1089::115;5u", "ctrl+s"),  # phonetic Russian: the terminal's report takes precedence
        ("\x1b[99::105;5u", "ctrl+c"),  # Dvorak: a Latin letter keeps its meaning
        ("\x1b[9;130u", "shift+tab"),
    ],
)
def test_shortcut_is_reported_by_its_latin_key(sequence, expected):
    data = sequence.encode()
    for index in range(len(data)):
        reader = InputReader()
        chunks = filter(None, (data[:index], data[index:]))
        assert [event.key for chunk in chunks for event in reader.feed(chunk)] == [expected]


def test_alt_as_an_escape_prefix_is_reported_by_its_latin_key():
    assert [event.key for event in InputReader().feed("\x1bи".encode())] == ["alt+b"]


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("\x1b[1089::99;;1089u", "с"),
        ("\x1b[1089:1057:99;2;1057u", "С"),
        ("\x1b[1089::99;65;1057u", "С"),
        ("\x1b[97:65;2;65u", "A"),
        ("\x1b[49:33;130;33u", "!"),
        ("\x1b[1089::99;3;8776u", "≈"),  # Option on macOS
        ("\x1b[1091::101;7;8364u", "€"),  # AltGr, reported as Ctrl+Alt
    ],
)
def test_typed_text_is_unchanged(sequence, expected):
    assert [event.character for event in InputReader().feed(sequence.encode())] == [expected]


@pytest.mark.slow
async def test_cyrillic_shortcuts_edit_the_prompt_and_quit_the_app(project):
    with open_terminal(project) as term:
        term.wait_for_text("context")
        term.send_keys("\x1b[1076::108;;1076u\x1b[1072::102;;1072u word\x1b[1094::119;5uend")  # Ctrl+W deletes a word
        term.wait_for_text("› да end")
        term.send_keys("\x1b[1089::99;5u\x1b[1089;69u")
        assert term.process.wait(30) == 0
        assert b"\x1b[=4;2u" in term.output
