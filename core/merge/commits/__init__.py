"""Turns landed tasks into commits, branches and pull requests of the user's repository."""
