"""Differential tests against bash: the parser reports every executed command, or marks the script as uncertain."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from harness_tui.core.safety.shell.parser import parse_command
from harness_tui.core.safety.shell.scanner import MAX_DEPTH

PROBE_PROGRAMS = ("pa", "pb", "pc")
SIMPLE_COMMANDS = (
    "pa",
    "pb x",
    "pc 'a b' c",
    'pa "q"',
    "pb a\\ b",
    "'pc'",
    'p"a" -f',
    "\\pb",
    "pc >out",
    "X=1 pa",
    "echo pb",
    ":",
)
COMMAND_TEMPLATES = (
    *("@; @", "@ && @", "@ || @", "@ | @", "@ |& @", "@ & @", "@\n@", "(@)", "{ @; }", "! @", "@ # @", "@ \\\n y"),
    *("pa $(@)", 'pa "$(@)"', "pa `@`", 'pa "`@`"', "pa <(@)", "x=$(@)", "x=(a $(@))", "export x=$(@)", "pa > $(@)f"),
    *('pa "${u:-$(@)}"', 'pa "${u:-`@`}"', "pa ${u:-`@`}", "pa \"${u:-'$(@)'}\"", "pa ${PWD%$(@)}", "pa ${PWD#`@`}"),
    *("pa $(( $(@) 1 ))", "pa $[ $(@) 1 ]", "(( $(@) 1 ))", "[[ -n $(@) ]]", "[[ a =~ $(@) ]]", "[ -n `@` ]"),
    *("[[ a == `@` ]]", "x='a[$(@)]'; : $((x))", "printf -v 'a[$(@)]' x", "x='$(@)'; : ${x@P}", "a[$(@)0]=1"),
    *("if @; then @; else @; fi", "for i in 1 $(@); do @; done", "while @; do break; done", "f() { @; }; f"),
    *("case a in $(@)|a) @;; esac", "coproc @", "time @", "time { @; }", "trap '@' EXIT", "eval '@'", 'eval "@"'),
    *("cat <<E\n$(@)\nE", "cat <<E\n`@`\nE", "cat <<E\n  $(@)\nE", "cat <<'E'\n@\nE\n@", "cat <<-E\n\tx\n\tE\n@"),
    *(
        "pa - <<E\nx\nE",
        "cat <<E | @\nx\nE",
        "cat <<E && @\nx\nE",
        "cat <<E\nEx\nE\n@",
        "cat <<E\n E\n'\nE\n@\n'",
        "bash <<'E'\n@\nE",
    ),
    *("bash -c '@'", 'sh -ec "@"', "bash <<< '@'", "echo '@' | sh", "env A=1 @", "env -S '@'", "timeout 9 @"),
    *("nice -n 1 @", "command @", "exec @", "nohup @", "echo z | xargs @", "echo z | xargs -I{} @ {}", "$'pa' x"),
    *("find . -maxdepth 0 -exec @ \\;", ">out @", "@ 2>&1 z", "@ <<< z w", "c=pa; $c", "{pa,b}", ". <(echo '@')"),
    *("pa $(cat <<E\nx\nE\n@\n)", "pa \"$(cat <<'E'\n)@\nE\n)\"", "cat <<E <<F; @\n$(@)\nE\n`@`\nF", "sh <<E\n@\nE"),
    *(
        "pa &>f x",
        "pa >&'$(@)'",
        "pa {Z..a}'$(@)'",
        "pa {v}>f",
        "pa $'a\\'' ; @",
        "pa $$ $# $ a$",
        "declare -a x='($(@))'",
    ),
    *("[[ a =~ ^(a|b)$ && ( a < b ) ]] && @", "case $(@) in (a|b) @;& *) @;; esac", "for ((i=0;i<1;i++)); do @; done"),
    *('pa ${u:-"a"} ${#u} ${u[0]} ${PWD%%a$(@)}', "function f { @; }; f", "(@) >f 2>&1", "PS4='$(@)'; set -x; :"),
    *("until @; do break; done <<E\n$(@)\nE", "sh -c '@'", "pa a=~ ~x", "if ! @; then :; elif @; then @; fi"),
)
MUTATION_FRAGMENTS = (
    *"\\'\"`$#;&|(){}<> \t\n\r!=*[]",
    "\\\n",
    "\\ ",
    "$(",
    "${",
    "<<E\n",
    "\nE\n",
    "é",
    "\x0b",
    "\x0c",
    " pc ",
    "2",
    *("$((", "))", "'$(pc)'", "\\\\", "-", "~", ",", "E", "&&", "<<", " #", "\x01", "esac ", " ]] "),
)


def generate_script(rng, depth):
    if depth == 0:
        return rng.choice(SIMPLE_COMMANDS)
    segments = rng.choice(COMMAND_TEMPLATES).replace("@P", "\0").split("@")
    text = segments[0] + "".join(generate_script(rng, rng.randrange(depth)) + segment for segment in segments[1:])
    return text.replace("\0", "@P")


def mutate_script(rng, text):
    for _ in range(rng.choice((0, 1, 1, 2, 3))):
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(MUTATION_FRAGMENTS) + text[index + (rng.random() < 0.2) :]
    return text


class BashRunner:
    """Runs a script in a temporary directory, with only probes and a few harmless programs on its PATH."""

    def __init__(self, directory):
        self.bin_directory, self.working_directory, self.log_paths = (
            directory / "bin",
            directory / "work",
            (directory / f"log{n}" for n in count()),
        )
        self.bin_directory.mkdir()
        for name in ("bash", "sh", "cat", "env", "timeout", "nice", "nohup", "xargs", "find"):
            if found := shutil.which(name):
                (self.bin_directory / name).symlink_to(found)
        for name in PROBE_PROGRAMS:
            script = f'#!/bin/sh\ns={name}; for a; do s="$s\x01$a"; done; printf "%s\\0" "$s" >> "$LOG"\n'
            (self.bin_directory / name).write_text(script)
            (self.bin_directory / name).chmod(0o755)

    def run(self, text):
        """Run the script `text`. Return the probe invocations with their arguments, and the created files."""
        shutil.rmtree(self.working_directory, ignore_errors=True)
        self.working_directory.mkdir()
        log = next(self.log_paths)  # a new log, since the previous script may still have processes
        log.write_text("")
        argv, env = (
            [self.bin_directory / "bash", "-c", text],
            {"PATH": str(self.bin_directory), "LOG": str(log), "HOME": "~"},
        )
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, cwd=self.working_directory, env=env, start_new_session=True, **pipes) as shell:
            try:
                shell.communicate(timeout=1)
            except subprocess.TimeoutExpired:  # an endless loop, which may have outlived the shell
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        calls = log.read_bytes().decode(errors="replace").split("\0")[:-1]
        log.unlink()
        return [each.split("\x01") for each in calls], [path.name for path in self.working_directory.iterdir()]


def matches_invocation(part, words):
    if part.program in ("bash", "sh", ".") and words[0] in part.args:
        return True  # the probe is passed explicitly as a script argument
    for word, actual_word in zip(part.words, [*words, *[None] * len(part.words)], strict=False):
        if word.kind != "plain":
            return True
        if word.text != actual_word:
            return False
    return len(part.words) == len(words)


def find_unreported_effects(bash, text):
    """Return the invocations and file writes of `text` that bash performed and the parser did not report."""
    script = parse_command(text)
    calls, files = bash.run(text)
    targets = [each.target for each in script.redirects if each.is_write]
    unreported_calls = [words for words in calls if not any(matches_invocation(part, words) for part in script.parts)]
    return unreported_calls + [
        name for name in files if not any(each.text == name or each.kind != "plain" for each in targets)
    ]


def compare_parser_with_bash(directory, seed, script_count):
    rng, bash, parsed_count, failures = random.Random(seed), BashRunner(directory), 0, []
    for _ in range(script_count):
        text = mutate_script(rng, generate_script(rng, rng.randint(1, 3)))
        if not parse_command(text).opaque_reason:
            parsed_count += 1
            failures += [(text, found)] if (found := find_unreported_effects(bash, text)) else []
    assert sorted(failures, key=lambda failure: len(failure[0]))[:25] == []
    assert parsed_count > script_count / 5  # otherwise marking every script as uncertain would pass


@pytest.mark.slow
def test_parser_reports_every_executed_command(tmp_path):
    compare_parser_with_bash(tmp_path, seed=1, script_count=1200)


@pytest.mark.campaign
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(2, 6))
def test_parser_reports_every_executed_command_in_a_long_run(tmp_path, seed):
    compare_parser_with_bash(tmp_path, seed, script_count=15_000)


@pytest.mark.parametrize(
    ("text", "expected_programs"),
    [
        ("a && b | c; d &\ne", "a b c d e"),
        ("echo $(a `b`) <(c)", "b a c echo"),
        ("X=1 timeout -s KILL 5 nice -n 3 env Y=2 a", "timeout nice env a"),
        ("bash -lc 'a; b'", "bash a b"),
        ("find . -name x -exec a {} + -o -exec b \\;", "find a b"),
        ("git commit -m \"$(cat <<'EOF'\nUse `x` and $(y)\nEOF\n)\"", "cat git"),
        ("uv run --with rich pytest -q", "uv rich pytest"),
        ("cat <<E | a\n`b` \\$(c) ${x:-$(d)}\nE\n\\e", "b d cat a e"),
        ("for f in $(a); do [[ $f =~ ^(x|y)$ ]] && n=$((n + $(b))); done; case $n in 1|2) c;; esac", "a b c"),
        ("echo 'rm -rf /' \"git push\" # a", "echo"),
    ],
)
def test_commands_are_found_through_wrappers_and_substitutions(text, expected_programs):
    script = parse_command(text)
    assert not script.opaque_reason
    assert [part.program for part in script.parts] == expected_programs.split()


@pytest.mark.parametrize(
    "text",
    [
        *(
            "r\\\nm -rf x",
            "$a b",
            "curl x | sh",
            "a 'b",
            "cat <<E\nx\nE # $(a)",
            "xargs bash <<< a",
            "time PS4=$x; set -x",
            "read PS4",
            ". $a",
            "declare -a x=$y",
            "x='a[[ $(b)]'",
            "a $(cat <<E\nx\nE\ngit; push\n)",
            "x=a$(b)'[$(c)]'",
        ),
        *("a >&'$(b)'", "a {Z..a}'$(b)'", "sh -c 'a &>f b'", "a $((b) )", "a[ # ]=1 b", "a ${!b}", "PS4=$x bash -x f"),
    ],
)
def test_unsupported_syntax_is_reported(text):
    assert parse_command(text).opaque_reason


@pytest.mark.parametrize(
    ("text", "directories"),
    [
        ("cd a && cd b && x", {"./a/b"}),
        ("cd a; x", {".", "./a"}),
        ("y || cd a && x", {".", "./a"}),
        ("! cd a && x", {".", "./a"}),
        ("(cd a) && x", {"."}),
        ("cd /a && { cd /b && cd /a; x; }", {".", "/a", "/b"}),
    ],
)
def test_the_directory_is_known_only_after_a_successful_cd(text, directories):
    assert parse_command(text).parts[-1].directories == directories


def build_nested_shells(depth):
    inner = f"bash <<'E{depth}'\n{build_nested_shells(depth - 1)}\nE{depth}\n" if depth else "a\n"
    return "{ " * 25 + inner + "}\n" * 25


@pytest.mark.parametrize(
    "text",
    [
        *("echo " + "$(" * 5000 + "a" + ")" * 5000, "eval " * 10 * MAX_DEPTH + "a", "a;" * 50_000),
        *(build_nested_shells(12), "npx -y " * 18 + "a", "npx " + "-a b " * 4000),
    ],
    ids=lambda text: text[:10],
)
def test_limits_end_the_parse(text):
    assert "too long or too deeply nested" in parse_command(text).opaque_reason
