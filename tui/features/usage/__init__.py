"""The user interface for context size and cost."""
