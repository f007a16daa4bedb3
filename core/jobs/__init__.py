"""Background jobs, foreground commands and schedules."""
