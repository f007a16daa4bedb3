-- The board is the project's, and outlives conversations.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL,
    description TEXT NOT NULL,
    check_command TEXT NOT NULL,
    unsandboxed INTEGER NOT NULL,  -- the user let this very check leave the sandbox
    creator TEXT NOT NULL,
    session TEXT NOT NULL,  -- the conversation whose team may pick it up; empty: any
    status TEXT NOT NULL DEFAULT 'pending',
    owner TEXT NOT NULL DEFAULT '',  -- of a pending task: whom it is kept for
    parked INTEGER NOT NULL DEFAULT 0,  -- nobody picks it up unasked
    dropped_by TEXT NOT NULL DEFAULT '',  -- the teammate that last gave it back unfinished
    behind INTEGER NOT NULL DEFAULT 0,  -- claimed or unblocked since its worktree last took in the workspace
    since REAL NOT NULL,  -- of its status
    revision INTEGER NOT NULL DEFAULT 0  -- rises with every change to the board
);
CREATE INDEX tasks_by_revision ON tasks (revision);
CREATE INDEX tasks_by_status ON tasks (status, session, owner);
CREATE UNIQUE INDEX one_task_each ON tasks (session, owner) WHERE status = 'in_progress';

CREATE TABLE task_blockers (
    task INTEGER NOT NULL REFERENCES tasks,
    blocker INTEGER NOT NULL REFERENCES tasks,
    PRIMARY KEY (task, blocker)
) WITHOUT ROWID;
CREATE INDEX tasks_by_blocker ON task_blockers (blocker);

CREATE TABLE task_history (
    id INTEGER PRIMARY KEY,
    task INTEGER NOT NULL REFERENCES tasks,
    at REAL NOT NULL,
    text TEXT NOT NULL,
    kind TEXT NOT NULL DEFAULT '',  -- of an event of its worktree; empty for a change on the board
    detail TEXT NOT NULL DEFAULT ''  -- a command's output
);
CREATE INDEX history_by_task ON task_history (task);

CREATE TABLE teammates (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name TEXT NOT NULL COLLATE NOCASE,
    body BLOB NOT NULL,  -- a `Member`
    UNIQUE (session, name)
);

-- Plans to review and shutdowns to acknowledge.
CREATE TABLE team_requests (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,
    kind TEXT NOT NULL,
    teammate TEXT NOT NULL,
    task TEXT NOT NULL,
    text TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'open',
    PRIMARY KEY (session, number)
) WITHOUT ROWID;
CREATE INDEX requests_by_status ON team_requests (session, status);
