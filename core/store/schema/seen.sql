-- What each agent knows of a file, so that it overwrites nothing unseen, also after a restart.
CREATE TABLE seen (
    agent INTEGER NOT NULL REFERENCES agents ON DELETE CASCADE,
    path BLOB NOT NULL,  -- with links followed
    digest TEXT NOT NULL,
    lines INTEGER NOT NULL,  -- known from the top, without a gap
    whole INTEGER NOT NULL,
    PRIMARY KEY (agent, path)
) WITHOUT ROWID;
