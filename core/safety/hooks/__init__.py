"""Hooks: the user's own commands, model checks and callbacks, at fixed points of an agent's work."""
