-- A task's checkout. Git holds the work; this holds what it is measured against.
CREATE TABLE worktrees (
    task TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    body TEXT NOT NULL
);

-- A row is stored before the first file is written, so a kill leaves enough to finish or take back the rest.
CREATE TABLE landings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL,
    state TEXT NOT NULL,  -- writing, landed, undoing or undone
    body TEXT NOT NULL
);
CREATE INDEX landings_by_task ON landings (task, id);
CREATE INDEX landings_by_state ON landings (state, id);
