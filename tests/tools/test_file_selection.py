"""`grep`'s `glob` argument selects the files that the `glob` tool lists, on every search backend."""

import random
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.model_server import Call, Reply
from tests.support.project import call_tool
from tests.support.requirements import require_program

DIRECTORIES = ["[locale]", "e", "(shop)", "[...slug]", "[[...all]]", "{a,b}", "a", "x y", "src", "@modal"]
FILES = ["page.tsx", "[id].tsx", "i.tsx", "a,b.ts"]
WILDCARDS = ["*", "**", "{e,[locale]}", "{(shop),[...slug]}", "[a-e]"]


def list_paths(result):
    return [] if result.startswith("No ") else [line.removesuffix(":1:needle") for line in result.split("\n")]


def test_grep_takes_a_bracketed_directory_literally(project):
    for name in ("src/app/[locale]/page.tsx", "src/app/e/page.tsx"):
        project.write_file(name, "needle\n")
    project.set_replies(call_tool("grep", pattern="needle", glob="src/app/[locale]/**"))
    project.run_cli("-p", "Go")
    assert project.results == ["src/app/[locale]/page.tsx:1:needle"]


@pytest.mark.parametrize("program", ["rg", "git", "python"])
@pytest.mark.slow
async def test_grep_and_glob_select_the_same_files(project, program, monkeypatch):
    generator = random.Random(program)
    paths = [["src", *generator.choices(DIRECTORIES, k=generator.randint(1, 2)), name] for name in FILES * 8]
    for parts in [*paths, ["build", "[id]", "page.tsx"]]:
        project.write_file("/".join(parts), "needle\n")
    project.write_file(".gitignore", "build/\n")
    project.commit_all()
    (bin_directory := project.home / "bin").mkdir()
    if program != "python":
        require_program(program)
        (bin_directory / program).symlink_to(shutil.which(program))
    monkeypatch.setattr("harness_tui.core.host.local.search.grep.BUNDLED_RG", Path(sys.prefix, "none"))
    project.extra_env["PATH"] = str(bin_directory)
    patterns = ["build/**", "**/[id].tsx", "src/**/[locale]/**", "src/**/[[...all]]/**"]
    for parts in generator.sample(paths, 4 if program == "python" else 24):
        directories = [generator.choice([part, part, generator.choice(WILDCARDS)]) for part in parts[:-1]]
        patterns.append("/".join([*directories, generator.choice([parts[-1], "**", "*.{ts,tsx}"])]))
    pairs = [(Call("glob", {"pattern": each}), Call("grep", {"pattern": "needle", "glob": each})) for each in patterns]
    project.set_replies(Reply(calls=[each for pair in pairs for each in pair]))
    await (await project.open_engine()).run_turn()
    selections = list(map(list_paths, project.results))
    for pattern, glob_paths, grep_paths in zip(patterns, selections[::2], selections[1::2], strict=True):
        assert sorted(glob_paths) == sorted(grep_paths), pattern
    assert all(selections[:4]) and sum(map(bool, selections)) > len(patterns)
