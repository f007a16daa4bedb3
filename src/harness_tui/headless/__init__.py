"""`harness-tui -p`: the engine with no screen."""
