"""`--worktree NAME`: a conversation in its own worktree and branch, with the main checkout's configuration."""

import json
import subprocess
import sys

import pytest

from harness_tui.core.api.conversation_worktrees import open_worktree
from harness_tui.core.errors import SettingsError
from harness_tui.core.settings.config import Config, Flags
from harness_tui.worktree_option import split_worktree_options
from tests.commits.conftest import configure_identity
from tests.support.project import call_tool
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)


@pytest.fixture
def repository(project):
    project.write_file("src/app.py", "VALUE = 'committed'\n")
    project.write_file(".gitignore", ".env\n.venv\nlocal_settings.py\n__pycache__\n")
    project.commit_all()
    return project


async def open_named_worktree(project, name="topic", base=None, directory="", may_create=True):
    return await open_worktree(Config.load(project.root / directory, project.env, Flags()), name, base, may_create)


def read_checkout_state(project):
    return [project.run_git(*each) for each in (("status", "--porcelain"), ("rev-parse", "HEAD"), ("ls-files", "-s"))]


def test_options_are_found_anywhere_before_the_separator():
    argv = ["--worktree", "a", "tasks", "--base=b", "add", "--", "--base", "c"]
    assert split_worktree_options(argv) == ({"--worktree": "a", "--base": "b"}, ["tasks", "add", "--", "--base", "c"])


async def test_invalid_requests_create_nothing(project):
    with pytest.raises(SettingsError):
        await open_named_worktree(project)
    project.run_git("init", "-qb", "main")
    with pytest.raises(SettingsError):
        await open_named_worktree(project)
    project.commit_all()
    project.run_git("branch", "old")
    project.run_git("commit", "-qm", "Later", "--allow-empty")
    requests = [{"name": name} for name in ("../x", "-x", "a b", "a..b", "x.lock", "HEAD", "x" * 61, "main", "old/x")]
    requests += [{"base": "missing"}, {"base": "--all"}, {"name": "old", "base": "main"}, {"may_create": False}]
    for request in requests:
        with pytest.raises(SettingsError):
            await open_named_worktree(project, **request)
    assert project.run_git("branch", "--format=%(refname:short)") == "main\nold\n"
    assert len(project.run_git("worktree", "list").splitlines()) == 1


async def test_worktree_starts_at_its_base_and_is_reused(repository):
    repository.run_git("tag", "first")
    repository.write_file("later.txt", "x\n")
    repository.commit_all()
    worktree = await open_named_worktree(repository, "fix/one", "first", "src")
    assert worktree.workspace == worktree.root / "src" and not (worktree.root / "later.txt").exists()
    (worktree.root / "work.txt").write_text("work\n")
    again = await open_worktree(Config.load(worktree.root, repository.env, Flags()), "fix/one", "main", True)
    assert again.root == worktree.root and again.notice and (worktree.root / "work.txt").exists()

    repository.run_git("-C", str(worktree.root), "add", "work.txt")
    repository.run_git("-C", str(worktree.root), "commit", "-qm", "Work")
    worktree.root.rename(worktree.root.with_name("moved"))
    assert ((await open_named_worktree(repository, "fix/one", may_create=False)).root / "work.txt").exists()


async def test_settings_trust_and_keys_of_the_main_checkout_apply(repository):
    repository.write_file(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash(make)"]}}))
    repository.commit_all()
    repository.write_file(".claude/settings.local.json", json.dumps({"permissions": {"deny": ["Bash(curl:*)"]}}))
    repository.write_file(".env", "ANTHROPIC_API_KEY=dummy-key-in-the-dotenv\nMODEL=claude-haiku-4-5\n")
    repository.api = None
    main_config = repository.load_config(trust=True).grant_trust()
    main_config.paths.personal_settings_file.write_text("permissions: {ask: ['Bash(rm:*)']}\n")
    worktree = await open_named_worktree(repository, directory="src")
    config = Config.load(worktree.workspace, repository.env, Flags())
    rules = config.settings.permissions
    assert [*rules.allow, *rules.deny, *rules.ask] == ["Bash(make)", "Bash(curl:*)", "Bash(rm:*)"]
    assert (config.untrusted_items, config.get_variable("MODEL")) == ((), "claude-haiku-4-5")
    assert config.get_variable("ANTHROPIC_API_KEY") == "dummy-key-in-the-dotenv"

    (worktree.root / ".claude/settings.json").write_text(json.dumps({"permissions": {"allow": ["Bash"]}}))
    assert [item.value for item in config.reload().untrusted_items] == ["Bash"]


@pytest.mark.slow
def test_main_checkout_is_protected_and_its_rules_apply(repository):
    root = repository.root
    repository.write_file("private/notes.txt", "PRIVATE TEXT\n")
    repository.write_file("vault/notes.txt", "VAULT TEXT\n")
    repository.write_file(".claude/skills/shared/SKILL.md", "---\ndescription: A tracked skill\n---\nText\n")
    repository.commit_all()
    repository.write_file(".env", "DATABASE_PASSWORD=dummy-value-9f8e7d6c5b\n")
    repository.write_file("local_settings.py", "PASSWORD = 'dummy-Zq81xw77Lp02'\n")
    repository.write_file(".worktrees/task_1/.env", "DATABASE_PASSWORD=dummy-value-9f8e7d6c5b\n")
    repository.write_file("CLAUDE.local.md", "LOCAL INSTRUCTION\n")
    repository.write_file("src/CLAUDE.local.md", "NESTED INSTRUCTION\n")
    repository.write_file(".claude/skills/mine/SKILL.md", "---\ndescription: AN UNTRACKED SKILL\n---\nText\n")
    repository.write_file(".claude/guard.sh", "echo GUARD SAYS NO >&2; exit 2\n")
    hooks = {"PreToolUse": [{"matcher": "Glob", "hooks": [{"type": "command", "command": "sh .claude/guard.sh"}]}]}
    permissions = {"deny": ["Read(./private/**)", f"Read(/{root}/vault/**)"]}
    repository.write_file(".claude/settings.local.json", json.dumps({"permissions": permissions, "hooks": hooks}))
    repository.write_settings(worktrees={"setup": "echo once >> setup.log"})
    state = read_checkout_state(repository)
    files = f"{root}/.env {root}/local_settings.py {root}/private/notes.txt private/notes.txt vault/notes.txt"
    files += f" {root}/.worktrees/task_1/.env"
    repository.write_file("../script.sh", f"cat {files} src/app.py | tr a-z A-Z; echo x > {root}/src/app.py\n")
    repository.set_replies(
        call_tool("bash", command=f"sh {root.parent}/script.sh"),
        call_tool("write_file", path=f"{root}/new.txt", content="x"),
        call_tool("read_file", path="vault/notes.txt"),
        call_tool("read_file", path="src/app.py"),
        call_tool("glob", pattern="*"),
    )
    result = repository.run_cli("-p", "Go", "--worktree", "topic", "--trust")
    assert result.returncode == 0, result.stderr
    sent = json.dumps(repository.requests[-1].body)
    for text in ("LOCAL INSTRUCTION", "NESTED INSTRUCTION", "AN UNTRACKED SKILL", "GUARD SAYS NO"):
        assert text in sent
    assert "COMMITTED" in repository.results[0]
    assert not [text for text in ("9F8E7D", "ZQ81XW", "PRIVATE TEXT", "VAULT TEXT") if text in sent]
    assert read_checkout_state(repository) == state
    repository.run_cli("-p", "Again", "--worktree", "topic")
    assert (root.with_name("project.worktrees") / "topic/setup.log").read_text() == "once\n"


@pytest.mark.slow
def test_team_works_and_commits_on_the_branch_with_its_own_code(repository):
    configure_identity(repository)
    root = repository.root
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    (packages,) = root.glob(".venv/lib/*/site-packages")
    (packages / "project.pth").write_text(f"{root}/src\n")
    (packages / "dependency.py").write_text("")
    repository.write_file("src/app.py", "VALUE = 'main checkout'\n")
    state = read_checkout_state(repository)
    command = "python -c 'import app, dependency; print(app.VALUE)'"
    task = create_task_call("Change it", check=f"{command} | grep fixed")
    edit = call_tool("edit_file", path="src/app.py", old_text="committed", new_text="fixed")
    set_agent_scripts(
        repository,
        lead=[combine_calls(call_tool("bash", command=command), task, spawn_teammate_call("bob", task_id="task_1"))],
        bob=[combine_calls(edit, write_file_call("b.txt"), complete_task_call(1))],
    )
    result = repository.run_cli("--worktree", "topic", "-p", "Go")
    assert result.returncode == 0, result.stderr
    assert "--worktree topic --continue" in result.stderr and "project.worktrees/topic" in result.stderr
    assert repository.results[0].strip() == "committed"

    assert repository.run_cli("--worktree", "topic", "tasks", "commit").returncode == 0
    assert repository.run_git("diff", "--name-only", "main", "topic") == "b.txt\nsrc/app.py\n"
    assert repository.run_cli("--worktree=topic", "-c", "-p", "More").returncode == 0
    assert "Change it" in json.dumps(repository.requests[-1].body)
    assert json.loads(repository.run_cli("tasks", "--json").stdout) == []
    assert read_checkout_state(repository) == state
    repository.run_git("worktree", "remove", str(root.with_name("project.worktrees") / "topic"))
