-- Tasks on their way into the workspace. The row of a task that was sent back for a conflict keeps its position.
CREATE TABLE merge_queue (
    task TEXT PRIMARY KEY,
    position REAL NOT NULL,  -- the lowest goes first
    state TEXT NOT NULL,  -- queued, checking, in_review, applying or resolving
    owner TEXT NOT NULL,  -- the token of the engine that processes the entry; empty: none does
    request TEXT NOT NULL,  -- for that engine, from another process: cancel or remove; or empty
    body TEXT NOT NULL  -- an `EntryDetails`
);

-- How long a check usually takes decides when a slow run may be overtaken.
CREATE TABLE check_durations (
    id INTEGER PRIMARY KEY,
    command TEXT NOT NULL,
    seconds REAL NOT NULL  -- of a run that passed
);

-- Submitting the same tree again must not turn a flaky failure into a clean pass, also after a restart.
CREATE TABLE flaky_failures (
    id INTEGER PRIMARY KEY,
    tree TEXT NOT NULL,
    command TEXT NOT NULL,
    exit_code INTEGER NOT NULL,
    output TEXT NOT NULL
);
