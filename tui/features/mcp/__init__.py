"""The user interface for MCP servers."""
