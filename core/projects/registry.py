"""Each data directory holds a record of the workspace that it belongs to."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from harness_tui.core.durable import write_file_atomically
from harness_tui.core.projects.identity import find_directory, read_identity

_RECORD_NAME = "workspace.json"


class WorkspaceRecord(Struct, frozen=True):
    path: str
    identity: str
    remote_names: tuple[str, ...] = ()
    previous_paths: tuple[str, ...] = ()  # paths that the database may still contain


def get_default_name(workspace: Path, salt: str = "") -> str:
    """Return the name of a new data directory. Without `salt` it is the name that format 1 used."""
    return f"{workspace.name[:40]}-{hashlib.sha256(os.fsencode(f'{workspace}{salt}')).hexdigest()[:10]}"


def read_record(data_directory: Path) -> WorkspaceRecord | None:
    """Return None for a missing or corrupt record. msgspec's decoder rejects the escapes of a non-UTF-8 path."""
    try:
        return msgspec.convert(json.loads((data_directory / _RECORD_NAME).read_bytes()), WorkspaceRecord)
    except (OSError, ValueError):
        return None


def write_record(data_directory: Path, record: WorkspaceRecord) -> None:
    """Store `record`, unless it is stored already. The first is not flushed: without it, the path finds the data."""
    with suppress(PermissionError):  # a filesystem without symlinks: the project is found by its path only
        _write_index(data_directory, record)
    if record != (old_record := read_record(data_directory)):
        content = json.dumps(msgspec.to_builtins(record)).encode()
        write_file_atomically(data_directory / _RECORD_NAME, content, durability="full" if old_record else "none")


def find_data_directory(projects_directory: Path, current_record: WorkspaceRecord, home: Path) -> Path:
    """Return the data directory for `current_record`, which need not exist yet. Nothing is written.

    In order: the one recorded for this same directory under any path; the one whose workspace this directory has
    replaced, as a new clone does; a format 1 directory, which has no record; a new one.
    """
    workspace = Path(current_record.path)
    default_directory = projects_directory / get_default_name(workspace)
    default_record = read_record(default_directory)
    if default_record and _is_same_directory(default_record, current_record):
        return default_directory
    candidates = [*_read_index(projects_directory, current_record), default_directory]
    records = {directory: record for directory in candidates if (record := read_record(directory))}
    for directory, record in records.items():
        if _is_same_directory(record, current_record):
            return directory
    for directory, record in records.items():
        if record.path == current_record.path and _is_replacement(record, current_record, home):
            return directory
    if default_record is None:
        return default_directory
    return projects_directory / get_default_name(
        workspace, f"\0{current_record.identity}\0{current_record.remote_names}"
    )


def _get_index_links(projects_directory: Path, record: WorkspaceRecord) -> list[Path]:
    """Symlinks to the data directory last used for the path and for the identity, so that no start reads them all."""
    names = [get_default_name(Path(record.path)), *filter(None, [record.identity])]
    return [projects_directory.with_name("project-index") / name for name in names]


def _read_index(projects_directory: Path, record: WorkspaceRecord) -> Iterator[Path]:
    for link in _get_index_links(projects_directory, record):
        with suppress(OSError):
            yield projects_directory / link.readlink().name


def _write_index(data_directory: Path, record: WorkspaceRecord) -> None:
    target = Path("..", data_directory.parent.name, data_directory.name)
    for link in _get_index_links(data_directory.parent, record):
        if not link.is_symlink() or link.readlink() != target:
            link.parent.mkdir(exist_ok=True, mode=0o700)
            temporary_link = link.with_name(f".{os.urandom(8).hex()}")
            temporary_link.symlink_to(target)
            temporary_link.replace(link)


def _is_same_directory(record: WorkspaceRecord, current_record: WorkspaceRecord) -> bool:
    if not current_record.identity or record.identity != current_record.identity:
        return False
    recorded_path = Path(record.path)
    if record.path == current_record.path or read_identity(recorded_path) != current_record.identity:
        return True
    return recorded_path.samefile(current_record.path)  # a filesystem snapshot has the identities of its source


def _is_replacement(record: WorkspaceRecord, current_record: WorkspaceRecord, home: Path) -> bool:
    """Return False for a clone of another repository, or if the recorded directory was only moved."""
    if (
        record.remote_names
        and current_record.remote_names
        and set(record.remote_names).isdisjoint(current_record.remote_names)
    ):
        return False
    if not record.identity or not current_record.identity:
        return True
    workspace = Path(current_record.path)
    return find_directory(record.identity, workspace, home) is None
