"""The user interface for stored conversations."""
