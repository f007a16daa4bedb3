"""Decides each access from the permission rules and the sandbox's status, and asks the user."""
