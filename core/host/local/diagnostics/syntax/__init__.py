"""Syntax checks that need no language server."""
