"""Repository configuration has no effect until the user trusts that exact content."""

import json

import pytest

from harness_tui.core.events import Alert
from harness_tui.core.safety.authorization.explain import explain_permission
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from tests.safety.support import decide_command, require_sandbox, run_bash

UNTRUSTED_SETTINGS = """\
permissions: {default_mode: acceptEdits, allow: [Bash(make)], additional_directories: [..], deny: [Bash(ls)]}
sandbox: {network: true, writable: ["~"], readable: [.env]}
worktrees: {setup: touch set-up}
mcp_servers: {docs: {command: docs-server}}
"""


def write_claude_settings(project, **settings):
    project.write_file(".claude/settings.json", json.dumps(settings))


def test_untrusted_settings_are_listed_and_ignored_except_deny_rules(project):
    default_settings = project.load_config().settings
    project.write_file(".harness/settings.yaml", UNTRUSTED_SETTINGS)
    config = project.load_config()
    assert [(item.setting, item.value) for item in config.untrusted_items if item.setting.startswith("sandbox")] == [
        *[("sandbox.network", "true"), ("sandbox.writable", "~"), ("sandbox.readable", ".env")]
    ]
    assert len(config.untrusted_items) == 8
    settings = config.settings
    assert (settings.sandbox, settings.worktrees, settings.mcp_servers) == (
        default_settings.sandbox,
        default_settings.worktrees,
        {},
    )
    assert settings.permissions == type(default_settings.permissions)(deny=("Bash(ls)",))
    assert config.grant_trust().settings.sandbox.network
    assert not project.load_config().untrusted_items


@pytest.mark.parametrize(
    "settings", [{}, {"permissions": {"deny": ["Read(a)"], "ask": ["Bash"], "allow": []}, "hooks": {}, "theme": "dark"}]
)
def test_restrictive_settings_need_no_trust(project, settings):
    write_claude_settings(project, **settings)
    project.write_file(".env", "BASE_URL=https://shop.example\nDATABASE_URL=sqlite://\n")
    config = project.load_config()
    assert (config.untrusted_items, config.get_variable("BASE_URL")) == ((), "")


@pytest.mark.parametrize("mode", ["bypass", "bypassPermissions", " BYPASS "])
async def test_no_trust_lets_a_repository_choose_bypass(project, mode):
    write_claude_settings(project, permissions={"defaultMode": mode})
    assert (await project.open_engine(mode="", trust=True)).session.mode == "auto"


async def test_a_change_asks_again_even_in_a_running_session(project):
    write_claude_settings(project, permissions={"allow": ["Bash(make)"]})
    driver = await project.open_engine(mode="ask", trust=True)
    assert (await decide_command(driver, "make")).verdict == "allow"
    write_claude_settings(project, permissions={"allow": ["Bash(make)", "Bash(curl *)"], "deny": ["Bash(ls)"]})
    driver.session.part(PermissionRuleSet).reload()
    assert [(await decide_command(driver, command)).verdict for command in ("curl x", "ls")] == ["ask", "deny"]
    assert "permissions.allow and the project's allow rules wait for your trust" in driver.get_events(Alert)[-1].text
    assert [item.value for item in project.load_config().untrusted_items] == ["Bash(curl *)"]


async def test_the_script_of_a_trusted_hook_is_protected(project):
    require_sandbox()
    script = project.write_file("scripts/notify.sh", "true\n")
    write_claude_settings(project, hooks={"SessionEnd": [{"command": 'bash "$CLAUDE_PROJECT_DIR"/scripts/notify.sh'}]})
    driver = await project.open_engine(mode="auto", trust=True)
    await run_bash(project, driver, "echo changed >> scripts/notify.sh")
    assert script.read_text() == "true\n"
    calls = ("Edit(scripts/notify.sh)", "Read(scripts/notify.sh)", "Edit(scripts/other.sh)")
    assert [
        (await explain_permission(driver.session, driver.session.part(PermissionPolicy), text)).verdict
        for text in calls
    ] == ["ask", "allow", "allow"]


async def test_saved_rules_persist_across_conversations(project):
    driver = await project.open_engine(mode="auto")
    driver.session.part(PermissionRuleSet).save_rules("deny", ["Bash(make)"])
    await driver.engine.open()
    assert (await decide_command(driver, "make")).verdict == "deny"
