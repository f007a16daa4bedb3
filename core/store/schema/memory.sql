-- What the user typed and no extraction has read yet, so that an exit never has to wait for one.
CREATE TABLE unread_words (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    text TEXT NOT NULL,
    promising INTEGER NOT NULL
);
