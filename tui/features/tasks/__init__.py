"""The user interface for the task board."""
