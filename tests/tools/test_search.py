"""glob and grep match git's ignore rules, return the same results on every backend, and expose no secrets."""

import fnmatch
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_tui.core.host.local.search import globs, walker
from tests.support.requirements import require_program
from tests.tools.conftest import ToolCaller

FILE_TREE = {
    ".gitignore": "\ufeff# built\r\n*.log\r\n!keep.log\r\nbuild/\r\n/top.txt\r\ndocs/**/draft*\r\n",
    ".github/ci.yml": "needle\n",
    "a.py": "no\nneedle = 1\n",
    "app/[id]/page.tsx": "Needle\n",
    "blob.bin": "\0needle\n",
    "build/out.py": "needle\n",
    "docs/x/draft.md": "needle\n",
    "keep.log": "needle\r\n",
    "run.log": "needle\n",
    "src/.gitignore": "gen_*\n",
    "src/gen_a.py": "needle\n",
    "src/top.txt": "é needle\n",
    "src/with space:中.py": "x" * 1_200_000 + "needle" + "y" * 300_000,
    "top.txt": "needle\n",
}


@pytest.fixture
def file_tree(project):
    for name, content in FILE_TREE.items():
        project.write_file(name, content)
    os.mkfifo(project.root / "pipe")
    (project.home / "outside.py").write_text("needle\n")
    (project.root / "out").symlink_to(project.home)


@pytest.mark.slow
@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize("program", ["rg", "git", "python"])
async def test_every_backend_returns_the_same_matches(project, file_tree, program, is_repository, monkeypatch):
    if is_repository:
        project.commit_all()
    (directory := project.home / "bin").mkdir()
    if program != "python":
        require_program(program)
        (directory / program).symlink_to(shutil.which(program))
    monkeypatch.setattr("harness_tui.core.host.local.search.grep.BUNDLED_RG", Path(sys.prefix, "none"))
    project.extra_env["PATH"] = str(directory)
    tool_caller = ToolCaller(project, await project.open_engine())

    async def run_grep(pattern, **args):
        return (await tool_caller("grep", pattern=pattern, **args)).text.split("\n")

    assert await run_grep("needle") == [
        ".github/ci.yml:1:needle",
        "a.py:2:needle = 1",
        "keep.log:1:needle",
        "src/top.txt:1:é needle",
        f"src/with space:中.py:1:…{'x' * 99}needle{'y' * 195}…",
    ]
    assert await run_grep(r"(?i)^NEEDLE$", glob="*.{log,tsx}") == ["app/[id]/page.tsx:1:Needle", "keep.log:1:needle"]
    assert await run_grep("needle", path="src", glob="*.txt") == ["src/top.txt:1:é needle"]
    assert await run_grep("(?i)needle", path="app/[id]", glob="*.tsx !*.py") == ["app/[id]/page.tsx:1:Needle"]
    assert await run_grep(r"^. \w+", path="src") == ["src/top.txt:1:é needle"]
    if is_repository:
        assert await run_grep("needle", path="build") == ["build/out.py:1:needle"]
        assert await run_grep("needle", path="run.log") == ["run.log:1:needle"]
        assert await run_grep(r"(?<=needle )=") == ["a.py:2:needle = 1"]
        assert "not a valid regular expression" in (await run_grep("--needle("))[0]


async def test_the_listing_is_what_git_lists(project, file_tree):
    project.run_git("init", "-q")
    project.write_file(".git/info/exclude", "a.py\n")
    (project.home / ".gitconfig").write_text("[core]\n\texcludesFile = ~/ignored\n")
    (project.home / "ignored").write_text("*.bin\n")
    found = await walker.find_paths(project.root, project.load_config().paths)
    git_paths = project.run_git("ls-files", "-zo", "--exclude-standard").strip("\0").split("\0")
    assert {path for path in found.paths if path[-1] != "/"} == {*git_paths, "pipe"} - {"out"}


async def test_glob(tool_caller, project, file_tree):
    for pattern, expected in {
        "**/*.py": "a.py\nsrc/with space:中.py",
        "*.py": "a.py",
        "./src/*.{txt,md}": "src/top.txt",
        "app/[id]/*": "app/[id]/page.tsx",
        "app/*": "app/[id]/",
        "app/**": "app/[id]/page.tsx",
        "build/**/*.py": "build/out.py",
        "a.py": "a.py",
        f"{project.root}/.git*/*.yml": f"{project.root}/.github/ci.yml",
    }.items():
        assert (await tool_caller("glob", pattern=pattern)).text == expected
    assert (await tool_caller("glob", pattern="page.tsx")).text.endswith("]\napp/[id]/page.tsx")
    for pattern in ("*.rs", "nowhere/*", "*a" * 200 + "b"):
        assert (await tool_caller("glob", pattern=pattern)).text.startswith("No files match")
    assert (await tool_caller("glob", pattern="{a,b}" * 30)).error_code == "limit_exceeded"


async def test_context_lines_come_once_and_in_order(tool_caller, project):
    project.write_file("a.txt", "hit\r\nb\r\nhit\r\nd\r\ne\r\nf\r\ng\r\nh\r\nhit")
    found = await tool_caller("grep", pattern="hit", context=2)
    assert (
        found.text.replace("\n", " ")
        == "a.txt:1:hit a.txt-2-b a.txt:3:hit a.txt-4-d a.txt-5-e -- a.txt-7-g a.txt-8-h a.txt:9:hit"
    )


async def test_a_listing_is_sorted_so_it_can_stop_early(project, file_tree):
    project.write_file("src-old/a", "")
    project.write_file("src.txt", "")
    all_paths = (await walker.find_paths(project.root, project.load_config().paths)).paths
    partial_listing = await walker.find_paths(project.root, project.load_config().paths, max_results=9)
    assert (all_paths, partial_listing.paths, partial_listing.is_complete) == (sorted(all_paths), all_paths[:9], False)


async def test_results_are_bounded(tool_caller, project):
    os.mkfifo(project.root / "pipe")
    for number in range(400):
        project.write_file(f"{number}.txt", "needle\n" * 100)
    assert "The first 300 of 400 files" in (await tool_caller("glob", pattern="*.txt")).text
    assert "stopped at 10,000 matches" in (await tool_caller("grep", pattern="needle")).text
    assert (await tool_caller("grep", pattern="x", path="pipe")).error_code == "unsupported_file"


async def test_search_results_exclude_unreadable_files(project, file_tree):
    project.write_settings(permissions={"deny": ["Read(private/**)"]})
    project.write_file("private/plan.py", "needle\n")
    project.write_file("private/a\nb.py", "needle PASSWORD\n")
    project.write_file(".env", "PASSWORD=needle\n")
    (project.root / "alias.py").symlink_to("private/plan.py")
    tool_caller = ToolCaller(project, await project.open_engine(mode="auto", interactive=False))
    text = (await tool_caller("grep", pattern="needle")).text + (await tool_caller("glob", pattern="**/*.py")).text
    assert "a.py" in text
    assert not any(word in text for word in ("private", "alias", "PASSWORD", "outside"))
    for path in ("out", "..", ".env", "alias.py"):
        assert (await tool_caller("grep", pattern="needle", path=path)).summary == "denied"
    for pattern in ("out/*", "../home/*.py"):
        assert (await tool_caller("glob", pattern=pattern)).summary == "denied"


@given(
    st.lists(st.sampled_from([*"ab*?.", "[ab]", "[!a]", "[a-c]"]), min_size=1).map("".join), st.text("abc.", min_size=1)
)
def test_a_name_matches_as_in_fnmatch(pattern, name):
    assert bool(globs.compile_globs([pattern]).fullmatch(name)) == fnmatch.fnmatchcase(name, pattern)
