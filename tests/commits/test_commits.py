"""One commit per task, with the user's own work and settings respected."""

import subprocess

import pytest

from harness_tui.core.merge.commits.records import CommitRequest
from tests.merge.conftest import get_git_status, read_file_tree, read_user_git_state
from tests.support.errors import raises_code


def replace_line(number, text):
    return {"a.txt": (f"line {number}\n", f"{text}\n")}


def get_needs(report):
    return {each.task_id: each.needed_task_ids for each in report.skipped_tasks if each.is_blocked}


async def test_tasks_and_user_edits_in_one_file_are_separated(project, commits):
    commits.edit_files(replace_line(15, "staged"))
    project.run_git("add", "a.txt")
    commits.edit_files(replace_line(3, "unstaged") | {"notes.txt": "private\n"})
    commits.land_task("Change line 4", replace_line(4, "first"))
    commits.land_task("Change line 10", replace_line(10, "second") | {"new.txt": "new\n", "b.txt": None})
    files = read_file_tree(project.root)

    report = await commits.commit_tasks()

    assert not report.skipped_tasks
    assert read_file_tree(project.root) == files
    assert commits.list_subjects() == ["Start", "Change line 4", "Change line 10"]
    assert commits.list_changed_lines("HEAD~2", "HEAD~") == ["-line 4", "+first"]
    assert commits.list_changed_lines("HEAD~", "HEAD") == ["-line 10", "+second", "-b", "+new"]
    assert commits.list_changed_lines("--cached") == ["-line 15", "+staged"]
    assert commits.list_changed_lines() == ["-line 3", "+unstaged"]
    assert project.run_git("log", "-1", "--format=%an %cn") == "Ada Ada\n"
    private_blob = project.run_git("hash-object", "notes.txt").strip()
    assert private_blob not in project.run_git("cat-file", "--batch-all-objects", "--batch-check")
    assert not (await commits.commit_tasks()).commits


@pytest.mark.parametrize(("new_text", "expected"), [("line 4\nadded\n", ["+added"]), ("", ["-line 4"])])
async def test_change_beside_a_user_edit_is_committed_once(commits, new_text, expected):
    commits.edit_files(replace_line(5, "mine"))
    commits.land_task("One", {"a.txt": ("line 4\n", new_text)})
    for options in ({"branch_per_task": True}, {}):
        assert len((await commits.commit_tasks(**options)).commits) == 1
        assert not (await commits.commit_tasks(**options)).commits
    assert commits.list_changed_lines("HEAD~", "HEAD") == expected


async def test_task_that_needs_another_task_or_an_edit_says_so(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", {"a.txt": ("first", "second")})
    commits.edit_files(replace_line(12, "mine"))
    commits.land_task("Three", {"a.txt": ("mine", "third")})
    commits.land_task("Four", {"a.txt": ("third", "fourth")})
    project.run_git("commit", "-q", "--amend", "--no-edit")  # a.txt now has a commit from after the tasks' creation

    assert get_needs(await commits.commit_tasks("2")) == {"task_2": ("task_1",)}
    assert commits.list_subjects() == ["Start"]
    report = await commits.commit_tasks()
    assert get_needs(report) == {"task_3": (), "task_4": ("task_3",)}
    assert "a.txt" in report.skipped_tasks[0].reason
    assert commits.list_subjects() == ["Start", "One", "Two"]


@pytest.mark.slow
async def test_tasks_are_committed_in_any_order_and_again_after_a_reset(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", replace_line(10, "second"))
    await commits.commit_tasks("task_2")
    commits.land_task("Three", {"a.txt": ("second", "third")})
    await commits.commit_tasks("3")
    await commits.commit_tasks()
    assert (commits.list_subjects(), get_git_status(project)) == (["Start", "Two", "Three", "One"], [])
    project.run_git("reset", "-q", "HEAD~3")
    await commits.commit_tasks()
    assert (commits.list_subjects(), get_git_status(project)) == (["Start", "One", "Two", "Three"], [])


async def test_work_that_the_user_committed_or_discarded_is_left_alone(project, commits):
    commits.land_task("Committed by hand", replace_line(4, "first"))
    commits.edit_files({"a.txt": ("first", "polished")})
    project.run_git("commit", "-qam", "Mine")
    commits.land_task("Discarded", replace_line(8, "unwanted"))
    project.run_git("checkout", "-q", ".")
    commits.land_task("Kept", replace_line(12, "kept"))

    report = await commits.commit_tasks()

    assert not report.has_blocked_tasks
    assert (commits.list_subjects(), get_git_status(project)) == (["Start", "Mine", "Kept"], [])


async def test_rework_joins_its_task_unless_another_task_lies_between(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", replace_line(10, "second"))
    commits.land_task("Three", {"a.txt": ("second", "third")})
    commits.land_task("", {"a.txt": ("first", "fixed")}, "task_1")
    commits.land_task("", {"a.txt": ("third", "fourth")}, "task_2")
    await commits.commit_tasks()
    assert (commits.list_subjects(), get_git_status(project)) == (["Start", "One", "Two", "Three", "Two (rework)"], [])
    assert commits.list_changed_lines("HEAD~4", "HEAD~3") == ["-line 4", "+fixed"]


async def test_rework_does_not_need_a_task_that_only_needs_its_first_landing(project, commits):
    commits.land_task("One", {"a.txt": ("line 20\n", "line 20\nstart\nbody\nend\n")})
    commits.land_task("Two", {"a.txt": ("line 20\n", "line 20\nsecond\n")})
    commits.land_task("", {"a.txt": ("end\n", "fixed\n")}, "task_1")
    report = await commits.commit_tasks(branch_per_task=True)
    assert [(each.task_id, each.parent_branches) for each in report.commits] == [
        ("task_1", ()),
        ("task_2", ("task-1-one",)),
    ]
    assert commits.list_changed_lines("main", "task-1-one") == ["+start", "+body", "+fixed"]


async def test_rework_that_needs_a_stacked_task_is_committed_on_that_branch(project, commits):
    commits.land_task("One", replace_line(10, "first"))
    commits.land_task("Two", {"a.txt": ("first", "second")})
    commits.land_task("", {"a.txt": ("second", "fixed")}, "task_1")
    commits.land_task("Three", {"a.txt": ("fixed", "third")})
    report = await commits.commit_tasks(branch_per_task=True)
    assert [(each.task_id, each.branch, each.parent_branches, len(each.warnings)) for each in report.commits] == [
        ("task_1", "task-1-one", (), 0),
        ("task_2", "task-2-two", ("task-1-one",), 0),
        ("task_1", "task-2-two", (), 1),
        ("task_3", "task-3-three", ("task-2-two",), 0),
    ]
    assert commits.list_subjects("main..task-1-one") == ["One"]
    assert commits.list_changed_lines("main", "task-3-three") == ["-line 10", "+third"]
    repeated = await commits.commit_tasks(branch_per_task=True)
    assert (repeated.commits, repeated.has_blocked_tasks, repeated.task_branches) == ((), False, report.task_branches)


@pytest.mark.parametrize(("branch_per_task", "branch"), [(False, "main"), (True, "task-1-one")])
async def test_further_reworks_follow_a_commit_that_a_rework_has_joined(project, commits, branch_per_task, branch):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("", {"a.txt": ("first", "second")}, "task_1")
    await commits.commit_tasks(branch_per_task=branch_per_task)
    commits.land_task("", {"a.txt": ("line 15\n", "line 15\ndebug\n"), "b.txt": "kept\n"}, "task_1")
    commits.land_task("", {"a.txt": ("debug\n", "")}, "task_1")
    commits.land_task("", {"a.txt": ("second", "third")}, "task_1")
    report = await commits.commit_tasks(branch_per_task=branch_per_task)
    assert (report.skipped_tasks, commits.list_subjects(branch)) == ((), ["Start", "One", "One (rework)"])
    assert commits.list_changed_lines(f"{branch}^", branch) == ["-second", "+third", "-b", "+kept"]


@pytest.mark.slow
async def test_task_diff_repeats_only_the_file_that_another_task_changed_between_landings(project, commits):
    commits.land_task("One", replace_line(4, "first") | {"b.txt": "draft\n"})
    commits.land_task("Two", {"a.txt": ("first", "second")})
    commits.land_task("", {"a.txt": ("second", "fixed"), "b.txt": "final\n"}, "task_1")
    lines = project.run_cli("tasks", "diff", "1").stdout.splitlines()
    changed_lines = [line for line in lines if line[0] in "+-" and line[1] not in "+-"]
    assert changed_lines == ["-line 4", "+first", "-second", "+fixed", "-b", "+final"]


async def test_edits_follow_a_rename_that_was_committed_after_their_landing(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", replace_line(10, "second"))
    await commits.commit_tasks("1")
    project.run_git("mv", "a.txt", "renamed.txt")
    project.run_git("commit", "-qm", "Rename")
    await commits.commit_tasks()
    assert (commits.list_subjects(), get_git_status(project)) == (["Start", "One", "Rename", "Two"], [])


async def test_a_stale_index_lock_is_named_and_nothing_is_committed(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    lock_path = project.write_file(".git/index.lock", "")
    report = await commits.commit_tasks()
    assert (commits.list_subjects(), str(lock_path) in report.skipped_tasks[0].reason) == (["Start"], True)


@pytest.mark.slow
def test_subcommand_names_a_directory_without_tasks(project):
    project.commit_all()
    assert f"{project.root} has no tasks" in project.run_cli("tasks", "commit").stdout


async def test_renames_modes_links_binaries_and_odd_names_are_committed(project, commits):
    def change_files():
        (project.root / "a.txt").rename(project.root / "-moved é\t.txt")
        commits.edit_files({"b.txt": None, "b.txt/inner": b"\0\xff"})
        project.write_file("run.sh", "true\n").chmod(0o755)
        (project.root / "link").symlink_to("run.sh")

    commits.edit_files(replace_line(3, "mine"))
    commits.land_task("Reorganise", change_files)
    await commits.commit_tasks()
    assert len(get_git_status(project)) == 1
    assert commits.list_changed_lines() == ["-line 3", "+mine"]


async def test_branch_option_leaves_head_and_index(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    state = read_user_git_state(project)
    await commits.commit_tasks(branch="feature/x")
    commits.land_task("Two", {"a.txt": ("first", "second")})
    await commits.commit_tasks(branch="feature/x")
    assert commits.list_subjects("feature/x") == ["Start", "One", "Two"]
    assert read_user_git_state(project) == state
    assert not list(project.root.glob(".git/harness*"))


@pytest.mark.slow
async def test_branches_are_stacked_only_where_a_task_needs_another(project, commits):
    commits.land_task("Lines", replace_line(4, "first"))
    commits.land_task("Other lines", replace_line(10, "second"), blockers=["1"])
    commits.land_task("Parser", {"parser.py": "def parse_row(text):\n    return text\n"})
    commits.land_task("Both", {"a.txt": ("first", "both"), "main.py": "from parser import parse_row\n"})
    state = read_user_git_state(project)

    report = await commits.commit_tasks(branch_per_task=True)

    assert {each.name: each.parent_branches for each in report.task_branches} == {
        "task-1-lines": (),
        "task-2-other-lines": (),
        "task-3-parser": (),
        "task-4-both": ("task-3-parser", "task-1-lines"),
    }
    assert commits.list_subjects("main..task-2-other-lines") == ["Other lines"]
    assert commits.list_changed_lines("main", "task-4-both", "--", "a.txt") == ["-line 4", "+both"]
    assert commits.list_subjects("task-1-lines..task-4-both")[::2] == ["Parser", "Both"]
    assert read_user_git_state(project) == state

    commits.land_task("", {"a.txt": ("second", "fixed")}, "task_2")
    report = await commits.commit_tasks(branch_per_task=True)
    assert [each.branch for each in report.commits] == ["task-2-other-lines"]
    assert commits.list_changed_lines("task-2-other-lines~", "task-2-other-lines") == ["-second", "+fixed"]


async def test_use_of_an_uncommitted_definition_is_reported(commits):
    commits.edit_files({"helpers.py": "def load_rows():\n    return []\n"})
    commits.land_task("Use it", {"main.py": "from helpers import load_rows\n"})
    (commit,) = (await commits.commit_tasks()).commits
    assert "helpers" in commit.warnings[0]


@pytest.mark.parametrize("branch", ["", "topic"])
async def test_hooks_apply_and_cannot_add_other_edits(project, commits, branch):
    commits.edit_files(replace_line(15, "mine") | {"notes.txt": "private\n"})
    commits.land_task("One", replace_line(4, "first") | {"b.txt": "unformatted\n"})
    commits.land_task("Rejected", {"c.txt": "c\n"})
    commits.install_hook("pre-commit", "echo formatted > b.txt; git add -A; git rm -q --cached c.txt; true")
    commits.install_hook("commit-msg", '! grep -q Rejected "$1" && git branch --show-current >> "$1"')

    report = await commits.commit_tasks(branch=branch)

    tip = branch or "main"
    assert list(get_needs(report)) == ["task_2"]
    assert project.run_git("log", "-1", "--format=%B", tip).split() == ["One", tip]
    assert commits.list_changed_lines(f"{tip}~", tip) == ["-line 4", "+first", "-b", "+formatted"]
    assert commits.list_changed_lines("--cached") == []


async def test_refused_first_commit_leaves_no_branch(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.install_hook("pre-commit", "echo lint failed; exit 1")
    report = await commits.commit_tasks(branch_per_task=True)
    assert "lint failed" in report.skipped_tasks[0].reason
    assert project.run_git("branch") == "* main\n"


async def test_signing_conditional_identity_and_clean_filters_apply(project, commits):
    signer = project.home / "sign"
    signer.write_text("#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo dummy-signature\n")
    signer.chmod(0o755)
    (project.home / "work.config").write_text(f"[user]\nname = Work\n[commit]\ngpgSign\n[gpg]\nprogram = {signer}\n")
    project.write_file(".git/info/attributes", "*.enc filter=rot\n")
    commits.land_task("One", {"notes.enc": "plain\n"})
    project.run_git("config", "--global", f"includeIf.gitdir:{project.root}/.path", "work.config")
    project.run_git("config", "filter.rot.clean", "tr a-z n-za-m")

    await commits.commit_tasks(branch="topic")

    commit = project.run_git("cat-file", "commit", "topic")
    assert "author Work" in commit
    assert "gpgsig dummy-signature" in commit
    assert project.run_git("cat-file", "blob", "topic:notes.enc") == "cynva\n"


async def test_first_commit_of_a_repository(project, commits):
    project.run_git("checkout", "-q", "--orphan", "fresh")
    commits.land_task("One", {"c.txt": "c\n"})
    await commits.commit_tasks()
    assert project.run_git("ls-tree", "--name-only", "HEAD") == "c.txt\n"


async def test_invalid_requests_change_nothing(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.board.add("Not started", "user")
    project.run_git("worktree", "add", "-q", "-b", "elsewhere", str(project.home / "other"))
    cases = [
        ("not_found", {"task_ids": ("9",)}),
        ("invalid_state", {"task_ids": ("1", "2")}),
        ("invalid_argument", {"branch": "two words"}),
        ("invalid_argument", {"branch": "-f"}),
        ("invalid_argument", {"messages": {"1": " \n"}}),
        ("busy", {"branch": "elsewhere"}),
    ]
    for code, fields in cases:
        with raises_code(code):
            await commits.service.commit_tasks(CommitRequest(**fields))
    project.write_file(".git/MERGE_HEAD", project.run_git("rev-parse", "HEAD"))
    with raises_code("busy"):
        await commits.commit_tasks()
    assert commits.list_subjects("--all") == ["Start"]


async def test_preview_writes_nothing(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    files = sorted(project.root.glob(".git/**/*"))
    (commit,) = (await commits.service.preview_commits(CommitRequest(branch_per_task=True))).commits
    assert "+first" in commit.patch
    assert sorted(project.root.glob(".git/**/*")) == files
    with pytest.raises(subprocess.CalledProcessError):
        project.run_git("cat-file", "-e", commit.commit)


@pytest.mark.slow
async def test_command_edits_messages_and_reports_its_status(project, commits):
    commits.land_task("One", replace_line(4, "first"))
    commits.land_task("Two", {"a.txt": ("first", "second")})
    project.api = None
    project.extra_env["GIT_EDITOR"] = "sed -i.bak s/Two/Edited/"
    refused = project.run_cli("tasks", "commit", "2")
    assert (refused.returncode, refused.stdout, "task_1" in refused.stderr) == (1, "", True)
    assert project.run_cli("tasks", "commit", "1", "-m", "#1: Mine").returncode == 0
    assert project.run_cli("tasks", "commit", "--edit").returncode == 0
    assert commits.list_subjects() == ["Start", "#1: Mine", "Edited"]
