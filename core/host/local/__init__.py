"""Processes, files, search and git on this machine."""
