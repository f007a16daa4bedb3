import shlex
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import SettingsError
from harness_tui.core.instructions.front_matter import parse_document
from harness_tui.core.instructions.listing import format_listing
from harness_tui.core.instructions.skill_files import SkillFrontMatter
from harness_tui.core.instructions.template import InlineCommand, SkillTemplate


def parse_front_matter(text):
    return parse_document(f"---\n{text}\n---\nBody", SkillFrontMatter, "SKILL.md")[0]


@pytest.mark.parametrize(
    ("source_text", "expected"),
    [
        ("description: Make it ready: errors, i18n", "Make it ready: errors, i18n"),
        ("Description :  Fix issue #12  # a remark", "Fix issue #12"),
        ('description: "Say \\"hi\\": twice"', 'Say "hi": twice'),
        ("description: 'It's fine'", "It's fine"),
        ('description: "Quoted" at the start', '"Quoted" at the start'),
        ("description: [beta] Does things", "[beta] Does things"),
        ("description: >-\n  Folded: over\n  lines\nname: x", "Folded: over lines"),
        ("description:\n\tOn the next\n\tline", "On the next line"),
        ('description:\n  "On the next\n  line"', "On the next line"),
        (
            "description: Goes on\nat the margin, see\nhttp://example.invalid",
            "Goes on at the margin, see http://example.invalid",
        ),
        ("description：检查代码：错误", "检查代码：错误"),
        ("  name: x\n  description: *All* indented", "*All* indented"),
        ("metadata: {broken\ndescription: 2024-01-02", "2024-01-02"),
    ],
)
def test_a_description_is_parsed_leniently(source_text, expected):
    assert parse_front_matter(source_text).description == expected


@pytest.mark.parametrize("source_text", ["argument-hint: [file] [mode]", "argumentHint: '[file] [mode]'"])
def test_brackets_in_a_hint_are_text(source_text):
    assert parse_front_matter(source_text).argument_hint == "[file] [mode]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("---\nname: x\n", "line 1: the front matter never ends"),
        ('---\nname: x\ndescription: "open\n---\n', "line 3: `description` is not valid YAML"),
        ("\n---\nallowed-tools: [Read, Grep\n---\n", "line 3: `allowed-tools` is not valid YAML"),
        ("---\nname: a\nName: b\n---\n", "line 3: `Name` is set twice"),
        ("---\ndisable-model-invocation: maybe\n---\n", "line 2: `disable-model-invocation` must be true or false"),
        ("---\nhooks: " + "[" * 5000 + "\n---\n", "line 2: `hooks` is nested too deeply"),
    ],
    ids=range(6),
)
def test_a_parse_error_includes_its_line_number(text, message):
    with pytest.raises(SettingsError, match=f"SKILL.md, {message}"):
        parse_document(text, SkillFrontMatter, "SKILL.md")


def test_front_matter_may_follow_a_licence_comment():
    assert parse_document("<!-- MIT\nlicence -->\n---\nname: x\n---\nBody", SkillFrontMatter, "f")[:2] == (
        SkillFrontMatter(name="x"),
        "Body",
    )


def test_only_a_misspelled_field_causes_a_warning():
    _, _, warnings = parse_document(
        "---\nversion: 2\nlicense: MIT\ndisable-model-invokation: true\n---\n", SkillFrontMatter, "f"
    )
    assert warnings == ["f, line 4: `disable-model-invokation` is read as `disable-model-invocation`; correct it."]


@given(st.text(" \n:#'\"-[]{}>|*ab中", min_size=1, max_size=150), st.sampled_from([None, '"', "'", "|", ">"]))
def test_yaml_output_round_trips(text, style):
    source_text = yaml.safe_dump({"description": text}, default_style=style, allow_unicode=True, width=30)
    assert parse_front_matter(source_text).description.split() == text.split()


@pytest.mark.parametrize(
    "source_text", ["\n  - Read\n  - Bash(git add:*)\n\n  - Bash(npm *)", " [Read, Bash(ls -l),mcp__a-b ]"]
)
def test_a_simple_list_is_read_as_yaml_would(source_text):
    assert (
        list(parse_front_matter(f"allowed-tools:{source_text}").allowed_tools)
        == yaml.safe_load(f"a:{source_text}")["a"]
    )


@given(st.lists(st.sampled_from([*"\n\t :#'\"-[]{}>|*&!%a", "name:", "hooks:", "allowed-tools:", "!!int ", "\n- "])))
def test_any_front_matter_parses_or_raises_settings_error(pieces):
    try:
        assert isinstance(parse_front_matter("".join(pieces)).name, str)
    except SettingsError as error:
        assert "SKILL.md, line " in str(error)


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        ("Fix $ARGUMENTS now", "it's #1", "Fix it's #1 now"),
        ("$0 to $1, $ARGUMENTS[1]", 'a "b c"', "a to b c, b c"),
        ("$file at ${line}: $HOME ${DIR}", "x.py 3", "x.py at 3: $HOME /skill"),
        ("Costs $0.50 or $100; \\$0", "a", "Costs $0.50 or $100; $0\n\nARGUMENTS: a"),
        ("awk '{print $1}' $ARGUMENTS", "", "awk '{print $1}' "),
        ("$0", "$1 !`ls`", "$1\n\nARGUMENTS: $1 !`ls`"),
        ("`#REF!`, `#DIV/0!` and `!`cmd``", "", "`#REF!`, `#DIV/0!` and `!`cmd``"),
    ],
)
def test_placeholders(body, arguments, expected):
    assert "".join(SkillTemplate(arguments, ["file", "line"], {"DIR": "/skill"}).render(body)) == expected


@given(st.text("a$`'\"\\;&|()* \n", min_size=1, max_size=20).filter(str.strip), st.sampled_from(["'", '"']))
def test_inline_command_arguments_are_shell_quoted(arguments, quote):
    segments = SkillTemplate(arguments, [], {}).render(f"!`printf %s {quote}<$ARGUMENTS>{quote}`")
    (inline,) = (segment for segment in segments if isinstance(segment, InlineCommand))
    assert subprocess.check_output(["bash", "-c", inline.command], text=True) == f"<{arguments.strip()}>"


def test_a_fence_marked_with_a_bang_is_one_command():
    assert SkillTemplate("", [], {}).render("a\n```!\nls\npwd\n```\nb") == ["a\n", InlineCommand("ls\npwd"), "\nb"]


def test_unquoted_inline_command_arguments_are_separate_tokens():
    _, inline, _ = SkillTemplate("-n 3; id", [], {}).render("Log: !`git log $ARGUMENTS`")
    assert inline.command == shlex.join(["git", "log", "-n", "3;", "id"])


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=30), st.text("c ", max_size=300)), max_size=60))
def test_a_listing_respects_max_chars(items):
    assert len(format_listing("", items, 400, "")) <= 420


@pytest.mark.parametrize(
    "line",
    ["\x1b[32mdisallowed-tools: Write\x1b[0m", "\u200bdisallowed-tools: Write", "disallowed-tools = Write"],
)
def test_a_restriction_is_not_joined_to_the_previous_value(line):
    assert parse_front_matter(f"description: Deploy\n{line}").disallowed_tools == ("Write",)


def test_front_matter_that_restricts_must_come_first():
    block = "---\ndisable-model-invocation: true\n---\n"
    with pytest.raises(SettingsError, match="line 3: the front matter must come first"):
        parse_document(f"# Deploy\n\n{block}Body", SkillFrontMatter, "SKILL.md")
    assert parse_document(f"Write this:\n```\n{block}```", SkillFrontMatter, "SKILL.md")[0] == SkillFrontMatter()
