ALTER TABLE tasks ADD COLUMN review TEXT NOT NULL DEFAULT '';  -- a reviewer, beside those of the settings
ALTER TABLE tasks ADD COLUMN in_review INTEGER NOT NULL DEFAULT 0;  -- in progress, but its owner is free
DROP INDEX one_task_each;
CREATE UNIQUE INDEX one_task_each ON tasks (session, owner) WHERE status = 'in_progress' AND NOT in_review;

-- A row lasts until its task is completed or cancelled.
CREATE TABLE task_reviews (
    task INTEGER PRIMARY KEY REFERENCES tasks,
    trees TEXT NOT NULL,  -- those that the private store must keep, separated by spaces
    body TEXT NOT NULL  -- a `ReviewRecord`
);

-- Any process can decide a review, but only a conversation's own engine can write to its lead.
CREATE TABLE review_reports (
    id INTEGER PRIMARY KEY,
    task INTEGER NOT NULL REFERENCES tasks,
    text TEXT NOT NULL,
    wakes_lead INTEGER NOT NULL
);
