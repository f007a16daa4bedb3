"""Confines commands, so that they can run without approval."""
