"""The user interface for jobs and schedules."""
