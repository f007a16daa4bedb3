"""Common ways in which a model writes a check, run by real bash. `T` stands for the command under test."""

import json
import os
import re
import subprocess

import pytest

from harness_tui.core.merge.checks.change_view import select_change_view
from harness_tui.core.merge.checks.recipes import instrument_files
from harness_tui.core.merge.checks.script import instrument_command
from tests.merge.test_check_script import run_bash
from tests.support.requirements import require_program


@pytest.mark.parametrize(
    "template",
    [
        "T && echo PASS || echo FAIL",
        'T || echo "tests failed"',
        "T | tail -5 || { echo output:; cat /dev/null; }",
        "T || echo oops; true",
        "T && test -d . && echo PASS || echo FAIL",
        'test "$(T && echo a || echo b)" = a && echo PASS || echo FAIL',
        "if T; then echo ok; else echo FAILED; fi",
        "if ! T; then echo 'Error: no luck'; fi",
        'T; echo "exit: $?"',
        "T; rc=$?; echo $rc",
        'T 2>&1 | tail -5; echo "exit=${PIPESTATUS[0]}"',
        'true | T; echo "exit=${PIPESTATUS[1]}"',
        "check() { T; echo done; }; check",
        "function check { T; echo done; }; check || exit 1",
        'echo "$(T)"',
        "echo `T`",
        'echo "`T | tail -1`" `true`',
        "output=`T | cat`",
        "for name in `T; echo a`; do :; done",
        "export output=$(T)",
        'output=$(T; echo done); echo "$output"',
        "diff <(T) /dev/null",
        r"find . -maxdepth 0 -exec T {} \;",
        r"find . -maxdepth 0 -exec sh -c 'T; true' ';' -exec true \;",
        'T && echo "sys.exit(0)"; echo finished',
        "T && ok=1; echo done",
        "for name in a b; do T || break; done",
        "for name in a b; do [ $name = b ] || continue; T || continue; done",
        "(T && echo GOOD || true) | grep -q GOOD && echo found; echo end",
        "which missing-program; T",
        "command -v missing-program || echo 'not installed'; T",
        "grep -rn TODO /dev/null; T",
        "source venv/bin/activate 2>/dev/null; T",
        "deactivate 2>/dev/null; ls missing 2>/dev/null; T",
        "T 2>/dev/null; true",
        "T && echo 'error handling works' && echo 'bad input rejected'",
        "T; false && echo 'should have failed' || echo 'got error'",
        "T; count=$(grep -c x /dev/null); echo $count",
        "T; grep TODO /dev/null || echo 'no matches'",
        "T; grep -q TODO /dev/null && echo FAIL || echo PASS",
        "T; false || echo 'failed as expected'",
        "T; name=$(false || echo default); echo $(grep -c x /dev/null) $(</dev/null)",
        'T; test "$(echo a; false)" = a',
        "T; false; rc=$?; echo $rc; test $rc = 1",
        "T; clean_up() { false; true; }; trap clean_up EXIT",
        r"T; find . -maxdepth 0 -exec false \; -print",
        "T; sh -c 'echo usage >&2; exit 2' 2>&1 | grep -q usage",
        'T; test "$(echo a | diff - /dev/null | wc -l)" -gt 0',
    ],
)
def test_the_check_fails_exactly_when_its_command_does(template, tmp_path):
    def run_check(program):
        return run_bash(instrument_command(re.sub(r"\bT\b", program, template)), tmp_path / program)

    passing, failing = run_check("true"), run_check("false")
    assert (passing.returncode, passing.stderr) == (0, ""), passing.stdout
    assert failing.returncode != 0


@pytest.mark.parametrize(
    "command", ["grep -q x /dev/null; sh -c :", "test -f missing; sh -c :", "grep x /dev/null; echo done"]
)
def test_an_assertion_is_not_a_probe(command, tmp_path):
    assert run_bash(instrument_command(command), tmp_path).returncode == 1


def test_a_printed_status_is_unchanged(tmp_path):
    result = run_bash(instrument_command('(exit 3) | (exit 4); echo "${PIPESTATUS[@]}"'), tmp_path)
    assert result.stdout.startswith("3 4\n")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git diff origin/main...HEAD", "committed"),
        ("git diff $(git merge-base main HEAD) HEAD", "committed"),
        ("git diff --diff-filter d HEAD -- ../a", "staged"),
        ("git log main..HEAD; git diff HEAD", "staged"),
        ("git diff main", "unstaged"),
    ],
)
def test_changes_are_presented_where_the_command_looks(command, expected):
    assert select_change_view(command, []) == expected


RECIPE_TEMPLATES = [
    "T | tail -5",
    "true && T 2>&1 | sed 's/a|b/c/' | tee /dev/null && echo done",
    "(cd . && T) | head -1 || exit 1",
    'for name in a b; do T "$name" | cat || exit 1; done',
    "set -e; { T; echo done; } | sort; echo done",
    "{ seq 100000 && T; } | head -1 >/dev/null",
    "{ echo a; T; } | grep -v warning",
    "if T | tail; then T; else false; fi",
    "! false | grep -q a && grep a /dev/null | wc -l && yes | head -1 && T",
    "(echo usage; false) | grep -q usage && T",
    'output=$(T | tail -1) && echo "$output"',
    "version=$(cat VERSION 2>/dev/null | tr -d v) && T",
    "output=`T | tail -1` && true",
    'output=$(echo a | cat) && test "$output" = a && T',
]


@pytest.mark.parametrize("template", RECIPE_TEMPLATES)
def test_a_recipe_fails_exactly_when_its_command_does(template, tmp_path):
    require_program("make")
    recipe = re.sub(r"\bT\b", "$(PROGRAM)", template.replace("$", "$$")).replace(" | ", " \\\n\t| ")
    script = re.sub(r"\bT\b", "$PROGRAM", template)
    files = {"Makefile": f"Q := @\ntest:\n\t$(Q){recipe}\n", "package.json": json.dumps({"scripts": {"é": script}})}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    instrument_files(tmp_path, files)
    instrumented = json.loads((tmp_path / "package.json").read_text())["scripts"]["é"]
    for argv in (["make"], ["sh", "-c", instrumented]):
        passing, failing = (
            subprocess.run(argv, cwd=tmp_path, env={"PATH": os.defpath, "PROGRAM": program}, capture_output=True)
            for program in ("true", "false")
        )
        assert (passing.returncode, passing.stderr, bool(failing.returncode)) == (0, b"", True)


@pytest.mark.parametrize(
    "recipe",
    [
        "test:\n\t$(PROGRAM) |& tail",
        "test:\n\t$(PROGRAM) <<< a | tail",
        "test:\n\tcoproc job { true; }; $(PROGRAM) | tail",
        ".ONESHELL:\ntest:\n\tset -e\n\tcat >out <<EOF\n\ta | b\n\tEOF\n\tgrep -qx 'a . b' out\n\t$(PROGRAM) | tail",
    ],
)
def test_a_recipe_with_bash_syntax_fails_exactly_when_its_command_does(recipe, tmp_path):
    require_program("make")
    assert instrument_files(tmp_path, {"Makefile": f"SHELL := bash\n{recipe}\n"})
    results = [subprocess.run(["make", f"PROGRAM={program}"], cwd=tmp_path) for program in ("true", "false")]
    assert [result.returncode for result in results] == [0, 2]


@pytest.mark.parametrize("package_manager", ["npm@10.0.0", "yarn@4.0.0"])
@pytest.mark.parametrize("script", ["$PROGRAM | xargs echo", "cat <<EOF >/dev/null\na | b\nEOF\n$PROGRAM | xargs echo"])
def test_a_package_script_fails_with_its_writer_and_gets_its_arguments(package_manager, script, tmp_path):
    manifest = {"packageManager": package_manager, "scripts": {"test": script}}
    assert instrument_files(tmp_path, {"package.json": json.dumps(manifest)})
    command = json.loads((tmp_path / "package.json").read_text())["scripts"]["test"] + " --watch=false"
    for program, status in (("true", 0), ("false", 1)):
        env = {"PATH": os.environ["PATH"], "PROGRAM": program}
        result = subprocess.run(["sh", "-c", command], env=env, capture_output=True)
        assert (result.returncode, result.stdout) == (status, b"--watch=false\n")


def test_a_pipeline_in_a_variable_of_an_included_makefile_fails(tmp_path):
    require_program("make")
    files = {"Makefile": "include rules.mk\nLOG = | tee $@.log\n", "rules.mk": "test:\n\t@false $(LOG)\n"}
    (tmp_path / "Makefile").write_text(files["Makefile"])
    assert instrument_files(tmp_path, files) == ["rules.mk"]
    assert subprocess.run(["make"], cwd=tmp_path, capture_output=True).returncode == 2


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("! false; true", 0),
        ("false | cat", 1),
        ("false; true", 1),
        ("if true; then false; true; fi", 1),
        ("! true; false | cat", 2),
    ],
)
def test_a_command_with_unsupported_syntax_fails_closed(command, status, tmp_path):
    assert run_bash(instrument_command(f': ${{name:-"a;"}}; {command}'), tmp_path).returncode == status
