"""The selection of the objects that a worker gets."""

import pytest

from harness_tui.core.cluster.messages import ObjectInventory
from harness_tui.core.cluster.object_transfer import ObjectTransfer, is_confidential_key
from harness_tui.core.worktrees.manager import WorktreeManager


async def test_a_tree_that_only_the_worker_still_has_is_not_used_as_a_base(project):
    project.write_file("a.txt", "a\n")
    project.commit_all()
    workspace = await (await project.open_engine()).session.part(WorktreeManager).get_workspace()
    store = workspace.store
    blob = store.database.write_object("blob", b"of an earlier task\n")
    collected_tree = store.database.write_object("tree", b"100644 old.txt\0" + bytes.fromhex(blob))
    async with store.objects.retain_objects([collected_tree]):
        pass
    await store.objects.collect_garbage(list)
    assert await store.database.read_size(collected_tree) is None
    called_methods = []

    class RecordingLease:
        async def call(self, method, *_):
            called_methods.append(method)
            return ObjectInventory((), (collected_tree,))

    await ObjectTransfer(RecordingLease(), workspace, ()).send_revisions(await workspace.commit_snapshot())
    assert "objects.receive_pack" in called_methods


@pytest.mark.parametrize("key", ["sk-7fq2x9", "k3y-of-16-chars0", "correcthorsebattery", "x" * 20])
def test_a_short_key_is_confidential(key):
    assert is_confidential_key(key)


@pytest.mark.parametrize("key", ["", "ollama", "EMPTY", "lm-studio", "not-needed", "sk-no-key-required", "password123"])
def test_a_local_servers_placeholder_is_not_confidential(key):
    assert not is_confidential_key(key)
