"""A restriction is enforced as intended, or else blocks the action or start-up with an error that gives the cause."""

import json

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.core.events import Alert
from harness_tui.core.safety.permissions import nested_rules
from harness_tui.core.safety.permissions.rule_set import PermissionRuleSet
from tests.instructions.test_restrictions import WRITE_CALL, start_agent, write_agent
from tests.safety.support import decide_command, require_sandbox, run_bash, run_tool
from tests.safety.test_rules import assert_verdicts, map_to_verdict
from tests.settings.support import create_command_hooks, enter_directory, write_claude_settings


def write_deny_rules(directory, *rules):
    write_claude_settings(directory, permissions={"deny": list(rules)})


async def test_path_pattern_in_another_syntax_is_enforced(project):
    path_by_pattern = {
        "*.{csv,tsv}": "data/e.tsv",
        "*.@(xls|ods)": "e.ods",
        "{a,b/{c,d}}/**": "b/d/x",
        "$HOME/docs/**": "~/docs/a",
        "${HOME}/notes": "~/notes/a",
        "$CLAUDE_PROJECT_DIR/v/**": "v/i",
        '"$CLAUDE_PROJECT_DIR"/w/**': "w/i",
        "logs/**, tmp/**": "tmp/f",
        "one/** two/**": "two/f",
        "three/**|four/**": "four/f",
        '"q/**"': "q/h",
        "'r/**', 's/**'": "s/h",
        "y:*": "y/k",
        "path:z/**": "z/l",
        "app/[id]/**": "app/[id]/n",
        "app/[...slug]/*.ts": "app/[...slug]/n.ts",
        "win\\**": "win/g",
        ".\\dos\\keys.txt": "dos/keys.txt",
        "db/**.sql": "db/old/a.sql",
        "routes/$id.tsx": "routes/$id.tsx",
        "first/**), Read(second/**": "second/a",
    }
    write_deny_rules(project.root, *(f"Read({pattern})" for pattern in path_by_pattern), "Read(docs/my file.txt)")
    driver = await project.open_engine(mode="auto")
    denied = map_to_verdict("deny", *(f"Read({path})" for path in path_by_pattern.values()))
    await assert_verdicts(driver, denied | map_to_verdict("allow", "Read(yarn.lock)", "Read(file.txt)", "Read(b/e)"))
    require_sandbox()
    for path in ("e.csv", "app/[id]/n", "../home/docs/a"):
        project.write_file(path, "denied-content")
    project.write_file("run.sh", "cat e.csv app/*/n ~/docs/a; echo finished")
    result = await run_bash(project, driver, "sh run.sh")
    assert "finished" in result and "denied-content" not in result


async def test_command_and_domain_pattern_in_another_syntax_is_enforced(project):
    rules = ['Bash("shred *")', "Bash(dd *, mkfs *)", "Bash(helm {install,upgrade}:*)", "Bash(npm  publish *)"]
    rules += ["WebFetch(domain:a.test, b.test)", "WebFetch(domain:https://c.test/)", "WebFetch(https://d.test)"]
    write_deny_rules(project.root, *rules, "Agent(planner, explorer)")
    denied = ["shred a", "mkfs a", "helm upgrade a", "npm publish", "Agent(explorer)"]
    denied += [f"WebFetch(https://{name}.test/page)" for name in "abcd"]
    allowed = map_to_verdict("allow", "helm list", "WebFetch(https://d.test.example/)")
    await assert_verdicts(await project.open_engine(mode="bypass"), map_to_verdict("deny", *denied) | allowed)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("Bsh(rm *)", "did you mean Bash"),
        ("rm", "no tool"),
        ("Bsh*", "no tool"),
        ("Read($DATA_DIR/**)", "DATA_DIR"),
        ("Read(C:\\keys\\**)", "drive"),
        ("Read(^keys/.*$)", "regular expression"),
        ("Read(" + "{a,b}" * 20 + ")", "alternatives"),
    ],
)
async def test_rule_that_cannot_match_stops_the_start(project, rule, cause):
    write_claude_settings(project.root, permissions={"ask": [rule]})
    with pytest.raises(SettingsError, match=cause):
        await project.open_engine()


async def test_rule_for_an_unknown_tool_is_not_saved(project):
    write_deny_rules(project.root, "WebSearch", "EnterWorktree", "mcp__absent", "Notebook*")
    driver = await project.open_engine()
    with pytest.raises(SettingsError, match="no tool"):
        driver.session.part(PermissionRuleSet).save_rules("deny", ["Bsh(rm *)"])
    assert not driver.session.paths.personal_settings_file.exists()


async def test_script_rule_covers_each_way_to_run_the_script(project):
    project.write_file("scripts/deploy.sh", "")
    (project.root / "link").symlink_to("scripts/deploy.sh")
    rules = ["./scripts/deploy.sh:*", "python tools/db.py drop *", "release.sh *", "/usr/bin/curl *", "./ops/*"]
    write_deny_rules(project.root, *(f"Bash({rule})" for rule in rules))
    project.commit_all()
    root = enter_directory(project, "apps/api")
    denied = ["scripts/deploy.sh", "bash -e ./scripts/deploy.sh now", ". scripts/deploy.sh", "./link", "sh ops/a"]
    denied += ["cd scripts && ./deploy.sh", "python3 -u ./tools/db.py drop", "uv run tools/db.py drop", "curl x"]
    denied += ["bash ci/release.sh", "s=scripts/deploy.sh; sh $s", "bash -o pipefail scripts/deploy.sh"]
    allowed = ["cat scripts/deploy.sh", "other/deploy.sh", "python tools/db.py list", "bash test.sh", "ls ops"]
    expected = map_to_verdict("deny", "../../scripts/deploy.sh", f"{root}/scripts/deploy.sh")
    expected |= {f"cd ../.. && {command}": "deny" for command in denied}
    expected |= {f"cd ../.. && {command}": "allow" for command in allowed}
    await assert_verdicts(await project.open_engine(mode="bypass"), expected)


async def test_git_does_not_print_a_denied_file_from_history(project):
    require_sandbox()
    write_deny_rules(project.root, "Read(private/**)", "Read(*.csv)")
    for path in ("private/a", "removed.csv", "app/b"):
        project.write_file(path, f"first {path}\n")
    project.commit_all()
    (project.root / "removed.csv").unlink()
    for path in ("private/a", "app/b"):
        project.write_file(path, "second\n")
        project.run_git("commit", "-qam", "Change")
    blob = project.run_git("rev-parse", "HEAD:private/a").strip()
    denied = ["show HEAD~", "log -p", "diff HEAD~2", "grep second HEAD", "grep --cached second", "archive HEAD"]
    denied += ["-C app show HEAD:private/a", "show HEAD~2:removed.csv", "log -p --author a", f"cat-file -p {blob}"]
    denied += ["show $(git rev-parse HEAD~)", "format-patch -2 --stdout", "-C app grep second HEAD -- :/private"]
    denied += ["log --stat -p -- '*.csv'", "blame HEAD~2 -- removed.csv"]
    allowed = ["show", "show --stat HEAD~", "log", "log -p -1", "log -p -n 1", "log -p app", "diff", "diff HEAD~"]
    allowed += ["grep second", "grep second HEAD -- app", "show HEAD:app/b", "show HEAD~ -- . ':!private' ':!*.csv'"]
    driver = await project.open_engine(mode="auto")
    expected = {f"git {each}": "deny" for each in denied} | {f"git {each}": "allow" for each in allowed}
    await assert_verdicts(driver, expected)
    assert "private/a" in (await decide_command(driver, "git grep second HEAD")).reason


async def test_rule_for_the_removed_multiedit_tool_covers_only_its_pattern(project):
    write_deny_rules(project.root, "MultiEdit", "MultiEdit(locked/**)")
    await assert_verdicts(await project.open_engine(mode="auto"), {"Edit(a)": "allow", "Edit(locked/a)": "deny"})


@pytest.mark.parametrize(("max_directories", "is_reported"), [(2, True), (3, False)])
async def test_an_incomplete_search_for_settings_is_reported(project, monkeypatch, max_directories, is_reported):
    monkeypatch.setattr(nested_rules, "MAX_DIRECTORIES", max_directories)
    project.write_file("apps/api/a", "")
    driver = await project.open_engine(mode="auto", interactive=False)
    await run_tool(project, driver, "read_file", path="apps/api/a")
    assert any("apps/api" in alert.text for alert in driver.get_events(Alert)) == is_reported


async def test_rules_of_a_subdirectory_apply_inside_it(project):
    write_deny_rules(project.root / "apps/api", "Read(./private/**)", "Edit", "Bash(make *)", "WebFetch")
    project.write_file("apps/web/.harness/settings.yaml", "permissions: {ask: 'Read(*.csv)'}")
    project.write_file("apps/broken/.claude/settings.json", "{")
    project.write_file("apps/api/private/a", "denied-content")
    driver = await project.open_engine(mode="auto", interactive=False)
    assert "Denied" in await run_tool(project, driver, "read_file", path="apps/api/private/a")
    assert "WebFetch" in "".join(alert.text for alert in driver.get_events(Alert))
    expected = map_to_verdict("deny", "Edit(apps/api/a)", "cd apps/api && make")
    expected |= map_to_verdict("ask", "Read(apps/web/data/a.csv)", "Read(apps/broken/a)")
    await assert_verdicts(driver, expected | map_to_verdict("allow", "Read(private/a)", "Edit(a.csv)", "Read(a.csv)"))
    assert (await decide_command(driver, "make")).verdict != "deny"


@pytest.mark.parametrize(
    "settings",
    [
        {"deny": ["Read(a)"]},
        {"permission": {"deny": ["Read(a)"]}},
        {"permisions": {"ask": ["Read(a)"]}},
        {"permissions": {"denied": ["Read(a)"]}},
        {"permissions": {"dney": ["Read(a)"]}},
        {"permissions": {"blockedCommands": ["rm"]}},
        {"sandbox": {"denyRead": ["a"]}},
        {"disableBypassPermissionMode": "disable"},
        {"defaultMode": "plan"},
        create_command_hooks("exit 2"),
        {"hook": create_command_hooks("exit 2")},
        {"hooks": [create_command_hooks("exit 2")]},
    ],
    ids=json.dumps,
)
def test_misplaced_restriction_stops_the_start(project, settings):
    write_claude_settings(project.root, **settings)
    with pytest.raises(SettingsError, match="restriction"):
        project.load_config()


def test_unsupported_key_that_restricts_nothing_here_is_only_named(project):
    settings = {"enabledMcpjsonServers": ["a"], "blockedMarketplaces": ["a"], "autoMode": {"deny": ["a"]}, "deny": []}
    write_claude_settings(project.root, **settings, sandbox={"network": {"allowUnixSockets": ["a"]}})
    assert len(project.load_config().ignored_items) == 5


async def test_guard_whose_script_cannot_run_blocks(project):
    project.write_file("guard.sh", "#!/bin/sh\nexit 0\n")
    project.write_file("node", "#!/bin/sh\necho Cannot find module $1 >&2; exit 1\n").chmod(0o755)
    handlers = [{"command": each} for each in ("./guard.sh", "./missing.sh", "./node hooks/missing.js")]
    handlers += [{"command": "./missing.sh", "args": []}, {"command": "./missing.sh || true"}]
    groups = [{"matcher": f"Write(file{index})", "hooks": [each]} for index, each in enumerate(handlers)]
    project.write_settings(hooks={"PreToolUse": groups})
    driver = await project.open_engine()
    results = [await run_tool(project, driver, "write_file", path=f"file{index}", content="") for index in range(5)]
    assert ["cannot run" in result for result in results] == [True, True, True, True, False]
    assert [path.name for path in project.root.glob("file*")] == ["file4"]


async def test_agent_restriction_in_another_syntax_holds(project):
    spellings = ["tools:", "mode: plan", "mode: read-only", "sandbox_mode: read-only", "write: false"]
    spellings += ["access: read-only", "tools: '*, !Write'", "disallowedTools: FileModification"]
    for index, spelling in enumerate(spellings):
        write_agent(project, f"agent{index}", spelling)
    write_agent(project, "control", "mode: subagent\nsandbox_mode: workspace-write")
    driver = await project.open_engine(interactive=False)
    for name, spelling in [*((f"agent{index}", each) for index, each in enumerate(spellings)), ("control", "")]:
        is_refused = spelling in ("tools:", "write: false", "disallowedTools: FileModification")
        project.set_replies(start_agent(name), *([] if is_refused else [WRITE_CALL, "Refused."]))
        await driver.run_turn()
        assert (project.root / "made").exists() == (not spelling), spelling
        assert not is_refused or f"{name}.md" in project.results[-1], spelling
