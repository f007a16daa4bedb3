"""Instruction files, skills, custom commands and agent files."""
