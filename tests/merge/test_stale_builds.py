"""What was not built from a check's tree cannot make the check pass."""

import json
import os
import subprocess
import sysconfig
import venv

import pytest

from harness_tui.core.errors import HarnessError
from tests.support.requirements import require_program

pytestmark = pytest.mark.slow

NATIVE_SOURCE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
GENERATOR_SOURCE = """import os
import paths
from rows import ROWS
def main():
    for row in ROWS:
        os.makedirs(os.path.dirname(paths.OUTPUT), exist_ok=True)
        open(paths.OUTPUT, 'w').write(row)
"""
COMPILE_COMMAND = f"gcc -shared -fPIC -I{sysconfig.get_path('include')} native.c -o"


@pytest.fixture(autouse=True)
def _write_gitignore(project):
    project.write_file(".gitignore", "*.so\n.venv/\ndata/\nlib/\nrendered/\nlogs/\nvendor/\nlocal_*.py\napi.py\n*.db\n")
    project.commit_all()


async def get_failure(merge_fixture, files, check, task="task_1"):
    await merge_fixture.open_worktree(task, files)
    with pytest.raises(HarnessError) as failure:
        await merge_fixture.merge_task(task, check)
    return str(failure.value)


async def test_a_prebuilt_module_is_present_only_while_its_sources_are_unchanged(project, open_merge_fixture):
    project.write_file("native.c", "")
    project.write_file("fast.py", "")
    modules = [project.write_file(name, "") for name in ("native.so", "fast.cpython-311.so")]
    merge_fixture, check = await open_merge_fixture(), "test -e native.so"
    for index, path in enumerate(("native.c", "include/new.h", "setup.py", "fast.py", "table.def")):
        failure = await get_failure(merge_fixture, {path: "broken"}, check, f"task_{index}")
        assert "without fast.cpython-311.so and native.so, which" in failure.replace(".so, native", ".so and native")
    await merge_fixture.open_worktree("task_5", {"app.py": "", "README.md": ""})
    await merge_fixture.merge_task("task_5", check)
    os.utime(modules[0], ns=(0, 0))  # as if an earlier task had changed native.c
    assert "without native.so, which" in await get_failure(merge_fixture, {"app.py": "#"}, check, "task_6")


@pytest.mark.parametrize("module", ["shop/native.so", "native.so"])
async def test_an_installed_compiled_project_is_imported_only_if_current(project, open_merge_fixture, module):
    require_program("gcc")
    require_program("bwrap")
    project.write_file("native.c", NATIVE_SOURCE)
    project.write_file("src/shop/__init__.py", "")
    venv.create(project.root / ".venv", symlinks=True)
    site = next(project.root.glob(".venv/lib/*/site-packages"))
    project.write_file(site / "shop/__init__.py", "")
    project.write_file(site / "shop-1.dist-info/RECORD", f"shop/__init__.py,,\n{module},,\n")
    project.write_file(site / "shop-1.dist-info/direct_url.json", json.dumps({"url": project.root.as_uri()}))
    subprocess.run(f"{COMPILE_COMMAND} {site / module}", shell=True, cwd=project.root, check=True)
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    check = f"python -c 'import shop, {module[:-3].replace('/', '.')}'"
    assert "SyntaxError" in await get_failure(merge_fixture, {"src/shop/__init__.py": "("}, check)
    await merge_fixture.open_worktree(files={"src/shop/__init__.py": "VALUE = 1\n"})
    assert (await merge_fixture.merge_task(check=check)).files == ("src/shop/__init__.py",)
    failure = await get_failure(merge_fixture, {"native.c": f"{NATIVE_SOURCE}\n"}, check, "task_2")
    assert "was not built from these sources" in failure
    packages = site.relative_to(project.root)
    install = f"cp -r src/shop {packages}/ && {COMPILE_COMMAND} {packages}/{module}"
    assert (await merge_fixture.merge_task("task_2", f"{install} && {check}")).files == ("native.c",)


async def test_the_setup_command_builds_again_from_the_tree(project, open_merge_fixture):
    project.write_file("app.sh", "true\n")
    project.commit_all()
    project.write_settings(worktrees={"setup": "mkdir lib node_modules && cp app.sh lib && cp app.sh node_modules"})
    merge_fixture = await open_merge_fixture()
    for directory in ("lib", "node_modules"):
        assert "status 3" in await get_failure(merge_fixture, {"app.sh": "exit 3\n"}, f"sh {directory}/app.sh")
    assert "worktrees.setup" in await get_failure(merge_fixture, {"app.sh": None}, "true")
    await merge_fixture.open_worktree(files={"app.sh": "exit 0\n"})
    assert (await merge_fixture.merge_task(check="sh lib/app.sh")).summary.endswith("passed, 1 file landed")


async def test_a_setup_command_that_provides_data_also_works_on_the_tree(project, open_merge_fixture):
    paths = ["copied.db", "linked.db", "seeded.db", "other.db", "api.py", "rendered/model.bin"]
    for path in (*paths, "logs/old.txt"):
        project.write_file(path, "user\n")
    commands = [
        f"cp {project.root}/copied.db .",
        f"ln -s {project.root}/linked.db",
        f"ln -s {project.root}/rendered rendered",
        "cp ../../api.py api.py",
        "mkdir logs && test ! -e seeded.db && echo seed > seeded.db",
    ]
    project.write_settings(worktrees={"setup": " && ".join(commands)})
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    await merge_fixture.open_worktree(files={"new.txt": ""})
    result = await merge_fixture.merge_task(check=f"cat {' '.join(paths)} && grep -q seed seeded.db")
    assert result.files == ("new.txt",)


async def test_only_conventional_ignored_inputs_are_present(project, open_merge_fixture):
    inputs = ["local_settings.py", "vendor/library.py", "data/input.json", "app.db"]
    for path in (*inputs, "rendered/index.txt", "api.py", "logs/old.txt"):
        project.write_file(path, "VALUE = 1\n")
    merge_fixture = await open_merge_fixture()
    worktree_files = {"new.txt": "", "rendered/index.txt": "VALUE = 1\n"}
    for path in ("rendered/index.txt", "api.py", "logs/old.txt"):
        assert "worktrees.copy" in await get_failure(merge_fixture, worktree_files, f"test -e {path}")
    await merge_fixture.merge_task(check=f"cat {' '.join(inputs)} > logs/new.txt")


@pytest.mark.parametrize(
    ("generator", "condition", "padding_bytes"),
    [
        ("mkdir -p data; echo x > data/result", "true", 0),
        ("mkdir -p data; echo x > data/result", "test -e new.txt", 0),  # the check fails on the base
        ("mkdir -p data; echo x > data/result", "true", 6_000_000),
        ("mkdir -p data; test -e data/result || echo x > data/result", "true", 0),
        ("cp data/input data/result", "true", 0),
    ],
)
async def test_data_that_the_check_no_longer_generates(
    project, open_merge_fixture, generator, condition, padding_bytes
):
    project.write_file("generate.sh", generator)
    project.write_file("verify.sh", "test -s data/result")  # it leaves no access time
    project.write_file("data/result", "x\n")
    project.write_file("data/input", b"x" + b"0" * padding_bytes)
    merge_fixture, check = await open_merge_fixture(), f"sh generate.sh && sh verify.sh && {condition}"
    failure = await get_failure(merge_fixture, {"generate.sh": "true", "new.txt": ""}, check)
    assert "no longer creates data/result" in failure
    await merge_fixture.open_worktree(files={"generate.sh": f"{generator}\n"})
    await merge_fixture.merge_task(check=check)


async def test_a_check_with_ignored_data_runs_once_if_no_generator_changes(project, open_merge_fixture, tmp_path):
    run_log = tmp_path / "runs"
    run_log.touch()
    project.write_settings(sandbox={"writable": [str(run_log)]})
    project.write_file("data/input.csv", "a\n")
    project.write_file("app.db", "a\n")
    project.write_file("read.sh", "cat data/input.csv >/dev/null\n")
    project.write_file("report.py", "data = 1\nopen('report.txt', 'w').write(data)\n")
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    await merge_fixture.open_worktree(files={"read.sh": "cat data/input.csv", "report.py": "", "new.txt": ""})
    await merge_fixture.merge_task(check=f"echo run >> {run_log} && sh read.sh && test -e new.txt")
    assert run_log.read_text() == "run\n"


async def test_a_module_is_stale_if_an_input_of_its_generated_source_changes(project, open_merge_fixture):
    project.write_file("Makefile", "table.c: table.yaml\n\tpython emit.py > $@\nlint:\n\truff check app.py\n")
    project.write_file("tools/render.py", "open('codes.h', 'w').write(open('codes.json').read())\n")
    project.write_file("setup.py", "sources = ['native.c']\nopen('version', 'w').write('app.json')\n")
    for path in ("table.yaml", "emit.py", "codes.json", "app.py", "app.json", "native.c", "native.so"):
        project.write_file(path, "")
    merge_fixture, check = await open_merge_fixture(), "test -e native.so"
    for index, path in enumerate(("table.yaml", "emit.py", "codes.json", "tools/render.py")):
        assert "without native.so" in await get_failure(merge_fixture, {path: "#"}, check, f"task_{index}")
    await merge_fixture.open_worktree("task_4", {"app.py": "#", "app.json": "{}"})
    await merge_fixture.merge_task("task_4", check)
    project.write_file("codes.json", "{}")
    assert "without native.so" in await get_failure(merge_fixture, {"app.py": "##"}, check, "task_5")


@pytest.mark.parametrize("settings", [{}, {"worktrees": {"setup": "true"}}], ids=["mount", "overlay"])
async def test_an_editable_install_with_an_import_redirect(project, open_merge_fixture, settings):
    """As in scikit-build-core, a finder ahead of `sys.path` maps each module to a file."""
    require_program("gcc")
    require_program("bwrap")
    project.write_settings(**settings)
    project.write_file("native.c", NATIVE_SOURCE)
    source = project.write_file("src/shop/__init__.py", "")
    venv.create(project.root / ".venv", symlinks=True)
    site = next(project.root.glob(".venv/lib/*/site-packages"))
    finder = f"""import importlib.util, os, sys
FILES = {{'shop': '{source}', 'shop.native': 'shop/native.so'}}
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name in FILES:
            return importlib.util.spec_from_file_location(name, os.path.join(os.path.dirname(__file__), FILES[name]))
sys.meta_path.insert(0, Finder())
"""
    metadata = {"url": project.root.as_uri(), "dir_info": {"editable": True}}
    project.write_file(site / "_editable_skbc_shop.py", finder)
    project.write_file(site / "_editable_skbc_shop.pth", f"import _editable_skbc_shop\n{project.root}/src\n")
    project.write_file(site / "shop-1.dist-info/RECORD", "_editable_skbc_shop.py,,\nshop/native.so,,\n")
    project.write_file(site / "shop-1.dist-info/direct_url.json", json.dumps(metadata))
    (site / "shop").mkdir()
    subprocess.run(f"{COMPILE_COMMAND} {site}/shop/native.so", shell=True, cwd=project.root, check=True)
    merge_fixture, check = await open_merge_fixture(mode="auto", interactive=False), "python -c 'import shop.native'"
    assert "SyntaxError" in await get_failure(merge_fixture, {"src/shop/__init__.py": "("}, check)
    await merge_fixture.open_worktree(files={"src/shop/__init__.py": "VALUE = 1\n"})
    await merge_fixture.merge_task(check=check)
    failure = await get_failure(merge_fixture, {"native.c": "broken"}, check, "task_2")
    assert "was not built from these sources" in failure


async def test_data_that_an_earlier_run_of_the_check_generated(project, open_merge_fixture):
    project.write_file("generate.sh", "if sh enabled.sh; then mkdir -p data; echo x > data/result; fi")
    project.write_file("enabled.sh", "true")
    project.write_file("data/result", "x\n")
    merge_fixture, check = await open_merge_fixture(), "sh generate.sh && test -s data/result"
    await merge_fixture.open_worktree(files={"new.txt": ""})
    await merge_fixture.merge_task(check=check)
    assert "no longer creates" in await get_failure(merge_fixture, {"enabled.sh": "false"}, check, "task_2")


@pytest.mark.parametrize(
    "broken_files",
    [{"tools/rows.py": "ROWS = []\n"}, {"tools/limits.json": "0\n"}, {"tools/run.py": "import generate\n"}],
    ids=["import", "input", "caller"],
)
async def test_data_whose_generator_is_broken_indirectly(project, open_merge_fixture, broken_files):
    files = {
        "run.py": "import generate\ngenerate.main()\n",
        "generate.py": GENERATOR_SOURCE,
        "paths.py": "OUTPUT = 'data/result'\n",
        "rows.py": "ROWS = ['x'] * int(open('tools/limits.json').read())\n",
        "limits.json": "1\n",
    }
    for name, text in files.items():
        project.write_file(f"tools/{name}", text)
    project.write_file("verify.sh", "test -s data/result")
    project.write_file("data/result", "x\n")
    merge_fixture, check = await open_merge_fixture(), "python3 -B tools/run.py && sh verify.sh"
    assert "no longer creates data/result" in await get_failure(merge_fixture, broken_files, check)
    await merge_fixture.open_worktree("task_2", {"tools/limits.json": "2\n"})
    await merge_fixture.merge_task("task_2", check)


async def test_a_module_is_stale_if_its_generator_imports_or_finds_a_changed_file(project, open_merge_fixture):
    generator = "import glob, json\nfrom shop import codes\nopen('codes.h', 'w').write(glob.glob('specs/*.txt'))\n"
    project.write_file("tools/render.py", generator)
    project.write_file("shop/__init__.py", "from shop import api\n")
    project.write_file("shop/codes.py", "from .base import FIRST\n")
    project.write_file("shop/export.py", "from shop import api\nopen('report.h', 'w').write('')\n")
    for path in ("shop/base.py", "shop/api.py", "shop/json.py", "specs/a.txt", "notes.txt", "native.c", "native.so"):
        project.write_file(path, "")
    merge_fixture, check = await open_merge_fixture(), "test -e native.so"
    for index, path in enumerate(("shop/base.py", "specs/a.txt", "specs/new.txt")):
        assert "without native.so" in await get_failure(merge_fixture, {path: "#"}, check, f"task_{index}")
    await merge_fixture.open_worktree("task_4", dict.fromkeys(("shop/api.py", "shop/json.py", "notes.txt"), "#"))
    await merge_fixture.merge_task("task_4", check)
