"""Recognition of credentials by name, value and format. Every credential here is a dummy."""

import asyncio
import json
import random
import string

import pytest

from harness_tui.core.credentials.assignments import find_secret_values
from harness_tui.core.credentials.files import contains_credentials, extract_credentials, sanitize_config
from harness_tui.core.credentials.redaction import Redactor
from harness_tui.core.host.local.git.index_reader import parse_index_paths
from harness_tui.core.host.local.processes.output_capture import OutputCapture
from harness_tui.core.jobs.foreground import ForegroundCommands
from harness_tui.core.safety.secrets.files import read_small_file
from tests.safety.support import run_bash, run_tool
from tests.safety.test_secrets import PRIVATE_KEY, PRIVATE_KEY_LINE, SECRET, write_file

RANDOM_STRING = "q8Zt3LmX0vBn7RkP2sWy9HdC5aJf1UeG6oTi"
TOKEN = "ghp_" + RANDOM_STRING


def make_redactor(**env):
    return Redactor(str, env, ())


def test_variables_are_classified_by_name_and_value():
    secret = """STRIPE_KEY=abc DB_PASS=123456 MYSQL_PWD=x1 PGPASSWORD=postgres SSHPASS=abc SENTRY_DSN=abc BASIC_AUTH=a:b
        apiKey=abc AWS_ACCESS_KEY_ID=abc SECRET_KEY_BASE=abc GH_PAT=abc TOKEN_2=abc npm_config__authToken=abc
        URL=postgres://a:b@c/d CACHE=redis://:abc@host JDBC=jdbc:x://h/d?user=a&password=b CONN=Server=a;Pwd=abc;
        JAVA_OPTS=-Ddb.password=abc CONFIG={"password":"abc"} MAILGUN=3f9a1c0b7d2e4f6a8b5c9d0e1f2a3b4c""".split()  # noqa: SIM905
    secret += [
        "IDENTITY_HEADER=853b9a84-5bfa-4b22-a3f3-0b9a43d9ad8a",
        f"A={TOKEN}",
        f"A={RANDOM_STRING}",
        f"A={PRIVATE_KEY}",
        f"HOOK_URL=https://example.invalid/T1/{RANDOM_STRING}",
    ]
    secret += [f"AWS_SECRET_ACCESS_KEY=/{RANDOM_STRING}", f"INDEX=https://{RANDOM_STRING}@example.invalid"]
    non_secret = """KEYBOARD_LAYOUT=us DATABASE_URL=postgres://app@localhost/app PWD=/missing OLDPWD=/a
        AUTH_ENABLED=true
        SSH_KEY_PATH=/missing/id MAX_TOKENS=4096 AUTH_URL=https://example.invalid/login GIT_AUTHOR_NAME=Ada USE_AUTH=1
        GIT_ASKPASS=/bin/true BYPASS=all MONKEY=patch TOKENIZERS_PARALLELISM=false GIT_CONFIG_KEY_0=user.name
        BUILD=f95e12f0b7d2e4f6a8b5c9d0e1f2a3b4c5d6e7f8 RUN=123e4567-e89b-12d3-a456-426614174000 CFLAGS=-O2
        POD=web-5d8f7c9b6d-x2k9p HOST=x86_64-conda-linux-gnu REMOTE=git@example.invalid:a/b.git LANG=en_US.UTF-8
        TMPDIR=/var/folders/x7/q8zt3lmx0vbn7rkp2swy9hdc0000gn/T/ MAIN=AbstractSingletonProxyFactoryBean2
        INVOCATION_ID=3f9a1c0b7d2e4f6a8b5c9d0e1f2a3b4c LS_COLORS=rs=0:di=01;34:*.key=01;35 API_KEY=""".split()  # noqa: SIM905
    assert [each for each in secret if not find_secret_values(*each.split("=", 1))] == []
    assert [each for each in non_secret if find_secret_values(*each.split("=", 1))] == []


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (f"origin\thttps://me:{SECRET}@example.invalid/a.git (fetch)", SECRET),
        ("https://me:p@ss1word@example.invalid/", "ss1word"),
        (f"https://{SECRET}@example.invalid", SECRET),
        ("https://ghp_dummytoken:@example.invalid", "dummytoken"),
        (f'token = "{TOKEN}"', RANDOM_STRING),
        (f"sk_live_{RANDOM_STRING}", RANDOM_STRING),
        (f"> Authorization: Bearer {SECRET}", SECRET),
        (f"-OLD_API_KEY={SECRET}\n", SECRET),
        (PRIVATE_KEY, PRIVATE_KEY_LINE),
        (PRIVATE_KEY, "ZHVtbXk="),
        (json.dumps({"private_key": PRIVATE_KEY}), PRIVATE_KEY_LINE),
        ("".join(f"+{line}\n" for line in PRIVATE_KEY.splitlines()), PRIVATE_KEY_LINE),
        ("\n".join(PRIVATE_KEY.splitlines()[:2]), PRIVATE_KEY_LINE),
        ("DB_PASS=swordfish\n", "swordfish"),
    ],
)
def test_credentials_are_redacted_and_restored(text, secret):
    redactor = make_redactor(DB_PASS="swordfish")
    redacted = redactor.redact(text)
    assert secret not in redacted
    assert redactor.redact(redacted) == redacted
    assert redactor.restore(redacted, text) == text


def test_ordinary_source_code_is_unchanged():
    source = """url = f"postgres://{user}:{password}@{host}/db"; other = "postgres://user:password@localhost/db"
    DSN=mysql://root:${DB_PASS}@db ssh://git@example.invalid/a http://localhost:3000/@scope/name
    if "-----BEGIN PRIVATE KEY-----" in text: return load_private_key_from_text(text) # -----END PRIVATE KEY-----
    AKIAIOSFODNN7EXAMPLE task-management-system-with-a-long-name API_KEY=your-api-key-here SORT_KEY=created_at
    headers = {"Authorization": "Bearer " + token}; SECRET_KEY=os.environ["KEY2"]; a swordfish, postgres"""
    assert make_redactor(DB_PASS="swordfish", PGPASSWORD="postgres").redact(source) == source


def test_restoring_inverts_redaction_for_random_text():
    generator, redactor = random.Random(1), make_redactor(A_KEY=SECRET)
    fragments = [SECRET, TOKEN, PRIVATE_KEY, "://", "@", ":", "\n", " ", "KEY=", "a1", "[secret 0000 hidden]", "é"]
    for _ in range(300):
        text = "".join(generator.choices([*fragments, *string.ascii_letters[:4]], k=12))
        assert SECRET not in redactor.redact(text)
        assert redactor.restore(redactor.redact(text), text) == text


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".npmrc", f"a=1\r\n_auth = {SECRET}\r\n; //host/:_authToken={SECRET}\r\n", "a=1\r\n"),
        ("gradle.properties", f"a=1\nstorePassword : one\\\n  {SECRET}\n", "a=1\nstorePassword=hidden\n"),
        ("config", f'[url "https://{SECRET}@host/"]\n\tinsteadOf = a\n', '[url "https://host/"]\n\tinsteadOf = a\n'),
        ("config", f'[credential]\n\thelper = "!echo password={SECRET}"\n', "[credential]\n"),
        ("config.toml", f'a = 1\ntoken = """\n{SECRET}\n"""\n', "a = 1\n"),
        ("pip.conf", f"extra-index-url =\n    https://a:{SECRET}@host/\n", "extra-index-url =\n    https://host/\n"),
        ("settings.xml", f"<proxy><password>{SECRET}</password></proxy>", "<proxy><password>hidden</password></proxy>"),
        (".bashrc", f"export A_TOKEN={SECRET}\nexport EDITOR=vi\n", ":\nexport EDITOR=vi\n"),
        ("config", '[remote "origin"]\n\turl = ssh://git@host/a\n[credential]\n\thelper = store\n', None),
    ],
)
def test_sanitizing_keeps_all_but_the_credentials(name, text, expected):
    assert sanitize_config(name, text) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line", ["DB_PASS={}", "export db_pass = '{}'  # é", '\t"dbPass": "{}",', "db-pass: {} # é"])
def test_a_credential_is_extracted_however_its_file_is_saved(tmp_path, encoding, line):
    path = tmp_path / "prod.env"
    path.write_bytes(f"{line.format(SECRET)}\r\n\r\nNAME=é\r\n".encode(encoding))
    credentials = extract_credentials(path.name, read_small_file(str(path)))
    assert SECRET in {secret for _, _, secrets in credentials for secret in secrets}


def test_development_defaults_do_not_hide_a_file():
    assert not contains_credentials(
        "config.yaml", "url: postgres://app:app1234@localhost/app\npassword: changeme\n", True
    )
    assert contains_credentials("config.yaml", "url: postgres://app:app1234@db.example.invalid/app\n", False)


@pytest.mark.parametrize(("version", "object_format"), [(2, "sha1"), (4, "sha1"), (4, "sha256")])
def test_the_index_parser_agrees_with_git(project, version, object_format):
    generator = random.Random(version)
    project.run_git("init", "-q", f"--object-format={object_format}")
    for index in range(30):
        project.write_file(f"{'é' * generator.randint(1, 90)}/{index}", "")
    project.run_git("add", "-A")
    project.write_file("intended", "")
    project.run_git("add", "-N", "intended")
    project.run_git("update-index", "--index-version", str(version))
    data = (project.root / ".git/index").read_bytes()
    paths = list(parse_index_paths(data, 20 if object_format == "sha1" else 32))
    assert paths == project.run_git("ls-files", "-z").split("\0")[:-1]
    for length in range(0, len(data), 97):
        assert len(list(parse_index_paths(data[:length], 20))) <= len(paths)


async def test_a_large_log_is_scrubbed_wherever_its_chunks_end(tmp_path):
    capture = OutputCapture(tmp_path / "log", 10**7, [], make_redactor(A_KEY=SECRET))
    data = f"{'filler ' * 50}{SECRET} {TOKEN}\n{PRIVATE_KEY}".encode() * 1500
    for start in range(0, len(data), 4099):
        capture.feed(data[start : start + 4099])
    capture.close()
    secrets = (SECRET, RANDOM_STRING, PRIVATE_KEY_LINE)
    assert not any(secret in capture.get_text(30_000) for secret in secrets)
    async with asyncio.timeout(30):
        while any(secret in capture.path.read_text() for secret in secrets):
            await asyncio.sleep(0)
    assert capture.path.stat().st_size == len(data)


@pytest.mark.slow
async def test_values_from_hidden_files_are_redacted_on_every_route_in_bypass_mode(project):
    values = {"project": "project1value", "home": "home1value", "remote": "remote1value"}
    project.commit_all()
    project.run_git("remote", "add", "origin", f"https://me:{values['remote']}@example.invalid/a.git")
    project.write_file("services/api/.env", f"DB_PASSWORD={values['project']}\nAPP_NAME=storefront2\n")
    write_file(project.home / ".netrc", f"machine a login b password {values['home']}\n")
    project.write_file("notes.md", f"storefront2 {' '.join(values.values())}\n")
    driver = await project.open_engine()
    await driver.session.part(ForegroundCommands).run_user_command(driver.session.lead, "cat notes.md")
    await driver.wait_until_idle()
    await driver.run_turn("Read @notes.md")
    await run_bash(project, driver, "cat notes.md")
    await run_tool(project, driver, "read_file", path="notes.md")
    await run_tool(project, driver, "grep", pattern="storefront")
    request = json.dumps(project.requests[-1].body)
    assert request.count("storefront2 [secret") == 5
    assert [value for value in values.values() if value in request] == []
