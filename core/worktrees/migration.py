"""Moving this project's worktrees and refs out of the user's repository, where earlier versions kept them.

Every step can be repeated, and nothing is deleted there until the private store has a flushed copy.
"""

import asyncio
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from harness_tui.core.durable import create_directories, sync_paths
from harness_tui.core.host.local.files.removal import remove_path
from harness_tui.core.host.local.git.files import read_bytes, read_pointer, update_file
from harness_tui.core.host.local.git.trees import diff_trees, read_blob
from harness_tui.core.host.local.worktrees.registration import WorktreeRegistration
from harness_tui.core.settings.paths import Paths
from harness_tui.core.worktrees.git_store.repository import REFS, SAVED_REFS
from harness_tui.core.worktrees.store import WorktreeRecord, WorktreeStore
from harness_tui.core.worktrees.workspace import Workspace

_MIGRATED_MARKER_NAME = "migrated"
_OWN_COMMITTER = "\nharness-tui@localhost"


def needs_migration(paths: Paths) -> bool:
    """Return whether an earlier version has made worktrees in this project."""
    return (paths.project / "git/workspace.index").exists() and not (paths.git_store / _MIGRATED_MARKER_NAME).exists()


async def migrate_to_private_store(paths: Paths, workspace: Workspace, records: WorktreeStore) -> None:
    """Move the objects, refs and registrations that `records` show to be this project's. Does nothing a second time."""
    store, marker = workspace.store, paths.git_store / _MIGRATED_MARKER_NAME
    if marker.exists():
        return
    if records.list_worktrees() or records.list_retained_objects() or needs_migration(paths):
        await _move_into_store(paths, workspace, records)
    await asyncio.to_thread(update_file, store.directory / _MIGRATED_MARKER_NAME, b"1\n")


async def _move_into_store(paths: Paths, workspace: Workspace, records: WorktreeStore) -> None:
    store, worktrees = workspace.store, records.list_worktrees()
    registrations = {record.name: _find_registration(workspace, record) for record in worktrees}
    listing = await workspace.user_git.read_output("for-each-ref", "--format=%(refname) %(objectname)")
    rows = [line.split() for line in listing.splitlines()]
    refs = {
        name: object_id
        for name, object_id in rows
        if await _is_own_ref(paths, workspace, records, registrations, name, object_id)
    }
    heads = [
        await workspace.user_git.resolve_object(f"worktrees/{path.name}/HEAD")
        for path in registrations.values()
        if path
    ]
    commits = [*(value for name, value in refs.items() if "/landed/" not in name), *filter(None, heads)]
    borrowed = [value for name, value in rows if name not in refs and not name.startswith(f"{REFS}/")]
    borrowed.append(await workspace.user_git.resolve_object("HEAD") or "HEAD")
    await store.objects.import_history([*commits, *records.list_retained_objects()], borrowed)
    for name, object_id in refs.items():
        if name.startswith(SAVED_REFS):
            await _export_secret_files(workspace, name, object_id)
        if not name.startswith(f"{REFS}/landed/"):
            await store.set_ref(name, object_id)
    for record in worktrees:
        await asyncio.to_thread(_move_worktree, workspace, record, registrations[record.name])
    current_branch = await workspace.user_git.read_output("symbolic-ref", "-q", "HEAD", ok_exit_codes=(0, 1))
    for name in refs.keys() - {current_branch}:
        await _delete_user_ref(workspace, name)
    for record in worktrees:  # a power failure leaves an empty ref, which git does not list and fails to fetch with
        branch_file = workspace.repository.common_directory / "refs/heads" / record.branch
        if branch_file.is_file() and not branch_file.stat().st_size:
            branch_file.unlink()
    for registration in filter(None, registrations.values()):
        await asyncio.to_thread(_delete_registration, registration)


async def _is_own_ref(
    paths: Paths,
    workspace: Workspace,
    records: WorktreeStore,
    registrations: dict[str, Path | None],
    name: str,
    object_id: str,
) -> bool:
    """Another launch directory in the same repository has refs with the same prefixes, and so may the user."""
    git = workspace.user_git
    if name.startswith(f"{REFS}/landed/"):
        trees = set(re.findall(r" tree (\w+)\t", await git.read_output("ls-tree", object_id, ok_exit_codes=(0, 128))))
        is_named_after_project = name.rpartition("/")[2] == paths.project.name.rpartition("-")[2]
        return is_named_after_project or (bool(trees) and trees <= records.list_merged_trees())
    if name.startswith(f"{SAVED_REFS}/") and records.is_in_task_history(f"saved as {name}."):
        return True
    for record in records.list_worktrees() if name.startswith(("refs/heads/wt", f"{SAVED_REFS}/")) else ():
        if name == f"refs/heads/{record.branch}":
            committer = await git.read_output("rev-list", "-1", "--format=%ce", object_id, ok_exit_codes=(0, 128))
            return bool(registrations[record.name]) or committer.endswith(_OWN_COMMITTER)
        if name == f"{SAVED_REFS}/{record.name}-{object_id[:8]}":
            ancestry = await git.run("merge-base", "--is-ancestor", record.base, object_id, ok_exit_codes=(0, 1, 128))
            return not ancestry.exit_code
    return False


def _find_registration(workspace: Workspace, record: WorktreeRecord) -> Path | None:
    pointer = workspace.worktrees_directory / record.name / ".git"
    registrations = (workspace.repository.common_directory / "worktrees").glob("*")
    return next((path for path in registrations if read_pointer(path / "gitdir") == pointer), None)


async def _export_secret_files(workspace: Workspace, ref: str, commit: str) -> None:
    """Copy the files that the store refuses out of a saved commit, unless the user's HEAD has the same version."""
    baseline = await workspace.user_git.resolve_object("HEAD") or await workspace.git.read_output("mktree")
    for change in await diff_trees(workspace.git, baseline, commit):
        if (
            change.new_version
            and workspace.is_secret(change.path)
            and await workspace.git.resolve_object(f"{change.new_version[7:]}^{{blob}}")
        ):
            target = workspace.saved_directory / f"{ref.rpartition('/')[2]}-secrets" / change.path
            await asyncio.to_thread(update_file, target, await read_blob(workspace.git, change.new_version))


def _move_worktree(workspace: Workspace, record: WorktreeRecord, old_registration: Path | None) -> None:
    root = workspace.worktrees_directory / record.name
    new_registration = WorktreeRegistration(workspace.store.directory, record.name, root, f"refs/heads/{record.branch}")
    registration = new_registration.directory
    if not root.is_dir() or root.is_symlink():
        return
    _restore_stashed_files(root)
    if old_registration and read_pointer(root / ".git") != registration:
        create_directories(registration)
        for name in ("HEAD", "index"):
            with suppress(FileNotFoundError):
                shutil.copy2(old_registration / name, registration / name)
        sync_paths([registration / "HEAD", registration / "index", registration])
    if (root / ".git").is_file():
        new_registration.link_worktree(workspace.repository.directory)


def _restore_stashed_files(root: Path) -> None:
    """Put back the files that were moved to `.shelf-NAME` for a check. They replace what the check created."""
    stash_directory = root.with_name(f".shelf-{root.name}")
    names = os.fsdecode(read_bytes(stash_directory / "names")).split("\0")[:-1]
    for index, name in reversed(list(enumerate(names))):
        source, target = stash_directory / str(index), root / name
        if not os.path.lexists(source):
            continue
        for parent in (root / each for each in reversed(Path(name).parents[:-1])):
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
            parent.mkdir(exist_ok=True)
        remove_path(target)
        source.rename(target)
    (stash_directory / "names").unlink(missing_ok=True)
    with suppress(OSError):  # it stays if it holds files that `names` does not list
        stash_directory.rmdir()


async def _delete_user_ref(workspace: Workspace, name: str) -> None:
    """`git update-ref -d` locks `packed-refs`, and a kill would leave that lock behind, so a loose ref is unlinked."""
    common = workspace.repository.common_directory
    if (common / name).is_file() and os.fsencode(f" {name}\n") not in read_bytes(common / "packed-refs"):
        (common / "logs" / name).unlink(missing_ok=True)
        (common / name).unlink()
    else:
        await workspace.user_git.run("update-ref", "-d", name)
    await asyncio.to_thread(sync_paths, [(common / name).parent, common / "packed-refs", common])


def _delete_registration(registration: Path) -> None:
    """`gitdir` goes last, since a repeated migration finds the registration by it."""
    for path in registration.iterdir():
        if path.name != "gitdir":
            remove_path(path)
    shutil.rmtree(registration)
    sync_paths([registration.parent])
    with suppress(OSError):
        registration.parent.rmdir()
