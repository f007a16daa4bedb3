"""For any tasks and user edits, committing changes no working file, and each commit holds exactly its task's change."""

import itertools
import random

import pytest

from harness_tui.core.merge.commits.line_merge import LineEdit, merge_edits
from tests.merge.conftest import read_file_tree

_CAMPAIGN_SEEDS = [pytest.param(seed, marks=pytest.mark.campaign) for seed in range(100, 160)]


def read_lines(root):
    """Return the lines of all files. The scenario makes each line unique."""
    return {
        (path, line) for path, (content, _) in read_file_tree(root).items() for line in content.decode().splitlines()
    }


def make_random_edit(generator, root, line_numbers):
    path = root / generator.choice(["a.txt", "a.txt", "a.txt", "b.txt", "c.txt"])
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    start = generator.randint(0, len(lines))
    removed_count = generator.choice([0, 1, 1, 2])
    added_count = generator.choice([0, 1, 2]) if removed_count and start < len(lines) else 1
    lines[start : start + removed_count] = [f"new {next(line_numbers)}\n" for _ in range(added_count)]
    path.write_text("".join(lines)) if lines else path.unlink()


def read_commit_change(project, commit):
    """Return the removed and the added lines of `commit`."""
    lines = project.run_git("show", "--format=", "-U0", "--no-renames", commit).splitlines()
    return tuple({line[1:] for line in lines if line[:1] == sign and line[:3] != sign * 3} for sign in "-+")


@pytest.mark.parametrize("seed", [19, 54, *_CAMPAIGN_SEEDS])
async def test_commits_and_remaining_diff_equal_the_working_tree(project, commits, seed):
    generator, line_numbers, root = random.Random(seed), itertools.count(), project.root
    has_user_edits = seed % 3 != 0
    changes_by_task = {}
    for number in range(1, 6):
        if has_user_edits and generator.random() < 0.6:
            make_random_edit(generator, root, line_numbers)
        before = read_lines(root)
        commits.land_task(f"Task {number}", lambda: [make_random_edit(generator, root, line_numbers) for _ in "12"])
        after = read_lines(root)
        changes_by_task[f"task_{number}"] = ({line for _, line in before - after}, {line for _, line in after - before})
    files = read_file_tree(root)

    reports = [await commits.commit_tasks(branch_per_task=True)]
    reports.append(await commits.commit_tasks(*generator.sample(sorted(changes_by_task), 2)))
    reports.append(await commits.commit_tasks())

    assert read_file_tree(root) == files
    for commit in (each for report in reports for each in report.commits):
        removed, added = read_commit_change(project, commit.commit)
        expected_removed, expected_added = changes_by_task[commit.task_id]
        is_partly_replaced = has_user_edits and bool(commit.warnings)
        assert added <= expected_added if is_partly_replaced else added == expected_added
        # A line that the user added and the task removed was never committed.
        assert removed == expected_removed if not has_user_edits else removed <= expected_removed
    assert commits.list_changed_lines("--cached") == []
    if not has_user_edits:
        assert not reports[-1].skipped_tasks
        assert project.run_git("status", "--porcelain") == ""
    committed_ids = {commit.task_id for report in reports[1:] for commit in report.commits}
    project.run_git("add", "-N", ".")
    remaining_lines = {line[1:] for line in commits.list_changed_lines("HEAD") if line.startswith("+")}
    assert not any(changes_by_task[task_id][1] & remaining_lines for task_id in committed_ids)
    project.write_file(".git/remaining.patch", project.run_git("diff", "HEAD"))
    project.run_git("read-tree", "HEAD")
    project.run_git("apply", "--cached", "--allow-empty", ".git/remaining.patch")
    assert project.run_git("write-tree").strip() == commits.take_snapshot()


@pytest.mark.parametrize(
    ("base", "target", "change", "expected"),
    [
        (b"a\nb\n", (0, 1, b"A\n"), (1, 2, b"B\n"), b"A\nB\n"),
        (b"a\nb\n", (0, 1, b"A\n"), (0, 1, b"A\n"), b"A\nb\n"),
        (b"a\nb\n", (0, 2, b"A\n"), (1, 2, b"B\n"), None),
        (b"a\nb\nc\n", (0, 2, b""), (1, 1, b"x\n"), None),
        (b"a\n", (1, 1, b"x\n"), (1, 1, b"y\n"), None),
        (b"a\n", (0, 1, b"A"), (1, 1, b"b\n"), None),
        (b"import os\n", (0, 1, b""), (1, 1, b"import re\n"), b"import re\n"),
        (b"def mine():\n  a()\n", (0, 2, b""), (2, 2, b"  b()\n"), None),
        (b"a\r\nb\r\n", (0, 1, b"A\r\n"), (1, 2, b"B\r\n"), b"A\r\nB\r\n"),
    ],
)
def test_line_merge(base, target, change, expected):
    edits = [[LineEdit(start, end, tuple(text.splitlines(keepends=True)))] for start, end, text in (target, change)]
    merged = merge_edits(base, *edits)
    assert (merged and merged.content) == expected


@pytest.mark.parametrize("seed", _CAMPAIGN_SEEDS[:12])
async def test_no_task_branch_is_contained_in_its_base_after_reworks(project, commits, seed):
    generator, line_numbers = random.Random(seed), itertools.count()
    for index in range(7):
        task_id = f"task_{generator.randint(1, 3)}" if index >= 3 else ""
        commits.land_task(f"Task {index}", lambda: make_random_edit(generator, project.root, line_numbers), task_id)
        if index in (3, 6):
            report = await commits.commit_tasks(branch_per_task=True)
            assert not report.has_blocked_tasks, report.skipped_tasks
    for branch in report.task_branches:
        assert all(commits.list_subjects(f"{parent}..{branch.name}") for parent in branch.parent_branches)
    await commits.commit_tasks()
    assert not project.run_git("status", "--porcelain")
