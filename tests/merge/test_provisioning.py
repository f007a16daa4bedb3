"""A worktree runs its own code, so a broken change fails its check."""

import json
import os
import subprocess
import sys
import venv

import pytest

from harness_tui.core.errors import HarnessError
from tests.merge.conftest import read_file_tree
from tests.support.errors import raises_code
from tests.support.requirements import require_program

pytestmark = pytest.mark.slow

VALID_SOURCE, BROKEN_SOURCE = (
    "def main():\n    return 0\n",
    "def main():\n    raise SystemExit('the worktree is broken')\n",
)
FINDER_TEMPLATE = """\
import sys
from importlib.util import spec_from_file_location
MAPPING: dict[str, str] = {mapping!r}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None
def install():
    sys.meta_path.append(Finder)
"""


def install_editable(project, environment, style):
    """Create the files of an editable install, as pip and uv do for the build backend `style`."""
    venv.create(environment, symlinks=True)
    packages, source = next(environment.glob("lib/*/site-packages")), project.root / "src"
    (packages / "dependency.py").write_text("")
    if style == "finder":
        (packages / "__editable___app_1_finder.py").write_text(
            FINDER_TEMPLATE.format(mapping={"app": str(source / "app")})
        )
        (packages / "__editable__.app-1.pth").write_text("import __editable___app_1_finder as f; f.install()")
    elif style == "links":
        links = project.root / "build/__editable__.app-1-py3-none-any"
        (links / "app").mkdir(parents=True)
        (links / "app/__init__.py").symlink_to(source / "app/__init__.py")
        (packages / "__editable__.app-1.pth").write_text(f"{links}\n")
    else:
        (packages / "_app.pth").write_text(str(source))
    script = environment / "bin/app"
    script.write_text(f"#!{environment}/bin/python\nimport dependency, sys\nfrom app import main\nsys.exit(main())\n")
    script.chmod(0o755)


async def assert_worktree_code_runs(merge_fixture, source, valid_source, broken_source, checks):
    worktree = await merge_fixture.open_worktree(files={source: broken_source})
    for check in checks:
        with pytest.raises(HarnessError, match="the worktree is broken"):
            await merge_fixture.merge_task(check=check)
    (worktree / source).unlink()
    merge_fixture.project.run_git("-C", str(worktree), "clean", "-fdx")
    with raises_code("check_failed"):
        await merge_fixture.merge_task(check=checks[0])
    (worktree / source).write_text(f"\n{valid_source}")
    assert (await merge_fixture.merge_task(check=" && ".join(checks))).summary.endswith("passed, 1 file landed")
    assert "saved" not in (await merge_fixture.wait_for_event("removed")).text


@pytest.mark.parametrize(
    ("style", "environment_path", "activated", "mode"),
    [
        ("path", "project/.venv", False, "auto"),
        ("finder", "project/venv", True, "bypass"),
        ("links", "project/.venv", False, "bypass"),
        pytest.param("path", "home/env", True, "bypass", marks=pytest.mark.campaign),
        ("finder", "home/env", True, "bypass"),
    ],
)
async def test_an_editable_python_project(project, open_merge_fixture, style, environment_path, activated, mode):
    if mode == "auto":
        require_program("bwrap")
    project.write_file("src/app/__init__.py", VALID_SOURCE)
    project.write_file(".gitignore", "build/\n")
    project.commit_all()
    environment = project.root.parent / environment_path
    install_editable(project, environment, style)
    if activated:
        project.extra_env = {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{os.environ['PATH']}"}
    checks = ["app", "python -c 'import app, dependency; app.main()'"]
    checks.append(f"{environment}/bin/app")
    if environment_path.startswith("project"):
        checks.append(f"(. {environment.name}/bin/activate && app)")
    installed = read_file_tree(environment / "bin")
    merge_fixture = await open_merge_fixture(mode=mode, interactive=False)
    await assert_worktree_code_runs(merge_fixture, "src/app/__init__.py", VALID_SOURCE, BROKEN_SOURCE, checks)
    await merge_fixture.driver.close()
    assert read_file_tree(environment / "bin") == installed


@pytest.mark.live
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("backend", ["setuptools.build_meta", "hatchling.build", "flit_core.buildapi"])
@pytest.mark.parametrize("source", ["src/app", "app"])
async def test_a_real_editable_install(project, open_merge_fixture, installer, backend, source):
    project.write_file(f"{source}/__init__.py", VALID_SOURCE)
    project.write_file(
        "pyproject.toml",
        f'[build-system]\nrequires = ["{backend.partition(".")[0]}"]\nbuild-backend = "{backend}"\n'
        '[project]\nname = "app"\nversion = "1"\ndescription = "x"\n[project.scripts]\napp = "app:main"\n',
    )
    checks = ["app", ".venv/bin/app"]
    if installer == "uv":
        require_program("uv")
        subprocess.run(["uv", "sync", "-q", "--python", sys.executable], cwd=project.root, check=True)
        checks.append("uv run --offline --no-cache app")
    else:
        venv.create(project.root / ".venv", with_pip=True)
        subprocess.run([".venv/bin/pip", "install", "-qe", "."], cwd=project.root, check=True)
    project.write_file(".gitignore", ".venv\n*.egg-info\n")
    project.commit_all()
    await assert_worktree_code_runs(
        await open_merge_fixture(), f"{source}/__init__.py", VALID_SOURCE, BROKEN_SOURCE, checks
    )


async def test_an_npm_workspace(project, open_merge_fixture):
    require_program("node")
    require_program("bwrap")
    valid_source, broken_source = "module.exports = 1\n", "throw new Error('the worktree is broken')\n"
    project.write_file(".gitignore", "node_modules/\n")
    project.write_file("package.json", json.dumps({"workspaces": ["packages/*"]}))
    project.write_file("packages/lib/index.js", valid_source)
    project.write_file("packages/lib/cli.js", "#!/usr/bin/env node\nrequire('./index.js')\n").chmod(0o755)
    project.write_file("packages/app/test.js", "require('outside'); require('nested'); require('@ours/lib')\n")
    project.commit_all()
    project.write_file("node_modules/outside/index.js", "")
    project.write_file("packages/app/node_modules/nested/index.js", "require('outside')\n")
    project.write_file("node_modules/plugin/package.json", json.dumps({"peerDependencies": {"@ours/lib": "*"}}))
    project.write_file("node_modules/plugin/index.js", "require('@ours/lib')\n")
    for link, target in (("@ours/lib", "../../packages/lib"), (".bin/lib", "../@ours/lib/cli.js")):
        (project.root / "node_modules" / link).parent.mkdir()
        (project.root / "node_modules" / link).symlink_to(target)
    installed = read_file_tree(project.root / "node_modules")
    merge_fixture = await open_merge_fixture(mode="auto", interactive=False)
    checks = ["node packages/app/test.js", "node_modules/.bin/lib", "node -e \"require('plugin')\""]
    await assert_worktree_code_runs(merge_fixture, "packages/lib/index.js", valid_source, broken_source, checks)
    await merge_fixture.driver.close()
    assert read_file_tree(project.root / "node_modules") == installed
