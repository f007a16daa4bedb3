"""A terminal app in which one person runs a team of coding agents."""

__version__ = "0.1.0"
