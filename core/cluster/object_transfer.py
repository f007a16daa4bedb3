"""Copies git objects between the engine's private store and a worker. Each side gets only what it lacks."""

import asyncio
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness_tui.core.cluster.messages import ObjectInventory
from harness_tui.core.credentials.formats import is_default_password
from harness_tui.core.host.cluster.transport.interface import Lease
from harness_tui.core.host.local.git.client import Git, GitError
from harness_tui.core.host.local.git.trees import get_object_types
from harness_tui.core.host.worktrees import TreeChange
from harness_tui.core.safety.secrets.names import has_secret_name
from harness_tui.core.safety.shell.effects import GENERATED_DIRECTORIES
from harness_tui.core.worktrees.workspace import Workspace

HISTORY_DEPTH = 32
MAX_PACK_BYTES = 2 * 10**9
_OBJECTS_PER_PACK = 4000
_MAX_BASE_COUNT = 4
_MIN_KEY_LENGTH = 8  # a shorter value also occurs by chance, as in the hashes of a lock file
_MIN_ALPHABETIC_KEY_LENGTH = 12
_MAX_PLACEHOLDER_LENGTH = 19
_PLACEHOLDER_PATTERN = re.compile(r"(?i)(sk-)?(no|not)[-_ ].*(key|needed|required|used)")


def is_confidential_key(key: str) -> bool:
    """Return False for a local server's placeholder such as `ollama`, which ordinary source files may contain."""
    if len(key) > _MAX_PLACEHOLDER_LENGTH:
        return True
    min_length = _MIN_KEY_LENGTH if any(map(str.isdigit, key)) else _MIN_ALPHABETIC_KEY_LENGTH
    return len(key) >= min_length and not (is_default_password(key) or _PLACEHOLDER_PATTERN.fullmatch(key))


async def create_pack(git: Git, lines: Iterable[str], *options: str) -> bytes:
    """Return a pack of the objects, or with `--revs` the revisions, in `lines`."""
    arguments = ("pack-objects", "-q", "--stdout", "--compression=1", *options)
    return (await git.run(*arguments, stdin=_encode_lines(lines), max_output_bytes=MAX_PACK_BYTES)).stdout


class ObjectTransfer:
    """The content of a secret file is never sent. The worker gets its path, and an empty file in its place."""

    def __init__(self, lease: Lease, workspace: Workspace, provider_keys: Iterable[str]) -> None:
        """A file that contains one of `provider_keys` counts as secret, whatever its name."""
        self._provider_keys = [key.encode() for key in provider_keys if is_confidential_key(key)]
        self._lease = lease
        self._workspace = workspace
        self._git = replace(workspace.git, get_config_overrides=None)
        self._lock = asyncio.Lock()
        self._sent_ids: set[str] = set()
        self._fetched_tree: tuple[object, str] = (None, "")  # the latest, with the store's pack stamp at that time

    async def send_revisions(self, commit: str, tree: str = "") -> None:
        """Give the worker `commit` with its recent history, and `tree`."""
        if not (tips := [each for each in (commit, tree) if each and each not in self._sent_ids]):
            return
        async with self._lock:
            history = await self._git.read_output("rev-list", "--parents", f"--max-count={HISTORY_DEPTH}", commit)
            parents_by_commit = {ids[0]: ids[1:] for ids in map(str.split, history.splitlines())}
            candidates = list(dict.fromkeys([*tips, *parents_by_commit]))
            inventory: ObjectInventory = await self._lease.call("objects.get_inventory", candidates)
            if set(tips).difference(inventory.present_ids):
                missing_ids = [each for each in candidates if each not in inventory.present_ids]
                lines = await self._list_objects(missing_ids, inventory)
                lines, withheld_ids, withheld_paths = await self._withhold_secrets(lines, tips)
                await self._send_objects(lines)
                new_revisions = {each: parents_by_commit.get(each, []) for each in reversed(missing_ids)}
                await self._lease.call("objects.record_revisions", new_revisions, withheld_ids, withheld_paths)
            self._sent_ids.update(tips)

    async def send_changes(self, changes: Sequence[TreeChange]) -> list[TreeChange]:
        """Give the worker the new versions of `changes`. Return the changes that are not to secret files."""
        changes = [change for change in changes if not self._is_withheld(change.path)]
        versions = (change.new_version.partition(" ") for change in changes if change.new_version)
        blob_ids = [object_id for mode, _, object_id in versions if mode != "160000"]
        key_ids = await self._find_blobs_with_keys(blob_ids)
        await self._send_objects([each for each in blob_ids if each not in key_ids])
        return [change for change in changes if change.new_version.partition(" ")[2] not in key_ids]

    async def list_base_trees(self, base: str) -> list[str]:
        """Return the trees that both sides have: that of the commit or tree `base`, and the one fetched last."""
        store, (fetch_stamp, previous_tree) = self._workspace.store, self._fetched_tree
        base_tree = await store.database.read_tree(base)
        is_retained = store.get_pack_stamp() == fetch_stamp  # a garbage collection may have deleted it otherwise
        return [*([base_tree.id] if base_tree else []), *([previous_tree] if is_retained else [])]

    async def store_tree(self, tree: str, pack: bytes) -> None:
        """Store `pack`, which has the objects of `tree` that are in none of `list_base_trees`."""
        pack_stamp = self._workspace.store.get_pack_stamp()
        await self._git.run("unpack-objects", "-q", stdin=pack)
        self._fetched_tree = (pack_stamp, tree)

    async def fetch_tree(self, tree: str, base: str) -> None:
        """Copy the worker's `tree`, given that the engine has the commit or tree `base`."""
        if tree not in (base_trees := await self.list_base_trees(base)):
            revisions = [tree, *(f"^{each}" for each in base_trees)]
            await self.store_tree(tree, await self._lease.call("objects.create_pack", revisions))

    async def fetch_commit(self, commit: str, base: str) -> None:
        """Copy `commit`, which an agent made, given that the engine has the commit `base`."""
        if commit not in ("", base) and await self._workspace.store.database.read_size(commit) is None:
            pack = await self._lease.call("objects.create_pack", [commit, f"^{base}"])
            await self._git.run("unpack-objects", "-q", stdin=pack)

    def _is_withheld(self, path: str) -> bool:
        """As in the sandbox, a `Read` rule does not hide a build directory's files, which commands need."""
        is_build_file = not GENERATED_DIRECTORIES.isdisjoint(path.split("/")[:-1]) and not has_secret_name(path)
        return not is_build_file and self._workspace.is_secret(path)

    async def _list_objects(self, object_ids: Sequence[str], inventory: ObjectInventory) -> list[str]:
        """Return an `ID` or `ID PATH` line for each object of `object_ids` that the worker may lack.

        Only trees are excluded: the worker's history is shallow, so having a commit does not imply its ancestors.
        """
        store = self._workspace.store
        base_ids = (*inventory.present_ids[:_MAX_BASE_COUNT], *inventory.recent_ids)
        base_trees = await asyncio.gather(*map(store.database.read_tree, base_ids))
        options = ("--missing=allow-any", "--stdin", "--objects", "--no-walk")
        while True:
            pack_stamp = store.get_pack_stamp()
            # `read_tree` also answers from its cache for a tree that a garbage collection has deleted.
            exclusions = [f"^{each.id}" for each in base_trees if each and await store.database.read_size(each.id)]
            try:
                stdin = _encode_lines([*object_ids, *exclusions])
                return (await self._git.read_output("rev-list", *options, stdin=stdin)).split("\n")
            except GitError:
                if pack_stamp == store.get_pack_stamp():
                    raise

    async def _withhold_secrets(self, lines: list[str], tips: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
        """Return `lines` without the blobs of secret files, those blobs, and their paths in `tips`."""
        is_secret = self._is_withheld
        entries = (line.partition(" ") for line in lines)
        suspect_ids = await asyncio.to_thread(lambda: [each for each, _, path in entries if path and is_secret(path)])
        key_ids = await self._find_blobs_with_keys([line.partition(" ")[0] for line in lines if line])
        if not (suspect_ids or key_ids):
            return lines, [], []
        secret_ids = {each for each, kind in (await get_object_types(self._git, suspect_ids)).items() if kind == "blob"}
        # git lists a blob under one path only, and a public file may have the same content.
        fields = [field for tip in tips for field in await self._git.read_fields("ls-tree", "-rz", tip)]
        files = [(header.rpartition(" ")[2], path) for header, _, path in (field.partition("\t") for field in fields)]
        secret_ids -= {each for each, path in files if each in secret_ids and not is_secret(path)}
        secret_ids |= key_ids
        return (
            [line for line in lines if line.partition(" ")[0] not in secret_ids],
            sorted(secret_ids),
            sorted({path for each, path in files if each in secret_ids}),
        )

    async def _find_blobs_with_keys(self, object_ids: Sequence[str]) -> set[str]:
        found = set[str]()
        for start in range(0, len(object_ids) if self._provider_keys else 0, _OBJECTS_PER_PACK):
            stdin = _encode_lines(object_ids[start : start + _OBJECTS_PER_PACK])
            result = await self._git.run("cat-file", "--batch", stdin=stdin, max_output_bytes=MAX_PACK_BYTES)
            found.update(await asyncio.to_thread(_search_blobs, result.stdout, self._provider_keys))
        return found

    async def _send_objects(self, lines: Sequence[str]) -> None:
        lines = list(filter(None, lines))
        for start in range(0, len(lines), _OBJECTS_PER_PACK):
            batch = lines[start : start + _OBJECTS_PER_PACK]
            await self._lease.call("objects.receive_pack", await create_pack(self._git, batch), len(batch))


def _search_blobs(batch_output: bytes, needles: Sequence[bytes]) -> list[str]:
    """Return the blobs in the output of `git cat-file --batch` that contain one of `needles`."""
    found, position = [], 0
    while (header_end := batch_output.find(b"\n", position)) >= 0:
        object_id, kind, *size = batch_output[position:header_end].split()
        position = header_end + 1 + (int(size[0]) + 1 if size else 0)
        if kind == b"blob" and any(batch_output.find(needle, header_end, position) >= 0 for needle in needles):
            found.append(object_id.decode())
    return found


def _encode_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
