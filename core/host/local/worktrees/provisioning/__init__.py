"""Making a worktree run its own code on the main checkout's dependencies, with no install and no network."""
