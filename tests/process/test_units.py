"""The client's parts, without starting the app."""

import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.settings.paths import Paths
from harness_tui.options.parser import build_parser
from harness_tui.process import installation, sockets
from harness_tui.process.channel import Channel, create_channel_pair
from harness_tui.process.client_terminal import format_echo
from harness_tui.process.launcher import detect_launch_mode
from harness_tui.process.logout import leave_login_scope
from harness_tui.tui.terminal.colours import create_colour_converter


def test_the_client_imports_no_library():
    modules = "cli subcommands process.launcher process.client process.preloader_client process.live_sessions"
    imports = "; ".join(f"import harness_tui.{name}" for name in modules.split())
    script = f"import sys; before = set(sys.modules); {imports}; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    allowed = {"__future__", "_socket", "atexit", "resource", "select", "termios"}
    assert {name for name in loaded if not name.startswith("harness_tui")} <= allowed


@pytest.mark.parametrize(
    "line",
    [
        *("", "fix it", "-p x", "x --print", "-cp", "-pc x", "-pr abc", "-c", "-r abc"),
        *("--bg x", "--bg -c", "--model m -p", "-- -p"),
    ],
)
def test_the_launch_mode_agrees_with_the_parser(line):
    args = build_parser().parse_args(line.split())
    expected = "headless" if args.print else "background" if args.bg else "interactive"
    assert detect_launch_mode(line.split(), has_terminal=True) == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (b"abc\x7f\x7fx", "ax"),
        (b"\x1b[200~a\rb\x1b[201~\x1b[A\x1bOP", "a↵b"),
        (b"gone\x15kept", "kept"),
        ("一二三四五六".encode(), "三四五六"),
        ("é".encode()[:1], ""),
    ],
)
def test_early_keys_are_echoed_as_the_line_that_they_make(typed, expected):
    assert format_echo(typed, 8) == expected


@given(st.binary())
def test_an_echo_has_no_control_character(typed):
    assert format_echo(typed, 20).isprintable()


@given(st.lists(st.binary(), max_size=4), st.integers(1, 40))
def test_messages_survive_any_fragmentation(texts, chunk_bytes):
    (sender_end, wire_in), (wire_out, receiver_end) = socket.socketpair(), socket.socketpair()
    with sender_end, wire_in, wire_out, receiver_end:
        for text in texts:
            Channel(sender_end).send("note", text=text)
        sender_end.close()
        receiver, received = Channel(receiver_end), []
        while chunk := wire_in.recv(chunk_bytes):
            wire_out.sendall(chunk)
            receiver.read_available()
            received += iter(receiver.pop_message, None)
    assert [message["text"] for message in received] == texts


def test_malformed_input_ends_a_connection():
    first, second = create_channel_pair()
    os.write(first.fileno(), b"\0\0\0\2zz")
    assert second.receive() is None and not second.is_open
    first.close()
    second.close()


@pytest.mark.parametrize("variables", [{"HARNESS_HOME": "~/own"}, {"XDG_STATE_HOME": "/nonexistent/state"}, {}])
def test_the_client_finds_the_directory_that_the_sandbox_hides(project, monkeypatch, variables):
    for name in ("HARNESS_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": str(project.home), **variables}.items():
        monkeypatch.setenv(name, value)
    assert Path(sockets.find_socket_directory()).parent == Paths.find(project.root, os.environ).socket_directory


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_long_path_gets_a_private_socket_that_is_removed_when_stale(tmp_path, monkeypatch, platform):
    directory = tmp_path / ("long" * 30) / "run/machine"
    directory.mkdir(parents=True, mode=0o755)
    monkeypatch.setattr(sockets, "sys", type("System", (), {"platform": platform}))
    listener = sockets.Listener(str(directory))
    listener.publish("session.a.1")
    channel = sockets.connect(listener.path)
    assert channel.get_peer_ids() == (os.getpid(), os.geteuid()) and stat.S_IMODE(directory.stat().st_mode) == 0o700
    with monkeypatch.context() as other_user:
        other_user.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert listener.accept() is None and sockets.connect(listener.path) is None
    channel.close()
    listener.close()
    assert sockets.connect(listener.path) is None and not list(directory.iterdir())


def test_colours_are_converted_only_for_a_terminal_with_fewer():
    text = "38;2;1;2;3\x1b[1;38;2;255;0;0;48;5;21mx"
    assert create_colour_converter("256", {"TERM": "xterm-256color"}) is None
    assert create_colour_converter("truecolor", {"TERM": "xterm-256color"})(text) == text.replace("2;255;0;0", "5;196")
    assert create_colour_converter("256", {"TERM": "linux"})(text) == "38;2;1;2;3\x1b[1;31;44mx"


@pytest.mark.parametrize(
    ("cgroup", "kills_processes", "moves"),
    [("session-3.scope", "true", True), ("session-3.scope", "false", False), ("limited.scope", "true", False)],
)
def test_only_a_scope_that_logout_kills_is_left(tmp_path, cgroup, kills_processes, moves):
    (tmp_path / "cgroup").write_text(f"0::/user.slice/user-1000.slice/{cgroup}\n")
    (tmp_path / "calls").touch()
    (stub := tmp_path / "busctl").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls; echo b {kills_processes}')
    stub.chmod(0o755)
    leave_login_scope(str(tmp_path / "cgroup"), str(stub))
    assert (f"harness-tui-{os.getpid()}.scope" in (tmp_path / "calls").read_text()) == moves


def test_only_a_dependency_with_a_new_version_is_refused(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"

    def install(name, version):
        (site / f"{name}-{version}.dist-info").mkdir(parents=True)
        (site / f"{name}-{version}.dist-info/RECORD").write_text(f"{name}/__init__.py,,\n")

    install("upgraded", "1.0")
    install("same", "1.0")
    monkeypatch.syspath_prepend(site)
    finder = installation.PinnedInstallation()
    install("upgraded", "2.0")
    install("added", "1.0")
    os.utime(site, (1, 1))
    assert finder.find_spec("same.part", []) is None and finder.find_spec("added", None) is None
    with pytest.raises(installation.InstallationChangedError):
        finder.find_spec("upgraded.part", [])
