"""Credentials are hidden and ordinary text is not, in files, variables and git's history. All are dummies."""

import asyncio
import subprocess

import pytest

from harness_tui.core.credentials.assignments import find_secret_values
from harness_tui.core.credentials.files import contains_credentials, sanitize_config
from harness_tui.core.credentials.redaction import Redactor
from tests.safety.support import require_sandbox, run_bash, run_tool
from tests.safety.test_secrets import SECRET, run_script, write_file

PASSWORD = "Dummy20pw9"


def test_passwords_in_connection_strings_and_options_are_found():
    variables = """DATABASE_URL=app:PW@tcp(db.example.invalid:3306)/shop
        DATABASE_URL=postgres://postgres:PW@localhost/test
        PG_URL=postgres://app:a/PW@db.example.invalid/shop
        JDBC_URL=jdbc:oracle:thin:scott/PW@db:1521/x
        RABBIT_URL=amqp://me@corp.invalid:PW@mq/
        proxy=me:PW@proxy.invalid:8080
        MYSQL_OPTS=-u root -pPW
        CURL_OPTS=-u me:PW
        SMTP_LOGIN=me:PW
        BUNDLE_GEMS__EXAMPLE__INVALID=a1b2c3d4:PW
        OTEL_EXPORTER_OTLP_HEADERS=x-team=PW"""
    for line in variables.replace("PW", PASSWORD).splitlines():
        name, value = line.strip().split("=", 1)
        assert PASSWORD not in Redactor(str, {name: value}, ()).redact(line)
    assert "swordfish" not in Redactor(str, {"A": "mysql://a:swordfish@db"}, ()).redact("mysql://a:swordfish@db")
    assert find_secret_values("DATABASE_URL", "postgres://postgres:postgres@db.example.invalid/a")
    assert sanitize_config("config", f"url = https://me:a/{PASSWORD}@host/a\n") == "url = https://host/a\n"


def test_harmless_variables_are_kept():
    variables = f"""DATABASE_URL=postgres://postgres:postgres@localhost/test RUST_LOG=info,auth=debug JWT_EXPIRES_IN=7d
        CMAKE_ARGS=-DUSE_AUTH=basic AUTH_USER_MODEL=accounts.User OAUTH_SCOPES=openid MAX_TOKENS=1000000 AUTH_FLOW=pkce
        BASE=app:1.2@sha256:{"ab12" * 16} LDFLAGS=-L/nix/store/9k2f7d0a1b3c5x8z4m6n2p1q7r5s3v9w-zlib/lib
        PATH=/bin:/opt/node@18/bin PACKAGE=git+ssh://git@example.invalid:a/b@v1 PAGE=http://localhost:80/a@b.invalid
        CFLAGS=-pthread KEY_VAULT=devvault JWT_ALG=HS256"""
    assert [each for each in variables.split() if find_secret_values(*each.split("=", 1))] == []


def test_ignored_test_output_and_lookup_keys_are_not_credentials():
    assert not contains_credentials("out.txt", "PASS tests/a1.test.js\n", is_ignored=True)
    assert not contains_credentials("generated.py", 'STORAGE_KEY = "_failing_examples"\n', is_ignored=True)


def test_a_sanitized_shell_script_keeps_its_syntax():
    script = """if true; then
          export GH_TOKEN=PW
        fi
        login() { export A_TOKEN="PW"; }
        case a in
          a) export B_TOKEN=PW KEPT=yes ;;
        esac
        alias db='mysql -u root -pPW'
        alias pg='PGPASSWORD=PW psql'
        false && sshpass -p PW true
        # export OLD_TOKEN=PW
        echo "$KEPT ${GH_TOKEN-unset}"
    """
    sanitized = sanitize_config(".bashrc", script.replace("PW", PASSWORD))
    assert PASSWORD not in sanitized
    assert subprocess.check_output(["/bin/bash", "-c", sanitized], env={}, text=True) == "yes unset\n"


def test_only_the_hunks_of_secret_files_are_redacted():
    diff = f"--- a/.env\n+++ /dev/null\n@@ -2,2 +0,0 @@ A={SECRET}\n-PORT=80\n-B = two words\n"
    source = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n+name = value\n"
    redactor = Redactor(str, {}, ())
    redacted = redactor.redact(diff + source)
    assert SECRET not in redacted and "two words" not in redacted
    assert "-PORT=80\n-B = [secret" in redacted and redacted.endswith(source)
    assert redactor.restore(redacted, diff + source) == diff + source


async def test_fixtures_and_source_stay_usable_and_copies_of_hidden_files_are_reported(project):
    require_sandbox()
    source = """from shop_backend import c; c['access_token']; import shop2024
CACHE_KEY="users-v2"; URL = "postgres://app:testpass@localhost/app"
"""
    project.write_file("main.py", source)
    project.write_file("store_v2/a.py", "")
    project.write_file(".gitignore", ".env\n")
    project.commit_all()
    project.write_file(".env", "A_PASSWORD=shop_backend\nAUTH_COOKIE=access_token\nB_PASS=shop2024\nC_PASS=store_v2\n")
    fixtures = {"users.json": '[{"password":"password123"}]', "en.json": '{"token":"ERC20Token"}', "test.env": "PORT=3"}
    fixtures |= {"ci.yml": "POSTGRES_PASSWORD: test1234", "secret.yaml": "kind: ExternalSecret"}
    for name, text in fixtures.items():
        project.write_file(f"data/{name}", text)
    project.write_file("keys/server.key", SECRET)
    project.write_file("local.yaml", f"password: {SECRET}\n")
    driver = await project.open_engine(mode="auto")
    assert source + "store_v2/a.py" in await run_bash(project, driver, "cat main.py; ls store*/a.py")
    assert "password: [secret" in await run_bash(project, driver, "cat local.yaml")
    await run_bash(project, driver, "cp -r data dist && mv data assets")
    for directory in ("dist", "assets"):
        assert {path.name: path.read_text() for path in (project.root / directory).iterdir()} == fixtures
    assert "hides secrets" in await run_bash(project, driver, "cp -r keys copy")
    assert not (project.root / "copy/server.key").exists()
    project.write_file("copy.sh", "cp .env dist/backup")
    assert "placeholder content, not the real one: dist/backup" in await run_bash(project, driver, "sh copy.sh")
    assert "placeholder content" in await run_bash(project, driver, "tar cf $TMPDIR/a.tar .env")


@pytest.mark.slow
async def test_ignored_files_and_history_do_not_leak(project):
    require_sandbox()
    committed = ["Dummy01.pw$x", "dummy-correct-horse", "dummy02abcdef", "Dummy04pw9"]
    project.write_file(".env", "DB_PASSWORD={}\nSMTP_PASSWORD={}\nAPI_TOKEN = {}\n".format(*committed))
    project.write_file("secrets.yml", f"production:\n  password: {committed[3]}\n")
    project.commit_all()
    project.run_git("rm", "-q", ".env", "secrets.yml")
    project.run_git("commit", "-qm", "Remove")
    ignored = {
        "local_settings.py": 'DEBUG = 7\nSECRET_KEY = "a-PW"\nDATABASES={"default":{"PASSWORD":"PW"}}\n',
        "wp-config.php": "<?php define('DB_PASSWORD', 'PW');\n",
        "secrets.h": '#define WIFI_PASS "PW"\n',
        "docker-compose.override.yml": "db:\n  POSTGRES_PASSWORD: PW\n",
        "env.sh": "export DB_PASSWORD='PW.%'\n",
        ".env~": "A=PW\n",
        ".env copy": "A=PW\n",
        "config.local.json": '{"password":"dummy-horse-battery"}',
        "instance/config.py": "API_KEY: str = 'PW'\n",
    }
    for name, text in ignored.items():
        project.write_file(name, text.replace("PW", PASSWORD))
    write_file(project.home / "Downloads/dev_accessKeys.csv", f"ID,Secret\nAKIADUMMYDUMMY123456,{PASSWORD * 4}\n")
    driver = await project.open_engine(mode="auto")
    await run_bash(project, driver, "true")
    project.write_file(".gitignore", "\n".join(name.partition("/")[0] for name in ignored))
    output = await run_script(project, driver, "grep -rs . . ~/Downloads --exclude-dir=.git")
    assert PASSWORD not in output and "horse" not in output
    assert await run_script(project, driver, "python3 -Bc 'from local_settings import *; print(DEBUG)'") == "7\n"
    assert "local_settings" not in await run_tool(project, driver, "grep", pattern="SECRET_KEY")
    for command in ("git log -p | grep '^+'", "git show HEAD~:.env HEAD~:secrets.yml"):
        output = await run_bash(project, driver, command)
        assert "SMTP_PASSWORD=[secret" in output
        assert [value for value in committed if value in output] == []


async def test_a_credential_file_that_the_user_saves_during_a_command_is_hidden(project):
    require_sandbox()
    project.commit_all()
    driver = await project.open_engine(mode="auto")

    async def save_file():
        while not (project.root / "started").exists():
            await asyncio.sleep(0.01)
        project.write_file("deploy.key", SECRET)
        project.write_file("saved", "")

    command = "touch started; until test -e saved; do sleep 0.01; done"
    await asyncio.gather(save_file(), run_bash(project, driver, command))
    assert SECRET not in await run_script(project, driver, "cat deploy.key")
