"""A check reads the user's ignored files without changing them, and stale output cannot make it pass."""

import pytest

from tests.merge.conftest import read_file_tree
from tests.support.errors import raises_code
from tests.support.requirements import require_program


@pytest.fixture(autouse=True)
def _create_sample_project(project):
    project.write_file("app.py", "VALUE = 1\n")
    project.write_file(".gitignore", "*.db\ndata\nnode_modules/\nbuild/\npublic/\ngenerated/\nvendor/\nlocal_*.py\n")
    project.commit_all()


@pytest.mark.parametrize("mode", ["auto", "bypass", "no sandbox"])
async def test_a_check_writes_only_to_its_own_view_of_data_and_dependencies(project, open_merge_fixture, mode):
    require_program("bwrap")
    project.write_settings(sandbox={"enabled": mode != "no sandbox"})
    project.write_file("big.db", b"0" * 6_000_000)
    project.write_file("data/large.csv", b"0" * 6_000_000)
    project.write_file("node_modules/dependency/index.js", "original\n")
    project.write_file(
        "check.sh",
        "set -e; for file in big.db data/large.csv node_modules/dependency/index.js; do\n"
        f"test -s $file; echo changed > $file; echo changed > {project.root}/$file; done\n"
        "rm -r big.db node_modules data\n",
    )
    before = read_file_tree(project.root)
    merge_fixture = await open_merge_fixture(mode="auto" if mode == "auto" else "bypass", interactive=False)
    await merge_fixture.open_worktree()
    try:
        await merge_fixture.merge_task(check="sh check.sh")
    finally:
        assert read_file_tree(project.root) == before


async def test_only_rewrites_of_the_tasks_own_files_land(project, open_merge_fixture):
    project.write_file("todos.json", "user data\n")
    project.write_file("exports/untracked.csv", "user data\n")
    before = read_file_tree(project.root)
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(files={"new.txt": "new\n", "fixture.txt": "kept\n"})
    result = await merge_fixture.merge_task(check="echo formatted | tee new.txt todos.json; rm -r exports fixture.txt")
    assert read_file_tree(project.root) == before | {
        "new.txt": (b"formatted\n", False),
        "fixture.txt": (b"kept\n", False),
    }
    assert "todos.json" in result.summary


@pytest.mark.campaign
async def test_a_build_cache_keeps_objects_but_no_executable(project, open_merge_fixture):
    require_program("cmake")
    template = "cmake_minimum_required(VERSION 3.10)\nproject(x C)\nadd_executable({} main.c)\n"
    project.write_file("CMakeLists.txt", template.format("app"))
    project.write_file("main.c", "int main() { return 0; }\n")
    check = "cmake -S . -B build && cmake --build build && ./build/app"
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree()
    await merge_fixture.merge_task(check=check)
    await merge_fixture.open_worktree("task_2")
    with raises_code("check_failed", match="Linking") as failure:
        await merge_fixture.merge_task("task_2", f"{check} && false")
    assert "Building C object" not in str(failure.value)
    await merge_fixture.open_worktree("task_2", {"CMakeLists.txt": template.format("misspelled")})
    with raises_code("check_failed", match="status 127"):
        await merge_fixture.merge_task("task_2", check)


@pytest.mark.slow
async def test_commit_ranges_and_pipelines_of_recipes_detect_a_broken_file(project, open_merge_fixture):
    require_program("make")
    project.write_file("Makefile", "test:\n\t-false | cat\n\t@sh new.sh 2>&1 | tail -5\n")
    checks = [f"git diff --name-only {revisions} | xargs -rn1 sh -n" for revisions in ("main...HEAD", "HEAD~1 HEAD")]
    project.commit_all()
    merge_fixture = await open_merge_fixture()
    await merge_fixture.open_worktree(files={"new.sh": "(\n"})
    for check in (*checks, "make test"):
        with raises_code("check_failed", match="(?i)syntax error"):
            await merge_fixture.merge_task(check=check)
    await merge_fixture.open_worktree(files={"new.sh": "true\n"})
    assert (await merge_fixture.merge_task(check="make test && git diff --exit-code")).files == ("new.sh",)
