"""A mistyped command gets a suggestion, and an ordinary prompt is still sent."""

import shlex

import pytest

from harness_tui.core.errors import SettingsError
from harness_tui.options.parser import parse_arguments


@pytest.mark.parametrize(
    ("command_line", "suggestion"),
    [
        ("atach", "attach"),
        ("attatch 3fa2", "attach 3fa2"),
        ("taks list", "tasks"),
        ("task --json", "tasks --json"),
        ("Tasks add 'Fix it'", "tasks add 'Fix it'"),
        ("sesion export 3fa2", "sessions export 3fa2"),
        ("docter --help", "doctor --help"),
        ("snd 3fa2 go on", "send 3fa2 go on"),
        ("stpo", "stop"),
        ("sp", "ps"),
        ("live_test", "live-test"),
        ("clustr up", "cluster up"),
        ("verison", "version"),
        ("--trust doctor", "doctor"),
    ],
)
def test_a_mistyped_command_gets_a_suggestion(command_line, suggestion):
    with pytest.raises(SettingsError) as error:
        parse_arguments(shlex.split(command_line))
    assert f"`harness-tui {suggestion}`" in str(error.value)


@pytest.mark.parametrize(
    "command_line",
    [
        *"hi go ls pr app fix test setup review continue docker thanks hello step top end attack stop! 1 ''".split(),  # noqa: SIM905
        "'atach the file'",
        "task queue is slow",
        "Send a message",
        "Stop 3 workers",
        "--model opus stop the server",
        "help me debug",
        "-- atach",
        "-p taks",
        "task -p",
        "--bg task",
        "-c stop",
    ],
)
def test_an_ordinary_prompt_is_accepted(command_line):
    argv = shlex.split(command_line)
    assert parse_arguments(argv).prompt == [word for word in argv if not word.startswith("-") and word != "opus"]


def test_the_command_sends_no_request_for_a_typo(project):
    result = project.run_cli("taks", "list")
    assert (result.returncode, project.requests) == (2, [])
    assert "`harness-tui -- taks list`" in result.stderr
