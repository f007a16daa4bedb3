from contextlib import closing, suppress

import pytest

from harness_tui.core.agent import session_store
from harness_tui.core.store.database import DatabaseCorruptError, Store


@pytest.mark.parametrize("corrupt_sql", [b"title TEXT NOT \xf0ULL", b"tjtle TEXT NOT NULL"])
def test_corrupt_schema_is_repaired_without_data_loss(tmp_path, corrupt_sql):
    with closing(Store(path := tmp_path / "db")) as store:
        session_store.rename_session(store, session_store.create_session(store).id, "Mine")
    path.write_bytes(path.read_bytes().replace(b"title TEXT NOT NULL", corrupt_sql))
    with closing(Store(path)) as store:
        with suppress(DatabaseCorruptError):
            session_store.list_sessions(store)
        store.reopen()
        assert "1 conversation" in store.repair_notice
        assert [info.title for info in session_store.list_sessions(store)] == ["Mine"]
