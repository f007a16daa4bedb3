"""Updating the absolute paths in the database after the workspace has moved."""

import os

from harness_tui.core.projects.relocation import PathRewriter
from harness_tui.core.store.database import Store


def rewrite_stored_paths(store: Store, rewriter: PathRewriter) -> None:
    """Rewrite the paths in open tasks, schedules and file reads. Transcripts and completed tasks stay unchanged."""
    rewrite = rewriter.rewrite_text
    with store.transaction(durable=True):
        sql = "SELECT id, description, check_command FROM tasks WHERE status != 'completed'"
        for task_id, description, check_command in store.fetch_rows(sql):
            sql = "UPDATE tasks SET description = ?, check_command = ? WHERE id = ?"
            store.execute(sql, rewrite(description), rewrite(check_command), task_id)
        for schedule_id, prompt in store.fetch_rows("SELECT id, prompt FROM schedules"):
            store.execute("UPDATE schedules SET prompt = ? WHERE id = ?", rewrite(prompt), schedule_id)
        for agent_id, path in store.fetch_rows("SELECT agent, path FROM seen"):
            sql = "UPDATE OR REPLACE seen SET path = ? WHERE agent = ? AND path = ?"
            store.execute(sql, os.fsencode(rewrite(os.fsdecode(path))), agent_id, path)
