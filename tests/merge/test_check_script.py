"""The exit status of an instrumented check command, measured with real bash."""

import os
import random
import subprocess
import sys

import pytest

from harness_tui.core.merge.checks.script import instrument_command

# A shell with an EXIT trap can lose a signal that reaches its job between fork and exec.
STARTED_JOB = "perl -e 'mkdir q(started); sleep 60' & until [ -e started ]; do sleep 0.01; done"

PYTHON = f"{sys.executable} -S"
PASSING_WRITER = f"{PYTHON} -c 'print(\"line\\n\" * 200000)'"
FAILING_WRITER = f"{PYTHON} -c 'print(\"line\\n\" * 200000); exit(3)'"


def run_bash(script, directory):
    directory.mkdir(exist_ok=True)
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(directory)}
    options = {"cwd": directory, "env": env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-c", script], timeout=60, **options)


@pytest.mark.parametrize(
    "command",
    [
        "false 2>&1 | tail -20",
        "false |& cat",
        "true | false | cat",
        f"{FAILING_WRITER} | head -1",
        f"{FAILING_WRITER} | grep -q line",
        f"{FAILING_WRITER} | cat | head -1",
        "yes | false | cat",
        "false | cat && echo ok",
        "false | cat || exit 1",
        "false | cat; status=$?; exit $status",
        "false | cat; exit ${PIPESTATUS[0]}",
        "(cd . && false | cat)",
        "if true; then false | cat; fi",
        "run() { false | cat; }; run",
        "! { echo FAILED; false; } | grep FAILED",
        "{ echo FAILED; false; } | grep -q FAILED && exit 1 || exit 0",
        "if { echo FAILED; false; } | grep -q FAILED; then exit 1; fi",
        "grep x missing-file | cat",
        "bash -c 'false | cat'",
        'timeout 60 sh -c "false | cat"',
        "sh -c 'false; true'",
        'test -z "$(false | cat)"',
        "false; echo done",
        "false # comment\necho done",
        "false && echo ok; echo done",
        "(exit 2); true",
        "for name in false true; do $name; done",
        "sh <<EOF | cat\nexit 1\nEOF",
        "false & true & wait",
        f"{FAILING_WRITER} >/dev/null &",
        "false & while kill -0 $! 2>/dev/null; do :; done",
        "false | cat; exec true",
        "select name in; do :; done; false | cat",
    ],
)
def test_a_discarded_failure_fails_the_check(command, tmp_path):
    result = run_bash(instrument_command(command), tmp_path)
    assert result.returncode != 0
    assert "syntax error" not in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        f"{PASSING_WRITER} | head -1",
        f"{PASSING_WRITER} | grep -q line",
        f"set -euo pipefail; {PASSING_WRITER} | cat | head -1",
        f'sh -c "seq 200000 | head -1"; test "$({PASSING_WRITER} | head -1)" = line',
        "yes | head -1",
        "yes | tr y n | head -1 | cat",
        "tr -dc a-z </dev/urandom | head -c 8",
        f"{PYTHON} -c 'while True: print(1)' 2>/dev/null | head -1",
        "echo a | grep b | xargs -r false",
        "! false | grep FAILED",
        "if false | cat; then true; else false; fi",
        "while false | grep -q x; do false; done",
        "run() { false | cat; }; if run; then true; fi",
        "false | cat || true",
        "(false || true) | cat",
        "false || true; true",
        "false; test $? = 1",
        "false | cat; test ${PIPESTATUS[0]} = 1",
        "set +e; false; true",
        "[ -f missing ] && false; true",
        "rm missing 2>/dev/null; true",
        "for attempt in false true; do $attempt && break; done",
        "cd /; name=1; test $PWD$name = /1",
        f"{STARTED_JOB}; kill $!; wait; true",
        f"set -eu; {STARTED_JOB}; trap 'kill $!' EXIT; true",
        "false & wait $! || true",
        "cat <<EOF | grep -q a\na\nEOF\ntrue",
        "case a in a) true & ;; esac; wait",
    ],
)
def test_a_correct_command_passes(command, tmp_path):
    result = run_bash(instrument_command(command), tmp_path)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def test_the_output_names_the_stage_and_the_check_has_its_status(tmp_path):
    result = run_bash(instrument_command("sh -c 'exit 7' | cat"), tmp_path)
    assert result.returncode == 7
    assert "`sh -c 'exit 7'` exited with status 7" in result.stdout


def generate_command(generator, depth):
    """Return a random command, and whether a command that fails occurs in it outside every condition."""
    if depth == 0:
        status = generator.choice([0, 0, 0, 3])
        return f"emit {generator.randrange(100)} {status}", status != 0
    left, left_fails = generate_command(generator, depth - 1)
    right, right_fails = generate_command(generator, generator.randrange(depth))
    either_fails = left_fails or right_fails
    return generator.choice(
        [
            (f"{{ {left}; }} | cat", left_fails),
            (f"{{ {left}; }} | {{ cat; {right}; }}", either_fails),
            (f"{left}; {right}", either_fails),
            (f"{left}\n{right}", either_fails),
            (f"( {left} ) && ( {right} )", either_fails),
            (f"{{ {left}; }} || true", False),
            (f"if {left}; then echo yes; else echo no; fi", False),
            (f"if ! {{ {left}; }} | cat; then echo no; fi", False),
            (f"for index in 1 2; do {left}; done", left_fails),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_commands_keep_their_output_and_fail_exactly_when_expected(seed, tmp_path):
    generator = random.Random(seed)
    for index in range(25):
        command, expected_failure = generate_command(generator, 3)
        command = f"emit() {{ echo $1; return $2; }}; {command}"
        plain = run_bash(command, tmp_path)
        instrumented = run_bash(instrument_command(command), tmp_path / str(index))
        assert instrumented.stdout.partition("[`")[0] == plain.stdout, command
        assert instrumented.stderr == "", command
        assert bool(instrumented.returncode) == expected_failure, command
        assert plain.returncode in (0, instrumented.returncode), command
