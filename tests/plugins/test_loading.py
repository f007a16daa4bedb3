"""Finding plugins and their components, and reporting each part that has no effect."""

import json
import random
import subprocess
import sys

import pytest

from harness_tui.core.bootstrap import TOOL_NAMES
from harness_tui.core.ignored_items import describe_ignored_items
from harness_tui.core.instructions.plugin_summaries import summarize_plugins
from harness_tui.core.settings import directories
from tests.instructions.support import build_document
from tests.plugins.support import (
    build_hooks,
    build_marketplace_setting,
    install_plugin,
    write_files,
    write_marketplace,
    write_plugin,
)

DOCUMENT = build_document("Body.", description="Described.")


def get_contents(config):
    return {summary.name: summary.contents for summary in summarize_plugins(config)}


def describe_ignored(config):
    return "\n".join(describe_ignored_items(config, TOOL_NAMES))


def test_the_installation_for_this_project_prevails_and_the_cache_is_the_last_resort(project):
    user_root = install_plugin(project)
    project_root = write_plugin(user_root.with_name("2.0.0"))
    user_record = {"scope": "user", "installPath": str(user_root)}
    project_record = {"scope": "local", "installPath": str(project_root)}
    cases = [
        (user_record, user_root),  # the format before version 2
        ([project_record | {"projectPath": "/elsewhere"}, user_record], user_root),
        ([user_record, project_record | {"projectPath": str(project.root)}], project_root),
        ([{"installPath": "/missing"}], user_root),
    ]
    (project_root / ".orphaned_at").touch()
    for records, expected_root in cases:
        write_files(project.home, {".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": records}}})
        assert [plugin.root for plugin in project.load_config().plugins] == [expected_root]


def test_marketplace_entries_define_plugins_that_share_a_directory(project):
    language_server = {"command": "${CLAUDE_PLUGIN_ROOT}/go server", "extensionToLanguage": {".go": "go"}}
    shop = write_marketplace(
        project.home / "shop",
        {
            "name": "one",
            "source": "./",
            "strict": False,
            "skills": ["./skills/a"],
            "lspServers": {"go": language_server},
        },
        {"name": "two", "source": "./", "strict": False, "skills": ["./skills/b", "./skills/c"]},
    )
    write_files(shop, {f"skills/{name}/SKILL.md": DOCUMENT for name in "abcd"})
    enabled = {"enabledPlugins": {"one@shop": True, "two@shop": True, "off@shop": False}}
    write_files(project.home, {".claude/settings.json": enabled | build_marketplace_setting(shop)})
    config = project.load_config()
    assert get_contents(config) == {"one": "1 skill, 1 language server", "two": "2 skills"}
    server = config.settings.language_servers["plugin:one:go"]
    assert (server.argv, server.language_ids) == ((f"{shop}/go server",), {".go": "go"})
    assert describe_ignored(config) == ""


def test_custom_paths_add_skills_and_hooks_and_replace_commands_and_agents(project):
    files = dict.fromkeys(
        ("more/x/SKILL.md", "extra/run.md", "commands/unlisted.md", "team/a.md", "team/b.md"), DOCUMENT
    )
    files |= {".mcp.json": {"flat": {"command": "true"}}, "servers.json": {"mcpServers": {"b": {"command": "true"}}}}
    hooks = ["./hooks/hooks.json", build_hooks("true")]
    install_plugin(
        project,
        files,
        skills="./more",
        commands=["./extra/run.md"],
        agents="./team/",
        hooks=hooks,
        mcpServers="./servers.json",
    )
    config = project.load_config()
    assert get_contents(config) == {"kit": "2 skills, 1 command, 2 agents, 2 hooks, 2 MCP servers"}
    assert "commands/unlisted.md" in describe_ignored(config)


def test_the_option_takes_a_plugin_or_a_directory_of_plugins_and_overrides_an_installed_one(project):
    install_plugin(project)
    single = write_files(project.home / "solo", {"SKILL.md": DOCUMENT})
    roots = [write_plugin(project.home / "many" / name, name) for name in ("kit", "other")]
    config = project.load_config(plugin_directories=(single, project.home / "many", project.root))
    assert [plugin.root for plugin in config.plugins] == [single, *roots]
    assert get_contents(config)["solo"] == "1 skill"
    assert "already loaded" in describe_ignored(config) and "not a plugin" in describe_ignored(config)


def test_each_ineffective_part_is_named(project):
    files = {
        "hooks/hooks.json": {"modules": ["./main.ts"], **build_hooks("true", "FileChanged")},
        ".mcp.json": {"vault": {"command": "x", "env": {"TOKEN": "${user_config.token}"}}},
        ".lsp.json": {
            "a": {"command": "x"},
            "b": {"command": "x", "extensionToLanguage": {".b": "b"}, "maxRestarts": 1},
        },
        "output-styles/terse.md": "",
        "skills/group/nested/SKILL.md": DOCUMENT,
        "agents/vague.md": "No description.",
        ".claude-plugin/commands/misplaced.md": DOCUMENT,
    }
    install_plugin(
        project,
        files,
        skills=["./absent", "../.."],
        mcpServers="./bundle.mcpb",
        channels=[{}],
        dependencies=["helper"],
        userConfig={"token": {"required": True}},
    )
    enabled = {"kit@shop": True, "gone@shop": True, "../x@shop": True, "odd@shop": "yes"}
    write_files(project.home, {".claude/settings.json": {"enabledPlugins": enabled}})
    text = describe_ignored(project.load_config())
    names = ["`modules`", "FileChanged", "`vault`", "`a`", "b.maxRestarts", "output-styles", "nested", "vague.md"]
    names += [
        ".claude-plugin/commands",
        "./absent",
        "is outside",
        "bundles",
        "`channels`",
        "helper",
        "userConfig.token",
    ]
    assert [name for name in (*names, "gone@shop", "../x@shop", "odd@shop") if name not in text] == []


def test_arbitrary_json_in_any_file_never_stops_the_start(project):
    generator = random.Random(7)
    keys = ["name", "skills", "commands", "agents", "hooks", "mcpServers", "lspServers", "userConfig", "dependencies"]
    keys += ["plugins", "source", "path", "command", "args", "kit@shop", "shop", "installPath", "default", "PreToolUse"]

    def generate_value(depth):
        if depth and generator.random() < 0.7:
            children = {key: generate_value(depth - 1) for key in generator.sample(keys, 5)}
            return children if generator.random() < 0.8 else list(children.values())
        return generator.choice(
            [None, True, 3, "", "kit", "./", "..", "a\0b", "x" * 300, "${user_config.name}", [], {}]
        )

    for _ in range(40):
        root, store = install_plugin(project), project.home / ".claude/plugins"
        files = [root / name for name in (".claude-plugin/plugin.json", "hooks/hooks.json", ".mcp.json", ".lsp.json")]
        files += [store / name for name in ("installed_plugins.json", "known_marketplaces.json")]
        for path in generator.sample(files, 3):
            path.write_text(json.dumps(generate_value(3)))
        config = project.load_config()
        assert config.plugins or describe_ignored(config)
        describe_ignored(config)


@pytest.mark.parametrize(
    ("policy", "expected_names"),
    [
        ({"strictKnownMarketplaces": []}, ["local"]),
        ({"strictKnownMarketplaces": [{"source": "github", "repo": "acme/shop"}]}, ["local", "kit"]),
        ({"strictKnownMarketplaces": [{"source": "github", "repo": "acme/shop", "ref": "v1"}]}, ["local"]),
        ({"strictKnownMarketplaces": [{"source": "hostPattern", "hostPattern": "^github"}]}, ["local", "kit"]),
        ({"blockedMarketplaces": [{"source": "git", "url": "git@github.com:Acme/shop.git"}]}, ["local"]),
        ({"enabledPlugins": {"kit@shop": False}}, ["local"]),
        ({"disableSideloadFlags": True}, ["kit"]),
    ],
)
def test_managed_settings_restrict_plugins(project, monkeypatch, policy, expected_names):
    managed = write_files(project.home.parent / "managed", {"managed-settings.json": policy})
    monkeypatch.setitem(directories.SYSTEM_MANAGED_DIRECTORIES, sys.platform, managed)
    install_plugin(project)
    config = project.load_config(plugin_directories=(write_plugin(project.home / "local", "local"),))
    assert [plugin.name for plugin in config.plugins] == expected_names


def test_switches_and_flags_remove_hooks_and_servers(project):
    install_plugin(project, {".mcp.json": {"db": {"command": "true"}}})
    assert project.load_config(bare=True).plugins == ()
    assert project.load_config(strict_mcp_config=True).settings.mcp_servers == {}
    write_files(
        project.home, {".claude/settings.json": {"enabledPlugins": {"kit@shop": True}, "disableAllHooks": True}}
    )
    config = project.load_config()
    assert config.settings.hooks == {} and "disableAllHooks" in describe_ignored(config)


@pytest.mark.slow
def test_a_run_without_plugins_imports_none_of_their_code(project):
    write_files(project.home, {".claude/settings.json": {"enabledPlugins": {}}})
    argv = [sys.executable, "-X", "importtime", "-m", "harness_tui", "-p", "Go"]
    result = subprocess.run(
        argv, cwd=project.root, env=project.env, input="", capture_output=True, text=True, check=True
    )
    assert "settings.claude_settings" in result.stderr and "settings.plugins" not in result.stderr
