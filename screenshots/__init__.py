"""Screenshots of the real app, for the README and the docs."""
