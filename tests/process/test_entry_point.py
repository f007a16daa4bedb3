import pytest

from harness_tui import cli


@pytest.mark.parametrize(
    ("argv", "expected_argv"),
    [
        (["demo"], ["--demo"]),
        (["help"], ["--help"]),
        (["version"], ["--version"]),
        (["help", "me", "debug"], ["help", "me", "debug"]),
        (["-p", "demo"], ["-p", "demo"]),
        (["--", "help"], ["--", "help"]),
    ],
)
def test_a_lone_flag_name_is_not_sent_as_a_prompt(argv, expected_argv, monkeypatch):
    launched_argvs = []
    monkeypatch.setattr("sys.argv", ["harness-tui", *argv])
    monkeypatch.setattr("harness_tui.process.launcher.launch", lambda argv, *_, **__: launched_argvs.append(argv))
    with pytest.raises(SystemExit):
        cli.main()
    assert launched_argvs == [expected_argv]
