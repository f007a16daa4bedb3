import pytest

from harness_tui.core.merge.commits.messages import MessageStyle, RecentCommit, format_branch_name
from harness_tui.core.merge.commits.records import LandedTask
from harness_tui.core.merge.commits.references import parse_symbols


@pytest.mark.parametrize(
    ("history", "subject", "path", "expected"),
    [
        ([], "add a parser.", "a.py", "add a parser"),
        (["Add x", "Fix y"], "add a parser", "a.py", "Add a parser"),
        (["add x.", "fix y."], "Add a parser", "a.py", "add a parser."),
        (["add x", "fix y"], "HTTP retries", "a.py", "HTTP retries"),
        (["feat(ui): add x", "fix: y", "Start"], "Add a parser", "a.py", "feat: add a parser"),
        (["feat: add x", "fix: y"], "Fix the crash", "a.py", "fix: fix the crash"),
        (["feat: add x", "fix: y"], "Explain set-up", "README.md", "docs: explain set-up"),
        (["feat: add x", "fix: y"], "perf: cache rows", "a.py", "perf: cache rows"),
        (["net: add x", "fs: fix y"], "Add a parser", "old.c", "net: add a parser"),
        (["[net] Add x", "[fs] Fix y"], "Add a parser", "src/cli/new.c", "[cli] Add a parser"),
        (["APP-1: Add x", "APP-2: Fix y"], "Add a parser", "a.py", "APP-77: Add a parser"),
    ],
)
def test_message_follows_recent_commits(history, subject, path, expected):
    style = MessageStyle([RecentCommit(each, ("old.c",)) for each in history], branch="app-77-parser")
    assert style.format_message(LandedTask("task_1", subject), [path]) == expected


@pytest.mark.parametrize(("email", "is_expected"), [("ada@example.invalid", True), ("other@example.invalid", False)])
def test_sign_off_follows_only_the_users_own_commits(email, is_expected):
    style = MessageStyle([RecentCommit("Add x", (), email, True)], "Ada <ada@example.invalid>")
    assert ("Signed-off-by: Ada" in style.format_message(LandedTask("task_1", "Fix"), ["a"])) == is_expected


@pytest.mark.parametrize(
    ("subject", "expected"),
    [("Café: ../x --y", "task-3-cafe-x-y"), ("日本語", "task-3"), ("word " * 30, "task-3" + "-word" * 8)],
)
def test_branch_name_is_valid_and_short(subject, expected):
    assert format_branch_name(LandedTask("task_3", subject)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "async def load_rows(path):",
        "    def load_rows(self):",
        "export default function load_rows() {",
        "export const load_rows = () => 1",
        "pub(crate) fn load_rows<T>() {",
        "func (s *Store) load_rows() error {",
        "load_rows: int = 3",
    ],
)
def test_definitions_are_recognised(line):
    patch = f"diff --git a/x.src b/x.src\n--- a/x.src\n+++ b/x.src\n@@ -0,0 +1 @@\n+{line}\n"
    assert parse_symbols(patch).defined == {"load_rows"}
    assert not parse_symbols(f"{patch}-{line}\n").defined
