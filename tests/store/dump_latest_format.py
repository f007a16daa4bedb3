"""Writes the fixture of the unreleased format from the one before it: python -m tests.store.dump_latest_format"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from harness_tui.core.store.database import Store
from harness_tui.core.store.migrations import MIGRATIONS, get_latest_version
from tests.store.test_migrations import load_fixture

if __name__ == "__main__":
    version = get_latest_version(MIGRATIONS)
    with tempfile.TemporaryDirectory() as directory:
        path = load_fixture(Path(directory, "state.db"), version - 1)
        Store(path).close()
        with closing(sqlite3.connect(path)) as connection:
            lines = [*connection.iterdump(), f"PRAGMA user_version = {version};"]
    Path(__file__).with_name(f"format_{version}.sql").write_text("\n".join(lines) + "\n", encoding="utf-8")
