"""The macOS sandbox, as far as it can be simulated: its profile against a model of Seatbelt, and its probe."""

import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.host.checks import CheckCommand, TreeCheck
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.safety.sandbox import check_sandbox, probe, seatbelt
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy
from harness_tui.core.safety.sandbox.manager import SandboxManager
from harness_tui.core.settings.safety import SandboxSettings
from tests.network.servers import FileServer, run_server
from tests.safety.seatbelt_model import SeatbeltProfile
from tests.safety.support import run_bash
from tests.support.project import call_tool
from tests.support.requirements import require_program
from tests.team.support import (
    combine_calls,
    complete_task_call,
    create_task_call,
    list_task_states,
    set_agent_scripts,
    spawn_teammate_call,
    write_file_call,
)

PATH_STRATEGY = st.lists(st.sampled_from(["a", "a b", "a-b", "ab", '")', "é"]), min_size=1, max_size=4).map(
    lambda names: "/" + "/".join(names)
)
APPLE_MKTEMP = """#!/bin/sh
for argument; do case $argument in -*t) break;; *XXX) exec {mktemp} "$@";; esac; done
echo "mktemp: mkdtemp failed on /var/folders/xx/T/tmp.XXXXXXXXXX: Operation not permitted" >&2; exit 1
"""


def build_profile(filesystem_policy=None, **settings):
    return SeatbeltProfile(
        seatbelt.build_arguments(filesystem_policy or FilesystemPolicy(), SandboxSettings(**settings), "/t")
    )


@pytest.fixture
def simulated_macos(project, tmp_path, monkeypatch):
    """Install stubs for sandbox-exec and Apple's mktemp. The returned file records the options of sandbox-exec."""
    directory = tmp_path / "macos"
    directory.mkdir()
    stub = Path(__file__).with_name("sandbox_exec_stub.py")
    programs = {
        "sandbox-exec": f'#!/bin/sh\nprintf "%s\\0" "$@" > {directory}/argv\nexec {sys.executable} -BS {stub} "$@"',
        "mktemp": APPLE_MKTEMP.format(mktemp=shutil.which("mktemp")),
    }
    for name, text in programs.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    project.extra_env["PATH"] = f"{directory}:{project.env['PATH']}"
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC_PATH", str(directory / "sandbox-exec"))
    monkeypatch.setattr(probe, "sys", SimpleNamespace(platform="darwin"))
    return directory / "argv"


@given(
    st.dictionaries(PATH_STRATEGY, st.sampled_from(["write", "read", "hide"]), max_size=12),
    st.lists(PATH_STRATEGY, max_size=8),
)
def test_profile_matches_the_filesystem_policy(rights, other_paths):
    filesystem_policy = FilesystemPolicy()
    filesystem_policy.access_by_path = rights
    filesystem_policy.pin_ancestors(path for path, access in rights.items() if access != "write")
    profile = build_profile(filesystem_policy)
    for path in (*rights, *other_paths, *filesystem_policy.pinned_directories, *(f"{path}/file" for path in rights)):
        access = filesystem_policy.get_access(path)
        assert profile.allows_operation("file-read-metadata", path=path)
        assert profile.allows_operation("file-read-data", path=path) == (access != "hide")
        assert profile.allows_operation("file-write-data", path=path) == (access == "write")
        assert profile.allows_operation("file-write-unlink", path=path) == (
            access == "write" and path not in filesystem_policy.pinned_directories
        )


def test_entries_that_need_a_mount_fail_closed():
    filesystem_policy = FilesystemPolicy()
    filesystem_policy.access_by_path = {"/cache": "ephemeral_write"}
    filesystem_policy.substitute_files = {"/home/.npmrc": "/copy"}
    filesystem_policy.external_secrets = ["/other/.env"]
    profile = build_profile(filesystem_policy)
    assert profile.allows_operation("file-read-data", path="/cache/a") and not profile.allows_operation(
        "file-write-data", path="/cache/a"
    )
    assert not any(profile.allows_operation("file-read-data", path=path) for path in ("/home/.npmrc", "/other/.env"))


def test_a_hidden_directory_keeps_its_sockets_unreachable():
    filesystem_policy = FilesystemPolicy()
    filesystem_policy.access_by_path["/state"] = "hide"
    profile = build_profile(filesystem_policy, unix_sockets=True)
    assert profile.allows_operation("network-outbound", path="/private/var/run/docker.sock")
    assert not profile.allows_operation("network-outbound", path="/state/run/local/session.1")


@pytest.mark.parametrize("has_network", [False, True])
def test_profile_restricts_processes_and_network(has_network):
    profile = build_profile(network=has_network)
    assert profile.allows_reading_arguments("same-sandbox") and not profile.allows_reading_arguments("others")
    assert profile.allows_operation("sysctl-read", name="hw.ncpu")
    assert profile.allows_operation("mach-lookup", name="com.apple.SecurityServer")
    assert not profile.allows_operation("file-read-data", path="/Users/ada/Library/Keychains/login.keychain-db")
    assert profile.allows_operation("network-inbound", local="::ffff:127.0.0.1")
    assert profile.allows_operation("network-outbound", local="0.0.0.0", remote="192.0.2.1") == has_network
    assert not profile.allows_operation("network-outbound", path="/private/var/run/docker.sock")


async def test_commands_can_use_mktemp_caches_and_output_files(project, simulated_macos, tmp_path, monkeypatch):
    long_directory = tmp_path / "private/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T"
    long_directory.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(long_directory))
    project.extra_env["JAVA_TOOL_OPTIONS"] = "-Xmx1g"
    project.write_file(".env", "A=1\n")
    driver = await project.open_engine(mode="auto", interactive=False)
    assert (await driver.session.part(SandboxManager).get_status()).error == ""
    temp_directory = await run_bash(project, driver, "echo $TMPDIR")
    assert len(temp_directory) <= 40
    forms = "mktemp; mktemp -d; mktemp -dt name; mktemp -q -t 'a b'; mktemp --directory; mktemp here.XXX"
    created = (await run_bash(project, driver, forms)).replace(temp_directory, "$TMPDIR")
    expected = ["$TMPDIR/tmp", "$TMPDIR/tmp", "$TMPDIR/name", "$TMPDIR/a b", "$TMPDIR/tmp", "here"]
    assert re.sub(r"\.\w+", "", created).splitlines() == expected
    assert sum(path.is_dir() for path in Path(temp_directory).iterdir()) == 3
    java_options = await run_bash(project, driver, "echo $JAVA_TOOL_OPTIONS")
    assert java_options == f"-Djava.net.preferIPv4Stack=true -Djava.io.tmpdir={temp_directory} -Xmx1g"

    cache = await run_bash(project, driver, "echo $XDG_CACHE_HOME")
    argv = simulated_macos.read_text().split("\0")
    profile = SeatbeltProfile(argv[: argv.index("--")])
    for path in (f"{cache}/entry", driver.session.lead.get_output_path("log"), project.root / "a.py"):
        assert profile.allows_operation("file-read-data", path=str(path))
    for path in (project.root / ".env", driver.session.paths.database):
        assert not profile.allows_operation("file-read-data", path=str(path))


@pytest.mark.parametrize(
    ("original", "replacement", "expected_error"),
    [
        ("(allow file-read-data (subpath", "(allow file-read* (subpath", "read spilled output"),
        ("(allow file-read-data file-write*", "(allow file-read* file-write*", "read a cache"),
        ("(allow file-read-data file-write*", "(allow file-read-data", "write in $TMPDIR"),
        ("(deny file-read-data file-write*", "(deny file-write*", "read a hidden file"),
        ("(deny file-write* (subpath", "(allow file-write* (subpath", "write a read-only file"),
        ("(deny default)", "(allow default)", "write outside"),
        ("(deny file-write-unlink", "(allow file-write-unlink", "rename"),
        ("(deny process-info*)", "", "environment of another process"),
        ("procargs", "nothing", "environment of another process"),
        ("signal (target same-sandbox)", "signal", "signal another process"),
        ('(local ip "*:*")', '(local ip "localhost:*")', "Java"),
        ('(remote ip "localhost:*")', '(literal "/none")', "connect to loopback"),
        ("(deny network-outbound", "(allow network-outbound", "denied loopback port"),
        ("SecurityServer", "Nothing", "SecurityServer"),
        ('(subpath (param "TEMP"))', '(literal "/none")', "Unix socket in $TMPDIR"),
        ('(subpath (param "TEMP"))', '(subpath "/")', "Unix socket outside"),
    ],
)
async def test_probe_fails_for_a_broken_profile(
    project, simulated_macos, monkeypatch, original, replacement, expected_error
):
    build_original_arguments = seatbelt.build_arguments

    def build_broken_arguments(*args):
        return [argument.replace(original, replacement) for argument in build_original_arguments(*args)]

    monkeypatch.setattr(seatbelt, "build_arguments", build_broken_arguments)
    config = project.load_config()
    executor = Executor(config)
    status = await probe.probe_sandbox(executor, config)
    await executor.close()
    assert expected_error in status.error


async def test_commands_ask_if_mktemp_fails_in_the_probe(project, simulated_macos):
    simulated_macos.with_name("mktemp").write_text("#!/bin/sh\nexit 1")
    driver = await project.open_engine(mode="auto", interactive=False)
    assert "There is no sandbox" in await run_bash(project, driver, "touch a")
    assert "mktemp" in (await driver.session.part(SandboxManager).get_status()).error
    assert not (project.root / "a").exists()


@pytest.mark.slow
async def test_check_runs_under_seatbelt_with_its_own_temp_directory(project, simulated_macos):
    project.commit_all()
    check = 'test -z "$(ls "$TMPDIR" | grep stale)" && mktemp -d && test -f task_1.txt'
    work = combine_calls(
        call_tool("bash", command="touch $TMPDIR/stale"), write_file_call("task_1.txt"), complete_task_call(1)
    )
    set_agent_scripts(
        project, lead=[combine_calls(create_task_call("Write", check=check), spawn_teammate_call("ada"))], ada=[work]
    )
    driver = await project.open_engine(mode="auto", interactive=False)
    await driver.run_turn()
    assert list_task_states(driver) == [("completed", "ada")]
    assert "grep stale" in simulated_macos.read_text()


async def test_check_cannot_connect_to_the_users_servers(project, simulated_macos):
    session = (await project.open_engine(mode="auto", interactive=False)).session
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        await session.host.checks.run_in_directory(CheckCommand("true", "lead", 60), project.root, {})
    argv = simulated_macos.read_text().split("\0")
    profile = SeatbeltProfile(argv[: argv.index("--")])
    assert not profile.allows_operation("network-outbound", remote="127.0.0.1", port=port)
    assert profile.allows_operation("network-outbound", remote="127.0.0.1", port=1)


async def test_a_check_reaches_the_proxy_and_only_with_its_password(project, simulated_macos):
    require_program("curl")
    with run_server(FileServer()) as server:
        project.write_settings(sandbox={"allowed_domains": [server.authority]})
        session = (await project.open_engine(mode="auto", interactive=False)).session
        curl = f"curl -s -o /dev/null -w '%{{http_code}} ' http://{server.authority}/"
        command = CheckCommand(f'{curl}; {curl} -x "${{http_proxy##*@}}"; echo "${{http_proxy##*:}}"', "lead", 60)
        *statuses, port = (await session.host.checks.run_in_directory(command, project.root, {})).output.split()
    assert statuses == ["200", "407"]
    argv = simulated_macos.read_text().split("\0")
    profile = SeatbeltProfile(argv[: argv.index("--")])
    assert profile.allows_operation("network-outbound", remote="127.0.0.1", port=int(port))
    assert not profile.allows_operation("network-outbound", remote="192.0.2.1", port=443)
    assert "trustd" in argv[argv.index("-p") + 1]
    assert "trustd" not in seatbelt.build_arguments(FilesystemPolicy(), SandboxSettings(), "/t")[1]


async def test_check_runs_again_if_a_server_started_meanwhile(project, simulated_macos, monkeypatch):
    listings = iter([frozenset()])
    monkeypatch.setattr(check_sandbox, "list_server_ports", lambda: next(listings, frozenset({8000})))
    project.write_file("a.txt", "")
    project.commit_all()
    session = (await project.open_engine(mode="auto", interactive=False)).session
    commit = project.run_git("rev-parse", "HEAD").strip()
    await session.host.checks.run_on_tree(TreeCheck(CheckCommand("true", "lead", 60), commit, commit))
    assert '(deny network-outbound (remote ip "localhost:8000"))' in simulated_macos.read_text()
