"""Widgets and input components shared by the main screen and the dialogs."""
