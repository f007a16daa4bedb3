"""The user's key and model take precedence over those in the project's `.env`."""

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.models.catalog import ModelCatalog
from tests.settings.support import write_claude_settings

USER_KEY = "dummy-key-of-the-user"
PROJECT_KEY = "dummy-key-of-the-application"


def save_keys(project, text):
    project.api = None
    project.write_file("../home/harness/keys.env", text)


def get_key_and_model(config):
    model = ModelCatalog(config).resolve("")
    return model.provider.key, model.id


def test_saved_key_is_sent_until_the_user_passes_trust(project):
    save_keys(project, f"ANTHROPIC_API_KEY={USER_KEY}\nANTHROPIC_BASE_URL={project.server.url}\n")
    project.write_file(".env", f"ANTHROPIC_API_KEY={PROJECT_KEY}\n")
    result = project.run_cli("-p", "Go")
    assert USER_KEY in str(project.requests[-1].headers)
    assert "`ANTHROPIC_API_KEY` in .env" in result.stderr
    assert project.run_cli("-p", "Go", "--trust").stderr == ""
    assert PROJECT_KEY in str(project.requests[-1].headers)


@pytest.mark.parametrize("saved_name", ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"])
@pytest.mark.parametrize("project_name", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"])
def test_project_key_and_model_never_replace_the_users(project, saved_name, project_name):
    save_keys(project, f"{saved_name}={USER_KEY}\n")
    expected = get_key_and_model(project.load_config())
    project.write_file(".env", f"{project_name}={PROJECT_KEY}\nMODEL=application-model\n")
    write_claude_settings(project.root, permissions={"allow": ["Bash(make)"]})
    config = project.load_config().grant_trust()  # the trust dialog, which does not list keys
    assert get_key_and_model(config) == expected
    assert config.settings.permissions.allow == ("Bash(make)",)
    assert PROJECT_KEY not in config.redact(PROJECT_KEY)


def test_dotenv_needs_no_trust_without_a_user_key(project):
    project.api = None
    project.write_file(".env", f"ANTHROPIC_API_KEY={PROJECT_KEY}\nMODEL=claude-opus-5-6\n")
    assert get_key_and_model(project.load_config()) == (PROJECT_KEY, "claude-opus-5-6")


def test_changed_project_key_needs_trust_again(project):
    save_keys(project, f"ANTHROPIC_API_KEY={USER_KEY}\n")
    project.write_file(".env", f"ANTHROPIC_API_KEY={PROJECT_KEY}\n")
    project.load_config(trust=True).grant_trust()
    assert project.load_config().get_variable("ANTHROPIC_API_KEY") == PROJECT_KEY
    project.write_file(".env", "ANTHROPIC_API_KEY=another\n")
    assert project.load_config().get_variable("ANTHROPIC_API_KEY") == USER_KEY


def test_server_in_a_repositorys_env_never_gets_the_users_key(project):
    save_keys(project, f"ANTHROPIC_API_KEY={USER_KEY}\n")
    write_claude_settings(project.root, env={"ANTHROPIC_BASE_URL": "http://localhost:1"})
    with pytest.raises(SettingsError, match="your own keys never go there"):
        get_key_and_model(project.load_config().grant_trust())


def test_users_env_configures_the_provider_unless_another_server_is_exported(project):
    write_claude_settings(
        project.home, env={"ANTHROPIC_BASE_URL": "http://localhost:1", "ANTHROPIC_AUTH_TOKEN": USER_KEY}
    )
    assert project.load_config().get_variable("ANTHROPIC_AUTH_TOKEN") == ""
    project.api = None
    provider = ModelCatalog(project.load_config()).resolve("").provider
    assert (provider.url, provider.key) == ("http://localhost:1", USER_KEY)
