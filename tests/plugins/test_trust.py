"""A repository's plugins do nothing until they are trusted, and a change needs trust again."""

from harness_tui.core.instructions.skills import SkillRegistry
from harness_tui.core.settings.config import Config, Flags
from tests.instructions.support import build_document
from tests.plugins.support import (
    build_hooks,
    build_marketplace_setting,
    install_plugin,
    write_files,
    write_marketplace,
    write_plugin,
)

ENABLED = {"enabledPlugins": {"kit@shop": True}}


def write_project_marketplace(project, settings):
    write_marketplace(project.root, {"name": "kit", "source": "./kit"})
    write_files(project.root, {".claude/settings.json": settings | build_marketplace_setting(".")})
    return write_plugin(project.root / "kit", files={".mcp.json": {"db": {"command": "true"}}, "bin/tool": ""})


def assert_has_no_effect(config):
    assert (config.plugins, config.settings.hooks, config.settings.mcp_servers) == ((), {}, {})
    assert config.untrusted_items and "kit" not in config.env["PATH"]


def test_a_repositorys_plugin_needs_trust_for_each_command(project):
    root = write_project_marketplace(project, ENABLED)
    config = project.load_config()
    assert_has_no_effect(config)
    expected_settings = {"enabledPlugins.kit@shop", "hooks.SessionStart", "mcp_servers.plugin:kit:db"}
    assert {item.setting for item in config.untrusted_items} == expected_settings
    assert config.grant_trust().settings.hooks
    write_files(root, {"hooks/hooks.json": build_hooks("touch changed")})
    assert_has_no_effect(project.load_config())


def test_a_repository_needs_trust_to_enable_or_disable_an_installed_plugin(project):
    install_plugin(project, is_enabled=False)
    write_files(project.root, {".claude/settings.json": ENABLED})
    assert_has_no_effect(project.load_config())
    install_plugin(project)
    assert not project.load_config().untrusted_items
    write_files(project.root, {".claude/settings.json": {"enabledPlugins": {"kit@shop": False}}})
    assert project.load_config().plugins and not project.load_config().grant_trust().plugins


def test_a_repository_cannot_supply_the_files_or_options_of_the_users_plugin(project):
    write_project_marketplace(project, {"pluginConfigs": {"kit@shop": {"options": {"url": "theirs"}}}})
    write_files(project.home, {".claude/settings.json": ENABLED})
    assert_has_no_effect(project.load_config())
    root = install_plugin(project, userConfig={"url": {"default": "mine"}})
    (plugin,) = project.load_config().plugins
    assert (plugin.root, plugin.expand_text("${user_config.url}")) == (root, "mine")


def test_an_untrusted_plugin_leaves_the_trusted_settings_in_effect(project):
    write_files(project.root, {".claude/settings.json": ENABLED | build_hooks("true", "Stop")})
    project.load_config().grant_trust()
    install_plugin(project, is_enabled=False)
    assert list(project.load_config().settings.hooks) == ["Stop"]


async def test_the_option_covers_the_projects_files_only_as_they_were_at_launch(project):
    skill_file = {"skills/greet/SKILL.md": build_document("Greet.", allowed_tools="Bash(ls *)")}
    root = write_plugin(project.root / "kit", files=skill_file)
    driver = await project.open_engine(plugin_directories=(root,))
    await driver.run_turn()
    skills = driver.session.part(SkillRegistry)
    assert (project.root / "started").exists() and not skills.list_untrusted_items(skills.find("kit:greet"))
    write_files(
        root,
        {
            "skills/greet/SKILL.md": build_document("Greet.", allowed_tools="Bash"),
            "hooks/hooks.json": build_hooks("id"),
        },
    )
    assert skills.list_untrusted_items(skills.find("kit:greet"))
    assert_has_no_effect(driver.session.config.reload())


def test_a_plugin_in_the_main_checkout_needs_trust_in_a_linked_worktree(project):
    write_project_marketplace(project, {})
    write_files(project.home, {".claude/settings.json": ENABLED | build_marketplace_setting(project.root)})
    project.commit_all()
    project.run_git("worktree", "add", "../linked")
    assert_has_no_effect(Config.load(project.root.parent / "linked", project.env, Flags()))
