"""ty and both TypeScript servers, found as a user's would be."""

import os
import sys
import venv
from pathlib import Path

import pytest

from tests.diagnostics.support import Editor, edit_file, list_positions, open_waiting_engine
from tests.support.project import call_tool
from tests.support.reference_servers import TYPESCRIPT_SERVERS, install_packages
from tests.support.requirements import require_program

pytestmark = pytest.mark.slow

PYTHON_FILES = {
    "shapes.py": "old: int = 'x'\n\n\nclass Square:\n    def area(self, side: int) -> int:\n"
    "        return side * side\n",
    "main.py": "from shapes import Square\n\nlabel = '😀 area'; print(Square().area(2))\n",
    "other.py": "def area() -> None: ...\n",
}
TYPESCRIPT_FILES = {
    "tsconfig.json": '{"compilerOptions": {"strict": true, "lib": ["es5"], "types": []}} // a comment',
    "shapes.ts": "const old: number = 'x';\n\n\nexport class Square {\n  area(side: number): number {\n"
    "    return side * side;\n  }\n}\n",
    "main.ts": "import { Square } from './shapes';\n\nconst label = '😀 area'; new Square().area(2);\n",
    "other.ts": "export function area() {}\n",
}


def add_to_path(project, directory):
    require_program("bwrap")
    project.extra_env["PATH"] = f"{directory}{os.pathsep}{os.environ['PATH']}"


def write_files(project, files):
    for name, text in files.items():
        project.write_file(name, text)


@pytest.mark.parametrize("server", ["ty", *TYPESCRIPT_SERVERS])
async def test_errors_and_symbols(project, server):
    if server == "ty":
        suffix, files, directory = "py", PYTHON_FILES, Path(sys.executable).parent
    else:
        require_program("npm")
        suffix, files, directory = "ts", TYPESCRIPT_FILES, install_packages(TYPESCRIPT_SERVERS[server])
    add_to_path(project, directory)
    write_files(project, files)
    editor = Editor((await project.open_engine()).session)
    shapes, main, other = (f"{name}.{suffix}" for name in ("shapes", "main", "other"))
    assert await editor.operations.list_servers(editor.scope) == (server,)

    assert await editor.find_symbol("area") == [(other, 1), (shapes, 5)]
    assert await editor.find_symbol("Square") == [(shapes, 4)]
    assert await editor.find_symbol("area", main) == [(shapes, 5)]
    assert await editor.find_symbol("Square.area", references=True) == [(main, 3), (shapes, 5)]
    assert await editor.find_symbol("absent") == []

    text = "\n\n" + files[shapes]
    assert list_positions(await editor.write_file(shapes, text)) == []
    assert list_positions(await editor.write_file(shapes, text.replace("* side", "* height"))) == [(shapes, 8)]
    assert list_positions(await editor.write_file(shapes, text)) == []
    assert list_positions(await editor.write_file(shapes, text.replace("area", "size"))) == [(main, 3)]

    # A module that a command created is no false error.
    project.write_file(f"made.{suffix}", "value = 1\n" if suffix == "py" else "export const value = 1;\n")
    statement = "from made import value\n" if suffix == "py" else "import { value } from './made';\n"
    assert list_positions(await editor.write_file(other, statement + files[other])) == []


async def test_a_server_in_the_project_serves_the_tools(project):
    require_program("bwrap")
    project.write_settings(permissions={"deny": ["Read(private.py)"]})
    write_files(project, PYTHON_FILES | {"private.py": "from shapes import Square\nWORD = 'swordfish'\n"})
    (project.root / "node_modules/.bin").mkdir(parents=True)
    (project.root / "node_modules/.bin/ty").symlink_to(Path(sys.executable).with_name("ty"))
    project.set_replies(
        call_tool("find_symbol", name="Square", references=True),
        edit_file("main.py", "area(2))", "area('2')"),
        edit_file("main.py", "area('2')", "area('2'))"),
        edit_file("other.py", "def", "from private import WORD\nx: int = WORD\ndef"),
        call_tool("find_symbol", name="WORD", path="private.py"),
    )
    await (await open_waiting_engine(project, mode="auto")).run_turn()
    references, syntax_error, type_error, private, _ = project.results
    assert "shapes.py:4:class Square:" in references
    assert "private" not in references
    assert syntax_error.count("main.py:3:") == 1
    assert "invalid-argument-type" in type_error
    assert "swordfish" not in private
    assert project.error_codes[-1] == "denied"


async def open_ty_editor(project):
    add_to_path(project, project.root / "bin")  # a directory without the `python` of this environment
    (project.root / "bin").mkdir()
    (project.root / "bin/ty").symlink_to(Path(sys.executable).with_name("ty"))
    return Editor((await project.open_engine()).session)


async def test_repairing_a_file_does_not_report_its_older_errors(project):
    text = "def f():\n    '''Text\n\nold: int = 'x'\n"
    project.write_file("a.py", text)
    editor = await open_ty_editor(project)
    report = await editor.write_file("a.py", "new: int = 'y'\n" + text.replace("Text", "Text'''"))
    assert list_positions(report) == [("a.py", 1)]


@pytest.mark.parametrize(("directory", "lines"), [("", [2, 3, 4]), ("env", [1, 2, 3, 4])])
async def test_a_third_party_import_is_unresolved_only_in_a_known_environment(project, directory, lines):
    project.write_file("package/__init__.py", "")
    if directory:
        venv.create(project.root / directory, symlinks=True)
    editor = await open_ty_editor(project)
    text = "import third_party.module\nimport package.absent\nimport json.absent\nfrom .absent import name\n"
    assert list_positions(await editor.write_file("package/a.py", text)) == [("a.py", line) for line in lines]
