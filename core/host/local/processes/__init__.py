"""Starting and ending processes, and capturing their output."""
