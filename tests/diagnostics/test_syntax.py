import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.host.diagnostics import Diagnostic
from harness_tui.core.host.local.diagnostics.definitions import list_changed_definitions
from harness_tui.core.host.local.diagnostics.line_map import LineMap
from harness_tui.core.host.local.diagnostics.syntax.checker import SyntaxRequest, check_syntax
from tests.diagnostics.support import TIMEOUT_SECONDS, Editor, edit_file, list_positions
from tests.support.project import call_tool

NEWER_PYTHON = """\
type Pair[T] = tuple[T, T]
class Box[T: (int, str) = int]:
    def get[
        U: list[dict[str, int]],
    ](self) -> T: ...
lazy import json
try:
    print(f"{d["key"]} {'\\n'.join(x)} {a!r:>{width}}", t"{x}", rf"\\{d["k"]}", f"{
        x  # a comment
    }")
except ValueError, OSError:
    flat = [*each for each in rows]
"""


def find_error_line(name, new_text, old_text=""):
    failure = check_syntax(SyntaxRequest(f"/project/{name}", old_text, new_text)).new_failure
    return failure and failure.line


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", NEWER_PYTHON),
        ("a.py", "await main()\nx = '\\d'\nassert x is 1\n"),
        ("a.py", "# coding: latin-1\nx = 'é'\n"),
        ("a.py", "{% if cookiecutter.cli %}\nimport click\n{% endif %}\n"),
        ("tsconfig.app.json", '{"a": [1,],}'),
        (".vscode/settings.json", '{"a": 1,}'),
        ("any.json", '// note\n{"url": "http://x", /* b */ "a": 1,}'),
        ("lines.json", '{"a": 1}\n{"a": 2}\n'),
        ("empty.json", "\n"),
        pytest.param("big.json", "1" * 5000, id="long integer"),
        ("template.json", '{"port": ${PORT}, "name": {{ name }}}'),
        ("chart.yaml", "{{- if .Values.on }}\na: {{ .Values.a | quote }}\n{{- end }}\n"),
        ("chart.yaml", 'image: "{{ include "name" . }}:{{ .Values.tag | default "1" }}"\n'),
        ("salt.yml", "{% for x in xs %}\n- {{ x }}\n{% endfor %}\n"),
        ("rails.yml", "<% if x %>\na: <%= y %>\n<% end %>\n"),
        ("spring.yml", "version: @project.version@\n"),
        ("many.yaml", "a: 1\n---\nb: 2\n...\n---\n- c\n"),
        ("tags.yaml", "a: !Ref b\nc: !!python/name:os.system\nd: !reference [.x, y]\n<<: *elsewhere\n"),
        ("new.yaml", "%YAML 1.2\n---\na: [http://x?y, :b]\n"),
        pytest.param("deep.yaml", "[" * 90_000, id="too deep to check"),
        ("new.toml", 'a = {\n  b = "\\e\\x41", # note\n  c = 07:30,\n}\n'),
    ],
)
def test_valid_files_have_no_error(name, text):
    assert find_error_line(name, text) is None


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.py", "x = 1\ndef f()\n    pass\n", 2),
        ("A.PY", "def f():\npass\n", 2),
        ("a.py", "x = 1\nreturn x\n", 2),
        ("a.py", 'x = f"{a"\n', 1),
        ("a.py", NEWER_PYTHON + "if x\n    pass\n", 13),
        ("a.json", '{\n"a": 1\n"b": 2}', 3),
        ("a.json", '{"a": 1,}', 1),
        ("a.json", '{{"a": 1}}', 1),
        ("lines.json", '{"a": 1}\n{"a": 2}\n{"a" 3}\n', 3),
        ("package.json", '{\n// note\n"a": 1}', 2),
        ("tsconfig.json", '{ // note\n"a": 1\n"b": 2}', 3),
        ("a.yaml", "a: 1\n  b: 2\n", 2),
        ("a.yaml", "a: 1\n---\nb:\n\t- c\n", 4),
        ("ansible.yml", 'a: "{{ x }}"\nb: c: d\n', 2),
        ("workflow.yml", "a: ${{ x }}\nb: c: d\n", 2),
        ("a.toml", "[a]\nb = \n", 2),
        ("a.toml", "a = 1\na = 2\n", 2),
        ("a.toml", 'a = [\n"b"\n', 2),
    ],
)
def test_an_error_is_reported_with_its_line(name, text, line):
    assert find_error_line(name, text) == line


@pytest.mark.parametrize(
    ("old_text", "new_text", "line"),
    [
        ("if a\n  b\n", "x = 1\ny = 2\nif a\n  b\n", None),  # shifted
        ("if a\n  b\n", "if c\n  b\n", None),  # edited
        ("if a\n  b\nx = 1\nx = = 2\n", "if a:\n  b\nx = 1\nx = = 2\n", None),  # revealed
        ("x = 1\nif a\n  b\n", "x = = 1\nif a\n  b\n", 1),
    ],
)
def test_an_earlier_error_is_not_reported_again(old_text, new_text, line):
    assert find_error_line("a.py", new_text, old_text) == line


@given(st.sampled_from(["a.py", "a.json", "a.yaml", "a.toml"]), st.text("ft'\"{}[]()\\#:=,\n\t a1-%!&*é", max_size=30))
def test_any_text_is_checked_and_is_never_new_to_itself(name, text):
    find_error_line(name, text)
    assert find_error_line(name, text, text) is None


def list_errors(lines):
    return [
        Diagnostic(None, number, 1, "Undefined name", "E1") for number, line in enumerate(lines, 1) if "bad" in line
    ]


@given(st.lists(st.sampled_from(["bad", "bad too", "a", ""]), max_size=12), st.data())
def test_only_inserted_errors_are_new(old, data):
    new = list(old)
    for line in data.draw(st.lists(st.sampled_from(["bad new", "a", "b", ""]), max_size=5)):
        new.insert(data.draw(st.integers(0, len(new))), line)
    errors = LineMap("\n".join(old), "\n".join(new)).select_new_errors(list_errors(old), list_errors(new))
    assert [new[error.line - 1] for error in errors] == ["bad new"] * new.count("bad new")


@pytest.mark.parametrize(
    ("old_text", "new_text", "names"),
    [
        ("def f(a):\n    return 1\n", "def f(a):\n    return 2\n", []),
        ("def f(a):\n    pass\n", "def g(a):\n    pass\n", ["f"]),
        ("def f(\n    a,\n):\n    pass\n", "def f(\n    a,\n    b,\n):\n    pass\n", ["f"]),
        ("export const k = 1\n", "", ["k"]),
        ("interface P {\n  x: number\n}\n", "interface P {\n  x: string\n}\n", ["x", "P"]),
        ("func (s *S) Run() {\n}\n", "func (s *S) Run(n int) {\n}\n", ["Run"]),
    ],
)
def test_changed_definitions_are_recognised(old_text, new_text, names):
    assert list_changed_definitions(old_text, new_text) == names


async def test_the_result_of_an_edit_has_its_syntax_error(project):
    source = "def f():\r\n    return 1\r\n"
    project.write_file("a.py", b"\xef\xbb\xbf" + source.encode())
    project.write_file("wide.json", '{\r\n"a": 1}'.encode("utf-16"))
    project.write_file("large.py", "x = 1\n" * 20_000 + "if x: pass\n")
    project.set_replies(
        edit_file("a.py", "1", "2"),
        edit_file("wide.json", "1", "2"),
        edit_file("a.py", "f():", "f()"),
        edit_file("a.py", "def", "import os\ndef"),
        edit_file("large.py", "x:", "x"),
        call_tool("write_file", path="new/b.toml", content="a = \n"),
    )
    await (await project.open_engine()).run_turn()
    clean, wide, broken, shifted, large, created = project.results
    assert (clean, wide, shifted) == ("Edited a.py.", "Edited wide.json.", "Edited a.py.")
    assert broken == "Edited a.py.\nNew errors:\na.py:1:8: SyntaxError: expected ':'"
    assert "large.py:20001:" in large
    assert "new/b.toml:1:" in created


async def test_the_error_of_a_large_yaml_file_is_late_unless_it_is_fixed(project):
    text = "".join(f"key{index}: value\n" for index in range(400))
    editor = Editor((await project.open_engine()).session)
    for name in ("a.yaml", "edited.yaml", "replaced.yaml"):
        report = await editor.write_file(name, f"{text}a: b: c\n", timeout=0)
        assert (report.errors, report.is_pending) == ((), True)
    await editor.write_file("a.yaml", f"first: 1\n{text}a: b: c\n", timeout=0)
    await editor.write_file("edited.yaml", "a: b\n", timeout=0)
    project.write_file("replaced.yaml", "a: b\n")
    assert list_positions(await editor.operations.take_late_errors("lead", TIMEOUT_SECONDS)) == [("a.yaml", 402)]
    report = await editor.operations.take_late_errors("lead", TIMEOUT_SECONDS)
    assert (report.errors, report.is_pending) == ((), False)


async def test_diagnostics_can_be_disabled(project):
    project.write_settings(diagnostics={"enabled": False})
    project.set_replies(call_tool("write_file", path="a.py", content="if\n"))
    await (await project.open_engine()).run_turn()
    assert project.results == ["Created a.py (1 line)."]
