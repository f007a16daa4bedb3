"""The user interface for hooks."""
