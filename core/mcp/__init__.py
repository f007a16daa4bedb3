"""The MCP client. Only `connection` and its imports load the SDK, and it is imported on the first connection."""
