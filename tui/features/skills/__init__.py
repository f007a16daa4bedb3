"""The user interface for skills, commands and agent files."""
