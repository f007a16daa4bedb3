"""The refs of the user's repository. Git lists them again only after one may have changed."""

import os
import time
from pathlib import Path

from msgspec import Struct

from harness_tui.core.host.files import CLOCK_LAG_SECONDS
from harness_tui.core.host.local.git.client import Git, Repository
from harness_tui.core.host.local.git.snapshots import FileSignature, read_file_signature
from harness_tui.core.locks import CoalescedCall

_MIRRORED_DIRECTORIES = ("refs/heads", "refs/tags", "refs/remotes")
_COARSE_CLOCK_LAG_SECONDS = 2  # of a filesystem that stores whole seconds


class UserRefs(Struct, frozen=True):
    head: str  # empty before the first commit
    listing: str  # an `OBJECT NAME` line for each branch, tag and remote branch

    def list_branches(self) -> list[str]:
        return [branch for line in self.listing.splitlines() if (branch := line.partition(" refs/heads/")[2])]


class UserRefCache:
    def __init__(self, user_git: Git, repository: Repository) -> None:
        self._git, self._repository = user_git, repository
        self._cached: tuple[list[FileSignature], UserRefs] | None = None
        self.read_refs = CoalescedCall(self._read_refs)

    async def _read_refs(self) -> UserRefs:
        started_ns, signatures = time.time_ns(), self._read_signatures()
        if self._cached and self._cached[0] == signatures:
            return self._cached[1]
        listing = await self._git.read_output(
            "for-each-ref", "--format=%(objectname) %(refname)", *_MIRRORED_DIRECTORIES, ok_exit_codes=(0, 128)
        )
        refs = UserRefs(await self._git.resolve_object("HEAD"), listing)
        # A second change within the same tick of the filesystem's clock would leave the signatures as they are.
        changed_ns = max((signature[-1] for signature in signatures if signature), default=started_ns)
        lag_seconds = CLOCK_LAG_SECONDS if changed_ns % 10**9 else _COARSE_CLOCK_LAG_SECONDS
        self._cached = (signatures, refs) if changed_ns < started_ns - lag_seconds * 10**9 else None
        return refs

    def _read_signatures(self) -> list[FileSignature]:
        """Git renames a ref's file into place, which changes the signature of its directory."""
        own, common = self._repository.directory, self._repository.common_directory
        paths = [own / "HEAD", own / "reftable", common / "packed-refs", common / "reftable"]
        paths += (Path(directory) for name in _MIRRORED_DIRECTORIES for directory, _, _ in os.walk(common / name))
        return [read_file_signature(path) for path in paths]
