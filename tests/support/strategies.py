"""Hypothesis strategies that several tests share."""

from hypothesis import strategies as st

CHARACTERS = st.characters(exclude_categories=["Cs"])
"""The default alphabet of `st.text`, without the seconds that Hypothesis takes to list what UTF-8 can encode."""
