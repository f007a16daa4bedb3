"""The user interface for task worktrees."""
