"""The user interface for rewind."""
