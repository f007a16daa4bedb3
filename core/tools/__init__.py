"""The tool call dispatcher, and one module for each group of tools."""
