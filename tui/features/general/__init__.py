"""Commands and dialogs of the main screen that belong to no other feature."""
