"""`format_1.sql` is a dump of a project that release 0.1 stored. Every later release must open it; never edit it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness_tui.core.agent.export import export_markdown
from harness_tui.core.agent.todos import TodoTracker
from harness_tui.core.jobs.manager import JobManager
from harness_tui.core.jobs.schedule_store import ScheduleStore
from harness_tui.core.store.database import Store
from tests.support.model_server import Call, Reply
from tests.team.support import list_agent_requests, set_agent_scripts

COLUMNS_QUERY = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"


@pytest.fixture
def format_1_database(project):
    paths = project.load_config().paths
    paths.create_directories()
    with closing(sqlite3.connect(paths.database)) as database:
        database.executescript(Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8"))
    return paths.database


def test_format_1_database_has_current_schema(format_1_database, tmp_path):
    with closing(Store(format_1_database)) as old, closing(Store(tmp_path / "new.db")) as new:
        assert old.fetch_rows(COLUMNS_QUERY) == new.fetch_rows(COLUMNS_QUERY), (
            "a change to the schema needs a new VERSION and a migration"
        )


async def test_format_1_conversation_tasks_team_and_schedule_resume(format_1_database, project):
    set_agent_scripts(project, lead=[Reply(calls=[Call("list_tasks", {})])])
    engine = await project.open_engine("latest")
    assert (await engine.run_turn("Where are we?")).outcome == "done"
    session = engine.session
    request = list_agent_requests(project, "lead")[-1]
    assert all(expected in request.user_text for expected in ("Add a greeting", "The greeting has landed."))
    task_list = list(request.results.values())[-1]
    assert all(expected in task_list for expected in ("Write the greeting", "completed", "Translate it"))
    assert [todo.content for todo in session.part(TodoTracker).get_todos("lead")] == ["Ship the greeting"]
    assert [job.state for job in session.part(JobManager).list_jobs()] == ["done"]
    assert [schedule.prompt for schedule in session.part(ScheduleStore).list_schedules()] == ["Check the greeting"]
    assert "## ada" in export_markdown(session.store, session.id)
