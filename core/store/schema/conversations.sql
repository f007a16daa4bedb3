-- A session is what users call a conversation: the lead's, and those of the agents that worked with it.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL DEFAULT '',  -- empty until the lead gets its first input
    created REAL NOT NULL,
    updated REAL NOT NULL,
    origin TEXT  -- of a fork: the first session of its line
);

-- Small JSON values that a feature keeps with a session: the goal, an agent's todos.
CREATE TABLE session_values (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (session, name)
) WITHOUT ROWID;

CREATE TABLE agents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    name TEXT NOT NULL,
    working INTEGER NOT NULL DEFAULT 0,  -- still set on opening: the process died during a turn
    UNIQUE (session, name)
);

-- The transcript. An entry is never changed, except that a rewind hides it.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent INTEGER NOT NULL REFERENCES agents ON DELETE CASCADE,
    body BLOB NOT NULL,
    hidden INTEGER NOT NULL DEFAULT 0  -- the rewind that hid it
);
CREATE INDEX entries_by_agent ON entries (agent, hidden, id);

-- A request is the last epoch's head, then the entries after it.
CREATE TABLE epochs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent INTEGER NOT NULL REFERENCES agents ON DELETE CASCADE,
    after_entry INTEGER NOT NULL,
    cause TEXT NOT NULL,
    at REAL NOT NULL,
    hidden INTEGER NOT NULL DEFAULT 0,
    body BLOB NOT NULL  -- zlib-compressed JSON
);
CREATE INDEX epochs_by_agent ON epochs (agent, hidden, id);

CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent INTEGER NOT NULL REFERENCES agents ON DELETE CASCADE,
    wakes INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX inbox_by_agent ON inbox (agent, id);

CREATE TABLE usage (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    agent TEXT NOT NULL,
    task TEXT NOT NULL,
    purpose TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cost REAL,  -- NULL: the price is unknown
    seconds REAL NOT NULL,
    requests INTEGER NOT NULL,
    PRIMARY KEY (session, agent, task, purpose, model)
) WITHOUT ROWID;
