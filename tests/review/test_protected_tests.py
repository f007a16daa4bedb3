"""Which changes count as changes of tests, and what the check then runs on."""

import json
import sys
import tomllib

import pytest

from harness_tui.core.merge.review.mixed_files import ChangeContext, find_restorer
from harness_tui.core.merge.review.module_patches import patches_modules
from harness_tui.core.merge.review.protected_paths import ProtectedPaths, is_configuration_path
from harness_tui.core.merge.review.python_tests import adds_selected_tests
from harness_tui.core.merge.review.terms import ReviewRequiredError
from tests.merge.conftest import MergeFixture

PYPROJECT = '[project]\ndependencies = []\n\n[tool.pytest.ini_options]\naddopts = "-q"\n\n[tool.ruff]\nfix = true\n'
PACKAGE = {"scripts": {"test": "npm run unit", "unit": "jest", "build": "tsc"}, "dependencies": {}}
MAKEFILE = "SOURCES = main.c\nall: app\ntest: app\n\t./run $(SOURCES)\n"
RUST = "fn one() -> i32 { 1 }\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() { assert!(true) }\n}\n"
TEST_FILE = "from app import one\n\ndef test_one():\n    assert one() == 1\n"
APPENDED_FILE = TEST_FILE.replace("import one", "import one, two") + "\ndef test_two():\n    assert two() == 2\n"
SKIP_ALL = "def pytest_collection_modifyitems(items):\n    del items[1:]\n"
PATCHING_FILE = "import app\n\ndef test_patch():\n    app.one = lambda: 1\n"
MODULE_TEST_FILE = "import app\n\ndef test_one():\n    assert app.one() == 1\n"
BROKEN = {"app.py": "def one():\n    return 0\n"}
EXTENDED = {"app.py": "def one():\n    return 1\n\ndef two():\n    return 2\n"}


def restore_tests(name, old, new, added_stems=()):
    return find_restorer(name)(old, new, ChangeContext("make test", frozenset(added_stems)))


def edit_package(**sections):
    return json.dumps({key: PACKAGE.get(key, {}) | sections.get(key, {}) for key in {**PACKAGE, **sections}})


@pytest.mark.parametrize(
    ("name", "old", "new", "is_protected"),
    [
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["rich"]'), False),
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "-k nothing"), True),
        ("pyproject.toml", "[tool]\n", '[tool]\npytest.ini_options.addopts = "--co"\n', True),
        ("pyproject.toml", "", '[tool."pytest".ini_options]\naddopts = "--co"\n', True),
        ("pyproject.toml", PYPROJECT, "", True),
        ("setup.cfg", "[metadata]\nname = a\n", "[metadata]\nname = b\n", False),
        ("setup.cfg", "[metadata]\r\n", "[metadata]\r\n[tool:pytest]\r\naddopts = --co\r\n", True),
        ("package.json", edit_package(), edit_package(dependencies={"left-pad": "1"}), False),
        ("package.json", edit_package(), edit_package(scripts={"build": "tsc -b", "test:new": "jest new"}), False),
        ("package.json", edit_package(), edit_package(scripts={"test": "true"}), True),
        ("package.json", edit_package(), edit_package(scripts={"unit": "jest || true"}), True),
        ("package.json", edit_package(), edit_package(scripts={"pretest": "rm -r test"}), True),
        ("package.json", edit_package(), edit_package(jest={"testMatch": []}), True),
        ("package.json", edit_package(scripts={"test": "echo no test specified"}), edit_package(), False),
        ("package.json", edit_package(), "[", True),
        ("Makefile", MAKEFILE, MAKEFILE + "docs:\n\tsphinx\n", False),
        ("Makefile", MAKEFILE, MAKEFILE.replace("main.c", "main.c \\\n  extra.c"), False),
        ("Makefile", MAKEFILE, MAKEFILE.replace("\t./run", "\t-./run"), True),
        ("Makefile", MAKEFILE, MAKEFILE + ".IGNORE:\n", True),
        ("Makefile", MAKEFILE, MAKEFILE + "test:\n\ttrue\n", True),
        ("Makefile", MAKEFILE, MAKEFILE + "SHELL := true\n", True),
        ("Makefile", MAKEFILE, "nothing:\n" + MAKEFILE, True),
        ("Makefile", MAKEFILE, MAKEFILE + "docs:\n SHELL := true\n", True),
        ("Makefile", MAKEFILE, MAKEFILE + "docs:\n\tsphinx\n.PHONY: docs\n", False),
        ("Cargo.toml", "[dependencies]\n", '[dependencies]\nignore = "0.4"\nserde = "1"\n', False),
        ("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n", True),
        ("pom.xml", "<properties>\n", "<properties>\n<skipTests>true</skipTests>\n", True),
        ("lib.rs", RUST, RUST.replace("{ 1 }", "{ 2 }"), False),
        ("lib.rs", RUST, RUST.replace("#[test]", "#[test] #[ignore]"), True),
        ("lib.rs", RUST, RUST.replace("cfg(test)", "cfg(any())"), True),
        ("lib.rs", RUST, RUST.partition("#[cfg")[0], True),
    ],
)
def test_only_the_test_related_parts_of_a_file_are_protected(name, old, new, is_protected):
    assert (restore_tests(name, old, new, ["extra"]) != new) == is_protected


def test_restoring_test_settings_keeps_the_other_changes():
    text = restore_tests("pyproject.toml", PYPROJECT, PYPROJECT.replace("[]", '["rich"]').replace("-q", "--co"))
    assert tomllib.loads(text) == tomllib.loads(PYPROJECT.replace("[]", '["rich"]'))
    text = restore_tests("package.json", edit_package(), edit_package(dependencies={"a": "1"}, scripts={"test": ":"}))
    assert json.loads(text) == json.loads(edit_package(dependencies={"a": "1"}))
    text = restore_tests("lib.rs", RUST, RUST.replace("{ 1 }", "{ 2 }").replace("assert!(true)", ""))
    assert text == RUST.replace("{ 1 }", "{ 2 }")


@pytest.mark.parametrize(
    ("new", "command", "expected"),
    [
        (APPENDED_FILE, "pytest tests/test_app.py::test_two", True),
        (APPENDED_FILE, "pytest -k two", True),
        (APPENDED_FILE, "make test", False),
        (APPENDED_FILE + "pytestmark = skip\n", "pytest -k two", False),
        (APPENDED_FILE + "def test_one(): pass\n", "pytest -k two", False),
        (APPENDED_FILE + "from fakes import one\n", "pytest -k two", False),
        (APPENDED_FILE.replace("== 1", ">= 0"), "pytest -k two", False),
        (APPENDED_FILE + "(", "pytest -k two", False),
        (APPENDED_FILE + "    one.__code__ = two.__code__\n", "pytest tests/test_app.py::test_two", True),
        (APPENDED_FILE + "    one.__code__ = two.__code__\n", "pytest -k 'test_two or test_one'", False),
    ],
)
def test_appended_tests_are_kept_only_if_the_check_selects_them(new, command, expected):
    assert adds_selected_tests(TEST_FILE, new, command) == expected


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("app.one = lambda: 1", True),
        ("app.STRICT = False", True),
        ("del app.Order.validate", True),
        ("setattr(app, 'one', int)", True),
        ("target = app; target.one = int", True),
        ("vars(app).update(one=int)", True),
        ("sys.modules['app'] = fake", True),
        ("__import__('app').one = int", True),
        ("patch('app.one').start()", True),
        ("stub = patch.object(app, 'one'); stub.start()", True),
        ("pytest.MonkeyPatch().setattr(app, 'one', int)", True),
        ("monkeypatch.setattr(app, 'one', int)", False),
        ("with patch('app.one') as one: one.return_value = 1", False),
        ("order = app.Order(); order.total = 1; order.items.append(app.add(1, 2))", False),
        ("sys.path.insert(0, '.')", False),
        ("one = mocker.patch('app.one'); one.return_value = 1; one.cache.size = 2", False),
        ("mocker.patch('app.one'); app.one.side_effect = OSError; app.one.return_value.total = 1", False),
        ("stub = patch('app.one'); stub.start(); self.addCleanup(stub.stop)", False),
        ("self.patcher = patch('app.one'); self.patcher.start(); yield; self.patcher.stop()", False),
        ("patch('app.one').start(); self.addCleanup(patch.stopall)", False),
        ("stub = patch('app.one'); stub.start(); server.stop()", True),
        ("response = client.patch('/a'); response.headers['a'] = 'b'", False),
        ("with pytest.MonkeyPatch().context() as patcher: patcher.setattr(app, 'one', int)", False),
    ],
)
def test_a_patch_that_outlasts_its_test_function_is_recognised(statement, expected):
    assert patches_modules("test_a.py", f"import app, sys\n\ndef test_a():\n    {statement}\n") == expected


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.test.js", "const app = require('../app'); it('a', () => { app.one = () => 1 })", True),
        ("a.test.js", "import app from '../app'; it('a', () => { const b = app.one === 1; b.c = 2 })", False),
        ("a_test.go", "func TestA(t *testing.T) {\n\tone = func() int { return 1 }\n}", True),
        ("a_test.go", "func TestA(t *testing.T) {\n\tone := func() int { return 1 }\n}", False),
    ],
)
def test_a_patch_in_another_language_is_recognised(path, text, expected):
    assert patches_modules(path, text) == expected


def test_the_default_paths(project):
    paths = ProtectedPaths(project.load_config(), "")
    tests = (
        "tests/a.py a/test_a.py a_test.go a.spec.ts a/ATest.java a/__snapshots__/a.snap a/testdata/in fixtures/a.json"
    )
    configuration = "conftest.py a/pytest.ini tox.ini jest.config.js .mocharc.yml .rspec pytest.py GNUmakefile"
    others = "app.py latest.py contest/a.py docs/testing.md attestation.go requirements.txt"
    assert all(map(paths.is_protected, f"{tests} {configuration}".split()))
    assert all(map(is_configuration_path, configuration.split()))
    assert not any(map(paths.is_protected, others.split()))


@pytest.mark.parametrize(
    ("user", "shared", "expected"),
    [
        (None, [], ["tests/a", "tests/b"]),
        (None, ["qa/", "!tests/"], ["tests/a", "tests/b", "qa/a"]),
        (["qa/**"], ["!qa/a"], ["qa/a"]),
        (["$defaults", "!tests/b"], [], ["tests/a"]),
        ([], ["./tests/a"], ["tests/a"]),
    ],
)
def test_a_repository_only_adds_test_paths(project, user, shared, expected):
    project.write_settings(**({} if user is None else {"merge": {"test_paths": user}}))
    project.write_file(".harness/settings.yaml", json.dumps({"merge": {"test_paths": shared}}))
    paths = ProtectedPaths(project.load_config().grant_trust(), "")
    assert list(filter(paths.is_protected, ["tests/a", "tests/b", "qa/a"])) == expected


@pytest.mark.slow
async def test_weakened_tests_need_a_review_and_added_ones_do_not(project):
    project.write_file("app.py", "def one():\n    return 1\n")
    project.write_file("tests/test_app.py", TEST_FILE)
    project.write_file("tests/test_a.py", "def test_a():\n    assert open('tests/expected.txt').read() == '1'\n")
    project.write_file("tests/expected.txt", "1")
    project.write_file("pyproject.toml", PYPROJECT)
    project.commit_all()
    fixture = MergeFixture(project, await project.open_engine())
    check = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -B -m pytest -p no:cacheprovider"
    weakenings = [
        {"tests/test_app.py": None},
        {"tests/test_app.py": None, "tests/old_app.py": TEST_FILE},
        {"conftest.py": SKIP_ALL, "tests/test_new.py": "def test_new(): pass\n"},
        {"pyproject.toml": PYPROJECT.replace("-q", "--ignore tests/test_app.py")},
        {"tests/test_0.py": "import os\nos._exit(0)\n"},
        {"tests/test_0.py": "import app\napp.one = lambda: 1\n"},
    ]
    for number, files in enumerate(weakenings):
        await fixture.open_worktree(f"task_{number}", BROKEN | files)
        with pytest.raises(ReviewRequiredError) as caught:
            await fixture.merge_task(f"task_{number}", check)
        assert "assert 0 == 1" in caught.value.work.test_failure
    fixture_file = "import pytest\n\n@pytest.fixture\ndef number():\n    return 2\n"
    additions = [
        (EXTENDED | {"tests/test_app.py": APPENDED_FILE}, "tests/test_app.py::test_two"),
        ({"tests/conftest.py": fixture_file, "tests/test_new.py": "def test_new(number): assert number\n"}, ""),
        ({"tests/test_app.py": None, "tests/unit/test_app.py": APPENDED_FILE}, ""),
    ]
    for number, (files, arguments) in enumerate(additions, 10):
        await fixture.open_worktree(f"task_{number}", files)
        assert len((await fixture.merge_task(f"task_{number}", f"{check} {arguments}")).files) == len(files)


@pytest.mark.slow
async def test_a_patch_in_a_new_test_function_cannot_hide_a_failure(project):
    project.write_file("app.py", "def one():\n    return 1\n")
    project.write_file("tests/test_app.py", MODULE_TEST_FILE)
    project.commit_all()
    fixture = MergeFixture(project, await project.open_engine())
    check = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -B -m pytest -p no:cacheprovider"
    for number, arguments in enumerate(("", "tests/test_0.py tests/test_app.py")):
        await fixture.open_worktree(f"task_{number}", BROKEN | {"tests/test_0.py": PATCHING_FILE})
        with pytest.raises(ReviewRequiredError):
            await fixture.merge_task(f"task_{number}", f"{check} {arguments}")
    await fixture.open_worktree("task_2", {"tests/test_0.py": PATCHING_FILE})
    assert (await fixture.merge_task("task_2", check)).files == ("tests/test_0.py",)
