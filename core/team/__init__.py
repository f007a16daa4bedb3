"""The task board, the roster, messages, plan approval and worktree assignment."""
