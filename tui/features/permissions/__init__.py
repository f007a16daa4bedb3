"""The user interface for permissions, plans and the sandbox."""
