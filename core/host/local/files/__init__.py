"""Reading, editing and watching files."""
