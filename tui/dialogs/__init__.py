"""Generic dialogs that features build on."""
