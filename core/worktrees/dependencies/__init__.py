"""Installs the dependencies that a landed task added: in later worktrees and checks, and in the user's checkout."""
