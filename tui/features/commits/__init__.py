"""/commit and /pr: landed tasks as commits and pull requests."""
