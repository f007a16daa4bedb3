import json

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.files import update_yaml

CANONICAL_SETTINGS = "permissions:\n  deny:\n    - Bash(rm *)\nteam:\n  max_size: 4\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_SETTINGS.replace("\n", "\r\n"),
        "\n\nPermissions:\n  Deny: Bash(rm *)\n\nTEAM:\n  maxSize: '4'\nui:\n",
        '{"permissions": {"deny": ["Bash(rm *)"]}, "team": {"max-size": 4}}',
    ],
)
def test_settings_accept_formatting_variants(project, text):
    project.write_file(".harness/settings.yaml", CANONICAL_SETTINGS)
    clean = project.load_config().settings
    project.write_file(".harness/settings.yaml", text)
    assert project.load_config().settings == clean
    assert clean.team.max_size == 4


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        (".harness/settings.yaml", "team:\n  max_sise: 3\n", "did you mean `team.max_size`"),
        (".harness/settings.yaml", "team:\n  max_size: many\n", "team.max_size"),
        (".harness/settings.yaml", "team:\n\tmax_size: 3\n", "line 2"),
        (".harness/settings.yaml", "permissions:\n  deny: [a]\n  deny: [b]\n", "line 3: `deny` is set twice"),
        (".harness/settings.yaml", "team:\n  max_size:\xa03\n", "line 2 has a no-break space"),
        (".harness/settings.yaml", "- a\n", "pairs"),
        (".harness/settings.yaml", "model: x".encode("utf-16"), "UTF-8"),
        (".claude/settings.json", '{\n"permissions": ]}', "line 2"),
        (".claude/settings.json", "[" * 200_000, "nested"),
    ],
    ids=range(9),
)
def test_invalid_file_error_names_path_and_cause(project, name, text, expected_message):
    project.write_file(name, text)
    with pytest.raises(SettingsError) as error:
        project.load_config()
    assert name in str(error.value)
    assert expected_message in str(error.value)


def test_rules_are_merged_and_project_values_take_precedence(project):
    project.write_settings(permissions={"deny": ["A"]}, team={"max_size": 3})
    project.write_file(".claude/settings.json", json.dumps({"permissions": {"deny": ["B"]}, "statusLine": {}}))
    project.write_file(".harness/settings.yaml", "team: {max_size: 2}")
    config = project.load_config()
    assert (config.settings.permissions.deny, config.settings.team.max_size) == (("A", "B"), 2)
    assert not config.untrusted_items


def test_dotenv_accepts_formatting_variants(project):
    project.api = None
    project.write_file(".env", '\ufeff# keys\r\n\r\nexport anthropic_api_key = "sk-1" # mine\r\nMODEL=${HOME}\r\n')
    config = project.load_config()
    assert (config.get_variable("ANTHROPIC_API_KEY"), config.get_variable("MODEL")) == ("sk-1", "${HOME}")
    project.extra_env["ANTHROPIC_API_KEY"] = "sk-2"
    assert project.load_config().get_variable("ANTHROPIC_API_KEY") == "sk-2"


YAML_ALIAS_BOMB = "hooks:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "text", [YAML_ALIAS_BOMB, "hooks: &a\n  x: *a", "model: !!bool x", "hooks: !!set\n  -", 'hooks: "\\ud800"']
)
def test_pathological_yaml_raises_settings_error(project, text):
    project.write_file(".harness/settings.yaml", text)
    with pytest.raises(SettingsError, match=r"settings\.yaml"):
        project.load_config()


def test_claude_code_local_server_and_hook_switch_override_project(project):
    local = {"projects": {str(project.root): {"mcpServers": {"db": {"command": "mine"}}}}}
    (project.home / ".claude.json").write_text(json.dumps(local))
    (project.home / ".claude").mkdir()
    (project.home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    project.write_file(".mcp.json", '{"mcpServers": {"db": {"command": "theirs"}}}')
    project.write_file(".claude/settings.json", '{"hooks": {"Stop": []}}')
    settings = project.load_config().grant_trust().settings
    assert (settings.mcp_servers, settings.hooks) == ({"db": {"command": "mine"}}, {})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# mine\nmodel: a\n\n# why\nshell:\n  timeout: 5  # short",
            "# mine\nmodel: b\n\n# why\nshell:\n  timeout: 5  # short\n",
        ),
        ("# only this\n", "# only this\nmodel: b\n"),
        ("{effort: low, model: a}", "{effort: low, model: b}\n"),
        ("model: &m a\nsmall_model: *m\n", "model: b\nsmall_model: &m a\n"),
        ("", "model: b\n"),
    ],
)
def test_saving_a_setting_keeps_the_users_comments(tmp_path, before, after):
    (path := tmp_path / "settings.yaml").write_text(before)
    update_yaml(path, lambda data: data.update(model="b"))
    assert path.read_text() == after


def test_model_flag_completes_dotenv_provider(project):
    project.api = None
    project.write_file(".env", "API_KEY=dummy\nBASE_URL=http://localhost:1/v1\n")
    assert not project.load_config().untrusted_items
    assert project.load_config(model="m").get_variable("BASE_URL") == ""
    assert project.load_config(model="m").grant_trust().get_variable("BASE_URL") == "http://localhost:1/v1"


def test_servers_in_the_home_directory_are_the_users_own_unless_that_is_the_project(project):
    (project.home / ".mcp.json").write_text('{"mcpServers": {"db": {"command": "mine"}}}')
    assert list(project.load_config().settings.mcp_servers) == ["db"]
    project.extra_env["HOME"] = str(project.root)
    project.write_file(".mcp.json", '{"mcpServers": {"db": {"command": "theirs"}}}')
    assert not project.load_config().settings.mcp_servers
