"""Each package manager works unchanged in the sandbox, over HTTPS, and leaves the user's caches alone."""

import sys

import pytest

from tests.network.support import allow_hosts_once, provide_program, read_file_times
from tests.safety.support import run_bash

pytestmark = pytest.mark.slow

CACHE_PATHS = (".npm", ".cache", ".local/share/pnpm/store", ".cargo/registry", ".cargo/git", "go/pkg/mod")
PYTHON_FILES = {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'}
CARGO_FILES = {
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "pub use demo::N;\n",
}
GO_FILES = {"go.mod": "module app\n\ngo 1.19\n", "a.go": 'package app\n\nimport _ "example.test/demo"\n'}
NODE_TEST = "node -e 'require(\"demo\")'"
PYTHON_TEST = ".venv/bin/python -c 'import demo'"
CASES = {
    "npm": ({"package.json": "{}"}, "npm install demo", NODE_TEST, ["npm.test"]),
    "pnpm": ({"package.json": "{}"}, "pnpm add demo", NODE_TEST, ["npm.test"]),
    "pip": (
        {},
        f"{sys.executable} -m venv --without-pip .venv && {sys.executable} -m pip --python .venv install demo",
        PYTHON_TEST,
        ["pypi.test", "files.test"],
    ),
    "uv": (PYTHON_FILES, f"uv add demo --python {sys.executable}", PYTHON_TEST, ["pypi.test", "files.test"]),
    "cargo": (CARGO_FILES, "cargo add demo --registry mock && cargo fetch", "cargo check --offline", ["crates.test"]),
    "go": (GO_FILES, "go get example.test/demo", "GOPROXY=off go build", ["go.test"]),
    "git": ({}, "git clone https://git.test/demo.git", "test -f demo/README.md", ["git.test"]),
}


@pytest.mark.parametrize(
    ("tool", "has_user_caches"),
    [*((tool, True) for tool in CASES), ("pnpm", False), ("cargo", False), ("go", False)],
)
async def test_a_package_is_installed_with_one_prompt_for_each_host(project, registries, tool, has_user_caches):
    files, install_command, offline_command, expected_hosts = CASES[tool]
    if tool != "pip":
        provide_program(project, tool)
    for name, text in {"README.md": "", **files}.items():
        project.write_file(name, text)
    project.commit_all()
    project.run_git("update-server-info")
    registries.add_git_repository("demo.git", project.root / ".git")
    for add_package in ("add_npm_package", "add_python_package", "add_crate", "add_go_module"):
        getattr(registries, add_package)("demo")
    caches = [project.home / path for path in CACHE_PATHS]
    for cache in caches if has_user_caches else ():
        cache.mkdir(parents=True)
    requests = []
    driver = await project.open_engine(mode="auto", extras=[allow_hosts_once(requests)])
    for command in (install_command, offline_command):
        result = await run_bash(project, driver, f'({command}) && echo "sandbox=$HARNESS_SANDBOX"')
        assert result.endswith("sandbox=1"), result
    assert [(request.action, request.subject) for request in requests] == [("connect", host) for host in expected_hosts]
    assert not any(map(read_file_times, caches))
