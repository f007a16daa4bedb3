"""A script cannot revert some of the user's uncommitted changes to a file."""

import random

import pytest

from harness_tui.core.worktrees.partial_reverts import restore_reverted_lines
from harness_tui.core.worktrees.revert_guard import list_named_patterns
from tests.merge.conftest import NUMBERED_LINES
from tests.merge.test_backups import run_shell, run_tools
from tests.support.errors import raises_code
from tests.support.project import call_tool

COMMITTED = "import os\nlimit = 1\nstart()\nlog('old')\nstop()\n"
UNCOMMITTED = "import os\nlimit = 2\nstart()\nstop()\nreport('a', 1)\nflush()\n"
USER_VERSION = NUMBERED_LINES.replace("line 2\n", "first edit\n").replace("line 18\n", "second edit\n") + "last\n"
REVERT_SCRIPT = "sed -i 's/second edit/line 18/; s/line 10/task/' a.txt"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("limit = 2\n", "limit = 1\n", "limit = 2\n"),
        ("limit = 2\n", "limit = 1\nretries = 3\n", "limit = 2\nretries = 3\n"),
        ("start()\n", "start()\nlog('old')\n", "start()\n"),
        ("flush()\n", "", "flush()\n"),
        ("report('a', 1)\nflush()\n", "task\n", "report('a', 1)\nflush()\ntask\n"),
        ("limit = 2\n", "limit = 3\n", None),
        ("report('a', 1)\n", 'report(\n    "a",\n    1,\n)\n', None),
        ("report('a', 1)\nflush()\n", "summarize('a', 1)\nflush_all()\n", None),
        ("stop()\nreport('a', 1)\nflush()\n", "flush()\nstop()\nreport('a', 1)\n", None),
        ("import os\nlimit = 2\nstart()\n", "", None),
    ],
)
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_reverted_lines_are_restored_and_other_edits_kept(old, new, expected, line_ending):
    edited, restored = (UNCOMMITTED.replace(old, each) for each in (new, expected or new))
    *versions, expected_content = (
        text.replace("\n", line_ending).encode() for text in (COMMITTED, UNCOMMITTED, UNCOMMITTED, edited, restored)
    )
    assert restore_reverted_lines(*versions) == expected_content


@pytest.fixture
async def worktree(project, merge_fixture):
    project.write_file("a.txt", USER_VERSION)
    (project.home / "revert.sh").write_text(REVERT_SCRIPT)
    return await merge_fixture.open_worktree()


async def test_a_scripts_revert_is_undone_and_a_file_tools_stands(project, merge_fixture, worktree):
    read_call = call_tool("read_file", path="a.txt")
    edit_call = call_tool("edit_file", path="a.txt", old_text="first edit", new_text="line 2")
    await run_tools(project, merge_fixture, read_call, edit_call, f"sh {project.home}/revert.sh")
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == USER_VERSION.replace("first edit", "line 2").replace(
        "line 10", "task"
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_background_job", [False, True])
async def test_one_reverted_hunk_does_not_land(project, merge_fixture, worktree, is_background_job):
    if is_background_job:
        run_shell(project, worktree, REVERT_SCRIPT)
        with raises_code("denied", match=r"a\.txt"):
            await merge_fixture.merge_task()
    else:
        await run_tools(project, merge_fixture, f"sh {project.home}/revert.sh")
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == USER_VERSION.replace("line 10", "task")


@pytest.mark.slow
async def test_a_script_may_delete_a_landed_tasks_line_but_not_the_users(project, merge_fixture):
    project.write_file("a.txt", USER_VERSION)
    await merge_fixture.open_worktree("task_2", {"a.txt": USER_VERSION.replace("line 10\n", "line 10\ndebug()\n")})
    await merge_fixture.merge_task("task_2")
    await merge_fixture.open_worktree()
    (project.home / "clean.sh").write_text("sed -i '/debug/d; /last/d' a.txt")
    await run_tools(project, merge_fixture, f"sh {project.home}/clean.sh")
    await merge_fixture.merge_task()
    assert (project.root / "a.txt").read_text() == USER_VERSION


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("perl -ni -e 'print unless /debug/' a.txt", True),
        ("perl -0pi.bak -e 's/debug//' a.txt", True),
        ("perl -Mstrict script.pl a.txt", False),
        ("git checkout -p; perl -pi -e 's/debug//' a.txt", False),
    ],
)
def test_perl_names_the_files_that_it_edits_in_place(tmp_path, command, expected):
    assert (tmp_path / "a.txt" in list_named_patterns(command, tmp_path)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_any_subset_of_reverted_hunks_is_restored(seed):
    rng = random.Random(seed)
    committed = [f"value = {rng.randrange(100)}\n" for _ in range(300)]
    uncommitted = [f"user_{index}()\n" if index % 10 == 0 else line for index, line in enumerate(committed)]
    edited = [rng.choice(pair) for pair in zip(committed, uncommitted, strict=True)]
    old, new, reverted = ("".join(lines).encode() for lines in (committed, uncommitted, edited))
    assert restore_reverted_lines(old, new, new, reverted) == new
