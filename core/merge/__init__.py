"""Checking a task's work and merging it into the workspace."""
