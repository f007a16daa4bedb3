"""Which installs a landing calls for, and until when they are pending."""

import os
import random

import pytest

from harness_tui.core.host.local.installed_packages import has_requirement
from harness_tui.core.worktrees.dependencies.commands import list_installers
from harness_tui.core.worktrees.dependencies.manifests import list_required_installs, parse_requirements
from harness_tui.core.worktrees.dependencies.pending import PendingInstalls
from harness_tui.core.worktrees.manager import WorktreeManager
from harness_tui.core.worktrees.store import MergeRecord

MANIFEST = '{"dependencies": {"a": "1"}}'
LANDED_NS = 10**18


async def open_workspace(project, files):
    for name, text in files.items():
        project.write_file(name, text)
    project.commit_all()
    worktrees = (await project.open_engine()).session.part(WorktreeManager)
    return worktrees, await worktrees.get_workspace()


async def change_file(project, workspace, name, content):
    """Return the workspace's trees before and after the change."""
    old_tree = await workspace.snapshots.take_snapshot()
    project.write_file(name, content)
    return old_tree, await workspace.snapshots.take_snapshot()


async def test_only_a_new_requirement_calls_for_an_install(project):
    files = {"package.json": MANIFEST, "web/pnpm-lock.yaml": "", "api/.venv/pyvenv.cfg": "", "api/.venv/bin/pip": ""}
    _, workspace = await open_workspace(project, {".gitignore": ".venv\n", **files})
    pip = ".venv/bin/python -m pip install"
    for name, content, expected in [
        ("package.json", '{"scripts": {"test": "x"}, "dependencies": {"a": "1"}}', []),
        ("package.json", '\ufeff{"devDependencies": {"a": "2"}}\r\n', [("", "npm install")]),
        ("package.json", "{", []),
        ("web/packages/ui/package.json", MANIFEST, [("web", "pnpm install")]),
        ("tests/fixtures/package.json", MANIFEST, []),
        ("api/pyproject.toml", "[tool.ruff]\nline-length = 1\n", []),
        ("api/pyproject.toml", '[project]\ndependencies = ["a>=1", "--user"]', [("api", f"{pip} 'a>=1'")]),
        ("api/requirements/dev.txt", "a\r\n".encode("utf-16"), [("api", f"{pip} -r requirements/dev.txt")]),
        ("api/docs/requirements.txt", "sphinx\n", []),
        ("requirements.txt", "a\n", []),
        ("go.mod", "require a v1\n", []),
    ]:
        trees = await change_file(project, workspace, name, content)
        installs = await list_required_installs(workspace.git, project.root, *trees)
        assert [(each.directory, each.checkout_command) for each in installs] == expected, (name, content)


async def test_an_install_is_pending_until_it_succeeds_or_the_user_installs(project, tmp_path):
    worktrees, workspace = await open_workspace(project, {".gitignore": "node_modules\n"})
    record = MergeRecord(
        "task_1",
        "main",
        *await change_file(project, workspace, "package.json", MANIFEST),
        ("package.json",),
        "",
        landed_ns=LANDED_NS,
    )
    worktrees.records.set_merge_state(worktrees.records.begin_merge(record), "landed", record)
    pending = PendingInstalls(worktrees, tmp_path / "installs.json")

    def write_state_file(offset_ns):
        os.utime(project.write_file("node_modules/.package-lock.json", ""), ns=(0, LANDED_NS + offset_ns))

    def fail_install():
        with pending.track_install(project.root, install):
            write_state_file(10**9)
            raise OSError

    write_state_file(-(10**9))
    (install,) = await pending.list_pending()
    with pytest.raises(OSError):
        fail_install()
    assert await pending.list_pending() == {install: "task_1"}
    write_state_file(2 * 10**9)
    assert await pending.list_pending(), "the user's install did not add the package"
    project.write_file("node_modules/a/package.json", "{}")
    assert not await pending.list_pending()
    assert await pending.list_pending(as_of_ns=LANDED_NS)
    write_state_file(-(10**9))
    pending = PendingInstalls(worktrees, tmp_path / "other.json")
    with pending.track_install(project.root, install):
        assert await pending.list_pending()
    assert not await PendingInstalls(worktrees, tmp_path / "other.json").list_pending()


@pytest.mark.parametrize(
    ("requirement", "is_pending"),
    [
        ("other", True),
        ("My.Package[extra] >= 1.10", True),
        ("my-package==1.8", True),
        ("My.Package[extra] >= 1.2  # a comment", False),
        ("my-package==1.9.*", False),
        ("my-package==1.9", False),
        ("other; sys_platform == 'win32'", False),
        ("-e .", False),
        ("https://files.test/other.whl", False),
    ],
)
def test_a_python_requirement_is_compared_with_the_installed_version(tmp_path, requirement, is_pending):
    (tmp_path / ".venv/lib/python3.11/site-packages/my_package-1.9.0.dist-info").mkdir(parents=True)
    assert has_requirement(tmp_path / ".venv", tmp_path / "requirements.txt", requirement) != is_pending


def test_a_damaged_manifest_never_raises():
    generator = random.Random(17)
    tokens = ["{", "}", "[", "]", ":", ",", "=", "1", "\n", '"packages"', '"dependencies"', "[project]", "dependencies"]
    for _ in range(3000):
        content = "".join(generator.choices(tokens, k=generator.randint(0, 7))).encode()
        for name in ("package.json", "package-lock.json", "pyproject.toml"):
            assert all(isinstance(each, str) for each in parse_requirements(name, content))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd web && npm --silent i -D a", {"npm"}),
        ("bash -c 'pnpm --filter ui add a' && yarn", {"pnpm", "yarn"}),
        ("uv pip install a", {"uv"}),
        ("npm test; uv run pytest; echo npm install", set()),
        ("npm install --package-lock-only", set()),
    ],
)
def test_installs_are_recognised(command, expected):
    assert list_installers(command) == expected
