"""Copies the readable rows of a corrupt database into a new one."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

_MAX_CONSECUTIVE_FAILURES = 5000  # the stride grows with each failure, so this spans 200,000 rows
_MAX_PLAUSIBLE_VERSION = 1000  # a larger number is part of the corruption
_READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError, OverflowError, MemoryError)
_RECOVERED_TITLE = "A recovered conversation"


def copy_corrupt_database(corrupt_path: Path, copy_path: Path) -> int | None:
    """Copy the database, since salvaging writes to it. Return its format version, or None if that is unreadable."""
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{corrupt_path}{suffix}", f"{copy_path}{suffix}")
    with closing(_connect_to_corrupt(copy_path)) as source:
        (version,) = next(_scan_rows(source, "PRAGMA user_version"), (0,))
    return version if 0 < version < _MAX_PLAUSIBLE_VERSION else None


def salvage_database(copy_path: Path, new_path: Path, marker_path: Path) -> None:
    """Insert the readable rows of `copy_path` into `new_path`, an empty database of the same format.

    Rows with a value that `marker_path` lists are omitted.
    """
    corrupt_values = set(marker_path.read_text(encoding="latin-1").splitlines() if marker_path.exists() else ())
    _repair_schema(copy_path, new_path)
    with closing(_connect_to_corrupt(copy_path)) as source, closing(sqlite3.connect(new_path)) as target, target:
        target.create_function("is_corrupt", 1, lambda value: ascii(value) in corrupt_values)
        tables = target.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        for table, sql in tables.fetchall():
            _insert_rows(
                target,
                table,
                _scan_rows(source, f"SELECT * FROM {table}") if "WITHOUT ROWID" in sql else _probe_rows(source, table),
            )
            column = "changes" if table == "checkpoints" else "body" if " body " in sql else ""
            if column and table not in ("entries", "epochs"):  # their readers tolerate corrupt bodies
                invalid = f"({column} IS NOT NULL AND NOT json_valid(CAST({column} AS TEXT)))"
                target.execute(f"DELETE FROM {table} WHERE {invalid} OR is_corrupt({column})")
        _restore_parent_rows(source, target)
        for name, last in _scan_rows(source, "SELECT name, seq FROM sqlite_sequence"):  # so that no id is reused
            target.execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", (last, name))
        _delete_orphan_rows(target)


def _connect_to_corrupt(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    with suppress(*_READ_ERRORS):
        database.execute("PRAGMA writable_schema = ON")  # otherwise a truncated file is rejected entirely
    return database


def _repair_schema(copy_path: Path, new_path: Path) -> None:
    """Restore corrupt schema pages from `new_path`. Root pages are the same in every database of one format."""
    sql = "SELECT rootpage, name, sql FROM sqlite_master"
    with closing(_connect_to_corrupt(copy_path)) as source, closing(sqlite3.connect(new_path)) as target:
        schema, page_size = target.execute(sql).fetchall(), target.execute("PRAGMA page_size").fetchone()[0]
        if {row[1:] for row in _scan_rows(source, sql)} >= {row[1:] for row in schema}:
            return
    valid_bytes = bytearray(new_path.read_bytes())
    valid_bytes[28:32] = bytes(4)  # the number of pages, which is then taken from the file's size
    with copy_path.open("r+b") as file:
        for start in set(range(0, len(valid_bytes), page_size)) - {(row[0] - 1) * page_size for row in schema}:
            file.seek(start)
            file.write(valid_bytes[start : start + page_size])


def _scan_rows(source: sqlite3.Connection, sql: str) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `sql` up to the first corrupt page."""
    with suppress(*_READ_ERRORS):
        yield from source.execute(sql)


def _probe_rows(source: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `table` with one lookup each, which skips corrupt pages."""
    start = failure_count = 0
    while failure_count < _MAX_CONSECUTIVE_FAILURES:
        try:
            row = source.execute(
                f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY 1 LIMIT 1", (start,)
            ).fetchone()
        except _READ_ERRORS:
            start, failure_count = start + 1 + failure_count // 64, failure_count + 1
            continue
        if row is None:
            return
        start, failure_count = max(start, row[0]) + 1, 0
        yield row[1:]


def _insert_rows(target: sqlite3.Connection, table: str, rows: Iterator[tuple[Any, ...]]) -> None:
    for row in rows:
        with suppress(sqlite3.IntegrityError):
            target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _restore_parent_rows(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Recreate lost `agents` rows from their index, and `sessions` rows from those. Every transcript needs both."""
    _insert_rows(
        target,
        "agents",
        _scan_rows(source, "SELECT id, session, name, 0 FROM agents INDEXED BY sqlite_autoindex_agents_1"),
    )
    sql = "INSERT OR IGNORE INTO sessions (id, title, created, updated) SELECT session, ?, ?, ? + id / 1e3 FROM agents"
    target.execute(sql, (_RECOVERED_TITLE, time.time(), time.time()))


def _delete_orphan_rows(target: sqlite3.Connection) -> None:
    sql = """SELECT t.name, k."from", k."table" FROM sqlite_master t, pragma_foreign_key_list(t.name) k"""
    for table, column, parent in target.execute(sql).fetchall():
        target.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT id FROM {parent}) AND {column} IS NOT NULL")
