"""Recognises credentials in variables, files and output. Imports nothing else from the engine but its errors."""
