"""The private git directory that holds the refs and registrations of task worktrees.

It borrows the history of the user's repository and mirrors its refs, so git commands in a worktree see both. The mirror
is the `packed-refs` file; every ref of ours is a loose file.
"""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from harness_tui.core.durable import create_directories
from harness_tui.core.host.local.git.client import Git, Repository
from harness_tui.core.host.local.git.driver_overrides import GitDriverOverrides
from harness_tui.core.host.local.git.files import read_bytes, update_file
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.host.local.worktrees.registration import link_git_crypt_keys
from harness_tui.core.locks import CoalescedCall, run_shielded
from harness_tui.core.settings.paths import Paths
from harness_tui.core.worktrees.git_store.configuration import format_configuration
from harness_tui.core.worktrees.git_store.objects import StoreObjects
from harness_tui.core.worktrees.git_store.user_refs import UserRefCache

REFS = "refs/harness"
SAVED_REFS = f"{REFS}/saved"
_OWN_PACKED_REF = re.compile(rf"^([0-9a-f]+) ((?:{REFS}/|refs/heads/wt[/-]).+)$", re.MULTILINE)


class GitStore:
    def __init__(
        self,
        paths: Paths,
        repository: Repository,
        user_git: Git,
        user_drivers: GitDriverOverrides,
        is_secret: Callable[[str], bool],
    ) -> None:
        """`is_secret` selects the paths whose borrowed blobs are never copied into the store."""
        self.directory = paths.git_store
        self._repository, self._user_drivers = repository, user_drivers
        self.read_user_refs = UserRefCache(user_git, repository).read_refs
        plain_git = replace(user_git, directory=self.directory, get_config_overrides=None)
        self.database = plain_git.open_object_database(repository.object_format, self.get_pack_stamp)
        plain_git = replace(plain_git, objects=self.database)
        self._drivers = GitDriverOverrides(plain_git, paths.home)
        self._copied_paths = {name: repository.common_directory / name for name in ("info/exclude", "info/attributes")}
        self._copied_entries: object = None
        self.git = replace(plain_git, get_config_overrides=self._get_overrides)
        self.objects = StoreObjects(plain_git, self.database, self.directory, is_secret)
        self._update_mirror = CoalescedCall(self._mirror_user_repository)
        self._mirrored_state: object = None

    async def open(self) -> None:
        """Create the store, point it at the repository's current path, and delete what a power failure damaged."""
        await asyncio.to_thread(self._create_layout)
        await self._copy_configuration()
        await self.objects.delete_corrupt_objects()

    async def synchronize(self) -> None:
        """Mirror the user's refs, and cut the history wherever their repository has pruned a borrowed commit."""
        await self._update_mirror()

    def get_pack_stamp(self) -> FileSignature:
        """Return a value that changes when either repository collects garbage, which deletes unreferenced objects."""
        return read_file_signature(self._repository.pack_directory) + self.objects.get_generation()

    async def _mirror_user_repository(self) -> None:
        await self._copy_configuration()
        refs, orphaned_commits = (await self.read_user_refs()).listing, await self.objects.list_orphaned_commits()

        def read_state() -> object:
            paths = (self.directory / "packed-refs", self._repository.common_directory / "shallow")
            keys_exist = (self._repository.directory / "git-crypt").is_dir()
            return refs, orphaned_commits, keys_exist, [read_file_signature(path) for path in paths]

        if read_state() != self._mirrored_state:
            await asyncio.to_thread(self._write_mirror, refs, orphaned_commits)
            self._mirrored_state = read_state()

    async def get_lfs_overrides(self) -> dict[str, str]:
        """Return the setting that makes Git LFS write into the store when it runs on the user's git directory."""
        has_storage = any(key == "lfs.storage" for key, _ in await self._user_drivers.list_entries())
        return {} if has_storage else {"lfs.storage": str(self.directory / "lfs")}

    async def set_ref(self, name: str, object_id: str) -> None:
        """Write the ref `name` and flush it. The store must already own `object_id`."""
        await run_shielded(asyncio.to_thread(update_file, self.directory / name, f"{object_id}\n".encode()))

    def _create_layout(self) -> None:
        for name in ("objects/pack", "refs/heads", "lfs"):
            create_directories(self.directory / name)
        update_file(self.directory / "HEAD", b"ref: refs/heads/harness-tui-unborn\n")
        update_file(
            self.directory / "objects/info/alternates", os.fsencode(f"{self._repository.common_directory}/objects\n")
        )
        link_git_crypt_keys(self._repository.directory, self.directory)
        for path in (self.directory / "refs").rglob("*"):
            if path.is_file() and not path.stat().st_size:
                path.unlink()

    async def _get_overrides(self) -> Mapping[str, str]:
        await self._copy_configuration()
        return await self._drivers()

    async def _copy_configuration(self) -> None:
        entries = await self._user_drivers.list_entries()
        files = {name: read_bytes(path) for name, path in self._copied_paths.items()}
        if (entries, files) != self._copied_entries:
            contents = {"config": os.fsencode(format_configuration(self._repository, entries)), **files}
            for name, content in contents.items():
                await asyncio.to_thread(update_file, self.directory / name, content)
            self._copied_entries = (entries, files)

    def _write_mirror(self, refs: str, orphaned_commits: list[str]) -> None:
        packed_refs, manifest = self.directory / "packed-refs", self.directory / "mirrored-refs"
        mirrored = os.fsdecode(read_bytes(manifest))
        # `git pack-refs` in a worktree moves refs of ours into the file that is about to be replaced.
        for match in _OWN_PACKED_REF.finditer(os.fsdecode(read_bytes(packed_refs))):
            if f" {match[2]}\n" not in mirrored and not (self.directory / match[2]).exists():
                update_file(self.directory / match[2], f"{match[1]}\n".encode())
        content = os.fsencode(f"{refs}\n" if refs else "")
        update_file(manifest, content)
        update_file(packed_refs, content)
        shallow = (
            read_bytes(self._repository.common_directory / "shallow")
            + "".join(map("{}\n".format, orphaned_commits)).encode()
        )
        if shallow:
            update_file(self.directory / "shallow", shallow)
        else:
            (self.directory / "shallow").unlink(missing_ok=True)
        link_git_crypt_keys(self._repository.directory, self.directory)
