"""Substitutes a copy of a repository's tree for the main checkout during one command."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness_tui.core.safety.permissions.path_classifier import is_within, is_within_any
from harness_tui.core.safety.sandbox.filesystem_policy import FilesystemPolicy, PathAccess
from harness_tui.core.safety.sandbox.mounts import MountOptions


@dataclass(frozen=True)
class CheckoutRelocation:
    """`root` and `copy_root` are absolute. All other paths are relative to them."""

    root: str  # the main checkout
    copy_root: str
    dependencies: tuple[str, ...] = ()  # directories of the main checkout that stay visible under `root`
    data_paths: tuple[str, ...] = ()  # paths of the main checkout that are visible under both roots
    restrictions: tuple[tuple[str, PathAccess], ...] = ()  # paths to hide or protect beside those of the main checkout
    source_paths: tuple[str, ...] = ()  # what to hide in the main checkout where the sandbox cannot mount

    def adapt_policy_for_mounts(self, filesystem_policy: FilesystemPolicy, has_overlays: bool) -> None:
        """Adapt `filesystem_policy`, which was built for the main checkout, for use with `translate_mounts`."""
        passthrough = [f"{self.root}/{path}" for path in (*self.dependencies, *self.data_paths)]
        restrictions = self._list_restrictions(filesystem_policy)
        filesystem_policy.access_by_path = {
            path: access
            for path, access in filesystem_policy.access_by_path.items()
            if not is_within(path, self.root) or (is_within_any(path, passthrough) and access != "write")
        }
        filesystem_policy.pinned_directories = {
            path for path in filesystem_policy.pinned_directories if not is_within(path, self.root)
        }
        filesystem_policy.substitute_files = {
            path: source
            for path, source in filesystem_policy.substitute_files.items()
            if not is_within(path, self.root) or is_within_any(path, passthrough) or self._is_copied_file(path)
        }
        for path in passthrough:
            is_writable = has_overlays and os.path.isdir(path) and "/.git/" not in path  # noqa: PTH112
            if filesystem_policy.access_by_path.get(path) != "hide":
                filesystem_policy.access_by_path[path] = "ephemeral_write" if is_writable else "read"
        filesystem_policy.access_by_path[self.root] = "write"
        filesystem_policy.access_by_path |= {f"{self.root}/{path}": access for path, access in restrictions}
        dependencies = passthrough[: len(self.dependencies)]
        for path, access in list(filesystem_policy.access_by_path.items()):
            if is_within(path, self.root) and not is_within_any(path, dependencies):
                filesystem_policy.access_by_path[self._get_copy_path(path)] = access
        self._copy_substitute_files(filesystem_policy)

    def adapt_policy_without_mounts(self, filesystem_policy: FilesystemPolicy) -> None:
        """Adapt `filesystem_policy` to a sandbox without mounts: allow writes to the copy and hide the main sources."""
        restrictions = self._list_restrictions(filesystem_policy)
        filesystem_policy.access_by_path = {
            path: access
            for path, access in filesystem_policy.access_by_path.items()
            if not is_within(path, self.root) or access == "hide"
        }
        visible = [f"{self.root}/{path}" for path in (*self.dependencies, *self.data_paths)]
        visible = [path for path in visible if filesystem_policy.get_access(path) != "hide"]
        filesystem_policy.access_by_path[self.root] = "read"
        filesystem_policy.access_by_path |= dict.fromkeys((f"{self.root}/{path}" for path in self.source_paths), "hide")
        filesystem_policy.unhide_paths(visible)
        filesystem_policy.access_by_path[self.copy_root] = "write"
        filesystem_policy.access_by_path |= {f"{self.copy_root}/{path}": access for path, access in restrictions}
        filesystem_policy.pin_ancestors(f"{self.copy_root}/{path}" for path, _ in restrictions)

    def translate_mounts(self, mounts: Iterable[MountOptions]) -> Iterator[MountOptions]:
        """Yield `mounts`, with the source of each bind or overlay changed to the tree that provides its content."""
        passthrough = [f"{self.root}/{path}" for path in (*self.dependencies, *self.data_paths)]
        data_in_copy = [f"{self.copy_root}/{path}" for path in self.data_paths]
        for mount in mounts:
            source = path = mount[-1]
            is_file_substitute = mount[0] == "--ro-bind" and mount[1] != path and os.path.isfile(mount[1])  # noqa: PTH113
            is_mask = is_file_substitute and is_within_any(path, data_in_copy)
            if is_mask and os.path.isdir(self.root + path.removeprefix(self.copy_root)):  # noqa: PTH112
                mount = ("--tmpfs", path)  # the copy has this hidden directory only once its data path is mounted
            elif len(mount) > 2 and mount[1] == path:
                if is_within_any(path, data_in_copy):
                    source = self.root + path.removeprefix(self.copy_root)
                elif (
                    is_within(path, self.root)
                    and not is_within(path, self.copy_root)
                    and not is_within_any(path, passthrough)
                ):
                    source = self._get_copy_path(path)
            yield mount if source == path else (mount[0], source, *mount[2:])

    def list_unsandboxed_mounts(self, has_overlays: bool) -> list[MountOptions]:
        """Return the mounts for a command outside the sandbox. None lets it write to the main checkout."""
        targets = [(path, self.root) for path in (*self.dependencies, *self.data_paths)]
        targets += [(path, self.copy_root) for path in self.data_paths]
        mounts: list[MountOptions] = [("--bind", self.copy_root, self.root)]
        for path, target_root in targets:
            source, target = f"{self.root}/{path}", f"{target_root}/{path}"
            if is_within(self.copy_root, source):  # the data directory is inside the repository
                mounts += [("--ro-bind", source, target)]
                mounts += [("--bind", self.copy_root, self.copy_root)] if target_root == self.root else []
            elif has_overlays and os.path.isdir(source):  # noqa: PTH112
                mounts.append(("--overlay-src", source, "--tmp-overlay", target))
            else:
                mounts.append(("--ro-bind", source, target))
        return mounts

    def _get_copy_path(self, path: str) -> str:
        return self.copy_root + path.removeprefix(self.root)

    def _is_copied_file(self, path: str) -> bool:
        """Return whether the copy has `path` with no symbolic link in it, which a mount would follow to any target."""
        copied = self._get_copy_path(path)
        is_git_data = is_within(path, f"{self.root}/.git")
        return not is_git_data and os.path.lexists(copied) and os.path.realpath(copied) == copied

    def _list_restrictions(self, filesystem_policy: FilesystemPolicy) -> list[tuple[str, PathAccess]]:
        """Return the paths of the copy that are hidden or read-only in the main checkout or in a worktree."""
        found = {f"{self.root}/{path}": access for path, access in self.restrictions}
        for path, access in filesystem_policy.access_by_path.items():
            if is_within(path, self.root) and path != self.root and access in ("hide", "read"):
                found[path] = access
        dependencies = [f"{self.root}/{path}" for path in self.dependencies]
        restrictions: list[tuple[str, PathAccess]] = [(".git", "read")]
        for path, access in found.items():
            if self._is_copied_file(path) and not is_within_any(path, dependencies):
                restrictions.append((path[len(self.root) + 1 :], access))
        return restrictions

    def _copy_substitute_files(self, filesystem_policy: FilesystemPolicy) -> None:
        data = [f"{self.root}/{path}" for path in self.data_paths]
        for path, source in list(filesystem_policy.substitute_files.items()):
            if is_within(path, self.root) and (self._is_copied_file(path) or is_within_any(path, data)):
                filesystem_policy.substitute_files[self._get_copy_path(path)] = source
