-- The audit trail: what was permitted or refused, and why.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    time REAL NOT NULL,
    agent TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    allowed INTEGER NOT NULL,
    why TEXT NOT NULL
);
CREATE INDEX decisions_by_session ON decisions (session, id);
