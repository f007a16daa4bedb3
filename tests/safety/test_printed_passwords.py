"""A short password in output is redacted by its name, if no scan has seen its file."""

import pytest

from harness_tui.core.credentials.printed_passwords import find_printed_passwords
from tests.safety.support import run_bash, run_tool


@pytest.mark.parametrize("has_repository", [True, False])
async def test_passwords_of_unscanned_files_are_redacted_and_project_text_is_not(project, has_repository):
    project.write_file("app.py", 'login(password="tracked7")\nclass User:\n    password: SecretStr\n')
    if has_repository:
        project.commit_all()
    project.write_file("tests/users.json", '{"password": "fixture7"}')
    project.write_file("new.py", 'password = "source77"\n')
    for index in range(101):  # in such a directory only names count
        project.write_file(f"data/{index}.yaml", "size: 1\n")
    project.write_file("data/1.yaml", "db_password: walrus\n")
    project.write_file("data/2.yaml", '{"smtp": {"password": "otter"}}')
    project.write_file("data/3.csv", "user,password\nada,badger\nbob,ferret\n")
    project.write_file("data/4.yaml", "password: marten\n")
    driver = await project.open_engine()
    transient = "printf 'pass%s = %s\\n' word sto''at > a.ini; cat a.ini; rm a.ini"
    results = [
        await run_bash(project, driver, transient),
        await run_bash(project, driver, "cat data/1.yaml"),
        await run_tool(project, driver, "read_file", path="data/2.yaml"),
        await run_tool(project, driver, "read_file", path="data/3.csv"),
        await run_tool(project, driver, "grep", pattern="^password", path="data"),
    ]
    assert [result.count(" hidden]") for result in results] == [1, 1, 1, 2, 1], results
    command = "cat app.py new.py tests/users.json; echo; echo 'password: written7'; printf 'pass%s = get_value()' word"
    assert "hidden" not in await run_bash(project, driver, command)


@pytest.mark.parametrize(
    "line",
    [
        "def load_key(data, password=None):",
        "def __init__(self, password: str) -> None:",
        "    password: bytes,",
        "    password: &str,",
        "  password: String!",
        "  secret: Buffer;",
        "password = undefined",
        "self.api_key = value",
        "return BasicAuth(username=username, password=password)",
        "connect(api_key=self.api_key)",
        "    api_key=_sdk.api_key,",
        '    api_key=os.environ["SERVICE_KEY"],',
        '    proxy_password=self._options["password"],',
        "use crate::password::verify;",
        "tests/test_auth.py::TestPassword::test_sha256",
        "UPDATE users SET password = :hash;",
        '{"errors": {"password": "invalid"}}',
        "sudo password: Incorrect",
        "api_key: configured",
        '"@inquirer/password": "^4.0.1",',
        '"generate-password": "1.7.1",',
        "hash_password: 12.5ms",
        "tests_pass: 1423",
    ],
)
def test_code_statuses_and_versions_are_not_passwords(line):
    assert not list(find_printed_passwords(line))


@pytest.mark.parametrize("value", ["walrus", "otter7)", "invalid7", "bytes42", "1423", "x7[q2[", ":k9!f2", "4.0.1x"])
def test_password_that_resembles_code_is_found(value):
    assert list(find_printed_passwords(f"db_pass: {value}")) == [("db_pass", value)]


async def test_read_file_shows_the_source_code_of_dependencies(project):
    project.write_file(".gitignore", "node_modules\n.venv\n")
    project.commit_all()
    project.write_file("node_modules/pg/index.js", "connect({\n  password: hashed,\n})\n")
    project.write_file(".venv/lib/site-packages/client.py", "username, password = auth\n")
    project.write_file("node_modules/pg/local.yaml", "db_password: walrus\n")
    driver = await project.open_engine()
    paths = ("node_modules/pg/index.js", ".venv/lib/site-packages/client.py", "node_modules/pg/local.yaml")
    results = [await run_tool(project, driver, "read_file", path=path) for path in paths]
    assert [result.count(" hidden]") for result in results] == [0, 0, 1], results
