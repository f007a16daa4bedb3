"""Settings, variables and trust."""
