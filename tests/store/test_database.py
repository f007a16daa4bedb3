import sqlite3
from contextlib import closing

import pytest

from harness_tui.core.agent import session_store
from harness_tui.core.events import Alert
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.store import database
from harness_tui.core.store.database import Store
from tests.support.errors import raises_code
from tests.support.project import call_tool


def test_failed_nested_transaction_rolls_back_only_itself(tmp_path):
    store, callback_calls = Store(tmp_path / "db"), []
    store.execute("CREATE TABLE t (n)")
    with store.transaction():
        store.execute("INSERT INTO t VALUES (1)")
        store.call_after_commit(lambda: callback_calls.append(1))
        with pytest.raises(KeyError), store.transaction():
            store.execute("INSERT INTO t VALUES (2)")
            store.call_after_commit(lambda: callback_calls.append(2))
            raise KeyError
        assert not callback_calls
    assert (store.fetch_rows("SELECT n FROM t"), callback_calls) == ([(1,)], [1])


@pytest.mark.slow
async def test_corrupt_database_is_backed_up_and_reported(project):
    paths = project.load_config().paths
    paths.create_directories()
    paths.database.write_bytes(b"not a database " * 1000)
    engine = await project.open_engine()
    assert "corrupt" in (await engine.wait_for_event(Alert)).text
    assert [file.read_bytes() for file in paths.project.glob("damaged-*.db")] == [b"not a database " * 1000]
    assert (await engine.run_turn()).outcome == "done"


def test_database_from_newer_release_is_not_modified(tmp_path):
    newer = sqlite3.connect(tmp_path / "db")
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    before = (tmp_path / "db").read_bytes()
    with raises_code("newer_format"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


async def test_a_locked_database_refuses_the_message_and_then_recovers(project, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.05)
    engine = await project.open_engine()
    other = sqlite3.connect(project.load_config().paths.database, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    with raises_code("busy"):
        engine.engine.send("One")
    other.close()
    assert (await engine.run_turn("Two")).outcome == "done"
    assert engine.session.title == "Two"


async def test_a_full_disk_ends_the_turn_with_a_valid_history(project):
    project.set_replies(call_tool("bash", command="echo ran >> log; seq 4000"))
    engine = await project.open_engine()
    store = engine.session.store

    async def simulate_full_disk(call, output):
        store.execute(f"PRAGMA max_page_count = {store.fetch_value('PRAGMA page_count')}")
        return output

    engine.session.callbacks.after_tool.append(simulate_full_disk)
    end = await engine.run_turn()
    assert end.outcome == "failed"
    assert "full" in end.text
    store.execute("PRAGMA max_page_count = 1000000")
    assert (await engine.run_turn("Again")).outcome == "done"
    assert (project.root / "log").read_text() == "ran\n"


async def test_corrupt_page_is_repaired_at_startup(project):
    engine = await project.open_engine()
    await engine.run_turn()
    page = engine.session.store.fetch_value("SELECT rootpage FROM sqlite_master WHERE name = 'entries'")
    await engine.close()
    paths = project.load_config().paths
    with paths.database.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    engine = await project.open_engine("latest")
    assert str(next(paths.project.glob("damaged-*.db"))) in (await engine.wait_for_event(Alert)).text
    assert (await engine.run_turn()).outcome == "done"


async def test_corrupt_values_do_not_affect_other_rows(project):
    project.set_replies(call_tool("todo_write", todos='[{"content": "sweep", "status": "pending"}]'))
    engine = await project.open_engine()
    await engine.run_turn("Remember me")
    assert project.results == ["Saved: 0 of 1 done."]
    for rows in ("entries WHERE CAST(body AS TEXT) LIKE '%arguments%'", "epochs ", "session_values "):
        engine.session.store.execute("UPDATE " + rows.replace(" ", " SET body = substr(body, 1, 20) ", 1))
    await engine.close()
    engine = await project.open_engine("latest")
    assert any("corrupt on disk" in entry.text for _, entry in engine.engine.read_history())
    assert (await engine.run_turn()).outcome == "done"
    assert "Remember me" in project.requests[-1].user_text


@pytest.mark.parametrize("region", ["header", "schema", "sessions", "agents", "middle", "end"])
def test_rows_outside_a_corrupt_page_are_recovered(tmp_path, region):
    store = Store(tmp_path / "db")
    with store.transaction():
        session_store.rename_session(store, (id_ := session_store.create_session(store).id), "Mine")
        agent = store.insert("INSERT INTO agents (session, name) VALUES (?, 'lead')", id_)
        for _ in range(300):
            store.execute("INSERT INTO entries (agent, body) VALUES (?, ?)", agent, b"x" * 500)
    pages = store.fetch_value("PRAGMA page_count")
    page = {"header": 1, "middle": pages - 20, "end": pages}.get(region)
    roots = dict(store.fetch_rows("SELECT name, rootpage FROM sqlite_master"))
    page = page or roots.get(region) or min(set(range(2, pages)) - set(roots.values()))
    store.close()
    original_bytes = store.path.read_bytes()
    corrupt_bytes = original_bytes[: (page - 1) * 4096] + (
        b"" if region == "end" else b"?" * 4096 + original_bytes[page * 4096 :]
    )
    store.path.write_bytes(corrupt_bytes)
    (tmp_path / "db.suspect").touch()
    with closing(Store(store.path)) as repaired:
        assert "1 conversation and 0 tasks" in repaired.repair_notice
        assert repaired.fetch_value("SELECT count(*) FROM entries") >= 290
        assert repaired.insert("INSERT INTO entries (agent, body) VALUES (?, '')", agent) == 301
    assert next(tmp_path.glob("damaged-*.db")).read_bytes() == corrupt_bytes


@pytest.mark.parametrize(
    ("directory", "expected_message"), [("workspace", "no longer exists"), ("project", "nothing is being saved")]
)
async def test_missing_directory_stops_the_turn(project, directory, expected_message):
    engine = await project.open_engine()
    await engine.run_turn()
    getattr(engine.session.paths, directory).rename(project.root.with_name("gone"))  # a checkpoint may still be writing
    assert expected_message in (await engine.run_turn()).text
    assert len(project.requests) == 1


@pytest.mark.slow
def test_listing_tasks_reports_corrupt_database_backup(project):
    paths = project.load_config().paths
    paths.create_directories()
    paths.database.write_bytes(b"not a database " * 1000)
    assert "damaged-" in project.run_cli("tasks").stderr


async def test_title_is_truncated_to_one_line(project):
    engine = await project.open_engine()
    store, id_ = engine.session.store, engine.session.id
    session_store.rename_session(store, id_, "a\n\ud800 " + "long " * 1000)
    forked = session_store.fork_session(store, id_).title
    assert forked.startswith("a ? long") and forked.endswith("(fork)")
    assert {len(info.title) for info in session_store.list_sessions(store)} <= {79, 80}


async def test_write_does_not_recreate_deleted_workspace(project):
    project.set_replies(lambda request: project.root.rmdir() or call_tool("write_file", path="a", content="x"))
    assert "no longer exists" in (await (await project.open_engine()).run_turn()).text
    assert not project.root.exists()


def test_corrupt_title_and_worktree_rows_are_dropped_on_reopen(tmp_path):
    with closing(Store(tmp_path / "db")) as store:
        session_store.rename_session(store, session_store.create_session(store).id, "Sound")
        store.execute("INSERT INTO sessions VALUES ('id', CAST(x'ff' AS TEXT), 0, 0, NULL)")
        store.execute("INSERT INTO worktrees VALUES ('task_1', 'a', '{half')")
        with raises_code("corrupt"):
            session_store.list_sessions(store)
    with closing(Store(store.path)) as store:
        assert [info.title for info in session_store.list_sessions(store)] == ["Sound"]
        assert not store.fetch_rows("SELECT * FROM worktrees")


@pytest.mark.parametrize("body", [b"{half", b'{"valid": "but no job"}'])
async def test_corrupt_job_is_reported_and_repaired(project, body):
    engine = await project.open_engine()
    await engine.run_turn("Remember me")
    store = engine.session.store
    store.execute("INSERT INTO jobs VALUES (?, 1, 0, ?)", engine.session.id, body)
    with raises_code("corrupt"):
        engine.session.part(JobManager).get("job_1")
    await engine.close()
    engine = await project.open_engine("latest")
    assert "1 conversation" in (await engine.wait_for_event(Alert)).text
    assert not engine.session.store.fetch_rows("SELECT * FROM jobs")
