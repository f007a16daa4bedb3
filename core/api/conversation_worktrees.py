"""The worktree of `--worktree`, which is opened before the engine starts in it."""

from harness_tui.core.worktrees.conversation_worktree import build_worktree_environment, open_worktree

__all__ = ["build_worktree_environment", "open_worktree"]
