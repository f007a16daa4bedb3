"""Patch parsing and dropped changes, checked against real git."""

import os
import random
import subprocess

import pytest

from harness_tui.core.host.local.git.client import Git
from harness_tui.core.host.local.git.trees import format_tree_patch
from harness_tui.core.host.local.processes.executor import Executor
from harness_tui.core.merge.partial_tree import InvalidDropError, build_remaining_tree
from harness_tui.core.merge.patches import HunkRange, parse_patch
from harness_tui.core.merge.review_drafts import load_draft, save_draft
from harness_tui.core.merge.review_feedback import (
    DroppedChange,
    ReviewComment,
    ReviewDecision,
    ReviewDraft,
    format_feedback,
)

NAMES = ("a.py", "a b/c d", "x b/x", 'quo"te', "back\\slash", "tab\t", "new\nline", "限流", "b/a", "space ", "\x1b[2J")
LINES = (b"-- a/x", b"++ b/x", b"@@ -1 +1 @@", b"diff --git a/x b/x", b"\\ x", b"", b"crlf\r", b"a\rb\x0c", b"\xff")


class Repository:
    """Builds trees from mappings of path to (mode, content)."""

    def __init__(self, project):
        project.run_git("init", "-q")
        self.project = project
        self.executor = Executor(project.load_config())
        self.git = Git(self.executor, project.root, temp_directory=project.root)

    def run(self, *args, stdin=b""):
        options = {"cwd": self.project.root, "env": self.project.env, "capture_output": True, "check": True}
        return subprocess.run(["git", *args], input=stdin, **options).stdout

    def write_tree(self, files):
        stream = b"commit refs/heads/x\ncommitter t <t> 0 +0000\ndata 0\ndeleteall\n"
        for path, (mode, data) in files.items():
            quoted_path = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
            stream += b'M %s inline "%s"\ndata %d\n%s\n' % (mode.encode(), quoted_path, len(data), data)
        return self.run("fast-import", "--force", "--quiet", stdin=stream + b'ls ""\n').split()[2].decode()


@pytest.fixture
async def repository(project):
    repository = Repository(project)
    yield repository
    await repository.executor.close()


def generate_versions(rng):
    old, new = {}, {}
    for name in NAMES:
        lines = [rng.choice(LINES) if rng.random() < 0.3 else b"%d" % rng.getrandbits(60) for _ in range(60)]
        old[name] = ("100644", b"\n".join(lines) + rng.choice((b"", b"\n")))
        for _ in range(rng.randint(0, 4)):
            start = rng.choice((0, len(lines), rng.randrange(len(lines))))
            lines[start : start + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
        data = b"\n".join(lines) + rng.choice((b"", b"\n"))
        kind = rng.choice(("edit", "edit", "rename", "mode", "add", "delete", "binary", "symlink", "truncate"))
        versions = {"mode": ("100755", data), "binary": ("100644", b"\0"), "symlink": ("120000", b"target")}
        new[f"{name} 2" if kind == "rename" else name] = versions.get(kind, ("100644", data * (kind != "truncate")))
        if kind in ("add", "delete"):
            del (old if kind == "add" else new)[name]
    return old, new


def split_lines(data):
    return data.decode(errors="replace").removesuffix("\n").split("\n") if data else []


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.campaign) for n in range(4, 150))])
async def test_parsing_and_dropping_agree_with_git(repository, seed):
    rng = random.Random(seed)
    old, new = generate_versions(rng)
    old_tree, new_tree = repository.write_tree(old), repository.write_tree(new)
    files = parse_patch(await format_tree_patch(repository.git, old_tree, new_tree))
    raw_patch = repository.run("diff-tree", "-r", "-p", "-M", old_tree, new_tree)
    assert parse_patch(raw_patch.decode(errors="replace")) == files  # here git quotes non-ASCII names too
    changed_paths = {path for path in old | new if old.get(path) != new.get(path)}
    assert {path for file in files for path in (file.path, file.old_path)} == changed_paths

    expected, dropped = dict(new), []
    raw_files = parse_patch(raw_patch.decode("latin-1"))
    for file, raw_file in zip(files, raw_files, strict=True):
        assert not file.trailing_lines
        for hunk in file.hunks:
            for signs, version, start, count in (
                ("- ", old.get(file.old_path), hunk.range.old_start, hunk.range.old_count),
                ("+ ", new.get(file.path), hunk.range.new_start, hunk.range.new_count),
            ):
                actual = [line[1:] for line in hunk.lines if line[0] in signs]
                assert actual == split_lines(version and version[1])[start - 1 : start - 1 + count]
        if rng.random() < 0.3:
            dropped.append(DroppedChange(file.path, file.old_path))
            expected.pop(file.path, None)
            expected |= {file.old_path: old[file.old_path]} if file.old_path in old else {}
        elif file.status in ("modified", "renamed") and (hunks := [h for h in raw_file.hunks if rng.random() < 0.6]):
            dropped += [DroppedChange(file.path, file.old_path, hunk.range) for hunk in hunks]
            expected[file.path] = (new[file.path][0], reverse_apply(repository, new[file.path][1], hunks))
    assert await build_remaining_tree(repository.git, old_tree, new_tree, dropped) == repository.write_tree(expected)


def reverse_apply(repository, data, hunks):
    """Return `data` after `git apply --reverse` of `hunks`."""
    path = repository.project.root / "scratch"
    path.write_bytes(data)
    lines = ["--- a/scratch", "+++ b/scratch"]
    for hunk in hunks:
        ranges = (hunk.range.old_start, hunk.range.old_count, hunk.range.new_start, hunk.range.new_count)
        lines += ["@@ -{},{} +{},{} @@".format(*ranges), *hunk.lines]
    repository.run("apply", "--reverse", "--whitespace=nowarn", stdin="\n".join([*lines, ""]).encode("latin-1"))
    return path.read_bytes()


@pytest.mark.parametrize("path", ["a", "not in the patch"])
async def test_a_drop_that_would_lose_a_kept_file_or_names_no_change_is_refused(repository, path):
    old_tree = repository.write_tree({"a": ("100644", b"file\n")})
    new_tree = repository.write_tree({"a/b": ("100644", b"in a directory\n")})
    with pytest.raises(InvalidDropError):
        await build_remaining_tree(repository.git, old_tree, new_tree, [DroppedChange(path, path)])
    both = [DroppedChange("a", "a"), DroppedChange("a/b", "a/b")]
    assert await build_remaining_tree(repository.git, old_tree, new_tree, both) == old_tree


async def test_a_file_whose_name_is_not_utf8_can_be_dropped(repository):
    old_tree = repository.write_tree({"kept": ("100644", b"1\n")})
    new_tree = repository.write_tree({"kept": ("100644", b"1\n"), "caf\udce9": ("100644", b"new\n")})
    (file,) = parse_patch(await format_tree_patch(repository.git, old_tree, new_tree))
    drop = DroppedChange(file.path, file.old_path)
    assert await build_remaining_tree(repository.git, old_tree, new_tree, [drop]) == old_tree


def test_a_patch_cut_anywhere_parses_and_keeps_the_notice():
    patch = 'diff --git "a/\\303" "b/\\303"\nindex 1..2 100644\n--- "a/\\303"\n+++ "b/\\303"\n@@ -1,2 +1 @@\n-a\n b\n'
    for length in range(len(patch)):
        assert parse_patch(f"{patch[:length]}\n[Cut]\n")[-1].trailing_lines[-1] == "[Cut]"


def test_feedback_quotes_lines_in_file_order_and_names_dropped_changes():
    comments = (
        ReviewComment("b.md", "Why?", 3, 4, "old", "-```\n-x"),
        ReviewComment("a\n.py", "Split this file."),
    )
    dropped = (DroppedChange("c.py", "c.py", HunkRange(1, 2, 5, 3)),)
    assert format_feedback(ReviewDecision(False, "Nearly.", comments, dropped)).split("\n\n") == [
        "Nearly.",
        "a\\n.py:\nSplit this file.",
        "b.md:3-4 (before the change):\n````diff\n-```\n-x\n````\nWhy?",
        "The reviewer dropped these changes; do not make them again:\n- c.py:5-7 (one hunk)",
    ]


def test_a_draft_round_trips_and_an_empty_one_leaves_no_file(tmp_path):
    path = tmp_path / "drafts/task_1.json"
    drop = DroppedChange("caf\udce9", "a", HunkRange(1, 2, 3, 4))
    draft = ReviewDraft("限流", (ReviewComment("caf\udce9", "Why?"),), (drop,), frozenset({"1..2"}))
    save_draft(path, draft)
    assert load_draft(path) == draft
    path.write_text('{"comments": 1}')
    assert load_draft(path) == ReviewDraft()
    save_draft(path, ReviewDraft())
    assert not path.exists()
