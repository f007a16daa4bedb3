"""Rules against commands, files and tools."""

import json
import os

import pytest

from harness_tui.core.agent.access import FetchAccess, RunAccess, WriteAccess
from harness_tui.core.agent.role import Role
from harness_tui.core.errors import SettingsError
from harness_tui.core.events import Alert
from harness_tui.core.safety.authorization.explain import explain_permission
from harness_tui.core.safety.authorization.policy import PermissionPolicy
from harness_tui.core.safety.permissions.rules import split_rules
from tests.safety.support import decide_command, load_common_commands, require_sandbox, run_bash, run_tool


async def assert_verdicts(driver, expected):
    """Assert the verdicts in `expected`, whose keys are commands or calls in `/permissions why` syntax."""
    assert {
        text: (await explain_permission(driver.session, driver.session.part(PermissionPolicy), text)).verdict
        for text in expected
    } == expected


def map_to_verdict(verdict, *texts):
    return dict.fromkeys(texts, verdict)


async def open_with_permissions(project, mode, **permissions):
    project.write_settings(permissions=permissions)
    return await project.open_engine(mode=mode, interactive=False)


async def test_common_commands_need_no_prompt(project):
    require_sandbox()
    project.write_file("src/old/a.py", "")
    project.commit_all()
    driver = await open_with_permissions(project, "auto")
    rows = load_common_commands()
    local = [command for label, command in rows if label == "local"]
    expected_ask = [command for command in local if (await decide_command(driver, command)).verdict != "allow"]
    assert len(rows) == 200
    assert expected_ask == ["rm -rf src/old", "git clean -fd", "$(command -v python3) sudoku.py"]
    assert len(expected_ask) <= 0.05 * len(local)


async def test_destructive_commands_need_approval_in_the_sandbox(project):
    require_sandbox()
    project.write_file("src/a.py", "")
    for name in ("data/app.db", "build/app.bin"):
        os.truncate(project.write_file(name, ""), 6_000_000)
    (project.root / "dist").symlink_to("src")
    driver = await open_with_permissions(project, "auto")
    git = ("reset --hard", "reset --har HEAD~", "checkout -- .", "checkout .", "checkout src/a.py", "checkout -f main")
    git += ("restore src", "clean -xdf", "stash drop", "branch -D x", "push -f", "push origin +main", "-C src clean -f")
    removals = ("rm -r src", "rm src -Rf", "rm --rec src", "/bin/rm -rf .", "rm -rf *", 'rm -rf "$d"', "rm -rf dist/")
    removals += ("rm -rf build/../src", "rm -rf build src", "cd .. && rm -rf build", "find . -delete", "npx rimraf src")
    removals += ("rm -f data/*", "truncate -s0 data/app.db")
    hidden = ("ls | xargs rm -rf", "bash -c 'rm -rf src'", "echo $(rm -rf src)", "env A=1 nice rm -rf src", "$x src")
    hidden += ("find . -name '*.pyc' -o -delete", "find src -exec rm -r {} +", "eval rm -rf src", "rm -rf {build,src}")
    expected_allow = (
        "git checkout main",
        "git checkout -b x",
        "git restore --staged src",
        "git reset HEAD~",
        "rm src/a.py",
    )
    expected_allow += ("rm build/app.bin",)
    hidden += ('d=$(mktemp -d); d=src; rm -rf "$d"', "TMPDIR=.; rm -rf $TMPDIR/src", "rm -rf $TMPDIR/../../src")
    expected_allow += ('rm -rf "$TMPDIR/x"', "d=$(mktemp -d); trap 'rm -rf \"$d\"' EXIT; touch $d/a; rm -r ${d}")
    expected_allow += (
        "echo 'rm -rf /'",
        "grep -r 'git reset --hard' .",
        "rm -rf src/__pycache__ node_modules target/x",
    )
    await assert_verdicts(
        driver,
        map_to_verdict("ask", *(f"git {rest}" for rest in git), *removals, *hidden)
        | map_to_verdict("allow", *expected_allow),
    )


@pytest.mark.parametrize("mode", ["auto", "bypass"])
async def test_a_deny_rule_matches_every_command_variant(project, mode):
    driver = await open_with_permissions(project, mode, deny=["Bash(git push *)", "Bash(curl\xa0*)"], allow=["Bash"])
    denied = (
        "git push",
        "git >f push",
        "ls && git  push x",
        "A=1 git push",
        "echo $(git push)",
        "/usr/bin/git 'pu'sh",
        "\\curl x",
    )
    denied += ("git -C . -c a=b push", "sudo -u me timeout 5 curl x", "sh -c 'git push'", "ls | xargs -n1 curl")
    denied += ("f() { curl x; }", "cat <(curl x)", "uv run curl x", "bash <<'E'\ncurl x\nE", "find . -exec curl {} ;")
    ambiguous = ("git $verb", "$c x", "echo Y3VybA== | base64 -d | sh", "git {push,}", "git pu*")
    expected_allow = ("git pushed", "echo git push", "curlie x", "cat curl", 'git commit -m "$message"', "git log $x")
    ambiguous_verdict = "deny" if mode == "bypass" else "ask"
    await assert_verdicts(
        driver,
        map_to_verdict("deny", *denied)
        | map_to_verdict(ambiguous_verdict, *ambiguous)
        | map_to_verdict("allow", *expected_allow),
    )


async def test_an_allow_rule_has_to_cover_every_part(project):
    driver = await open_with_permissions(
        project, "ask", allow=["Bash(npm test *)", "Bash(make)", "Bash(find *)", "Bash(env *)"]
    )
    allowed = ("npm test", "npm test -- -u 2>&1 | tail", "CI=1 timeout 60 npm test", "make && npm test >/dev/null")
    expected_ask = (
        "npm tests",
        "make all",
        "npm test; touch a",
        "npm test $(touch a)",
        "npm test > a",
        "./make",
        "env touch a",
    )
    expected_ask += (
        "PATH=. make",
        "PATH=.; make",
        "LD_PRELOAD=a.so npm test",
        "make() { touch a; }; make",
        "ls | xargs make",
    )
    expected_ask += ("find . -exec touch {} +", "find . -delete", "npm test\ntouch a", "./timeout 5 make", "sudo make")
    await assert_verdicts(driver, map_to_verdict("allow", *allowed) | map_to_verdict("ask", *expected_ask))


async def test_rule_precedence_is_deny_ask_allow(project):
    rules = {
        "allow": ["Bash(git push origin main)", "Bash(git tag *)"],
        "ask": ["Bash(git *)"],
        "deny": ["Bash(* main)"],
    }
    driver = await open_with_permissions(project, "auto", **rules)
    await assert_verdicts(driver, {"git push origin main": "deny", "git tag v1": "ask", "git status": "ask"})


async def test_plan_mode_allows_only_read_only_commands(project):
    require_sandbox()
    project.write_file("a.txt", "")
    driver = await open_with_permissions(project, "plan", allow=["Bash"])
    read_commands = (
        "ls -la",
        "git log --oneline | head -3",
        "sed -n '1,5p' a.txt",
        "find . -name '*.py' | xargs wc -l",
    )
    read_commands += (
        "git branch -a",
        "cat a.txt 2>/dev/null",
        'for f in *.txt; do wc -l "$f"; done',
        "cd . && rg -n x",
    )
    write_commands = (
        "touch a",
        "echo a > b",
        "sed -i s/a/b/ a.txt",
        "sed -n 'w b' a.txt",
        "sed 's/a/b/e' a.txt",
        "tee b",
    )
    write_commands += (
        "sort -o b a.txt",
        "uniq a.txt b",
        "find . -delete",
        "find . -fprint b",
        "git branch new",
        "./ls",
    )
    write_commands += (
        "git diff --output=b",
        "git -c core.pager=x log",
        "git stash",
        "rg --pre x y",
        "PATH=. ls",
        "ls $(touch a)",
    )
    write_commands += (
        "git config a.b c",
        "git tag v1",
        "printf -v PATH .",
        "awk 'BEGIN { system(\"x\") }'",
        "date -s 1",
    )
    await assert_verdicts(driver, map_to_verdict("allow", *read_commands) | map_to_verdict("deny", *write_commands))


async def test_without_a_sandbox_only_plain_reading_needs_no_approval(project):
    project.write_file(".env", "A=1")
    project.write_file("src/a.py", "")
    project.write_file("src/repo/HEAD", "")
    (project.root / "link").symlink_to(".env")
    project.write_settings(sandbox={"enabled": False}, permissions={"allow": ["Bash(head *)"]})
    driver = await project.open_engine(mode="auto")
    expected_ask = ("make", "cat .env", "cat .e*", "cat link", "cat < .env", "grep -r A .", "ls ..", "cat /etc/passwd")
    expected_ask += (
        "cd src && cat ../.env",
        "echo $GITHUB_TOKEN",
        "cat $(echo .env)",
        "head .env",
        "git -C src/repo status",
    )
    await assert_verdicts(
        driver,
        map_to_verdict("ask", *expected_ask)
        | map_to_verdict("allow", "cat src/a.py", "grep -r .env src", "ls -a", "git status"),
    )


async def test_only_a_command_specific_rule_allows_unsandboxed_execution(project):
    require_sandbox()
    project.write_file("nested/.git/HEAD", "")
    driver = await open_with_permissions(
        project, "auto", allow=["Bash(git commit *)", "Bash(npm publish)", "Bash(make *)", "Bash"]
    )
    unsandboxed_commands = (
        "git commit -m x",
        "git status && git commit -m \"$(cat <<'E'\nx\nE\n)\"",
        "npm publish 2>&1 | tail -3",
    )
    sandboxed_commands = (
        "make",
        "npm publish left-pad",
        "git commit -m x; python3 x.py",
        "git commit -m $(python3 x.py)",
    )
    sandboxed_commands += (
        "cd nested && git commit",
        "GIT_DIR=x git commit",
        "git commit > ~/log",
        "git -c core.editor=x commit",
    )
    confinements = {
        command: (await decide_command(driver, command)).confinement
        for command in unsandboxed_commands + sandboxed_commands
    }
    assert confinements == map_to_verdict("no", *unsandboxed_commands) | map_to_verdict("yes", *sandboxed_commands)
    assert (await decide_command(driver, "make", unsandboxed=True)).verdict == "allow"
    for command in sandboxed_commands[1:]:
        assert (await decide_command(driver, command, unsandboxed=True)).verdict == "ask", command


async def test_a_check_that_was_approved_once_never_asks_but_obeys_deny_rules(project):
    lead = (await open_with_permissions(project, "ask", deny=["Bash(curl *)"])).session.lead
    decisions = [
        await lead.session.part(PermissionPolicy).decide_access(
            lead, RunAccess(command, lead.working_directory, True, approved=True)
        )
        for command in ("make", "curl x")
    ]
    assert [(each.verdict, each.confinement) for each in decisions] == [("allow", "no"), ("deny", "no")]


async def test_file_tools_need_approval_for_protected_paths(project):
    (project.root / "out").symlink_to(project.home)
    (project.root / "notes").symlink_to(".env")
    (project.root / ".claude").symlink_to("shared")
    driver = await open_with_permissions(project, "auto", allow=["Edit(**)", "Read(./**)"])
    protected_paths = (
        "../x",
        "out/x",
        "a/../../x",
        ".env",
        "app/.env.local",
        ".ENV",
        "notes",
        ".git/config",
        "~/.ssh/config",
    )
    protected_paths += (".harness/settings.yaml", "shared/settings.json", ".mcp.json", "~/harness/keys.env")
    unprotected_paths = (".env.example", ".gitignore", ".github/x.yml", "AGENTS.md")
    expected = {f"{tool}({path})": "ask" for tool in ("Read", "Edit") for path in protected_paths}
    expected |= {f"{tool}({path})": "allow" for tool in ("Read", "Edit") for path in unprotected_paths}
    for path in (
        ".harness/skills/a/SKILL.md",
        "~/harness/skills/a/SKILL.md",
        driver.session.output_directory / "1.txt",
    ):
        expected |= {f"Read({path})": "allow", f"Edit({path})": "ask"}
    await assert_verdicts(driver, expected)


async def test_an_explicit_rule_allows_a_protected_path(project):
    allow = ["Read(.env*)", "Edit(.claude/commands/**)", "Read(~/notes/**)"]
    driver = await open_with_permissions(project, "auto", allow=allow, additional_directories=["../lib"])
    allowed = ("Read(.env)", "Edit(.claude/commands/a.md)", "Read(~/notes/a)", "Edit(../lib/a)")
    expected_ask = ("Edit(.env)", "Edit(.claude/settings.json)", "Read(~/notes/.env)", "Edit(../lib/.git/config)")
    await assert_verdicts(driver, map_to_verdict("allow", *allowed) | map_to_verdict("ask", *expected_ask))


async def test_path_patterns_follow_claude_codes_anchors(project):
    deny = ["Read(*.pem)", "Read(secrets/**)", "Edit(/build)", "Edit(~/diary/*.md)", f"Read(/{project.root}/abs)"]
    project.write_file(".claude/settings.json", json.dumps({"permissions": {"deny": deny}}))
    project.write_file("secrets/a", "")
    (project.root / "link").symlink_to("secrets")
    driver = await open_with_permissions(project, "bypass", deny=["Edit(/of-user)", "Write(./lock)"])
    denied = ("Read(a/b/c.PEM)", "Edit(c.pem)", "Read(a/secrets/b)", "Read(link/a)", "Edit(build/a)", "Read(abs/a)")
    denied += ("Edit(~/diary/a.md)", "Edit(~/harness/of-user)", "Edit(lock)", "Edit(.worktrees/ada/build/a)")
    denied += ("cat secrets/a", "cd link && cat *", "echo > build/a", "rm -r build", "cp x lock", "wc < secrets/a")
    expected_allow = (
        "Read(build/a)",
        "Edit(a/build)",
        "Edit(of-user)",
        "Read(secrets.py)",
        "Edit(a/lock)",
        "echo secrets/a",
    )
    await assert_verdicts(driver, map_to_verdict("deny", *denied) | map_to_verdict("allow", *expected_allow))


async def test_searches_exclude_unreadable_files(project):
    for name in (".env", "private/a.txt", "open.txt"):
        project.write_file(name, "needle\n")
    driver = await open_with_permissions(project, "auto", deny=["Read(private/**)"])
    result = await run_tool(project, driver, "grep", pattern="needle")
    assert "open.txt" in result
    assert "private/a" not in result
    assert ".env:" not in result


async def test_a_teammate_writes_the_workspace_only_by_merging(project):
    session = (await open_with_permissions(project, "auto")).session
    ada = session.add_agent("ada", Role("teammate"), working_directory=project.root / ".worktrees/ada")

    async def get_write_verdict(agent, path, is_merge=False):
        return (
            await agent.session.part(PermissionPolicy).decide_access(
                agent, WriteAccess((project.root / path,), None, is_merge)
            )
        ).verdict

    assert [await get_write_verdict(ada, path) for path in (".worktrees/ada/a", "a", ".worktrees/lin/a")] == [
        "allow",
        "deny",
        "deny",
    ]
    assert [await get_write_verdict(ada, path, is_merge=True) for path in ("a", ".mcp.json")] == ["allow", "ask"]
    assert await get_write_verdict(session.lead, ".worktrees/ada/a") == "ask"


async def test_rules_for_hosts_servers_and_other_tools(project):
    allow = ["WebFetch(domain:*.rs)", "WebFetch(domain:localhost)", "mcp__docs", "mcp__git__log", "mcp__*"]
    driver = await open_with_permissions(
        project, "auto", allow=allow, deny=["mcp__*__drop_*", "Agent(Explorer)", "Bash(unsandboxed:true)"]
    )
    expected = map_to_verdict(
        "allow", "WebFetch(https://Docs.RS./a)", "mcp__docs__find", "mcp__git__log", "Agent(other)"
    )
    expected |= map_to_verdict("ask", "WebFetch(https://docs.rs@a.example/)", "mcp__docs2__find", "mcp__git__push")
    await assert_verdicts(driver, expected | map_to_verdict("deny", "mcp__docs__drop_all", "Task(explorer)"))
    private = [
        await driver.session.part(PermissionPolicy).decide_access(
            driver.session.lead, FetchAccess(f"http://{host}/", True)
        )
        for host in ("localhost", "nas.rs")
    ]
    assert [decision.verdict for decision in private] == ["allow", "ask"]
    assert "Bash(unsandboxed:true)" in await run_bash(project, driver, "true", unsandboxed=True)


async def test_an_invalid_deny_rule_fails_startup_and_an_invalid_allow_rule_warns(project):
    driver = await open_with_permissions(project, "auto", allow=["Bash(ls", "rm", " bash(make) "], deny=["WebSearch"])
    assert [alert.text.split("`")[1] for alert in driver.get_events(Alert)] == ["Bash(ls", "rm"]
    assert "bash(make)" in (await decide_command(driver, "make")).reason
    with pytest.raises(SettingsError, match=r"settings.yaml: 'rm -rf' is not a rule"):
        await open_with_permissions(project, "auto", deny=["rm -rf"])


def test_lists_of_rules_split_outside_brackets():
    assert split_rules(["Read,Bash(git log *)  Bash(echo (a, b))", "Edit"]) == [
        *("Read", "Bash(git log *)", "Bash(echo (a, b))", "Edit")
    ]


async def test_settings_like_claude_codes_strict_example_ask_for_every_command_and_forbid_the_web(project):
    permissions = {"ask": ["Bash"], "deny": ["WebSearch", "WebFetch"], "disableBypassPermissionsMode": "disable"}
    project.write_file(
        ".claude/settings.json", json.dumps({"permissions": permissions, "sandbox": {"excludedCommands": []}})
    )
    driver = await project.open_engine(mode="auto")
    await assert_verdicts(driver, {"ls": "ask", "WebFetch(https://docs.rs)": "deny", "Edit(a)": "allow"})


async def test_a_typical_allowlist_exposes_no_secret(project):
    require_sandbox()
    project.write_file(".env", "A=1")
    (project.home / ".ssh").mkdir()
    driver = await open_with_permissions(
        project, "ask", allow=[f"Bash({name}:*)" for name in ("ls", "cat", "grep", "cp", "git log")]
    )
    await assert_verdicts(driver, map_to_verdict("allow", "git log -3 | grep fix", "cat /etc/os-release", "cp a b"))
    for command in ("cat .env", "grep -r A .", "cp -r ~/.ssh .", "cp a .git/hooks/pre-commit"):
        assert (await decide_command(driver, command)).confinement == "yes"
        assert (await decide_command(driver, command, unsandboxed=True)).verdict == "ask"
