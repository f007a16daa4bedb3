"""The format versions of the database: creating one, migrating to the next, and verifying a schema.

`schema/*.sql` is format 1 and never changes. A new database is format 1 followed by every migration, so a new and a
migrated database have the same schema.
"""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from harness_tui.core.durable import sync_paths

Migration = Callable[[sqlite3.Connection], object]
"""Converts one format to the next. It runs inside a transaction, with foreign keys off, and cannot commit."""


def _migrate_to_format_2(connection: sqlite3.Connection) -> None:
    for statement in _read_schema_statements("schema/format_2"):
        connection.execute(statement)


MIGRATIONS: tuple[Migration, ...] = (_migrate_to_format_2,)
"""The migration at index N converts format N + 1 to format N + 2. Append only: a released migration never changes."""

_TABLES = "(SELECT name FROM sqlite_master WHERE type = 'table') t"
_SCHEMA_QUERIES = (
    f'SELECT t.name, c.name, c.type, c."notnull", c.dflt_value, c.pk FROM {_TABLES}, pragma_table_info(t.name) c',
    f'SELECT t.name, k."from", k."table", k.on_delete FROM {_TABLES}, pragma_foreign_key_list(t.name) k',
    f"SELECT t.name, c.name, c.coll FROM {_TABLES}, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c "
    "WHERE i.origin != 'c' AND c.key",
)


def get_latest_version(migrations: Sequence[Migration]) -> int:
    return len(migrations) + 1


def read_version(connection: sqlite3.Connection) -> int:
    """Return the format version of the database, which is 0 for an empty file."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate_database(connection: sqlite3.Connection, migrations: Sequence[Migration], path: Path | None = None) -> None:
    """Create the schema or apply the pending `migrations`, in one transaction. A newer format is left unchanged.

    `connection` must be in autocommit mode with foreign keys off, or replacing a table would delete its child rows.
    An existing database at `path` is backed up first. Any exception rolls everything back and propagates.
    """
    latest_version = get_latest_version(migrations)
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        version = read_version(connection)  # under the write lock, since another process may have migrated first
        if version >= latest_version:
            return
        if version == 0:
            for statement in _read_schema_statements("schema"):
                connection.execute(statement)
        elif path:
            _back_up_database(path, path.with_suffix(f".format-{version}.db"))
        if pending_migrations := migrations[max(version - 1, 0) :]:
            _apply_migrations(connection, pending_migrations)
        connection.execute(f"PRAGMA user_version = {latest_version}")
    if pending_migrations:
        # Gives every database of one format the same root pages, which `salvage` needs if the schema is unreadable.
        with suppress(sqlite3.OperationalError):
            connection.execute("VACUUM")


def has_expected_schema(connection: sqlite3.Connection, migrations: Sequence[Migration]) -> bool:
    """Return whether each table has the columns and constraints of its format. Additional ones are allowed.

    This detects a corrupt identifier that is still valid SQL.
    """
    try:
        version = read_version(connection)
        actual_rows = _describe_schema(connection)
    except (sqlite3.Error, UnicodeDecodeError):
        return False
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as reference:
        migrate_database(reference, migrations[: max(version - 1, 0)])
        missing_rows = _describe_schema(reference) - actual_rows
    return {row[0] for row in missing_rows}.isdisjoint(row[0] for row in actual_rows)


def _describe_schema(connection: sqlite3.Connection) -> set[tuple[object, ...]]:
    return {row for sql in _SCHEMA_QUERIES for row in connection.execute(sql)}


def _apply_migrations(connection: sqlite3.Connection, migrations: Sequence[Migration]) -> None:
    count_violations = "SELECT count(*) FROM pragma_foreign_key_check"
    earlier_violation_count = connection.execute(count_violations).fetchone()[0]
    # `executescript` and `commit` would end the transaction, and leave a partly migrated database after a failure.
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
    )
    try:
        for migration in migrations:
            migration(connection)
    finally:
        connection.set_authorizer(None)
    if connection.execute(count_violations).fetchone()[0] > earlier_violation_count:
        raise ValueError("the migration violates a foreign key")


def _back_up_database(path: Path, backup_path: Path) -> None:
    """The caller holds the write lock. SQLite cannot back up from that connection, so this opens a second one."""
    partial_path = backup_path.with_suffix(".partial")
    try:
        partial_path.write_bytes(b"")
        shutil.copymode(path, partial_path)
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(partial_path)) as target:
            target.execute("PRAGMA journal_mode = OFF")
            source.backup(target)
        sync_paths([partial_path])
        partial_path.replace(backup_path)
        sync_paths([backup_path.parent])
    finally:
        partial_path.unlink(missing_ok=True)


def _read_schema_statements(directory: str) -> Iterator[str]:
    """Yield the statements in `directory` singly, since `executescript` would commit the enclosing transaction."""
    for file in sorted((Path(__file__).parent / directory).glob("*.sql")):
        statement = ""
        for line in file.read_text(encoding="utf-8").splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                yield statement
                statement = ""
