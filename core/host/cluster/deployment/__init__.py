"""`cluster up` and `cluster down`: installs harness-tui over SSH, and starts and stops its daemons."""
