"""The package as users get it: outside the checkout, from a wheel or a git URL."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.project import call_tool

ROOT = Path(__file__).parents[2]
BUILD_WHEEL_SCRIPT = "import sys, hatchling.build; print(hatchling.build.build_wheel(sys.argv[1]))"


def run_checked(*argv, cwd=ROOT, **options):
    result = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_smoke_test_passes(project, *command):
    project.api = "chat"
    project.set_replies(
        call_tool("load_skill", name="code-review"), call_tool("write_file", path="hello.txt", content="hi")
    )
    assert run_checked(*command, "-p", "Write hello.txt", cwd=project.root, env=project.env, input="") == "Done."
    assert (project.root / "hello.txt").read_text() == "hi"
    assert "review" in project.results[0].lower()


@pytest.mark.slow
def test_the_wheel_is_complete(project, tmp_path):
    with zipfile.ZipFile(tmp_path / run_checked(sys.executable, "-c", BUILD_WHEEL_SCRIPT, tmp_path)) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"harness_tui"}
        wheel.extractall(tmp_path / "site")
    project.extra_env["PYTHONPATH"] = str(tmp_path / "site")
    module_path = run_checked(
        sys.executable, "-c", "import harness_tui.core as c; print(c.__file__)", cwd=tmp_path, env=project.env
    )
    assert module_path.startswith(str(tmp_path))
    assert_smoke_test_passes(project, sys.executable, "-m", "harness_tui")


@pytest.mark.live
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_installation(project, tmp_path, source):
    requirement = (
        f"git+{ROOT.as_uri()}"
        if source == "git"
        else tmp_path / run_checked(sys.executable, "-c", BUILD_WHEEL_SCRIPT, tmp_path)
    )
    run_checked(sys.executable, "-m", "venv", tmp_path / "venv")
    run_checked(tmp_path / "venv/bin/pip", "install", "--quiet", requirement)
    assert_smoke_test_passes(project, tmp_path / "venv/bin/harness-tui")
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.slow
def test_a_plain_run_loads_no_library_that_it_does_not_use(project):
    project.commit_all()
    script = "import sys, harness_tui.cli\ntry: harness_tui.cli.main()\nfinally: print(*sys.modules)"
    command = (sys.executable, "-c", script, "-p", "Hi")
    loaded = set(run_checked(*command, cwd=project.root, env=project.env, input="").split())
    unused = {"textual", "rich", "openai", "mcp", "acp", "PIL", "yaml", "watchfiles", "bs4", "cronsim"}
    assert "anthropic" in loaded
    assert not loaded & unused
    if sys.version_info >= (3, 15):
        assert not loaded & {"anthropic.resources", "harness_tui.core.worktrees.three_way_merge", "difflib"}


def test_ctrl_c_during_the_first_imports_ends_quietly(project):
    script = (
        "import signal, sys, harness_tui.cli\n"
        "signal.signal(2, signal.default_int_handler)\n"  # a shell's background job inherits SIG_IGN
        "sys.addaudithook(lambda what, of: (what, *of[:1]) == ('import', 'argparse') and signal.raise_signal(2))\n"
        "harness_tui.cli.main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "--version"], env=project.env, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, b"", b"")
