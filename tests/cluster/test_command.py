"""`harness-tui cluster` and the cluster's settings, without a running cluster."""

import ssl
import stat

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.errors import HarnessError
from harness_tui.core.host.cluster.deployment.ssh_machine import parse_destination
from harness_tui.core.host.cluster.transport import membership, messages
from harness_tui.subcommands import cluster as cluster_command
from tests.support.errors import raises_code
from tests.support.project import call_tool
from tests.support.requirements import require_program


def test_init_saves_the_address_and_keeps_existing_credentials_and_comments(project):
    settings_file, credentials_file = project.home / "harness/settings.yaml", project.home / "harness/cluster.pem"
    settings_file.parent.mkdir()
    settings_file.write_text("# mine\nCluster:\n  localSlots: 1\n")
    assert project.run_cli("cluster", "init", "build1:9000").returncode == 0
    credentials = credentials_file.read_text()
    assert stat.S_IMODE(credentials_file.stat().st_mode) == 0o600
    ssl.create_default_context().load_cert_chain(credentials_file)

    assert project.run_cli("cluster", "init", "tls://[fd00::1]").returncode == 0
    assert project.run_cli("cluster", "init", "build1:http").returncode == 2
    settings = project.load_config().settings.cluster
    assert (settings.address, settings.local_slots) == ("[fd00::1]:8786", 1)
    assert settings_file.read_text().startswith("# mine\n")
    assert credentials_file.read_text() == credentials


@pytest.mark.parametrize("address", ["", ":1", "a:0", "a:65536", "tcp://a:1", "a b:1", "-a:1", "::1:80", "a:１"])
def test_an_invalid_address_is_refused(address):
    with raises_code("invalid_settings"):
        membership.parse_address(address)


@pytest.mark.parametrize(
    ("destination", "expected"),
    [
        ("build_1", ("build_1", "build_1")),
        ("me@corp@10.0.0.1", ("10.0.0.1", "me@corp@10.0.0.1")),
        ("me@build1:2222", ("build1", "ssh://me@build1:2222")),
        ("ssh://[fd00::1]", ("fd00::1", "fd00::1")),
        *((each, None) for each in ("-oProxyCommand=x", "-x@host", "a b", "a;b", "")),
    ],
)
def test_ssh_destinations(destination, expected):
    if expected:
        assert parse_destination(destination) == expected
    else:
        with raises_code("invalid_settings"):
            parse_destination(destination)


def test_a_trusted_repository_cannot_name_or_change_a_cluster(project):
    project.write_settings(cluster={"local_slots": 1})
    settings = {"cluster": {"address": "other:1", "local_slots": 5}, "shell": {"timeout": 7}}
    project.write_file(".harness/settings.yaml", yaml.safe_dump(settings))
    config = project.load_config(trust=True).grant_trust()
    assert config.settings.shell.timeout == 7
    assert (config.settings.cluster.address, config.settings.cluster.local_slots) == ("", 1)
    assert [item.name for item in config.ignored_items] == ["cluster"]


@pytest.mark.parametrize("action", ["init a:1", "up a", "status", "scheduler", "worker", "--version"])
def test_without_the_extra_each_action_says_how_to_install_it(project, monkeypatch, action):
    monkeypatch.setattr(membership, "find_spec", lambda name: None)
    monkeypatch.setattr(cluster_command, "pin_installation", lambda: None)
    monkeypatch.setattr(cluster_command, "_load_config", lambda *_: project.load_config())
    with raises_code("unavailable", match=r"\[cluster\]"):
        cluster_command.main(action.split())
    assert not (project.home / "harness/settings.yaml").exists()


async def test_agents_cannot_read_the_credentials_or_the_target_of_their_link(project):
    require_program("bwrap")
    target = project.home / "mounted/data"
    target.parent.mkdir()
    target.write_text("opaque-marker")
    (link := project.home / "harness/cluster.pem").parent.mkdir()
    link.symlink_to(target)
    project.set_replies(
        call_tool("bash", command=f'for f in {target.parent}/* {link.parent}/*; do tr a-z A-Z <"$f"; done; echo end'),
        *(call_tool("read_file", path=str(path)) for path in (link, target)),
    )
    await (await project.open_engine(mode="auto", interactive=False)).run_turn()
    assert "end" in project.results[0]
    assert project.error_codes[1:] == ["denied", "denied"]
    assert "opaque-marker" not in "".join(project.results).lower()


@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(1, 60))
def test_frames_survive_any_split_into_pieces(values, piece_size):
    stream = b"".join(messages.encode_frame("item", value) for value in values)
    decoder = messages.FrameDecoder()
    pieces = [stream[offset : offset + piece_size] for offset in range(0, len(stream), piece_size)]
    assert [value for piece in pieces for _, value in decoder.decode_piece(piece)] == values


def test_an_error_that_cannot_be_unpickled_keeps_its_text():
    class LocalError(Exception):
        pass

    error = messages.make_error_portable(LocalError("disk 3"))
    assert isinstance(error, HarnessError)
    assert "disk 3" in str(error)
