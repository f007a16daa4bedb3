"""Loads Claude Code plugins in place. It is imported only if a plugin is enabled."""
