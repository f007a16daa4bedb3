"""Long-term memory: facts that persist across sessions."""
