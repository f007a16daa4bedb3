-- An attempt at a best-of-N task is a row of `tasks` with a negative id, so that it uses up no task's id.
ALTER TABLE tasks ADD COLUMN attempt_count INTEGER NOT NULL DEFAULT 0;  -- of a task, until one is chosen or all fail
ALTER TABLE tasks ADD COLUMN attempt_model TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN attempt_outcome TEXT NOT NULL DEFAULT '';  -- won, lost or failed; empty: undecided
