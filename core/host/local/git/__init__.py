"""Git plumbing: snapshots, diffs and staged writes."""
