"""Short passwords in untracked data files, and credentials in new files, are redacted. All are dummies."""

import pytest

from tests.safety.support import require_sandbox, run_bash, run_tool

PASSWORD_FILES = {
    "local.yaml": ("db:\n  password: {}\n", "hunter2"),
    "settings.json": ('{{"user": "a", "dbPassword": "{}"}}', "swordfish"),
    "docker-compose.yml": ("environment:\n  - POSTGRES_PASSWORD={}\n", "redpanda"),
    "mail.json": ('{{"user": "ann", "pass": "{}"}}', "seahorse"),
    "shop.yml": ("db_password: {}\n", "webshop"),
    "app.ini": ("[db]\npasswd = {}\n", "Bluewhale"),
    "app.toml": ("smtp_pass = '{}'\n", "tr0ub"),
    "server.xml": ("<db><password>{}</password></db>", "opensesame"),
    "accounts.csv": ("user,password\nann,{}\n", "moonriver"),
    "conf/mail.yml": ('password: "{}"\n', "correct horse staple"),
    "conf/api.properties": ("api_key={}\n", "zqxwvutsr"),
}
ORDINARY_FILES = {
    "tests/fixtures/users.json": '{"password": "letmein"}',
    "locales/de.json": '{"password": "Kennwort", "secret": "geheim"}',
    "form.json": '{"password": "Enter your password", "db_password": "changeme", "token": "identifier"}',
    "schema.yaml": "password: string\nsecret: true\nsmtp_password: ${SMTP}\nold_password: required\n",
    "results.csv": "name,pass\na,FAIL\nb,skipped\n",
    "report.json": '{"pass": 1234, "next_token": "page20", "token": "gpt2"}',
    "steps.yaml": "pwd: build\nmultipass: auto\npass: 50.5\n",
    "main.py": 'password = "swordfish".upper()  # a swordfish\n',
}


async def test_short_passwords_are_redacted_and_ordinary_files_are_not(project):
    project.commit_all()
    for path, (template, password) in PASSWORD_FILES.items():
        project.write_file(path, template.format(password))
    for path, text in ORDINARY_FILES.items():
        project.write_file(path, text)
    project.write_file("webshop/app.py", "")
    driver = await project.open_engine()
    output = await run_bash(project, driver, f"tail {' '.join(PASSWORD_FILES)}; echo; cut -d, -f2 accounts.csv")
    assert [password for _, password in PASSWORD_FILES.values() if password in output] == []
    assert "hidden]" not in await run_bash(project, driver, f"ls; cat {' '.join(ORDINARY_FILES)}")
    path = project.write_file("new.yaml", "user: ann\npassword: lighthouse\n")
    assert "lighthouse" not in await run_tool(project, driver, "read_file", path="new.yaml")
    await run_tool(project, driver, "edit_file", path="new.yaml", old_text="ann", new_text="bob")
    assert path.read_text() == "user: bob\npassword: lighthouse\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "bypass"])
async def test_credential_file_that_a_command_creates_and_prints_is_redacted(project, mode):
    require_sandbox()
    project.write_file("setup.sh", 'printf "DB_PASSWORD: %s%s\\n" "$2" whale > "$1"; cat "$1"')
    project.commit_all()
    driver = await project.open_engine(mode=mode)
    for name, prefix in (("prod.env", "blue"), (".env", "grey"), ("db.yaml", "fin")):
        assert "DB_PASSWORD: [secret" in await run_bash(project, driver, f"sh setup.sh {name} {prefix}")
    assert "letmein" in await run_bash(project, driver, "echo 'password: letmein' > users.yaml; cat users.yaml")


async def test_committed_secret_file_that_a_script_prints_is_redacted(project):
    project.write_file(".env", "DB_PASSWORD=swordfish\n")
    project.write_file("show.sh", "git show HEAD:.env")
    project.commit_all()
    (project.root / ".env").unlink()
    assert "DB_PASSWORD=[secret" in await run_bash(project, await project.open_engine(), "sh show.sh")
