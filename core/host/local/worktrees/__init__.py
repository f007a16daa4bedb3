"""Worktrees on this machine."""
