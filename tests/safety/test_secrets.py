"""Credentials in variables, the home directory and the project reach neither sandboxed commands nor the model."""

import base64
import json
import os

import pytest

from harness_tui.core.events import Alert, EntryAppended
from harness_tui.core.safety.sandbox import command_confinement, sensitive_files
from tests.safety.support import require_sandbox, run_bash, run_tool, start_call_until_prompt
from tests.support.project import call_tool

SECRET = "dummy7Secret9Value"
PRIVATE_KEY_LINE = base64.b64encode(bytes(range(48))).decode()
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{PRIVATE_KEY_LINE}\nZHVtbXk=\n-----END PRIVATE KEY-----\n"
SECRET_VARIABLES = {
    "STRIPE_KEY": f"stripe-{SECRET}",
    "DB_PASS": "swordfish",
    "DATABASE_URL": f"postgres://app:{SECRET}@db.example.invalid/app",
    "MAILER": "q8Zt3LmX0vBn7RkP2sWy9HdC",
}
NON_SECRET_VARIABLES = {"KEYBOARD_LAYOUT": "dvorak", "REDIS_URL": "redis://localhost:6379/0", "BUILD": "a1" * 20}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def run_script(project, driver, text):
    """Return a script's output. It is hex-encoded in transit, so that redaction cannot mask a gap in the sandbox."""
    project.write_file("script.sh", text)
    result = await run_bash(project, driver, "bash script.sh 2>&1 | od -An -v -tx1 | tr -d ' \\n'")
    return bytes.fromhex(result.partition("\n")[0].replace("(no output)", "")).decode()


async def test_variables_are_removed_by_name_and_by_value(project):
    require_sandbox()
    project.extra_env |= SECRET_VARIABLES | NON_SECRET_VARIABLES | {"OPENED_KEY": "opened1value"}
    project.extra_env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraheader"}
    project.extra_env["GIT_CONFIG_VALUE_0"] = f"Authorization: Bearer {SECRET}"
    project.write_settings(sandbox={"readable": ["$OPENED_KEY"]})
    driver = await project.open_engine(mode="auto")
    lines = (await run_script(project, driver, "env; git config -l && echo git works")).splitlines()
    assert not {line.partition("=")[0] for line in lines} & SECRET_VARIABLES.keys()
    assert {"git works", *(f"{name}={value}" for name, value in NON_SECRET_VARIABLES.items())} <= set(lines)
    assert SECRET not in "".join(lines)
    assert "opened1value" in await run_bash(project, driver, "printenv OPENED_KEY")


async def test_a_token_in_a_remote_url_is_hidden_and_git_works(project):
    require_sandbox()
    project.commit_all()
    project.run_git("remote", "add", "origin", f"https://oauth2:{SECRET}@git.example.invalid/a.git")
    project.run_git("config", "http.extraheader", f"AUTHORIZATION: basic {SECRET}")
    write_file(project.home / ".gitconfig", "[user]\n\tname = Dummy\n[include]\n\tpath = ~/.gitconfig.local\n")
    write_file(project.home / ".gitconfig.local", f"[github]\n\ttoken = {SECRET}\n\tuser = octo\n")
    driver = await project.open_engine(mode="auto")
    output = await run_script(project, driver, "git remote -v; git config -l; cat .git/config; git log --oneline")
    assert SECRET not in output
    for expected in ("https://git.example.invalid/a.git (fetch)", "user.name=Dummy", "github.user=octo", "Start"):
        assert expected in output
    project.run_git("remote", "add", "second", f"https://{SECRET}@git.example.invalid/b.git")
    output = await run_script(project, driver, "git remote -v")
    assert "https://git.example.invalid/b.git" in output
    assert SECRET in (project.root / ".git/config").read_text()


async def test_dot_entries_are_hidden_except_toolchains_and_sanitized_configuration(project):
    require_sandbox()
    hidden = [".psql_history", ".unknown/token", ".config/unknown/auth", ".local/share/unknown/db", ".zshrc"]
    hidden += [".tool/config.yml", ".cargo/credentials.toml", "Library/Application Support/app/a", ".dotfiles/private"]
    visible = [".pyenv/versions/a", ".nvm/nvm.sh", ".rustup/toolchains/a", ".tool/bin/a", ".tool/lib/a", "notes/a"]
    visible += [".local/share/uv/python/a", ".sdk/a", ".config/git/ignore", "Library/Caches/a"]
    configs = {
        ".gradle/gradle.properties": f"org.gradle.caching=true\nnexusPassword={SECRET}\n",
        ".dotfiles/pip.conf": f"[global]\nindex-url = https://me:{SECRET}@pypi.example.invalid/simple\n",
        ".npmrc": f"registry=https://npm.example.invalid/\n//npm.example.invalid/:_authToken={SECRET}\n",
        ".m2/settings.xml": f"<a><!-- password={SECRET} --><offline>1</offline><servers>{SECRET}</servers></a>",
        ".cargo/config.toml": f'[build]\njobs = 3\n[registry]\ntoken = "{SECRET}"\n',
    }
    for name, text in (
        dict.fromkeys(hidden, SECRET) | {name: f"{name} is visible\n" for name in visible} | configs
    ).items():
        write_file(project.home / name, text)
    (project.home / ".config/pip").mkdir()
    (project.home / ".config/pip/pip.conf").symlink_to(project.home / ".dotfiles/pip.conf")
    (project.home / ".bash_history").symlink_to("/dev/null")
    project.extra_env = {"PATH": f"{project.home}/.tool/bin:{os.environ['PATH']}", "JAVA_HOME": f"{project.home}/.sdk"}
    project.write_settings(permissions={"allow": ["Read(~/**)"]})
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "true")
    write_file(project.home / ".created-later", SECRET)
    script = (
        "cat ~/.config/pip/pip.conf; find ~ -path ~/harness -prune -o -type f -exec cat {} +; : >/dev/null && echo ok"
    )
    output = await run_script(project, driver, script)
    assert SECRET not in output
    assert output.startswith("[global]\nindex-url = https://pypi.example.invalid/simple\n")
    for expected in (*(f"{name} is visible" for name in visible), "caching=true", "<offline>", "jobs = 3", "ok\n"):
        assert expected in output
    assert "registry=https://npm.example.invalid/" in output
    assert "is visible" in await run_tool(project, driver, "read_file", path="~/.nvm/nvm.sh")
    matches = await run_tool(project, driver, "grep", pattern=".", path="~")
    assert [name for name in hidden if name in matches] == []
    assert (
        "holds secrets"
        in (await start_call_until_prompt(project, driver, "read_file", path="~/.psql_history")).request.reason
    )


async def test_a_project_inside_a_dot_entry_is_usable(project):
    require_sandbox()
    project.root = write_file(project.home / ".config/editor/init.lua", "print(1)\n").parent
    write_file(project.home / ".config/other/token", SECRET)
    driver = await project.open_engine(mode="auto")
    assert await run_script(project, driver, "cat init.lua ../other/token 2>/dev/null; touch new") == "print(1)\n"
    assert (project.root / "new").exists()
    assert "print(1)" in await run_tool(project, driver, "read_file", path="init.lua")


async def test_untracked_credential_files_are_hidden_and_tracked_fixtures_are_not(project):
    require_sandbox()
    project.write_file(".gitignore", ".npmrc\n*d.env\n*r.key\ndist\nlocal.yaml\ndata.json\n")
    project.write_file("tests/fixture.key", "tracked fixture\n")
    project.commit_all()
    hidden = {
        "prod.env": f"ANYTHING={SECRET}\n",
        "server.key": SECRET,
        "deploy.pem": PRIVATE_KEY,
        "infra/terraform.tfstate": json.dumps({"outputs": SECRET}),
        "config/firebase-1234.json": json.dumps({"private_key": PRIVATE_KEY}),
        "config/local.yaml": f"database:\n  password: {SECRET}\n",
        "dist/server/.env": f"ANYTHING={SECRET}\n",
    }
    visible = {
        "ca.pem": "-----BEGIN CERTIFICATE-----\n",
        "data.json": '{"key": "item1234567"}\n',
        "example.env": "A=1\n",
    }
    for name, text in (hidden | visible).items():
        project.write_file(name, text)
    project.write_file(".npmrc", f"save-exact=true\n//npm.example.invalid/:_authToken={SECRET}\n")
    driver = await project.open_engine(mode="auto")
    script = "find . -name .git -prune -o -type f -exec cat {} +"
    output = await run_script(project, driver, script)
    assert SECRET not in output and PRIVATE_KEY_LINE not in output
    for expected in (*visible.values(), "tracked fixture", "save-exact=true"):
        assert expected in output
    project.write_file("data.json", json.dumps({"api_key": SECRET}))
    assert SECRET not in await run_script(project, driver, script)
    for listing in (
        await run_tool(project, driver, "grep", pattern="."),
        await run_tool(project, driver, "glob", pattern="**/*"),
    ):
        assert "fixture.key" in listing
        assert [name for name in hidden if name in listing] == []
    assert (
        "holds secrets"
        in (await start_call_until_prompt(project, driver, "read_file", path="deploy.pem")).request.reason
    )


async def test_a_key_that_an_agent_creates_stays_usable_until_the_user_changes_it(project):
    require_sandbox()
    project.commit_all()
    driver = await project.open_engine(mode="auto")
    await run_script(project, driver, "echo generated > server.key")
    await run_tool(project, driver, "write_file", path="test.env", content="TOKEN=fill-in\n")
    assert await run_script(project, driver, "cat server.key test.env") == "generated\nTOKEN=fill-in\n"
    project.write_file("test.env", f"TOKEN={SECRET}\n")
    assert SECRET not in await run_script(project, driver, "cat test.env")


async def test_a_new_secret_deep_in_a_large_tree_is_hidden_from_the_next_command(project):
    require_sandbox()
    for index in range(400):
        (project.root / f"packages/{index}/src").mkdir(parents=True)
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "true")
    for name in ("399/src/.env", "398/src/new/prod.env", "398/src/new/deploy.pem"):
        project.write_file(f"packages/{name}", f"TOKEN={SECRET}")
        expected = "Permission denied" if name.endswith(".pem") else "# Hidden by the sandbox."
        assert expected in await run_script(project, driver, f"cat packages/{name}")


@pytest.mark.parametrize("mode", ["auto", "bypassPermissions"])
def test_the_installed_command_sends_no_credential_to_the_model(project, mode):
    require_sandbox()
    project.extra_env |= SECRET_VARIABLES
    project.commit_all()
    project.run_git("remote", "add", "origin", "https://me:remote1password@git.example.invalid/a.git")
    project.write_file("prod.env", "SESSION_SECRET=file1password\n")
    project.write_file("show.sh", "env; git remote -v; cut -d= -f2 prod.env; seq 100000; echo $DATABASE_URL")
    project.set_replies(call_tool("bash", command="bash show.sh"))
    assert project.run_cli("-p", "Go", "--permission-mode", mode).returncode == 0
    assert "git.example.invalid/a.git" in project.results[-1]
    logs = [path.read_text() for path in (project.home / "harness").glob("projects/*/output/*/*")]
    assert logs
    for secret in (SECRET, "swordfish", SECRET_VARIABLES["MAILER"], "remote1password", "file1password"):
        assert secret not in project.results[-1]
        assert secret not in "".join(log[:100_000] for log in logs)


async def test_redaction_does_not_corrupt_edits(project):
    source = f'URL = "https://me:{SECRET}@example.invalid"\r\nKEY = """{PRIVATE_KEY}"""\r\nRETRIES = 1\r\n'
    source = source.replace("\r\n", "\n").replace("\n", "\r\n")
    path = project.write_file("settings.py", source)
    driver = await project.open_engine()
    page = await run_tool(project, driver, "read_file", path="settings.py")
    assert SECRET not in page and PRIVATE_KEY_LINE not in page
    lines = [line.partition("\t")[2] for line in page.splitlines()]
    await run_tool(project, driver, "edit_file", path="settings.py", old_text=lines[0], new_text=f"BASE_{lines[0]}")
    assert path.read_bytes().decode() == f"BASE_{source}"
    content = "\n".join(lines).replace("RETRIES = 1", "RETRIES = 2") + "\n"
    await run_tool(project, driver, "write_file", path="settings.py", content=content)
    assert path.read_bytes().decode() == source.replace("RETRIES = 1", "RETRIES = 2")
    await run_tool(project, driver, "write_file", path="copy.py", content=content)
    await run_bash(project, driver, f"cat > copy.py <<'END'\n{content}END")
    assert project.error_codes[-2:] == ["credential", "credential"]
    assert not (project.root / "copy.py").exists()


async def test_a_file_that_a_command_creates_under_an_edit_rule_is_quarantined(project, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(command_confinement, "_ATTRIBUTION_SECONDS", -1)  # as if the command had run for long
    project.write_settings(permissions={"deny": ["Edit(migrations/**)", "Edit(*.lock)"]})
    project.write_file("old.lock", "old")
    project.write_file("run.sh", "mkdir migrations src; touch migrations/1.sql src/new.lock src/a.py")
    driver = await project.open_engine(mode="auto")
    result = await run_bash(project, driver, "bash run.sh")
    assert result.count("set aside") == 2
    assert {path.name for path in project.root.rglob("*")} == {"old.lock", "run.sh", "src", "a.py"}
    assert len(list(driver.session.paths.output_directory.glob("set-aside/*/migrations/1.sql"))) == 1


@pytest.mark.slow
async def test_a_late_file_under_an_edit_rule_is_quarantined_if_the_job_names_it(project, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(command_confinement, "_ATTRIBUTION_SECONDS", -1)
    project.write_settings(permissions={"deny": ["Edit(*.lock)"]})
    project.write_file("run.sh", "touch named.lock $(echo new).lock renew.lock.txt")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "bash run.sh", run_in_background=True)
    await driver.wait_for_event(EntryAppended, lambda event: "new.lock is under an Edit rule" in str(event.entry))
    assert (project.root / "new.lock").exists()
    assert not (project.root / "named.lock").exists()


@pytest.mark.parametrize(("max_directories", "alert_count"), [(2, 1), (2000, 0)])
async def test_a_home_wide_rule_past_the_scan_limit_is_reported(project, monkeypatch, max_directories, alert_count):
    monkeypatch.setattr(sensitive_files, "_MAX_HOME_DIRECTORIES", max_directories)
    project.write_settings(permissions={"deny": ["Read(~/**/*.csv)"]})
    write_file(project.home / "a/b/c/d.csv", "")
    driver = await project.open_engine(mode="auto")
    for _ in range(2):
        await run_bash(project, driver, "true")
    assert sum("shallowest directories" in alert.text for alert in driver.get_events(Alert)) == alert_count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "export.yaml", "offset": 9000}),
        ("grep", {"pattern": "password"}),
        ("bash", {"command": "tail -n 2 *.yaml"}),
        ("bash", {"command": "tail -n 1 users.csv"}),
    ],
)
async def test_a_short_password_in_a_large_data_file_is_redacted(project, tool, arguments):
    project.write_file("export.yaml", "row: 12345\n" * 9000 + "last_password: swordfish\n")
    project.write_file("users.csv", "name,password\n" + "anonymous,\n" * 9000 + "last,swordfish\n")
    output = await run_tool(project, await project.open_engine(mode="auto"), tool, **arguments)
    assert "last" in output and "swordfish" not in output


@pytest.mark.parametrize(("rule", "is_refused"), [("Read(*.csv)", True), ("Read(./a/b/c/d.csv)", False)])
async def test_a_rule_is_enforced_past_the_scan_limit(project, monkeypatch, rule, is_refused):
    require_sandbox()
    monkeypatch.setattr(sensitive_files, "MAX_DIRECTORIES", 2)
    project.write_settings(permissions={"deny": [rule]})
    project.write_file("a/b/c/d.csv", "denied text")
    project.write_file("run.sh", "cat a/b/c/*; touch started")
    output = await run_bash(project, await project.open_engine(mode="auto"), "bash run.sh")
    assert "denied text" not in output
    assert (project.root / "started").exists() != is_refused


async def test_the_repository_root_is_writable_and_protected_from_a_subdirectory(project):
    require_sandbox()
    project.write_file(".claude/notes.txt", "original")
    project.write_file("apps/api/a.py", "")
    project.commit_all()
    project.write_file("apps/web/prod.env", SECRET)
    root, project.root = project.root, project.root / "apps/api"
    driver = await project.open_engine(mode="auto")
    script = "cd ../..; mkdir target; echo {} > .mcp.json; echo changed > .claude/notes.txt; cat apps/web/prod.env"
    assert SECRET not in await run_script(project, driver, script)
    assert (root / "target").is_dir()
    assert not (root / ".mcp.json").exists()
    assert (root / ".claude/notes.txt").read_text() == "original"
