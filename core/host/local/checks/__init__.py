"""Runs checks on this machine."""
