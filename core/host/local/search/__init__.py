"""Listing and searching files."""
