"""The repository root's configuration applies to a launch in a subdirectory."""

import pytest

from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from tests.safety.support import require_sandbox, run_bash
from tests.settings.support import (
    create_command_hooks,
    enter_directory,
    get_verdicts,
    write_claude_settings,
    write_json,
)
from tests.support.project import call_tool


@pytest.fixture
def root(project):
    """The root of a repository, with the launch directory at apps/api."""
    project.commit_all()
    return enter_directory(project, "apps/api")


def test_root_deny_rule_applies_to_the_installed_command(project, root):
    write_claude_settings(root, permissions={"deny": ["Bash(touch *)"]})
    project.set_replies(call_tool("bash", command="touch created"))
    assert project.run_cli("-p", "Go").returncode == 0
    assert "Bash(touch *)" in project.results[0]
    assert not (project.root / "created").exists()


async def test_patterns_are_relative_to_the_directory_of_their_file(project, root):
    deny = ["Read(./private/**)", "Edit(/apps/api/migrations/**)", "Read(apps/api/data/*.csv)", "Read(*.sqlite)"]
    write_claude_settings(root, permissions={"deny": deny, "allow": ["Edit(docs/**)"]})
    write_claude_settings(root / "apps", permissions={"ask": ["Edit(api/schema.py)"]})
    project.write_file(".harness/settings.yaml", "permissions: {deny: [Read(/local.txt)]}")
    project.write_settings(permissions={"deny": ["Read(config/production.yaml)"]})
    expected = {
        "Read(../../private/a)": "deny",
        "Edit(migrations/1.sql)": "deny",
        "Read(data/a.csv)": "deny",
        "Read(../web/a.sqlite)": "deny",
        "Read(local.txt)": "deny",
        "Read(../../config/production.yaml)": "deny",
        "Edit(schema.py)": "ask",
        "Edit(../../docs/a.md)": "allow",
        "Edit(app.py)": "allow",
    }
    driver = await project.open_engine(mode="auto", trust=True)
    assert dict(zip(expected, await get_verdicts(driver, *expected), strict=True)) == expected


async def test_trust_and_saved_rules_of_the_root_apply_in_a_subdirectory(project, root):
    write_claude_settings(root, permissions={"allow": ["Bash(make)"]})
    assert [item.source for item in project.load_config().untrusted_items] == ["../../.claude/settings.json"]
    subdirectory, project.root = project.root, root
    (await project.open_engine(trust=True)).session.part(PermissionRuleSet).save_rules("deny", ["Bash(ls)"])
    project.root = subdirectory
    write_claude_settings(subdirectory, permissions={"allow": ["Bash(curl *)"]})
    assert await get_verdicts(await project.open_engine(mode="ask"), "make", "ls", "curl x") == ["allow", "deny", "ask"]


def test_root_settings_name_directories_relative_to_the_root(project, root):
    write_claude_settings(root, permissions={"additionalDirectories": ["../library", "~/notes"]})
    expected = (f"{root}/../library", "~/notes")
    project.write_file("../../.harness/settings.yaml", "worktrees: {setup: npm ci}")
    settings = project.load_config().grant_trust().settings
    assert settings.permissions.additional_directories == expected
    assert settings.worktrees.setup == "cd ../.. || exit; npm ci"


def test_root_dotenv_and_mcp_servers_apply(project, root):
    project.api = None
    (root / ".env").write_text("ANTHROPIC_API_KEY=root-key\nMODEL=root-model\n")
    project.write_file(".env", "MODEL=api-model\n")
    write_json(root / ".mcp.json", {"mcpServers": {"db": {"command": "server"}}})
    config = project.load_config().grant_trust()
    assert (config.get_variable("ANTHROPIC_API_KEY"), config.get_variable("MODEL")) == ("root-key", "api-model")
    assert list(config.settings.mcp_servers) == ["db"]


def test_submodule_gets_the_rules_of_its_superproject(project):
    project.commit_all()
    project.run_git("clone", "-q", ".", str(project.home / "library"))
    project.run_git("-c", "protocol.file.allow=always", "submodule", "add", str(project.home / "library"), "vendor/lib")
    write_claude_settings(enter_directory(project, "vendor/lib/src"), permissions={"deny": ["Bash(rm *)"]})
    assert project.load_config().settings.permissions.deny == ("Bash(rm *)",)


def test_linked_worktree_gets_its_own_rules_and_the_untracked_rules_of_the_main_worktree(project):
    write_claude_settings(project.root, permissions={"deny": ["Bash(tracked)"]})
    project.commit_all()
    write_json(project.root / ".claude/settings.local.json", {"permissions": {"deny": ["Bash(local)"]}})
    project.run_git("worktree", "add", "-q", str(project.home / "linked"))
    enter_directory(project, project.home / "linked/apps/api")
    assert sorted(project.load_config().settings.permissions.deny) == ["Bash(local)", "Bash(tracked)"]


def test_home_directory_repository_is_not_a_project_root(project):
    project.root = project.home
    project.commit_all()
    (project.home / ".env").write_text("MODEL=from-home\n")
    write_claude_settings(project.home, permissions={"deny": ["Bash(home)"], "allow": ["Bash(make)"]})
    write_claude_settings(project.home / "shop", permissions={"deny": ["Bash(shop)"]})
    enter_directory(project, "shop/api")
    config = project.load_config()
    assert config.settings.permissions.deny == ("Bash(home)", "Bash(shop)")
    assert (config.directories.root, config.untrusted_items, config.dotenv) == (project.root, (), {})


async def test_root_hook_runs_in_the_root_directory(project, root):
    (root / "guard.sh").write_text('echo "blocked in $CLAUDE_PROJECT_DIR." >&2; exit 2')
    write_claude_settings(root, hooks=create_command_hooks("sh ./guard.sh"))
    assert f"blocked in {root}." in await run_bash(project, await project.open_engine(trust=True), "true")


async def test_root_instructions_skills_and_agents_are_loaded(project, root):
    for name, text in {
        "CLAUDE.md": "root-instructions",
        ".claude/skills/deploy/SKILL.md": "---\ndescription: root-skill\n---\nBody",
        ".claude/agents/reviewer.md": "---\nname: reviewer\ndescription: root-agent\n---\nBody",
    }.items():
        project.write_file(f"../../{name}", text)
    await (await project.open_engine()).run_turn()
    request = str(project.requests[-1].body)
    assert [text for text in ("root-instructions", "root-skill", "root-agent") if text not in request] == []


async def test_sandboxed_build_writes_at_the_root_but_not_its_configuration(project, root):
    require_sandbox()
    write_claude_settings(root, permissions={"deny": ["Read(private/**)"]})
    original = (root / ".claude/settings.json").read_text()
    project.write_file("../../private/data", "classified")
    project.write_file("../web/.env", "SETTING=classified")
    script = "cd ../..; mkdir -p target; echo built > target/out; echo {} > .claude/settings.json; echo {} > .mcp.json"
    project.write_file("build.sh", f"{script}; cat private/data apps/web/.env")
    result = await run_bash(project, await project.open_engine(mode="auto"), "sh build.sh")
    assert "classified" not in result
    assert (root / "target/out").read_text() == "built\n"
    assert (root / ".claude/settings.json").read_text() == original
    assert not (root / ".mcp.json").exists()
