"""A shell variable neither skips the prompt for a removal nor hides a command or path from a deny rule."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.safety.shell.expansion import expand_command
from tests.safety.support import require_sandbox
from tests.safety.test_rules import assert_verdicts, map_to_verdict, open_with_permissions

UNSAFE_REMOVAL_COMMANDS = (
    'd=$(mktemp -d); rm -rf "$d"/*',
    'd=$(mktemp -d); rm -rf "$d/src"',
    "d=$(mktemp -d); rm -r ${d}/*",
    'set -e; d=$(mktemp -d); rm -rf "$d"/',
    'd=$(mktemp -d) && ls; rm -rf "$d"/*',
    'd=$(mktemp -d) || true && rm -rf "$d"/*',
    'd=$(mktemp -d) && ls || rm -rf "$d"/*',
    '(d=$(mktemp -d) ) && rm -rf "$d"/*',
    'ls | d=$(mktemp -d) && rm -rf "$d"/*',
    'export d=$(mktemp -d) && rm -rf "$d"/*',
    'd=$(mktemp -d) e=$(true) && rm -rf "$d"/*',
    'd=$(mktemp -d) true && rm -rf "$d"/*',
    'd=$(mktemp -d) && { d=$(mktemp -d); rm -rf "$d"/*; }',
    "d=$(mktemp -d) && bash -c 'rm -rf \"$d\"/*'",
    'rm -rf "$d"/*; d=$(mktemp -d) && ls',
    'mktemp() { echo .; }; d=$(mktemp -d) && rm -rf "$d"',
    'd=$(mktemp -d); cd "$d"; rm -rf *',
    'd=$(mktemp -d); cd "$d" && rm -f *',
    'cd "$(mktemp -d)" && rm -rf ./*',
    "cd build; rm -rf *",
    'rm -f "$prefix"*',
    'rm -f "./$d"/*.py',
    'rm -rf "$TMP"DIR/x',
    "env -i bash -c 'rm -rf $TMPDIR/*'",
    'source settings.sh; rm -rf "$TMPDIR"/*',
)
SAFE_REMOVAL_COMMANDS = (
    'd=$(mktemp -d); rm -rf "$d"',
    'd=$(mktemp -d) && touch "$d"/a && rm -rf "$d"/*',
    'd="$(mktemp -d)" && (ls; rm -rf "$d/build")',
    'd=$(mktemp -d); rm -rf "${d:?}"/*',
    'rm -rf "$TMPDIR"/*',
    'rm -f "$TMPDIR"/*.log',
    "cd build && rm -rf *",
    'for f in *.log; do rm -f "$f"; done',
)


async def test_removal_under_a_possibly_empty_variable_asks(project):
    require_sandbox()
    project.write_file("src/a.py", "")
    project.write_file("build/a.o", "")
    driver = await open_with_permissions(project, "auto")
    await assert_verdicts(
        driver, map_to_verdict("ask", *UNSAFE_REMOVAL_COMMANDS) | map_to_verdict("allow", *SAFE_REMOVAL_COMMANDS)
    )


@pytest.mark.parametrize(("mode", "uncertain_verdict"), [("auto", "ask"), ("bypass", "deny")])
async def test_deny_rules_apply_to_the_values_of_variables(project, mode, uncertain_verdict):
    require_sandbox()
    project.write_file("secrets/a", "")
    project.write_file("docs/a", "")
    (project.home / "private").write_text("")
    rules = ["Read(secrets/**)", "Read(~/private)", "Edit(migrations/**)", "Bash(* --force*)", "Bash(git push *)"]
    driver = await open_with_permissions(project, mode, deny=rules)
    scaffold = "mkdir -p " + " ".join(f"src/{{a{index},b{index}}}" for index in range(12))
    denied = (
        f"{scaffold} {{docs,migrations}}/{{new,old}}",
        "f=secrets/a; cat $f",
        'd=secrets; f="$d/a"; cat "${f}"',
        "export F=secrets/a; cat $F",
        'for f in docs/* secrets/*; do cat "$f"; done',
        'files=(docs/a secrets/a); cat "${files[@]}"',
        'd=secrets; cd "$d" && cat a',
        'cat "$HOME/private"',
        'd=~; cat "$d/private"',
        "f=~/private; cat $f",
        'cat "$PWD/secrets/a"',
        'cat "$(pwd)/secrets/a"',
        'cat "${f:-secrets/a}"',
        "cat {docs,secrets}/a",
        "out=migrations/1.sql; echo x > $out",
        'script="cat secrets/a"; eval "$script"',
        "flag=--force; npm publish $flag",
        "verb=for; npm publish --${verb}ce",
    )
    many_values = "for f in " + " ".join(f"docs/{index}" for index in range(300)) + '; do cat "$f"; done'
    uncertain = (many_values, "a='x[$'; b='(git push)]'; c=$a$b; echo $((c))", 'verb=$(cat name); git "$verb"')
    allowed = (scaffold, "f=docs/a; cat $f", 'echo "$HOME" $((1 + 2))', "a=$a$a; echo $a", "i=1; echo $((i + 1))")
    await assert_verdicts(
        driver,
        map_to_verdict("deny", *denied)
        | map_to_verdict(uncertain_verdict, *uncertain)
        | map_to_verdict("allow", *allowed),
    )


@given(
    st.sampled_from(["docs", "'a b'", '"it\'s"', "$HOME/x", '"$HOME"', "~/x", '"$first"/y', "''"]),
    st.lists(st.sampled_from(["${value}", '"$value"', '"/${value}.txt"', "/x"]), max_size=3),
)
def test_expansions_contain_the_words_that_bash_produces(value, pieces):
    command = f"first=one; value={value}; printf '%s\\n' {{a,b}}{''.join(pieces)}"
    environment = {"HOME": "/home/ada"}
    expected = subprocess.run(["/bin/bash", "-c", command], env=environment, capture_output=True, text=True).stdout
    words = {word for script in expand_command(command, environment) for word in script.parts[-1].args}
    assert set(expected.splitlines()) <= words
