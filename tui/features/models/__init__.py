"""The user interface for choosing and setting up a model."""
