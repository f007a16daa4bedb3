"""The migration mechanism, tested by injecting migrations over the stored fixture of format 1."""

import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import pytest

from harness_tui.core.store.database import DatabaseCorruptError, Store, StoreError
from harness_tui.core.store.migrations import MIGRATIONS, get_latest_version
from tests.support.errors import raises_code

KILLED_MIGRATION = """
import os, pathlib, sys
from harness_tui.core.store.database import Store

def migrate(connection):
    connection.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the write-ahead log
    connection.execute("ALTER TABLE tasks ADD COLUMN priority INTEGER")
    connection.execute("UPDATE entries SET body = zeroblob(50000)")
    os.kill(os.getpid(), 9)

Store(pathlib.Path(sys.argv[1]), [migrate])
"""


def add_priority(connection):
    connection.execute("ALTER TABLE tasks ADD COLUMN priority INTEGER NOT NULL DEFAULT 0")
    connection.execute("CREATE TABLE labels (name TEXT)")
    connection.execute("INSERT INTO labels SELECT subject FROM tasks")


def raise_priority(connection):
    connection.execute("UPDATE tasks SET priority = priority + 1")


def replace_sessions_table(connection):
    connection.execute("CREATE TABLE new_sessions (id TEXT PRIMARY KEY, title TEXT)")
    connection.execute("INSERT INTO new_sessions SELECT id, title FROM sessions")
    connection.execute("DROP TABLE sessions")
    connection.execute("ALTER TABLE new_sessions RENAME TO sessions")


def load_fixture(path, version):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript(Path(__file__).with_name(f"format_{version}.sql").read_text(encoding="utf-8"))
    return path


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.iterdump(), *connection.execute("PRAGMA user_version")]


@pytest.fixture
def path(tmp_path):
    return load_fixture(tmp_path / "state.db", 1)


@pytest.mark.parametrize("version", range(1, get_latest_version(MIGRATIONS) + 1))
def test_fixture_of_every_format_opens_with_the_schema_of_a_new_database(tmp_path, version):
    sql = "SELECT name, sql FROM sqlite_master ORDER BY name"
    with closing(Store(load_fixture(tmp_path / "old.db", version))) as old, closing(Store(tmp_path / "new.db")) as new:
        assert old.fetch_rows(sql) == new.fetch_rows(sql) and old.fetch_value("SELECT count(*) FROM entries")


def test_pending_migrations_run_once_in_order_after_a_backup(path):
    original = dump_database(path)
    path.chmod(0o600)
    Store(path, [add_priority, raise_priority]).close()
    for _ in range(2):
        with closing(Store(path, [add_priority, raise_priority, raise_priority])) as store:
            assert store.fetch_rows("SELECT DISTINCT priority FROM tasks") == [(2,)]
            assert store.fetch_value("PRAGMA user_version") == 4
    backups = sorted(path.parent.glob("*format*"))
    assert [backup.name for backup in backups] == ["state.format-1.db", "state.format-3.db"]
    assert dump_database(backups[0]) == original and backups[0].stat().st_mode & 0o777 == 0o600


def test_replacing_a_table_keeps_its_child_rows(path):
    with closing(Store(path, [replace_sessions_table])) as store:
        assert store.fetch_rows("SELECT name FROM agents ORDER BY id") == [("lead",), ("ada",)]
        assert store.fetch_value("PRAGMA foreign_keys") == 1


@pytest.mark.parametrize(
    "faulty_migration",
    [
        lambda connection: connection.execute("SELECT missing FROM tasks"),
        lambda connection: connection.execute("DELETE FROM sessions"),
        lambda connection: connection.executescript("DELETE FROM seen; SELECT missing"),
        lambda connection: int("text"),
    ],
)
def test_failed_migration_changes_nothing(path, faulty_migration):
    original = dump_database(path)
    with pytest.raises(StoreError, match="from format 1 to format 3"):
        Store(path, [add_priority, faulty_migration])
    assert dump_database(path) == original and not path.with_suffix(".suspect").exists()


def test_nothing_is_migrated_without_a_backup(path):
    original = dump_database(path)
    path.with_suffix(".format-1.db").mkdir()
    with pytest.raises(StoreError):
        Store(path, [add_priority])
    assert dump_database(path) == original


def test_kill_during_a_migration_leaves_the_old_format(path):
    original = dump_database(path)
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION, path], check=False).returncode == -signal.SIGKILL
    assert dump_database(path) == dump_database(path.with_suffix(".format-1.db")) == original
    with closing(Store(path, [add_priority])) as store:
        assert store.fetch_value("PRAGMA user_version") == 2


def test_concurrent_connections_migrate_once(path):
    original, barrier = dump_database(path), Barrier(4)

    def read_priorities(_):
        barrier.wait()
        with closing(Store(path, [add_priority, raise_priority])) as store:
            return store.fetch_rows("SELECT DISTINCT priority FROM tasks")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_priorities, range(4))) == [[(1,)]] * 4
    assert dump_database(path.with_suffix(".format-1.db")) == original


def test_older_release_that_is_still_running_starts_no_transaction_after_a_migration(path):
    with closing(Store(path, [])) as older:
        Store(path, [replace_sessions_table]).close()
        with raises_code("newer_format"), older.transaction():
            older.execute("DELETE FROM seen")
        with raises_code("newer_format"):
            older.execute("SELECT origin FROM sessions")


@pytest.mark.parametrize("is_truncated", [False, True])
def test_newer_format_is_refused_untouched(path, is_truncated):
    Store(path, [add_priority]).close()
    content = path.read_bytes()[: -8192 if is_truncated else None]
    path.write_bytes(content)
    with raises_code("newer_format"):
        Store(path, [])
    assert path.read_bytes() == content


@pytest.mark.parametrize("migrations", [[], [add_priority], [replace_sessions_table]])
def test_sql_error_after_alter_table_is_not_corruption(path, migrations):
    with closing(Store(path, migrations)) as store:
        store.execute("ALTER TABLE tasks ADD COLUMN note TEXT")
        with pytest.raises(StoreError, match="no such column") as raised:
            store.execute("SELECT missing FROM tasks")
    assert not isinstance(raised.value, DatabaseCorruptError) and not path.with_suffix(".suspect").exists()


def test_corrupt_database_is_salvaged_in_its_own_format_and_then_migrated(path):
    path.with_suffix(".suspect").touch()
    with closing(Store(path, [add_priority, raise_priority])) as store:
        assert store.repair_notice and store.fetch_rows("SELECT priority FROM tasks") == [(1,), (1,)]


def test_corrupt_schema_of_a_migrated_database_is_repaired(tmp_path):
    with closing(Store(path := tmp_path / "state.db", [])) as store:
        store.execute("INSERT INTO sessions VALUES ('id', ?, 0, 0, NULL)", "long title " * 5000)
    with closing(Store(path, [add_priority])) as store:
        store.execute("INSERT INTO labels VALUES ('urgent')")
    path.write_bytes(path.read_bytes().replace(b"title TEXT NOT NULL", b"title TEXT NOT \xf0ULL"))
    with closing(Store(path, [add_priority])) as store:
        assert store.repair_notice and store.fetch_rows("SELECT name FROM labels") == [("urgent",)]
        assert store.fetch_value("SELECT title FROM sessions") == "long title " * 5000
