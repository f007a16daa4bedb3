"""Checkpoints of the workspace, and rewinding to them."""
