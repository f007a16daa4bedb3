"""Trees are compared and merged without a process, with the results that git gives."""

import asyncio
import random
from dataclasses import replace

import pytest

from harness_tui.core.host.local.git import tree_objects
from harness_tui.core.host.local.git.client import GitError
from harness_tui.core.host.local.git.trees import diff_trees, format_changes_patch, format_tree_patch, make_tree
from harness_tui.core.locks import CoalescedCall
from harness_tui.core.worktrees.three_way_merge import merge_trees

PATHS = ("a", "a.b", "a/b", "a/b/c", "a/d", "a0", "e/f", "e/g", "e/h/i", "j k", "l\n", "m/\udcff", "n/o", "n/p")


def mutate_files(rng, files, versions, change_count):
    files = dict(files)
    for path in rng.sample(PATHS, change_count):
        if files and rng.random() < 0.4:
            version = files.pop(rng.choice(sorted(files)))
            if rng.random() < 0.5:
                continue  # otherwise the file is renamed
        else:
            version = rng.choice(versions)
        files = {
            each: files[each] for each in files if not (each.startswith(f"{path}/") or path.startswith(f"{each}/"))
        }
        files[path] = version
    return files


@pytest.mark.parametrize("count", [12, pytest.param(600, marks=pytest.mark.campaign)])
async def test_diffs_and_merges_equal_those_of_git(merge_fixture, count):
    git = (await merge_fixture.worktrees.get_workspace()).git
    plain_git, rng, merge_count = replace(git, objects=None), random.Random(0), 0
    modes = ("100644", "100755", "120000")
    versions = [f"{rng.choice(modes)} {git.objects.write_object('blob', b'%d' % n * 40)}" for n in range(50)]
    for _ in range(count):
        files = mutate_files(rng, {}, versions, 12)
        sides = [mutate_files(rng, files, versions, rng.randint(1, 2)) for _ in range(2)]
        base, ours, theirs = [await make_tree(git, each) for each in (files, *sides)]
        assert await diff_trees(git, ours, theirs) == await diff_trees(plain_git, ours, theirs)
        assert await tree_objects.read_versions(git.objects, base, PATHS) == dict.fromkeys(PATHS, "") | files
        if tree := await tree_objects.merge_disjoint_trees(git.objects, base, ours, theirs):
            expected = await merge_trees(plain_git, base, ours, theirs)
            assert (tree, []) == (expected.tree, expected.conflicted_paths)
            merge_count += 1
    assert 0 < merge_count < count


async def test_patch_of_changes_equals_the_patch_of_their_trees(merge_fixture):
    git = (await merge_fixture.worktrees.get_workspace()).git
    first, second = (f"100644 {git.objects.write_object('blob', text * 20)}" for text in (b"1\n", b"2\n"))
    for old_files, new_files in [
        ({}, {"old/a": first, "new": second}),
        ({"new/a": first}, {}),
        ({"a": first, "old": second}, {"a/renamed": first, "old": first}),
    ]:
        trees = [await make_tree(git, files) for files in (old_files, new_files)]
        expected = await format_tree_patch(git, *trees)
        assert expected
        assert await format_changes_patch(git, await diff_trees(git, *trees)) == expected


async def test_written_commits_are_valid_and_a_missing_tree_is_an_error(project, merge_fixture):
    git = (await merge_fixture.worktrees.get_workspace()).git
    head, tree = project.run_git("rev-parse", "HEAD", "HEAD^{tree}").split()
    commit = await git.create_commit(tree, [head, "", head], "Résumé")
    assert project.run_store_git("log", "-1", "--format=%T %P %s", commit) == f"{tree} {head} Résumé\n"
    project.run_store_git("fsck", "--strict")
    with pytest.raises(GitError):
        await diff_trees(git, commit, "1" * 40)


async def test_coalesced_callers_share_only_a_run_that_started_after_their_call():
    runs, release = [], asyncio.Event()

    async def count_run():
        runs.append(len(runs) + 1)
        await release.wait()
        return runs[-1]

    call = CoalescedCall(count_run)
    results = asyncio.gather(*(call() for _ in range(4)))
    asyncio.get_running_loop().call_soon(release.set)
    assert await results == [1, 2, 2, 2]
    assert await call() == 3
