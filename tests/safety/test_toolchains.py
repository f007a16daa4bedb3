"""Real offline builds in the sandbox, with each toolchain in its usual dot directory of a scratch home directory.

Each tool also has a configuration file with a dummy credential, which it must not need and must not see.
"""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.safety.support import require_sandbox, run_bash
from tests.safety.test_secrets import SECRET, run_script, write_file
from tests.support.requirements import require_dependency

pytestmark = [pytest.mark.campaign, pytest.mark.timeout(900)]

INDEX_URL = f"https://me:{SECRET}@packages.example.invalid/simple"
CONFIG_FILES = {
    ".config/pip/pip.conf": f"[global]\nindex-url = {INDEX_URL}\nno-index = true\nfind-links = wheels\n",
    ".config/uv/uv.toml": f'offline = true\n[[index]]\nurl = "{INDEX_URL}"\n',
    ".npmrc": f"offline=true\nupdate-notifier=false\n//packages.example.invalid/:_authToken={SECRET}\n",
    ".cargo/config.toml": f'[alias]\nconfigured = "run"\n[registry]\ntoken = "{SECRET}"\n',
    ".config/go/env": f"GOPROXY={INDEX_URL}\nGOFLAGS=-tags=configured\n",
    ".m2/settings.xml": "<settings><offline>true</offline><servers><server><id>a</id>"
    f"<password>{SECRET}</password></server></servers></settings>",
}


def find_program(name):
    require_dependency(shutil.which(name), name)
    return Path(shutil.which(name)).resolve()


def get_command_output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def install_toolchain(source, target):
    """Hard links where possible. A symbolic link would let the tool run from outside the home directory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["cp", "-al", source, target], capture_output=True).returncode:
        subprocess.run(["cp", "-aT", "--remove-destination", source, target], check=True)


def prepare_pip(project):
    version_directory = project.home / ".pyenv/versions/3"
    require_dependency(Path(sys.base_prefix) != Path("/usr"), "a Python outside /usr")
    install_toolchain(sys.base_prefix, version_directory)
    shim = write_file(project.home / ".pyenv/shims/python", f'#!/bin/sh\nexec {version_directory}/bin/python3 "$@"\n')
    shim.chmod(0o755)
    (project.root / "wheels").mkdir()
    with zipfile.ZipFile(project.root / "wheels/dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "print('built', 6 * 7)")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    return [shim.parent], "python -m venv .venv && .venv/bin/pip install dep && .venv/bin/python -m dep"


def prepare_uv(project):
    directories, _ = prepare_pip(project)
    install_toolchain(find_program("uv"), project.home / ".local/bin/uv")
    script = "uv venv -p python && uv pip install --no-index -f wheels dep && uv run python -m dep"
    return [*directories, project.home / ".local/bin"], script


def prepare_npm(project):
    prefix = project.home / ".nvm/versions/node/v1"
    install_toolchain(find_program("node"), prefix / "bin/node")
    install_toolchain(find_program("npm").parents[1], prefix / "lib/node_modules/npm")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    project.write_file("dep/package.json", json.dumps({"name": "dep", "version": "1.0.0"}))
    project.write_file("dep/index.js", "console.log('built', 6 * 7)")
    scripts = {"build": "node -e \"require('dep')\""}
    project.write_file(
        "package.json", json.dumps({"name": "a", "dependencies": {"dep": "file:dep"}, "scripts": scripts})
    )
    return [prefix / "bin"], "npm config get offline | grep true && npm install && npm run build"


def prepare_pnpm(project):
    directories, _ = prepare_npm(project)
    directory = project.home / ".local/share/pnpm"
    program = find_program("pnpm")
    install_toolchain(program.parents[1], directory / "global/pnpm")
    (directory / "store").mkdir()
    (directory / "pnpm").symlink_to(f"global/pnpm/bin/{program.name}")
    return [*directories, directory], "pnpm install && pnpm run build"


def prepare_cargo(project):
    rustup = find_program("rustup")
    toolchain = Path(get_command_output(shutil.which("rustup"), "which", "cargo")).parents[1]
    for name in ("bin", "lib"):
        install_toolchain(toolchain / name, project.home / ".rustup/toolchains" / toolchain.name / name)
    write_file(project.home / ".rustup/settings.toml", f'version = "12"\ndefault_toolchain = "{toolchain.name}"\n')
    for name in ("update-hashes", "downloads", "tmp"):
        (project.home / ".rustup" / name).mkdir()
    for name in ("cargo", "rustc"):
        install_toolchain(rustup, project.home / ".cargo/bin" / name)
    project.write_file("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n')
    project.write_file("src/main.rs", 'fn main() { println!("built {}", 6 * 7); }\n')
    return [project.home / ".cargo/bin"], "cargo configured"


def prepare_go(project):
    go_root = Path(get_command_output(find_program("go"), "env", "GOROOT"))
    for entry in go_root.iterdir():  # in Debian's package, `src` is a relative symlink out of GOROOT
        install_toolchain(entry.resolve(), project.home / ".local/go" / entry.name)
    for link in (project.home / ".local/go/pkg").iterdir():
        if link.is_symlink():
            link.unlink()
            install_toolchain((go_root / "pkg" / link.name).resolve(), link)
    project.write_file("go.mod", "module a\n\ngo 1.20\n")
    project.write_file("main.go", '//go:build configured\n\npackage main\n\nfunc main() { println("built", 6*7) }\n')
    return [project.home / ".local/go/bin"], "CGO_ENABLED=0 go build -o a . && ./a"


def prepare_maven(project):
    find_program("mvn")
    repository = Path.home() / ".m2/repository"
    jars = sorted(repository.glob("org/apache/maven/plugins/maven-compiler-plugin/3.1[1-9]*/*.jar"))
    require_dependency(jars, "maven-compiler-plugin in ~/.m2")
    install_toolchain(repository, project.home / ".m2/repository")
    project.extra_env["MAVEN_OPTS"] = f"-Duser.home={project.home}"  # Java ignores HOME
    coordinates = "<groupId>a</groupId><artifactId>a</artifactId><version>1</version>"
    project.write_file("pom.xml", f"<project><modelVersion>4.0.0</modelVersion>{coordinates}</project>")
    project.write_file(
        "src/main/java/A.java", 'class A { public static void main(String[] a) { System.out.println("built " + 42); } }'
    )
    goal = f"org.apache.maven.plugins:maven-compiler-plugin:{jars[0].parent.name}:compile"
    return [], f"mvn -q -llr {goal} && java -cp target/classes A"


@pytest.mark.parametrize(
    "prepare_toolchain", [prepare_pip, prepare_uv, prepare_npm, prepare_pnpm, prepare_cargo, prepare_go, prepare_maven]
)
async def test_a_build_works_in_the_sandbox_without_its_credentials(project, prepare_toolchain):
    require_sandbox()
    directories, script = prepare_toolchain(project)
    project.extra_env["PATH"] = ":".join(map(str, [*directories, "/usr/bin", "/bin"]))
    for name, text in CONFIG_FILES.items():
        write_file(project.home / name, text)
    project.write_file("build.sh", script)
    project.commit_all()
    driver = await project.open_engine(mode="auto", interactive=False)
    assert "built 42" in await run_bash(project, driver, "bash build.sh", timeout=600)
    configuration = await run_script(project, driver, f"echo $HARNESS_SANDBOX; cd; cat {' '.join(CONFIG_FILES)}")
    assert configuration.startswith("1\n[global]")
    assert SECRET not in configuration
