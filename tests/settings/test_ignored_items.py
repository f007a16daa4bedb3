"""An invalid or unsupported item disables only itself, and is reported."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import SettingsError
from harness_tui.core.events import Alert
from tests.settings.support import enter_directory, write_claude_settings


def test_doctor_and_headless_start_name_ignored_items_before_trust(project):
    project.commit_all()
    permissions = {"allow": ["Bash(make)", "Bash(ls", "Bsh(rm *)"], "futureKey": 1}
    write_claude_settings(project.root, statusLine={}, permissions=permissions, sandbox={"excludedCommands": ["x"]})
    project.write_file(".harness/settings.yml", "model: x")
    project.write_file(".mcp.json", '{"mcpServers": {},}')
    enter_directory(project, "apps")
    names = [
        "statusLine",
        "permissions.futureKey",
        "excludedCommands",
        "Bash(ls",
        "Bsh(rm *)",
        "settings.yml",
        "line 1",
    ]
    doctor, headless = project.run_cli("doctor"), project.run_cli("-p", "Go")
    assert (headless.returncode, headless.stdout) == (0, "Done.\n")
    for output in (doctor.stdout, headless.stderr):
        assert [output.count(name) for name in names] == [1] * len(names)


async def test_ignored_items_are_not_repeated_by_a_new_conversation(project):
    write_claude_settings(project.root, statusLine={}, theme="dark")
    driver = await project.open_engine()
    await driver.engine.open()
    expected = "Ignored `statusLine`, `theme` in .claude/settings.json: not supported."
    assert [alert.text for alert in driver.get_events(Alert)] == [expected]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("NAME=café".encode("latin-1"), "not UTF-8"), ("A=b".encode("utf-16"), "not UTF-8"), (None, "a directory")],
)
async def test_unreadable_dotenv_is_named_and_skipped(project, content, cause):
    project.write_file(".env" if content else ".env/pyvenv.cfg", content or "")
    driver = await project.open_engine()
    assert (await driver.run_turn()).outcome == "done"
    assert cause in driver.get_events(Alert)[0].text
    project.api = None
    with pytest.raises(SettingsError, match=cause):
        await project.open_engine()


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"defaultMode": "delegate"}},
        {"permissions": {"allow": [5, "Bash(make)"]}},
        {"permissions": {"additionalDirectories": {"a": 1}}},
        {"hooks": ["x"]},
        {"env": {"A": {"b": 1}}},
        {"env": "A=b"},
    ],
)
def test_invalid_value_that_restricts_nothing_is_named_and_skipped(project, settings):
    permissions = settings.get("permissions", {}) | {"deny": ["Bash(rm *)"]}
    write_claude_settings(project.root, **settings | {"permissions": permissions})
    config = project.load_config()
    assert config.settings.permissions.deny == ("Bash(rm *)",)
    assert len(config.ignored_items) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"deny": [5]}},
        {"permissions": {"ask": {"Bash": True}}},
        {"permissions": ["Bash"]},
        {"permissions": {"disableBypassPermissionsMode": "never"}},
        {"sandbox": {"filesystem": {"denyRead": [{"a": 1}]}}},
        {"agent": "reader"},
    ],
)
def test_restriction_that_cannot_be_applied_stops_the_start(project, settings):
    project.write_file(".claude/agents/reader.md", "---\nname: reader\ntools: Read\n---\n")
    write_claude_settings(project.root, **settings)
    with pytest.raises(SettingsError, match=r"settings\.json"):
        project.load_config()


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "x", "disable", "~/a", "{a,b}", "[", "\0", "\ud800", "!"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "name", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(value=JSON_VALUES)
def test_any_value_of_any_key_loads_or_raises_a_settings_error(tmp_path_factory, value):
    from harness_tui.core.settings.claude_settings import ClaudeSettingsReader
    from harness_tui.core.settings.layers import SettingsLayer
    from harness_tui.core.settings.restrictions import Restrictions, SettingsScope

    directory = tmp_path_factory.getbasetemp()

    def create_reader(restrictions):
        return ClaudeSettingsReader(
            directory / "settings.json", directory, directory, SettingsScope.MANAGED, restrictions
        )

    for key, _ in create_reader(Restrictions())._list_readers():
        restrictions = Restrictions()
        try:
            data = create_reader(restrictions).read(
                {key: value, "ignorePatterns" if key == "disallowedTools" else "disallowedTools": ["Kept"]}
            )
        except SettingsError as error:
            assert key in str(error)
        else:
            assert SettingsLayer(directory, directory, False, data).settings.permissions.deny
            assert restrictions.excludes_instructions(directory / "CLAUDE.md") is False
