"""One package for each feature's commands, panel and dialogs. `tui/registry.py` lists them."""
