"""Saving a setting changes only that setting."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_tui.core.settings.files import update_yaml
from harness_tui.core.settings.yaml_text import load_yaml
from harness_tui.core.settings.yaml_writer import rewrite_yaml

ORIGINAL = """\
# header
---
permissions:
    # reviewed
    ask: ['Bash(git push *)']  # flow
    allow:
      - "Bash(make)"  # build
      - Bash(tox)  # tests

# appearance
ui:
    bell: no  # quiet
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("section", "values", "old_text", "new_text"),
    [
        ("permissions", {"allow": ["Bash(make)", "Bash(tox)", "Read"]}, "tests\n", "tests\n      - Read\n"),
        ("permissions", {"allow": ["Bash(make)"]}, "      - Bash(tox)  # tests\n", ""),
        ("permissions", {"allow": ["Bash(tox)"]}, '      - "Bash(make)"  # build\n', ""),
        ("permissions", {"deny": ["Edit"]}, "tests\n", "tests\n    deny:\n      - Edit\n"),
        ("permissions", {"allow": []}, ':\n      - "Bash(make)"  # build\n      - Bash(tox)  # tests\n', ": []\n"),
        ("ui", {"theme": "off"}, "quiet\n", 'quiet\n    theme: "off"\n'),
    ],
)
def test_changed_section_keeps_its_comments_and_formatting(tmp_path, newline, section, values, old_text, new_text):
    (path := tmp_path / "settings.yaml").write_text(ORIGINAL, newline=newline)
    update_yaml(path, lambda data: data[section].update(values))
    assert path.read_bytes().decode() == ORIGINAL.replace(old_text, new_text).replace("\n", newline)


RULE_LISTS = st.lists(st.sampled_from(["Bash(make)", "Bash(tox)", "no", "1:30", "a #b", "*", "é: x", "a\nb", ""]))


@settings(max_examples=30, derandomize=True)
@given(RULE_LISTS, RULE_LISTS)
def test_any_list_is_saved_exactly(allow, ask):
    data = {"permissions": {"ask": ask, "allow": allow}, "ui": {"bell": False}}
    text = rewrite_yaml(ORIGINAL, data)
    assert load_yaml(text) == data
    assert "# appearance\nui:\n    bell: no  # quiet\n" in text
