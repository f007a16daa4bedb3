"""The Textual app: rendering and input only. Logic that headless mode also needs belongs in `core`."""
