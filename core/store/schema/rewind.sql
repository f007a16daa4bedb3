-- What changed in the workspace between two snapshots. The versions themselves are in a private git store.
CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    entry INTEGER NOT NULL,  -- the lead's latest entry when the changes began
    author TEXT NOT NULL,  -- `agent`, `rewind`, a task's id, or empty for anybody else
    changes TEXT  -- JSON; NULL once it was dropped to bound the disk
);
CREATE INDEX checkpoints_by_session ON checkpoints (session, entry);
