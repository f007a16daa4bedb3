"""Permission rules, and their application to paths and commands."""
