"""The user interface for memories."""
