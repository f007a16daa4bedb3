CREATE TABLE jobs (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,
    running INTEGER NOT NULL,  -- still set on opening: the process died, and the job with it
    body BLOB NOT NULL,
    PRIMARY KEY (session, number)
) WITHOUT ROWID;

CREATE TABLE schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT REFERENCES sessions ON DELETE CASCADE,  -- NULL: durable, for any conversation in the project
    cron TEXT NOT NULL,
    words TEXT NOT NULL,
    prompt TEXT NOT NULL,
    recurring INTEGER NOT NULL,
    mode TEXT NOT NULL,  -- the permission mode in which an agent made it; empty if the user did
    due REAL NOT NULL,  -- moves on only once a run is delivered, which merges those that were missed
    paused INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    holder TEXT NOT NULL DEFAULT ''  -- the session that is delivering a run
);
