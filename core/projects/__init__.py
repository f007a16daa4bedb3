"""Maps a workspace directory to its data directory, across renames."""
