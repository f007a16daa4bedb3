"""Carries out the decisions of the scheduler: builds candidate trees, runs checks on them, and writes batches."""
