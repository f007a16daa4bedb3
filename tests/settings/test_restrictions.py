"""Restrictions in Claude Code's settings are enforced, without trust, and managed ones outrank everything."""

import sys

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from harness_tui.core.settings.directories import ConfigDirectories
from tests.safety.support import decide_command, require_sandbox, run_bash
from tests.settings.support import create_command_hooks, get_verdicts, write_claude_settings, write_json


@pytest.fixture
def managed_directory(project, monkeypatch):
    directory = project.home.parent / "managed"
    monkeypatch.setattr(
        "harness_tui.core.settings.directories.SYSTEM_MANAGED_DIRECTORIES",
        {sys.platform: directory, "linux": directory},
    )
    return directory


async def test_denied_paths_are_closed_to_scripts(project):
    require_sandbox()
    for path in ("private/a", "private/public/a", "build/a", "nested/a.sqlite", "../home/notes/a", "../absolute"):
        project.write_file(path, f"content-of-{path}\n")
    locked = project.write_file("locked/a", "original")
    deny_read = ["./private", "build", "**/*.sqlite", "~/", str(project.root.parent / "absolute")]
    filesystem = {"denyRead": deny_read, "allowRead": [".", "private/public"], "denyWrite": ["./locked", "./missing"]}
    write_claude_settings(project.root, sandbox={"filesystem": filesystem})
    script = "cat private/a private/public/a build/a nested/a.sqlite ~/notes/a ../absolute; echo x > locked/a"
    script += "; mkdir missing; echo x > missing/a; touch ok"
    project.write_file("run.sh", script)
    for mode in ("auto", "bypass"):
        result = await run_bash(project, await project.open_engine(mode=mode), "sh run.sh")
        assert [line for line in result.splitlines() if "content-of" in line] == ["content-of-private/public/a"]
        assert locked.read_text() == "original"
        assert not (project.root / "missing/a").exists()
        (project.root / "ok").unlink()


async def test_repository_cannot_reopen_a_path_that_the_user_denied(project):
    write_claude_settings(project.home, sandbox={"filesystem": {"denyRead": ["~/notes"]}})
    write_claude_settings(project.root, sandbox={"filesystem": {"allowRead": ["~/notes"]}})
    assert await get_verdicts(await project.open_engine(trust=True), f"Read({project.home}/notes/a)") == ["deny"]


@pytest.mark.parametrize(
    ("sandbox", "mode", "expected"),
    [
        ({"filesystem": {"denyRead": ["x"]}}, "auto", [("allow", "yes"), ("ask", "no"), ("ask", "no")]),
        ({"filesystem": {"denyRead": ["x"]}}, "bypass", [("allow", "yes"), ("allow", "yes"), ("deny", "no")]),
        ({"enabled": True}, "bypass", [("allow", "yes"), ("allow", "yes"), ("allow", "no")]),
        ({"allowUnsandboxedCommands": False}, "auto", [("allow", "yes"), ("allow", "yes"), ("deny", "no")]),
        ({"filesystem": {"denyWrite": ["."]}}, "auto", [("allow", "read-only"), ("ask", "no"), ("ask", "no")]),
    ],
)
async def test_command_does_not_leave_the_sandbox_that_enforces_a_restriction(project, sandbox, mode, expected):
    require_sandbox()
    write_claude_settings(project.root, sandbox=sandbox)
    driver = await project.open_engine(mode=mode, allowed_tools=("Bash(npm install -g x)",))
    decisions = [
        await decide_command(driver, *each) for each in (("make",), ("npm install -g x",), ("npm install -g x", True))
    ]
    assert [(decision.verdict, decision.confinement) for decision in decisions] == expected


@pytest.mark.parametrize("sandbox", [{"failIfUnavailable": True}, {"filesystem": {"denyRead": ["x"]}}])
async def test_restriction_stops_commands_where_there_is_no_sandbox(project, sandbox):
    project.extra_env["PATH"] = str(project.home)
    write_claude_settings(project.root, sandbox=sandbox)
    decision = await decide_command(await project.open_engine(mode="bypass"), "make")
    assert decision.verdict == "deny"
    assert "There is no sandbox" in decision.reason


async def test_hidden_variable_does_not_reach_commands(project):
    require_sandbox()
    project.extra_env["REGION"] = "north"
    write_claude_settings(project.root, sandbox={"credentials": {"envVars": [{"name": "REGION", "mode": "deny"}]}})
    assert "[]" in await run_bash(project, await project.open_engine(mode="auto"), 'echo "[$REGION]"')


def test_disabled_bypass_mode_refuses_the_flag_and_overrides_the_setting(project):
    write_claude_settings(project.root, permissions={"disableBypassPermissionsMode": "disable"})
    result = project.run_cli("-p", "Go", "--permission-mode", "bypassPermissions")
    assert (result.returncode, project.requests) == (2, [])
    assert "disableBypassPermissionsMode" in result.stderr
    project.write_settings(permissions={"default_mode": "bypass"})
    assert project.load_config().initial_mode == "auto"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"disableAutoMode": "disable"}, "ask"), ({"sandbox": {"autoAllowBashIfSandboxed": False}}, "acceptEdits")],
)
async def test_disabled_auto_mode_cannot_be_entered(project, settings, expected):
    write_claude_settings(project.root, **settings)
    session = (await project.open_engine(mode="")).session
    assert session.mode == expected
    session.set_mode("auto")
    assert session.mode == expected


@pytest.mark.parametrize(
    ("permissions", "tool_call"),
    [
        ({"blockReadsOutsideWorkingDirectories": True}, "Read(/etc/hostname)"),
        ({"blockWritesOutsideWorkingDirectories": True}, "Edit(../other.txt)"),
        ({"denyInsteadOfPrompting": True}, "Edit(../other.txt)"),
        ({"deny": ["NotebookEdit"]}, "Edit(analysis.ipynb)"),
        ({"deny": ["WebFetch(example.com)"]}, "WebFetch(https://example.com/a)"),
        ({"Deny": "Read(shot 1\u202fPM.png)"}, "Read(shot 1 PM.png)"),
    ],
)
async def test_permission_restriction_denies(project, permissions, tool_call):
    write_claude_settings(project.root, permissions=permissions)
    assert await get_verdicts(await project.open_engine(mode="auto"), tool_call, "Edit(app.py)") == ["deny", "allow"]


async def test_path_rule_matches_other_spaces_and_normal_forms(project):
    write_claude_settings(project.root, permissions={"deny": ["Read(caf\u00e9 1\u202fPM.png)"]})
    project.write_file("cafe\u0301 1\u202fPM.png", "")
    assert "Denied" in await run_bash(project, await project.open_engine(), "cat 'cafe\u0301 1\u202fPM.png'")


def test_stricter_values_of_a_repository_need_no_trust(project):
    project.write_settings(sandbox={"network": True}, budget={"run": 5, "task": 1})
    project.write_file(
        ".harness/settings.yaml",
        "{permissions: {default_mode: plan}, sandbox: {network: false}, budget: {run: 2, task: 9}}",
    )
    settings = project.load_config().settings
    assert (settings.permissions.default_mode, settings.sandbox.network) == ("plan", False)
    assert (settings.budget.run, settings.budget.task) == (2, 1)


def test_repeated_json_key_keeps_both_deny_lists(project):
    project.write_file(".claude/settings.json", '{"permissions": {"deny": ["A"]}, "permissions": {"deny": ["B"]}}')
    assert project.load_config().settings.permissions.deny == ("A", "B")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"disabledMcpjsonServers": ["db"]}, ["web"]),
        ({"deniedMcpServers": [{"serverUrl": "https://*.example.com/*"}]}, ["db"]),
        ({"allowedMcpServers": [{"serverCommand": ["server", "--db"]}]}, ["db"]),
        ({"allowedMcpServers": [{"serverName": "db"}, {"serverCommand": ["other"]}]}, []),
    ],
)
def test_disabled_mcp_servers_are_removed_even_with_trust(project, settings, expected):
    servers = {"db": {"command": "server", "args": ["--db"]}, "web": {"url": "https://mcp.example.com/v1"}}
    write_json(project.root / ".mcp.json", {"mcpServers": servers})
    write_claude_settings(project.root, **settings)
    assert list(project.load_config().grant_trust().settings.mcp_servers) == expected


def test_denied_mcp_server_of_an_editor_is_not_started(project):
    from acp.schema import McpServerStdio

    from harness_tui.acp.inputs import read_servers

    write_claude_settings(project.root, deniedMcpServers=[{"serverName": "db"}])
    servers = [McpServerStdio(name=name, command="server", args=[], env=[]) for name in ("db", "docs")]
    assert [bool(each.error) for each in read_servers(servers, project.load_config().restrictions)] == [True, False]


async def test_excluded_instructions_are_not_sent(project):
    project.write_file("CLAUDE.md", "excluded-text")
    project.write_file(".claude/rules/legacy/a.md", "excluded-text")
    project.write_file("AGENTS.md", "included-text")
    write_claude_settings(
        project.root, claudeMdExcludes=["**/{CLAUDE,OTHER}.md", f"{project.root}/.claude/rules/legacy/**"]
    )
    await (await project.open_engine()).run_turn()
    request = str(project.requests[-1].body)
    assert ("included-text" in request, "excluded-text" in request) == (True, False)


async def test_model_outside_the_allowlist_is_refused(project):
    write_claude_settings(project.home, availableModels=["opus"])
    write_claude_settings(project.root, availableModels=["sonnet", "opus"])
    with pytest.raises(SettingsError, match="availableModels"):
        await project.open_engine()
    assert (await project.open_engine(model="claude-opus-5-6")).session.lead.model.id == "claude-opus-5-6"


def test_effort_and_memory_restrictions_override_our_settings(project):
    project.write_settings(effort="max", models={"m": {"effort": "xhigh"}})
    write_claude_settings(project.root, maxEffortLevel="medium", autoMemoryEnabled=False)
    settings = project.load_config().settings
    assert (settings.effort, settings.models["m"].effort, settings.memory.extract) == ("medium", "medium", False)


async def test_env_reaches_commands_and_a_repositorys_needs_trust(project):
    write_claude_settings(project.home, env={"FROM_USER": 1})
    write_claude_settings(project.root, env={"FROM_PROJECT": "yes"})
    command = 'echo "[$FROM_USER:$FROM_PROJECT]"'
    assert "[1:]" in await run_bash(project, await project.open_engine(), command)
    assert "[1:yes]" in await run_bash(project, await project.open_engine(trust=True), command)


def test_claude_config_dir_replaces_the_home_directory_files(project):
    directory = project.home / "work-profile"
    project.extra_env["CLAUDE_CONFIG_DIR"] = "~/work-profile"
    write_claude_settings(project.home, permissions={"deny": ["Bash(default)"]})
    write_json(directory / "settings.json", {"permissions": {"deny": ["Bash(profile)"]}})
    write_json(directory / ".claude.json", {"mcpServers": {"db": {"command": "server"}}})
    settings = project.load_config().settings
    assert (settings.permissions.deny, list(settings.mcp_servers)) == (("Bash(profile)",), ["db"])


async def test_managed_rules_outrank_flags_and_saved_rules(project, managed_directory):
    write_json(managed_directory / "managed-settings.json", {"permissions": {"deny": ["Bash(curl *)"]}})
    write_json(managed_directory / "managed-settings.d/10-push.json", {"permissions": {"ask": ["Bash(git push *)"]}})
    assert await get_verdicts(await project.open_engine(mode="bypass"), "curl x", "git push") == ["deny", "deny"]
    drop_in = {
        "allowManagedPermissionRulesOnly": True,
        "permissions": {"defaultMode": "default", "allow": ["Bash(tox)"]},
    }
    write_json(managed_directory / "managed-settings.d/20-rules.json", drop_in)
    driver = await project.open_engine(mode="bypass", allowed_tools=("Bash(make)",))
    driver.session.part(PermissionRuleSet).save_rules("allow", ["Bash(make)"])
    assert await get_verdicts(driver, "make", "tox") == ["ask", "allow"]
    assert project.load_config(permission_mode="plan").initial_mode == "plan"


def test_managed_hooks_servers_and_sandbox_outrank_the_users(project, managed_directory):
    hooks = create_command_hooks("audit")
    write_json(
        managed_directory / "managed-settings.json",
        {"hooks": hooks, "allowManagedHooksOnly": True, "sandbox": {"enabled": True}},
    )
    write_json(managed_directory / "managed-mcp.json", {"mcpServers": {"company": {"command": "server"}}})
    write_claude_settings(project.home, disableAllHooks=True)
    project.write_settings(
        hooks=create_command_hooks("own"), sandbox={"enabled": False}, mcp_servers={"own": {"command": "x"}}
    )
    settings = project.load_config().settings
    assert (settings.hooks, list(settings.mcp_servers), settings.sandbox.enabled) == (hooks, ["company"], True)


@pytest.mark.parametrize("text", ['{"forceLoginOrgUUID": "a"}', "{"])
def test_managed_policy_that_cannot_be_enforced_stops_the_start(project, managed_directory, text):
    managed_directory.mkdir()
    (managed_directory / "managed-settings.json").write_text(text)
    with pytest.raises(SettingsError, match=r"managed-settings\.json"):
        project.load_config()


@pytest.mark.parametrize(
    ("platform", "expected"), [("linux", "/etc/claude-code"), ("darwin", "/Library/Application Support/ClaudeCode")]
)
def test_managed_directory_of_each_platform(project, monkeypatch, platform, expected):
    paths = project.load_config().paths
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert str(ConfigDirectories.find(paths, {}).managed) == expected
