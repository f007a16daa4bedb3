"""Runs a check command on any git tree, isolated from the main checkout, the worktrees and other checks."""
