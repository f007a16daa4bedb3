"""Hand-made files among dependencies and build output are told from what tools wrote, and can be restored."""

import base64
import hashlib
import json
import os
import sys
import time

import pytest

from harness_tui.core.checkpoints import file_backup, ignored_selection
from harness_tui.core.events import RequestOpened
from tests.checkpoints.test_rewind import apply_rewind, plan_rewind, run_turn
from tests.safety.support import require_sandbox
from tests.support.requirements import require_program

INSTALL_TIME = time.time() - 10_000
SITE_PACKAGES = "lib/python3.11/site-packages"


def write_files(project, paths, delay_seconds=0, content="installed"):
    """Write `paths` as if `delay_seconds` after `INSTALL_TIME`, and return them."""
    for path in paths:
        os.utime(project.write_file(path, content), (INSTALL_TIME + delay_seconds,) * 2)
    return list(paths)


def install_node_packages(project, packages, state_file=".package-lock.json", delay_seconds=1):
    for package in packages:
        write_files(project, [f"{package}/{name}" for name in ("package.json", "index.js", "lib/a.js", "lib/b.js")])
    record = json.dumps({"packages": {package: {} for package in packages}})
    write_files(project, [f"node_modules/{state_file}"], delay_seconds, record)


def install_python_package(project, environment, name="pkg"):
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"installed").digest()).decode().rstrip("=")
    names = [f"{name}/a.py", f"{name}/b.py", f"{name}/c.py", f"../../../bin/{name}"]
    record_name = f"{name}-1.dist-info/RECORD"
    write_files(project, [f"{environment}/pyvenv.cfg", f"{environment}/bin/python"])
    write_files(project, [os.path.normpath(f"{environment}/{SITE_PACKAGES}/{each}") for each in names])
    rows = [*(f"{each},sha256={digest},9" for each in names), f"{record_name},,"]
    write_files(project, [f"{environment}/{SITE_PACKAGES}/{record_name}"], 1, "\r\n".join(rows))


def list_saved_files(project, *paths):
    directory = project.home / "backup"
    file_backup.FileBackup(project.root, directory).save_files(paths, [])
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir())


@pytest.mark.parametrize("state_file", [".package-lock.json", ".modules.yaml", ".yarn-integrity"])
def test_only_manual_files_in_node_modules_are_saved(project, state_file):
    packages = ["a", "@scope/b", "a/node_modules/c", ".pnpm/@scope+d@1/node_modules/@scope/d", "untouched"]
    packages = [f"node_modules/{package}" for package in packages]
    install_node_packages(project, packages, state_file, delay_seconds=100)  # the time of a later install
    write_files(project, ["node_modules/.cache/babel/x.json"], 200)
    write_files(project, ["node_modules/.bin/shim"], 100, '#!/bin/sh\nbasedir=$(dirname "$0")')
    expected = write_files(project, [f"{package}/lib/a.js" for package in packages[:4]], 50)
    expected += write_files(project, ["node_modules/a/package.json", "node_modules/a/new.md"], 100.1)
    expected += write_files(project, ["node_modules/@scope/b/moved_here.md"], -500)
    expected += write_files(project, ["node_modules/notes.md", "node_modules/.bin/mine", "node_modules/mine/x.js"])
    assert list_saved_files(project, "node_modules") == sorted(expected)


def test_links_to_a_package_store_are_saved_only_once_edited(project):
    install_node_packages(project, ["node_modules/a"], ".modules.yaml", delay_seconds=100)
    write_files(project, ["node_modules/a/index.js"], -500)  # an earlier version has the same file
    expected = write_files(project, ["node_modules/a/lib/a.js"], 50)
    for path in list(project.root.glob("node_modules/a/**/*.js*")):
        os.link(path, project.home / path.name)
    os.utime(project.root / "node_modules/a/lib", (INSTALL_TIME,) * 2)
    assert list_saved_files(project, "node_modules") == expected


@pytest.mark.parametrize("record", ["", "[]", '{"packages": 1}', "\ufeff{"])
def test_an_invalid_npm_record_still_gives_its_time(project, record):
    install_node_packages(project, ["node_modules/a"])
    write_files(project, ["node_modules/.package-lock.json"], 0.1, record)
    expected = write_files(project, ["node_modules/a/index.js"], 0.2)
    assert list_saved_files(project, "node_modules") == expected


def test_only_manual_files_in_a_python_environment_are_saved(project):
    install_python_package(project, "env")
    install_python_package(project, "env", "untouched")
    write_files(project, [f"env/{SITE_PACKAGES}/untouched/a.py", f"env/{SITE_PACKAGES}/__pycache__/a.pyc"], 50)
    write_files(project, ["env/conda-meta/c.json"], 1, '{"files": ["share/c.txt", "share/edited.txt"]}')
    write_files(project, ["env/share/c.txt"])
    expected = write_files(project, [f"env/{SITE_PACKAGES}/pkg/a.py", "env/share/edited.txt"], 50, "same size")
    expected += write_files(project, [f"env/{SITE_PACKAGES}/pkg/b.py"], 0, "an edit that keeps the time")
    expected += write_files(project, [f"env/{SITE_PACKAGES}/sitecustomize.py", "env/bin/activate", "env/notes.md"])
    expected += write_files(project, ["env/pyvenv.cfg"], 50)
    assert list_saved_files(project, "env") == sorted(expected)


@pytest.mark.parametrize("is_ignored", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_manual_files_among_dependencies_are_restored(project, is_ignored):
    project.write_file(".gitignore", "node_modules\n.venv\nenv\n" if is_ignored else "")
    project.write_file("clean.sh", "rm -r .venv env web; echo reinstalled > node_modules/a/index.js")
    project.commit_all()
    install_node_packages(project, ["node_modules/a", "web/node_modules/b"])
    paths = ["node_modules/a/index.js", "web/node_modules/b/notes.md"]
    for environment in (".venv", "env"):
        install_python_package(project, environment)
        paths += [f"{environment}/{SITE_PACKAGES}/pkg/a.py", f"{environment}/notes.md"]
    write_files(project, paths, 50, "mine")
    driver = await project.open_engine(mode="bypass")
    await run_turn(project, driver, "go", "sh clean.sh")
    assert sorted(item.display_path for item in (await plan_rewind(driver, "go")).reverts) == sorted(paths)
    await apply_rewind(driver, "go")
    assert {(project.root / path).read_text() for path in paths} == {"mine"}


@pytest.mark.slow
async def test_real_installers_run_without_a_prompt_and_manual_edits_are_restored(project):
    require_sandbox()
    require_program("npm")
    project.write_file(".gitignore", "node_modules\n.venv\nbuild\n")
    project.write_file("dep/package.json", '{"name": "dep", "version": "1.0.0"}')
    project.write_file("dep/index.js", "installed")
    project.write_file("package.json", '{"dependencies": {"dep": "file:dep-1.0.0.tgz"}}')
    options = "--offline --no-audit --no-fund --no-update-notifier"
    create_environment = f"{os.path.realpath(sys.executable)} -m venv --without-pip --clear .venv"
    project.write_file("rebuild.sh", f"set -e; npm ci {options}; {create_environment}; rm -r build; mkdir build")
    project.commit_all()
    driver = await project.open_engine(mode="bypass")
    await run_turn(project, driver, "install", f"npm pack {options} ./dep && npm i {options} && {create_environment}")
    paths = ["node_modules/dep/index.js", ".venv/bin/activate", ".venv/notes.md", "build/notes.md"]
    for path in paths:
        project.write_file(path, "mine")
    driver.session.set_mode("auto")
    await run_turn(project, driver, "rebuild", "sh rebuild.sh")
    assert (project.root / paths[0]).read_text() == "installed", project.results[-1]
    assert not (driver.get_events(RequestOpened) or (project.root / paths[-1]).exists())
    await apply_rewind(driver, "rebuild")
    assert {(project.root / path).read_text() for path in paths} == {"mine"}


def test_manual_files_come_first_in_a_build_directory_past_the_quota(project, monkeypatch):
    monkeypatch.setattr(file_backup, "BACKUP_QUOTA", ignored_selection.FileQuota(8, 10**6))
    write_files(project, [f"build/page{number}.html" for number in range(60)])
    expected = write_files(project, ["build/z/z/z/notes.md", "build/z/z/z/mine.html"])
    expected += write_files(project, ["build/z/z/page70.html"], 50)
    expected += write_files(project, ["build/z/z/page71.html"], -50)
    expected += write_files(project, ["build/z/z/page72.html"], 0.1)
    saved_files = list_saved_files(project, "build")
    assert len(saved_files) == 8 and set(expected) <= set(saved_files)


def test_isolated_files_deep_in_a_directory_of_a_build_tool_are_saved(project):
    write_files(project, [f"target/debug/deps/{number}.d" for number in range(30)])
    write_files(project, ["target/debug/.fingerprint/a/invoked.timestamp"])
    expected = write_files(project, ["target/CACHEDIR.TAG", "target/debug/deps/data/input.csv"])
    assert list_saved_files(project, "target") == expected
