"""A `!` command runs in the user's shell, with the aliases and functions of its start-up files."""

import shutil

import pytest

from harness_tui.core.jobs.foreground import ForegroundCommands
from harness_tui.core.jobs.job import ShellOutput
from tests.support.app import open_terminal
from tests.support.requirements import require_program
from tests.tools.test_commands import wait_for_processes_to_exit

POSIX_DEFINITIONS = 'echo banner; cd /; greet() { echo "hello $1"; }; alias hi="greet alias"\n'
STARTUP_FILES = {
    "zsh": (".zshrc", POSIX_DEFINITIONS),
    "bash": (".bashrc", "case $- in *i*) ;; *) return;; esac\n" + POSIX_DEFINITIONS),
    "fish": (
        ".config/fish/config.fish",
        'echo banner; cd /; function greet; echo "hello $argv"; end; alias hi="greet alias"\n',
    ),
}


def configure_shell(project, name, extra_lines=""):
    if name == "fish" and not shutil.which(name):
        pytest.skip("needs fish")
    require_program(name)
    project.extra_env["SHELL"] = shutil.which(name)
    relative_path, text = STARTUP_FILES[name]
    path = project.home / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + extra_lines)
    (project.home / ".bash_profile").write_text(". ~/.bashrc\n")


async def run_user_command(driver, command):
    await driver.session.part(ForegroundCommands).run_user_command(driver.session.lead, command)
    await driver.session.lead.wait_until_idle()
    return driver.engine.read_history("lead")[-1][1].text.removeprefix(f"$ {command}\n")


@pytest.mark.parametrize("name", STARTUP_FILES)
async def test_functions_and_aliases_are_available(project, name):
    configure_shell(project, name)
    driver = await project.open_engine()
    assert await run_user_command(driver, "greet you; hi; pwd") == f"hello you\nhello alias\n{project.root}"
    assert await run_user_command(driver, r"""printf '%s\n' "it's" 'a\b' 'wow!' # note""") == "it's\na\\b\nwow!"
    assert await run_user_command(driver, "echo error >&2; exit 3") == "error\n[Exit status 3]"
    assert "[Exit status" in await run_user_command(driver, "echo (")


@pytest.mark.parametrize("name", STARTUP_FILES)
async def test_interrupt_does_not_run_the_next_command(project, name):
    configure_shell(project, name)
    driver = await project.open_engine()
    await driver.session.part(ForegroundCommands).run_user_command(
        driver.session.lead, "sh -c 'echo up; sleep 600'; touch next"
    )
    await driver.wait_for_event(ShellOutput)
    driver.engine.interrupt()
    await driver.wait_until_idle()
    assert await wait_for_processes_to_exit(project)
    assert not (project.root / "next").exists()


@pytest.mark.parametrize("line", ["exec sh", "exit 1", "until read answer; do sleep 1; done"])
async def test_command_runs_once_if_the_startup_files_never_finish(project, monkeypatch, line):
    monkeypatch.setattr("harness_tui.core.host.local.processes.user_shell.STARTUP_TIMEOUT_SECONDS", 0.5)
    configure_shell(project, "zsh", line)
    result = await run_user_command(await project.open_engine(), "echo ${ZSH_VERSION:+zsh} >> runs; cat runs")
    assert "without its start-up files" in result
    assert result.endswith("]\nzsh")


@pytest.mark.parametrize("shell", ["", "/missing/zsh", "/usr/sbin/nologin", "/bin/false"])
async def test_bash_replaces_an_unusable_shell(project, shell):
    project.extra_env["SHELL"] = shell
    assert await run_user_command(await project.open_engine(), "echo ${BASH_VERSION:+bash}") == "bash"


async def test_startup_files_cannot_take_over_the_terminal(project):
    configure_shell(project, "zsh", "stty sane </dev/tty; read answer </dev/tty; read answer\n")
    with open_terminal(project) as term:
        term.wait_for_text("context")
        term.send_keys("!greet terminal\r")
        term.wait_for_text("hello terminal")
        assert term.is_raw_mode
        assert b"banner" not in term.output


async def test_background_process_becomes_a_job(project):
    configure_shell(project, "zsh")
    assert await run_user_command(await project.open_engine(), "sleep 600 &") == "[What it left running is now job_1.]"
