"""The user interface for trusting a repository's configuration."""
