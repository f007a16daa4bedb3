"""The private git store: the objects and refs of task worktrees, merges and saved work."""
