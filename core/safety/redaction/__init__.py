"""Collects the values in secret files, so that they are redacted from output."""
