"""Decides whether checked work needs a review, and whether it is still the work that was approved."""
