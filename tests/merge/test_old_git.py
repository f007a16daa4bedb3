"""Git before 2.38 merges in a scratch directory, with the same results as `merge-tree`."""

import pytest

from harness_tui.core.worktrees import three_way_merge
from tests.merge.conftest import NUMBERED_LINES

MERGE_CASES = {
    "clean": (
        {"a.txt": f"ours\n{NUMBERED_LINES}", "new/ours": "1\n"},
        {"a.txt": f"{NUMBERED_LINES}theirs\n", "b.txt": None},
    ),
    "content": ({"b.txt": "ours\n"}, {"b.txt": "theirs\n"}),
    "add/add": ({"x/new file": "ours\n"}, {"x/new file": "theirs\n"}),
    "modify/delete": ({"b.txt": "ours\n", "a.txt": None}, {"b.txt": None, "a.txt": "theirs\n"}),
    "binary": ({"b.txt": "\0ours"}, {"b.txt": "\0theirs"}),
    "rename": ({"a.txt": None, "moved.txt": NUMBERED_LINES}, {"a.txt": f"{NUMBERED_LINES}theirs\n"}),
    "file/directory": ({"x": "ours\n"}, {"x/y": "theirs\n"}),
    "directory/file": ({"x/y": "ours\n"}, {"x": "theirs\n"}),
}


async def commit_files(git, parent, files):
    with git.use_temporary_index() as scratch:
        await scratch.run("read-tree", parent)
        for path, text in files.items():
            blob = await git.read_output("hash-object", "-w", "--stdin", stdin=(text or "").encode())
            entry = f"{'0' if text is None else '100644'} {blob}\t{path}\n"
            await scratch.run("update-index", "--index-info", stdin=entry.encode())
        return await git.create_commit(await scratch.read_output("write-tree"), [parent], "Change")


@pytest.mark.slow
async def test_both_merge_implementations_agree(project, merge_fixture, monkeypatch):
    git, base = (await merge_fixture.worktrees.get_workspace()).git, project.run_git("rev-parse", "HEAD").strip()
    if await git.get_version() < (2, 38):
        pytest.skip("needs merge-tree --write-tree to compare with")
    for name, sides in MERGE_CASES.items():
        ours, theirs = [await commit_files(git, base, files) for files in sides]
        expected = await three_way_merge.merge_commits(git, ours, theirs)
        with monkeypatch.context() as patch:
            patch.setattr(three_way_merge, "_MERGE_TREE_VERSION", (99, 0))
            actual = await three_way_merge.merge_commits(git, ours, theirs)
        assert (name, actual.tree, actual.unmergeable_changes) == (name, expected.tree, expected.unmergeable_changes)
        assert (name, actual.conflicted_paths) == (name, expected.conflicted_paths)
