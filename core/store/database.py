"""One SQLite file per project. Every step is a transaction, so a kill loses nothing and repeats nothing."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from harness_tui.core.durable import sync_paths
from harness_tui.core.errors import HarnessError
from harness_tui.core.store.migrations import (
    MIGRATIONS,
    Migration,
    get_latest_version,
    has_expected_schema,
    migrate_database,
    read_version,
)
from harness_tui.core.text import pluralize

T = TypeVar("T")

BUSY_TIMEOUT_SECONDS = 10
BUSY_RETRY_TIMEOUT_SECONDS = 0.5  # until a commit succeeds: shutdown takes several writes, and each would wait


class StoreError(HarnessError):
    """The database is currently unusable. Its earlier content is intact."""


class DatabaseCorruptError(StoreError):
    code = "corrupt"


class Store:
    """Used from one thread. A transaction is never held across an `await`."""

    def __init__(self, path: Path, migrations: Sequence[Migration] = MIGRATIONS) -> None:
        """Open the database at `path`, creating, repairing or migrating it as needed. Raises `StoreError`."""
        self.path = path
        self._migrations = migrations
        self._latest_version = get_latest_version(migrations)
        self.repair_notice = ""  # the message for the user, if a corrupt database was rebuilt
        # Created when corruption is detected; lists the corrupt values.
        self._corruption_marker = path.with_suffix(".suspect")
        self._transaction_depth = 0
        self._is_lock_contended = False
        self._needs_sync = False
        self._commit_callbacks: list[Callable[[], object]] = []
        self._open_or_rebuild()

    def reopen(self) -> None:
        """Close and open the database, which repairs any corruption detected since it was opened."""
        self.close()
        self._open_or_rebuild()

    def _open_or_rebuild(self) -> None:
        try:
            self._open_connection()
        except DatabaseCorruptError:
            self._rebuild_database()
        self._inode = self.path.stat().st_ino

    def _open_connection(self) -> None:
        self._is_directory_synced = False
        try:
            self._connection = sqlite3.connect(
                self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, cached_statements=256
            )
        except sqlite3.Error as error:
            raise self._translate_error(error) from error
        try:
            self._initialize_database()
        except StoreError:
            self._connection.close()
            raise

    def _initialize_database(self) -> None:
        version = self.fetch_value("PRAGMA user_version")
        self._reject_newer_format(version)
        self._enable_wal()
        self._set_lock_contended(False)
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute("PRAGMA checkpoint_fullfsync = ON")  # macOS only
        self.execute("PRAGMA cache_size = -1000")
        if self.fetch_value("SELECT count(*) FROM sqlite_master") and self._corruption_marker.exists():
            raise DatabaseCorruptError(f"Database {self.path} is corrupt. Restart harness-tui to repair it.")
        if version < self._latest_version:
            self._corruption_marker.unlink(missing_ok=True)  # left by a database that was removed
            self._migrate_database(version)
        self.execute("PRAGMA foreign_keys = ON")

    def _reject_newer_format(self, version: int) -> None:
        if version > self._latest_version:
            raise StoreError(
                f"{self.path} was written by a newer harness-tui (format {version}; this one reads up to format "
                f"{self._latest_version}); upgrade to open it.",
                "newer_format",
            )

    def _migrate_database(self, version: int) -> None:
        try:
            migrate_database(self._connection, self._migrations, self.path)
        except Exception as error:  # a migration is arbitrary code
            cause = self._translate_error(error) if isinstance(error, sqlite3.Error) else None
            if cause and (version == 0 or isinstance(cause, DatabaseCorruptError)):
                raise cause from error
            raise StoreError(
                f"Cannot migrate {self.path} from format {version} to format {self._latest_version} ({error}). "
                "The database is unchanged."
            ) from error
        self._reject_newer_format(self.fetch_value("PRAGMA user_version"))

    def _enable_wal(self) -> None:
        """SQLite's busy timeout does not cover this lock, and two processes may create the file at once."""
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if not _get_error_code(error.__cause__).startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _rebuild_database(self) -> None:
        """Copy the readable rows into a new database. The corrupt file is renamed only once that is complete."""
        from tempfile import TemporaryDirectory

        from filelock import FileLock

        from harness_tui.core.store.salvage import copy_corrupt_database, salvage_database

        with FileLock(self.path.with_suffix(".lock")):
            with suppress(DatabaseCorruptError):
                self._open_connection()
                return  # another process has repaired it meanwhile
            backup_path = self.path.with_name(f"damaged-{time.time_ns()}.db")
            with TemporaryDirectory(dir=self.path.parent) as directory:
                copy_path, new_path = Path(directory, "copy.db"), Path(directory, "new.db")
                try:
                    version = copy_corrupt_database(self.path, copy_path) or self._latest_version
                    self._reject_newer_format(version)
                    Store(new_path, self._migrations[: version - 1]).close()  # rows are copied in their own format
                    salvage_database(copy_path, new_path, self._corruption_marker)
                except (OSError, sqlite3.Error) as error:
                    raise StoreError(
                        f"Database {self.path} is corrupt, and rebuilding it failed ({error}).", "corrupt"
                    ) from error
                sync_paths([new_path])
                self._corruption_marker.unlink(missing_ok=True)
                for suffix in ("-wal", "-shm", ""):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{suffix}").rename(f"{backup_path}{suffix}")
                new_path.rename(self.path)
            self._open_connection()
        recovered_counts = self.fetch_rows(
            "SELECT (SELECT count(*) FROM sessions WHERE title != ''), (SELECT count(*) FROM tasks)"
        )[0]
        self.repair_notice = (
            f"This project's database was corrupt, and is kept as {backup_path}. A new one has the readable rows: "
            f"{pluralize(recovered_counts[0], 'conversation')} and {pluralize(recovered_counts[1], 'task')}."
        )

    @property
    def is_file_current(self) -> bool:
        """Whether `path` is still the open file. SQLite silently keeps writing to a removed file."""
        try:
            return self.path.stat().st_ino == self._inode
        except OSError:
            return False

    def check_integrity(self) -> None:
        """Check the whole file. Raises `DatabaseCorruptError`, and the next opening then repairs it."""
        if self.fetch_value("PRAGMA integrity_check(1)") != "ok":
            raise self._record_corruption()

    def check_writable(self) -> None:
        """Rewrite the format version unchanged. Raises `StoreError` if the database cannot be written."""
        with self.transaction():
            self.execute(f"PRAGMA user_version = {self._latest_version}")

    def close(self) -> None:
        self._connection.close()

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._connection.execute(sql, parameters)
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError) as error:
            if _get_error_code(error) == "SQLITE_CONSTRAINT_FOREIGNKEY":
                self.check_integrity()  # a corrupt page can hide the parent row
            raise
        except sqlite3.Error as error:
            raise self._translate_error(error) from error
        except UnicodeDecodeError as error:  # SQLite's error message quotes a corrupt schema
            raise self._record_corruption() from error

    def insert(self, sql: str, *parameters: object) -> int:
        """Execute `sql` and return the new row's id."""
        return self.execute(sql, *parameters).lastrowid or 0

    def fetch_rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        try:
            return self.execute(sql, *parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._translate_error(error) from error

    def fetch_value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.fetch_rows(sql, *parameters)
        return rows[0][0] if rows else None

    def parse_value(self, parser: Callable[[Any], T], value: str | bytes) -> T:
        """Return `parser(value)`. A failure raises `DatabaseCorruptError`, and the repair then omits that row."""
        try:
            return parser(value)
        except (ValueError, TypeError) as error:
            raise self._record_corruption(value) from error

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Run the block atomically. A nested transaction is a savepoint, which persists only if the outer one commits.

        With `durable`, the outermost commit and all earlier ones are flushed to disk before any `call_after_commit`
        callback runs. Other commits cost no fsync, and a power failure may roll back the latest of them.
        """
        nested, callback_count = self._transaction_depth > 0, len(self._commit_callbacks)
        self._needs_sync = durable or (nested and self._needs_sync)
        self.execute("SAVEPOINT step" if nested else "BEGIN IMMEDIATE")
        self._transaction_depth += 1
        try:
            if not nested:  # a newer release may have migrated the database since it was opened
                self._reject_newer_format(self.fetch_value("PRAGMA user_version"))
            yield
            self.execute("RELEASE step" if nested else "COMMIT")
        except BaseException:
            del self._commit_callbacks[callback_count:]
            if self._connection.in_transaction:
                for sql in ("ROLLBACK TO step", "RELEASE step") if nested else ("ROLLBACK",):
                    self.execute(sql)
            raise
        finally:
            self._transaction_depth -= 1
        if not nested:
            self._set_lock_contended(False)
            callbacks, self._commit_callbacks = self._commit_callbacks, []
            try:
                if self._needs_sync:
                    self._sync_log()
            finally:  # the rows are committed either way, so in-memory state must follow them
                for callback in callbacks:
                    callback()

    def _sync_log(self) -> None:
        """`PRAGMA synchronous` cannot change inside a transaction, so the write-ahead log is flushed directly.

        SQLite holds no POSIX lock on that file, so closing a second descriptor for it releases none.
        """
        try:
            sync_paths([Path(f"{self.path}-wal"), *(() if self._is_directory_synced else (self.path.parent,))])
        except OSError as error:
            raise StoreError(f"Cannot flush {self.path} to disk ({error.strerror}); check the disk.") from error
        self._is_directory_synced = True  # the log file keeps its directory entry while a connection is open

    def call_after_commit(self, callback: Callable[[], object]) -> None:
        """Run `callback` after the current transaction commits, or now if there is none."""
        if self._transaction_depth:
            self._commit_callbacks.append(callback)
        else:
            callback()

    def _set_lock_contended(self, is_contended: bool) -> None:
        if is_contended != self._is_lock_contended:
            self._is_lock_contended = is_contended
            timeout_seconds = BUSY_RETRY_TIMEOUT_SECONDS if is_contended else BUSY_TIMEOUT_SECONDS
            self._connection.execute(f"PRAGMA busy_timeout = {timeout_seconds * 1000:.0f}")

    def _translate_error(self, error: sqlite3.Error) -> StoreError:
        code = _get_error_code(error)
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            self._set_lock_contended(True)
            return StoreError(f"Another program has locked {self.path}; close it and try again.", "busy")
        if code in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
            return StoreError(f"The disk that holds {self.path} is full; free some space and try again.")
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")) or str(error).startswith("Could not decode"):
            return self._record_corruption()
        if code == "SQLITE_ERROR":
            with suppress(sqlite3.Error):
                self._reject_newer_format(read_version(self._connection))
            if not has_expected_schema(self._connection, self._migrations):
                return self._record_corruption()
        return StoreError(f"{self.path} cannot be used ({error}); check its directory, or change HARNESS_HOME.")

    def _record_corruption(self, corrupt_value: object = ...) -> DatabaseCorruptError:
        with suppress(OSError), self._corruption_marker.open("a", encoding="ascii") as file:
            file.write(f"{corrupt_value!a}\n")
        return DatabaseCorruptError(
            f"Database {self.path} is corrupt. Restart harness-tui to copy the readable rows into a new database."
        )


def _get_error_code(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", "") or ""
